import json
import os
import random
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from command import error_of, in_terminal, started, tickwise
from harness import MODELS, PATIENCE, TINY, greedy, token_ids, wait_until
from openai.types import BatchError, Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

SMALL = ["--model", TINY, "--max-context", 256, "--kv-tokens", 4096, "--threads", 1]
HELLO = [{"role": "user", "content": "Hello"}]


def request(custom_id, body=None, url="/v1/completions", **changes):
    line = {"custom_id": custom_id, "method": "POST", "url": url, "body": body or greedy(f"Line {custom_id}", 3)}
    return json.dumps({key: value for key, value in (line | changes).items() if value is not None}, ensure_ascii=False)


def text_of(result):
    return result["response"]["body"]["choices"][0]["text"]


class Batch:
    def __init__(self, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.arguments = ["batch", self.input, "-o", self.output]

    def write(self, *lines):
        self.input.write_bytes(b"".join((line.encode() if isinstance(line, str) else line) + b"\n" for line in lines))

    def run(self, *flags, status=0):
        done = tickwise(*self.arguments, *(flags or SMALL))
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        return done.stderr

    def refusal(self, *flags):
        """The error of a run that must leave both files as they are."""
        before = self.input.read_bytes(), self.output.read_bytes()
        error = error_of(*self.arguments, *(flags or SMALL))
        assert (self.input.read_bytes(), self.output.read_bytes()) == before
        return error

    def results(self):
        """Each in the shape of BatchRequestOutput in OpenAI's specification."""
        *lines, end = self.output.read_bytes().split(b"\n")
        assert end == b""
        results = [json.loads(line) for line in lines]
        for result in results:
            assert list(result) == ["id", "custom_id", "response", "error"] and result["id"].startswith("batch_req_")
            assert (result["response"] is None) != (result["error"] is None)
            if result["error"]:
                assert not BatchError.model_validate(result["error"], strict=True).model_extra
            else:
                kinds = {name: type(value) for name, value in result["response"].items()}
                assert kinds == {"status_code": int, "request_id": str, "body": dict}
        assert len({result["id"] for result in results}) == len(results)
        return results

    def by_id(self):
        named = [result for result in self.results() if result["custom_id"] is not None]
        results = {result["custom_id"]: result for result in named}
        assert len(results) == len(named)
        return results

    def texts(self):
        return {custom_id: text_of(result) for custom_id, result in self.by_id().items()}

    def count(self):
        return self.output.read_bytes().count(b"\n") if self.output.exists() else 0


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path)


@pytest.fixture
def finished(batch):
    batch.write(*map(request, "abc"))
    batch.run()
    return batch


def test_each_route_answers_as_the_server_does(batch, serve):
    models = {"chat": str(TINY), "embed": str(MODELS / "bert"), "rank": str(MODELS / "bert-rerank")}
    chat = {"model": models["chat"], "temperature": 0}
    routes = {
        "/v1/chat/completions": (chat | {"messages": HELLO, "max_tokens": 5, "n": 2}, "choices", ChatCompletion),
        "/v1/completions": (chat | {"prompt": ["One", "Two"], "max_tokens": 5}, "choices", Completion),
        "/v1/responses": (chat | {"input": "Hello", "max_output_tokens": 16}, "status", Response),
        "/v1/messages": (chat | {"messages": HELLO, "max_tokens": 5}, "content", None),
        # Large enough to come in several pieces.
        "/v1/embeddings": ({"model": models["embed"], "input": ["a"] * 1000}, "data", CreateEmbeddingResponse),
        "/v1/rerank": ({"model": models["rank"], "query": "q", "documents": ["a", "b"]}, "results", None),
        "/tokenize": ({"model": models["chat"], "prompt": "Hello"}, "tokens", None),
    }
    batch.write(*(request(url, body, url) for url, (body, _, _) in routes.items()))
    assert re.fullmatch(r"Done in \S+ s: 7 answered, 0 failed, .*", batch.run("--threads", 1).splitlines()[-1])
    server = serve(*models.values(), "--threads", 1)
    results = batch.by_id()
    for url, (body, field, kind) in routes.items():
        answer = results[url]["response"]["body"]
        assert answer[field] == server.post(url, body | {"model": os.path.basename(body["model"])}).json[field]
        if kind:
            assert kind.model_validate(answer).model == body["model"]
            assert results[url]["response"]["request_id"] == answer["stats"]["id"]


def test_a_bad_line_is_reported_by_number_and_the_rest_go_on(batch):
    faults = [
        ('{"custom_id": "cut', "invalid_json_line", "column"),
        ("[1]", "invalid_json_line", "whole JSON object"),
        (b'{"custom_id": "caf\xe9"}', "invalid_json_line", "not UTF-8"),
        ("[" * 100, "invalid_json_line", "nested deeper"),
        ("[" + "0," * 2**20 + "0]", "invalid_json_line", "JSON values"),
        (b"x" * (33 << 20), "request_too_large", "32.0 MiB"),
        (request(None), "invalid_request", "custom_id"),
        (request(7), "invalid_request", "custom_id"),
        (request(""), "invalid_request", "custom_id: it is empty"),
        (request("first"), "duplicate_custom_id", "line 1 has 'first'"),
        (request("first"), "duplicate_custom_id", "line 1 has 'first'"),
        (request("get", method="GET"), "invalid_method", "POST"),
        (request("admin", url="/models/unload"), "invalid_url", "/v1/chat/completions"),
        (request("escape", url="\x1b[2J\n"), "invalid_url", r"\x1b[2J\n"),
        (request("text", body="text"), "invalid_request", "body"),
        (request("stream", greedy("a", 1, stream=True)), "streaming_unsupported", "body.stream"),
    ]
    tricky = '","response":null \u2028\n'
    batch.write(
        request("first"), "", *(f[0] for f in faults), request("hot", {"prompt": "a", "top_p": 7}), request(tricky)
    )
    log = batch.run(status=1)
    errors = {result["error"]["line"]: result["error"] for result in batch.results() if result["error"]}
    assert sorted(errors) == list(range(3, 3 + len(faults)))
    for number, (_, code, words) in enumerate(faults, 3):
        assert errors[number]["code"] == code and words in errors[number]["message"]
        assert f"line {number}: {errors[number]['message']}\n" in log
    statuses = {name: result["response"]["status_code"] for name, result in batch.by_id().items() if result["response"]}
    assert statuses == {"first": 200, "hot": 400, tricky: 200}
    assert f"line {3 + len(faults)}: top_p" in log and f"2 answered, {len(faults) + 1} failed" in log

    before = batch.output.read_bytes()
    assert f"2 answered, {len(faults) + 1} failed" in batch.run(status=1)
    assert batch.output.read_bytes() == before


def test_a_file_saved_elsewhere_holds_the_same_requests(finished):
    before, text = finished.output.read_bytes(), finished.input.read_text()
    compact = [json.dumps(json.loads(line), separators=(",", ":")) for line in reversed(text.splitlines())]
    for variant in "\ufeff" + text.replace("\n", "\r\n"), "\n \n" + text.replace("\n", " \n\n"), "\r".join(compact):
        finished.input.write_bytes(variant.encode())
        assert "3 of 3 lines are done" in finished.run()
        assert finished.output.read_bytes() == before
    finished.input.write_bytes(text.encode("utf-16"))
    assert "UTF-16; save it as UTF-8" in finished.refusal()
    finished.write("")
    assert "no requests" in finished.refusal()


def test_random_kills_lose_and_repeat_nothing(batch):
    generator = random.Random(1)
    lines = [request(str(i), greedy(token_ids(8, i), generator.randrange(1, 20))) for i in range(120)]
    batch.write(*lines[:50], "bad", *lines[50:])
    batch.run(status=1)
    expected = batch.texts()
    batch.output.unlink()
    whole = b""
    for _ in range(6):
        goal = batch.count() + generator.randrange(15)
        with started(*batch.arguments, *SMALL, "--concurrency", 4, stderr=subprocess.DEVNULL) as process:
            wait_until(lambda: batch.output.exists() and batch.count() >= min(goal, 121), "more results")  # noqa: B023
            process.send_signal(generator.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
            process.wait(PATIENCE)
        written = batch.output.read_bytes()
        assert written.startswith(whole)
        # A kill seldom falls inside a write, so the file is also cut as if it had.
        torn = written[: max(len(whole), len(written) - generator.randrange(1500))]
        batch.output.write_bytes(torn)
        whole = torn[: torn.rfind(b"\n") + 1]
    batch.run(status=1)
    assert batch.output.read_bytes().startswith(whole)
    assert len(batch.results()) == 121 and batch.texts() == expected


@pytest.mark.parametrize("tail", [b"{", b'{"id":"batch_req_tw1_0', b"\0" * 99, b'{"id\0\0'])
def test_a_torn_last_line_is_removed(finished, tail):
    before = finished.output.read_bytes()
    finished.output.write_bytes(before + tail)
    finished.run()
    assert finished.output.read_bytes() == before


@pytest.mark.parametrize(
    "content",
    [b"notes", b"notes\n", b"\0" * 99, b'{"id":"batch_req_123","custom_id":"a","response":null,"error":null}\n'],
)
def test_another_file_is_left_alone(batch, content):
    batch.write(request("a"))
    batch.output.write_bytes(content)
    assert "line 1 is not a result" in batch.refusal()


def test_an_edited_output_is_left_alone(finished):
    lines = finished.output.read_bytes().splitlines(keepends=True)
    for edited, complaint in [
        ([*lines, b"my note"], "line 4 is not a result"),
        ([lines[0], lines[1].replace(b"null}", b'null,"mine":1}'), lines[2]], "line 2 is not a result"),
        ([*lines, lines[0]], "line 4 repeats line 1"),
    ]:
        finished.output.write_bytes(b"".join(edited))
        assert complaint in finished.refusal()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_the_output_cannot_be_the_input(batch, link):
    batch.write(request("a"))
    link(batch.input, batch.output)
    assert "this is the input" in batch.refusal()


def test_an_answer_to_a_changed_request_or_from_another_model_stops_the_run(finished):
    assert "another --model" in finished.refusal("--model", MODELS / "qwen2")
    finished.run("--model", f"{MODELS}/./{TINY.name}/")
    finished.write(request("a"), request("b", greedy("Other", 3)), request("c"))
    stale = [result["custom_id"] for result in finished.results()].index("b")
    assert f"line {stale + 1} answers a request that the input no longer has" in finished.refusal()

    lines = finished.output.read_text().split("\n")
    finished.output.write_bytes("\r\n".join(lines[:stale] + lines[stale + 1 :]).encode())
    assert "2 of 3 lines are done" in finished.run()
    assert sorted(finished.texts()) == ["a", "b", "c"]


def test_mended_and_added_lines_run_and_answers_stay(batch):
    long = request("long", greedy(token_ids(100), 1))
    batch.write(request("a"), request("b")[:-1], long)
    batch.run("--model", TINY, "--max-context", 64, status=1)
    first = batch.by_id()
    batch.output.chmod(0o640)
    batch.write(request("new"), request("a"), request("b"), long)
    assert "line 4: an earlier run refused it" in batch.run(status=1)
    assert batch.by_id()["long"] == first["long"]
    batch.run(*SMALL, "--retry-failed")
    assert len(batch.results()) == 4 and sorted(batch.texts()) == ["a", "b", "long", "new"]
    assert batch.by_id()["a"] == first["a"]
    assert batch.output.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(batch.output.parent)) == ["in.jsonl", "out.jsonl"]


def test_a_model_that_is_missing_fails_only_its_lines(batch):
    batch.write(request("a", greedy("a", 1, model="gpt-4o-mini")))
    assert re.search("gpt-4o-mini.*--model", error_of(*batch.arguments))
    batch.write(request("a", greedy("a", 1, model="gpt-4o-mini")), request("b", greedy("b", 1, model=str(TINY))))
    assert "line 1: model: " in batch.run("--threads", 1, status=1)
    assert [batch.by_id()[name]["response"]["status_code"] for name in "ab"] == [404, 200]
    batch.output.unlink()
    batch.run()
    batch.write(request("a"))
    assert "no line names a model" in error_of("batch", batch.input)


def test_a_full_disk_stops_the_run_between_two_lines(batch):
    batch.write(*(request(str(i)) for i in range(20)))
    assert "/dev/full: No space left on device" in error_of("batch", batch.input, "-o", "/dev/full", *SMALL)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    with started(*batch.arguments, *SMALL, stderr=subprocess.PIPE, preexec_fn=limit_files) as process:
        assert b"the same command resumes" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1 and 0 < len(batch.results()) < 20
    batch.run()
    assert len(batch.texts()) == 20


def endless(batch):
    """More than any machine gets through while a test looks on."""
    batch.write(*(request(str(i), greedy("a", 200)) for i in range(5000)))
    return [*batch.arguments, *SMALL, "--concurrency", 1]


def test_progress_shows_a_second_run_is_refused_and_ctrl_c_stops(batch):
    with in_terminal(*endless(batch)) as terminal:
        assert re.search(r"\d+%: \d+$", terminal.read_until(" of 5000 lines, 0 failed"))
        wait_until(batch.count, "a result")
        assert "another `tickwise batch` is writing" in error_of(*batch.arguments, *SMALL)
        terminal.type("\x03")
        terminal.read_until("the same command resumes")
        assert terminal.process.wait(PATIENCE) == 130
    assert batch.texts()


def test_an_input_that_changes_stops_the_run(batch):
    with started(*endless(batch), stderr=subprocess.PIPE) as process:
        wait_until(batch.count, "a result")
        batch.write(request("0"))
        assert b"it changed while the batch ran" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1


def test_requests_share_steps(batch):
    batch.write(*(request(str(i), greedy("a", 200)) for i in range(16)))
    batch.run(*SMALL, "--speculate", "off")
    assert any(result["response"]["body"]["stats"]["shared_ms"]["others_decode"] for result in batch.results())


def test_requests_wait_for_room_in_the_queue(batch):
    """It holds 1,024 prompts."""
    batch.write(*(request(str(i), greedy([token_ids(2, i)] * 100, 1)) for i in range(30)))
    batch.run()
    assert [len(result["response"]["body"]["choices"]) for result in batch.results()] == [100] * 30


def test_the_input_is_not_held_in_memory(batch):
    padded = (request(str(i), greedy("a", 200, user="u" * 2**20)) for i in range(100))
    batch.write(*padded, *(request(f"more {i}", greedy("a", 200)) for i in range(5000)))
    with started(*batch.arguments, *SMALL, "--concurrency", 1, stderr=subprocess.DEVNULL) as process:
        wait_until(batch.count, "a result, which comes after a pass over the whole input")
        status = Path(f"/proc/{process.pid}/status").read_text()
    assert int(re.search(r"RssAnon:\s+(\d+) kB", status)[1]) < 50_000


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_a_pipe_is_answered_and_resumed(batch, tmp_path, name):
    lines = [request(str(i), greedy("a", 1, user="u" * 50_000)).encode() + b"\n" for i in range(4)]
    arguments = ["batch", name, "-o", batch.output, *SMALL]
    assert tickwise(*arguments, piped=b"".join(lines[:3]), env={"TMPDIR": tmp_path}).returncode == 0
    assert "3 of 4 lines are done" in tickwise(*arguments, piped=b"".join(lines), env={"TMPDIR": tmp_path}).stderr
    assert sorted(batch.texts()) == ["0", "1", "2", "3"] and os.listdir(tmp_path) == ["out.jsonl"]
    assert "(TMPDIR): No such file" in error_of(*arguments, piped=lines[0], env={"TMPDIR": tmp_path / "none"})


def test_messages_never_land_inside_a_result(batch):
    batch.write(request("a"), "bad", request("b"))

    def run(output, **streams):
        with started("batch", batch.input, "-o", output, *SMALL, **streams) as process:
            assert process.wait(PATIENCE) == 1

    run(batch.output, preexec_fn=lambda: (os.close(1), os.close(2)))
    assert len(batch.results()) == 3

    with batch.output.open("wb") as both:
        run("/dev/stdout", stdout=both, stderr=both)
    printed = [json.loads(line) for line in batch.output.read_text().split("\n") if "batch_req_" in line]
    assert {result["custom_id"] for result in printed} == {"a", None, "b"}

    with batch.output.open("wb") as log:
        run(batch.output, stderr=log)
    assert re.fullmatch("tickwise: .*standard error goes there too.*\n", batch.output.read_text())


def test_an_output_of_the_first_release_resumes_and_a_later_format_is_left_alone(batch):
    batch.write(request("é", {"prompt": "a\n", "extra": [0.7, 100, None]}, "/tokenize"))
    recorded = (
        '{"id":"batch_req_tw1_3598147fde843d977ac1ce2cb1efb9c05c47c802ef3f141b","custom_id":"é",'
        '"response":{"status_code":200,"request_id":"req_7ac1ce2cb1efb9c0","body":{"tokens":[67,201],"count":2}},"error":null}\n'
    )
    batch.output.write_text(recorded)
    assert "1 of 1 lines are done" in batch.run()
    batch.output.write_text(recorded.replace("_tw1_", "_tw2_"))
    assert "line 1 is in a format that this version" in batch.refusal()


def test_failures_are_removed_through_a_link_or_not_at_all(batch):
    target = batch.output.with_name("x" * 255)  # No room for the copy's suffix, which stops even root.
    batch.output.symlink_to(target)
    batch.write(request("a"), "bad")
    batch.run(status=1)
    batch.write(request("a"), request("b"))
    assert "a copy must be made in its folder" in batch.refusal()
    batch.output.unlink()
    batch.output.symlink_to(target.rename(target.with_name("short")))
    batch.run()
    assert batch.output.is_symlink() and len(batch.results()) == len(batch.texts()) == 2


def test_without_an_output_the_results_are_printed(finished):
    printed = tickwise("batch", finished.input, *SMALL).stdout.split("\n")[:-1]
    assert {result["custom_id"]: text_of(result) for result in map(json.loads, printed)} == finished.texts()
    assert "must be a file or a pipe" in error_of("batch", finished.input.parent, *SMALL)
    assert "--model names a model" in error_of("batch", TINY, finished.input)
