"""`tickwise embed`."""

import json
import os
import pty
import subprocess

import numpy as np
import pytest
from command import Terminal, error_of, output_of, started, tickwise
from harness import MODELS, TINY, recorded_vectors

BERT = MODELS / "bert"
RECORDED = recorded_vectors()
TEXTS = RECORDED["texts"][:9]  # Each is one line.
LINES = [json.dumps({"id": index, "text": text}, ensure_ascii=False) for index, text in enumerate(TEXTS)]


def records(output):
    return [json.loads(line) for line in output.split("\n")[:-1]]


def embed(piped, *flags):
    return records(output_of("embed", BERT, *flags, piped=piped.encode()))


def embeddings(rows):
    return [row["embedding"] for row in rows]


@pytest.fixture(scope="module")
def plain():
    return embed("\n".join(TEXTS))


def test_lines_give_the_references_vectors_in_order(plain):
    assert [(row["line"], row["input"]) for row in plain] == list(enumerate(TEXTS, 1))
    expected = RECORDED["models"]["bert"]["vectors"]["mean"][: len(TEXTS)]
    assert (np.array(embeddings(plain)) * expected).sum(axis=1).min() > 0.9999


def test_json_lines_keep_their_other_fields(plain, tmp_path):
    (tmp_path / "texts").write_text("\n".join(LINES) + "\n")
    rows = records(output_of("embed", BERT, tmp_path / "texts"))
    assert embeddings(rows) == embeddings(plain) and [row["input"]["id"] for row in rows] == list(range(len(TEXTS)))
    assert embeddings(embed(json.dumps({"body": TEXTS[0]}), "-", "--field", "body")) == embeddings(plain[:1])
    assert embeddings(embed(json.dumps(TEXTS[0]), "--format", "jsonl")) == embeddings(plain[:1])
    assert embed(LINES[0], "--format", "lines")[0]["input"] == LINES[0]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_other_line_ends_blank_lines_and_a_byte_order_mark_change_nothing(plain, end):
    for lines in (TEXTS, LINES):
        rows = embed("\ufeff" + f"{end} {end}".join(lines) + end)
        assert embeddings(rows) == embeddings(plain) and [row["line"] for row in rows] == list(range(1, 18, 2))


def test_each_bad_line_is_reported_by_number_and_the_rest_go_on(plain):
    bad = {
        b'{"text": "cut': "invalid JSON at column",
        b'{"id": 4}': "there is no field 'text'",
        b'{"text": 5}': "is not a string",
        b"[1]": "expected a JSON object",
        b'{"text": ""}': "must not be empty",
        b'{"text": "caf\xe9"}': "not UTF-8",
        b'{"text": "%s"}' % (b"a " * 400): "or set --truncate",
        b"x" * (33 << 20): "longer than the limit of 32",
    }
    done = tickwise("embed", BERT, piped=b"".join(line + b"\n" + LINES[0].encode() + b"\n" for line in bad))
    rows, messages = records(done.stdout), done.stderr.splitlines()
    assert done.returncode == 1 and embeddings(rows[1::2]) == embeddings(plain[:1]) * len(bad)
    for row, complaint in zip(rows[::2], bad.values(), strict=True):
        assert complaint in row["error"] and f"line {row['line']}: {row['error']}" in messages
    assert [row["line"] for row in rows] == list(range(1, 17)) and "8 embedded, 0 truncated, 8 failed" in messages[-1]
    assert [row["input"] for row in rows[:4:2]] == ['{"text": "cut', {"id": 4}]


def test_json_in_another_form_is_reported_and_not_embedded_as_text():
    done = tickwise("embed", BERT, piped=json.dumps([{"text": "a"}], indent=1).encode())
    assert done.returncode == 1 and all("error" in row for row in records(done.stdout))
    assert "line 2: it looks like JSON" in tickwise("embed", BERT, piped=f"# Export\n{LINES[0]}".encode()).stderr


def test_the_flags_reach_the_engine(plain):
    (short,), (raw,) = embed(TEXTS[0], "--dimensions", 4), embed(TEXTS[0], "--no-normalize")
    assert len(short["embedding"]) == 4 and raw["embedding"] != plain[0]["embedding"]
    assert raw["embedding"] / np.linalg.norm(raw["embedding"]) == pytest.approx(plain[0]["embedding"], abs=1e-6)
    assert np.shape(embed("a a", "--pooling", "none")[0]["embedding"]) == (4, len(raw["embedding"]))
    assert embed("a " * 98, "--truncate", "--max-context", 64)[0]["truncated_tokens"] == 36


def test_many_lines_keep_their_order_while_a_terminal_shows_progress(plain, tmp_path):
    (tmp_path / "texts").write_text("\n".join(TEXTS * 400))
    screen, device = pty.openpty()
    with started("embed", BERT, tmp_path / "texts", stdout=subprocess.PIPE, stderr=device) as process:
        assert embeddings(records(process.stdout.read().decode())) == embeddings(plain) * 400 and process.wait() == 0
    shown = Terminal(process, screen).read_until("3600 embedded").split("\r\x1b[K")
    for descriptor in (screen, device):
        os.close(descriptor)
    assert shown[1].startswith("0%: 1 embedded")


def test_a_pipe_gets_each_answer_before_it_sends_more(plain):
    with started("embed", BERT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for text, expected in zip(TEXTS, plain, strict=True):
            os.write(process.stdin.fileno(), text.encode() + b"\n")
            assert json.loads(process.stdout.readline()) == expected


def test_what_spoils_every_line_is_one_error(tmp_path):
    assert "missing.txt: No such file" in error_of("embed", BERT, tmp_path / "missing.txt")
    assert "Is a directory" in error_of("embed", BERT, tmp_path)
    assert "UTF-16" in error_of("embed", BERT, piped="a\nb\n".encode("utf-16"))
    assert "--dimensions: the model has only" in error_of("embed", BERT, "--dimensions", 999, piped=b"a")
    assert "--pooling makes it embed" in error_of("embed", TINY, piped=b"a")
    assert len(records(output_of("embed", TINY, "--pooling", "last", piped=b"a"))) == 1
