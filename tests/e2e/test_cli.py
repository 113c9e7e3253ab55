import json
import re
import shutil
import signal
import subprocess

import pytest
from command import environment, error_of, in_terminal, output_of, self_signed, started, tickwise
from harness import PATIENCE, ROOT, TINY, smollm

GREEDY = ["--temperature", 0, "--max-tokens", 12]
SUBCOMMANDS = [
    "serve",
    "run",
    "pull",
    "list",
    "info",
    "embed",
    "batch",
    "bench",
    "plan",
    "perplexity",
    "top",
    "explain",
    "devices",
    "manual",
    "completions",
]


def chat_answer(server, *turns, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ["user", "assistant"][i % 2], "content": turn} for i, turn in enumerate(turns)]
    answer = server.client.chat.completions.create(model="any", messages=messages, temperature=0, max_tokens=12)
    return answer.choices[0].message.content


def shown(text):
    """As `run` prints a model's text."""
    return (
        re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r", "")) + "\n"
    )


def forcing(server, text):
    """Flags that make the model write this one token, again and again."""
    (token,) = server.post("/tokenize", {"prompt": text, "add_special_tokens": False}).json["tokens"]
    return ["--logit-bias", f"{token}=100", "--temperature", 0]


def test_the_version_is_the_projects():
    version = re.search(r"project\(tickwise VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert output_of("--version") == f"tickwise {version}\n"


def test_the_manual_has_every_subcommand_and_flag_and_no_other():
    manual = (ROOT / "docs/cli.md").read_text()
    assert re.findall(r"^  ([a-z]+)  ", output_of("--help"), re.MULTILINE) == SUBCOMMANDS
    assert re.findall(r"^\| `tickwise ([a-z]+)", manual, re.MULTILINE) == SUBCOMMANDS
    in_help = set()
    for name in SUBCOMMANDS:
        in_help |= set(
            re.findall(r"^  (?!-h,)((?:-\w,)?--\S+(?: \S+)?)\s+(\S.*)", output_of(name, "--help"), re.MULTILINE)
        )
    rows = re.findall(r"^\| `(-.*?)` \| (.*) \|$", manual, re.MULTILINE)
    assert len(in_help) > 40
    assert {(flag.replace("\\|", "|"), meaning.replace("`", "")) for flag, meaning in rows} == in_help


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "name a subcommand"),
        (["sevre", TINY], "'sevre' is not a subcommand"),
        (["serve"], "no model is named"),
        (["serve", TINY, "--prot", 1], "unknown flag '--prot'"),
        (["serve", TINY, "--apikey=secret"], "unknown flag '--apikey';"),
        (["info", TINY, "--port", 1], "unknown flag '--port'"),
        (["serve", TINY, "--port"], "--port"),
        (["serve", TINY, "--port", 65536], "--port: 65536 is more than 65535"),
        (["serve", TINY, "--threads", "2.5"], "--threads: '2.5' is not a whole number"),
        (["serve", TINY, "--threads", 0], "--threads: 0 is less than 1"),
        (["serve", TINY, "--kv-tokens", 10**30], "out of range"),
        (["serve", TINY, "--top-p", "nan"], "--top-p: 'nan' is not a number"),
        (["serve", TINY, "--memory", "lots"], "--memory: 'lots' is not a size"),
        (["serve", TINY, "--kv-type", "q4\n\x1b[2J"], r"'q4\n\x1b[2J' is not one of f16, q8_0"),
        (["serve", TINY, "--api-key", ""], "--api-key: it is empty"),
        (["serve", TINY, "--logit-bias", "5"], "TOKEN=BIAS"),
        (["serve", TINY, "--chat-template", "gone.jinja"], "--chat-template: gone.jinja: No such file"),
        (["serve", TINY, TINY, "--alias", "one"], "the alias 'one' names several models"),
        (["run", TINY, "two", "words"], "one argument too many: 'words'"),
    ],
)
def test_a_bad_command_line_gets_one_line_and_status_2(arguments, complaint):
    assert complaint in error_of(*arguments)
    assert tickwise(*arguments).returncode == 2


@pytest.mark.parametrize(
    "subcommand", [["serve", "--port", 0], ["run", "--stdin"], ["info"]], ids=lambda words: words[0]
)
@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda whole: whole[: len(whole) * 9 // 10], "truncated"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (lambda whole: b"", "after 0 bytes"),
        (lambda whole: whole[:8] + b"\xff" * 16 + whole[24:], "tensor|count|entries"),
        (lambda whole: b"<html>Not found</html>", "GGUF"),
    ],
    ids=["cut", "pointer", "empty", "huge counts", "web page"],
)
def test_a_bad_model_file_gets_one_line_that_names_it(tmp_path, subcommand, damage, complaint):
    model = tmp_path / "bad.gguf"
    model.write_bytes(damage(TINY.with_suffix(".gguf").read_bytes()))
    line = error_of(*subcommand, model, piped=b"Hello")
    assert str(model) in line and re.search(complaint, line.replace(str(model), ""))


def test_run_answers_with_a_real_model():
    question = "What is the capital of France?"
    assert "Paris" in output_of("run", smollm(), question, *GREEDY, "--quantize", "q8_0", "--kv-tokens", 512)


def test_run_gives_the_servers_answer_however_the_prompt_arrives(tiny):
    expected = shown(chat_answer(tiny, "[a, b]"))
    assert output_of("run", TINY, "[a, b]", *GREEDY) == expected
    assert output_of("run", TINY, *GREEDY, piped=b"\xef\xbb\xbf[a, b]\r\n") == expected
    assert output_of("run", TINY, "Why?", *GREEDY, piped=b"Text\n") == shown(chat_answer(tiny, "Text\n\nWhy?"))
    assert output_of("run", TINY, *GREEDY, "--", "-x") == shown(chat_answer(tiny, "-x"))
    assert output_of("run", TINY, "Hi", "--system", "Be", *GREEDY) == shown(chat_answer(tiny, "Hi", system="Be"))
    assert output_of("run", TINY, "Hi", "--raw", *GREEDY) == shown(tiny.complete("Hi", 12)["choices"][0]["text"])


def test_run_does_not_wait_for_a_pipe_that_stays_silent(tiny):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with started("run", TINY, "Hi", *GREEDY, **pipes) as process:
        assert process.wait(PATIENCE) == 0
        assert process.stdout.read().decode() == shown(chat_answer(tiny, "Hi"))
        assert b"--stdin" in process.stderr.read()


@pytest.mark.parametrize(
    ("piped", "complaint"),
    [(b"", "the prompt is empty"), ("Hi".encode("utf-16"), "not UTF-8"), (b"q" * 5000, "maximum context length")],
    ids=["empty", "UTF-16", "too long"],
)
def test_run_refuses_a_prompt_that_it_cannot_answer(piped, complaint):
    assert complaint in error_of("run", TINY, "--max-context", 64, piped=piped)


@pytest.mark.parametrize(("text", "printed"), [("\x1b", r"\x1b"), ("\x07", r"\x07"), ("\r", ""), ("\n", "\n")])
def test_a_model_cannot_steer_the_terminal(tiny, text, printed):
    assert output_of("run", TINY, "Hi", *forcing(tiny, text), "--max-tokens", 3) == printed * 3 + "\n"


def test_a_seed_makes_sampling_repeatable():
    answers = [
        output_of("run", TINY, "Hi", "--temperature", 1, "--seed", seed, "--max-tokens", 12) for seed in (1, 1, 2)
    ]
    assert answers[0] == answers[1] != answers[2]


def test_a_chat_remembers_its_turns_until_cleared(tiny):
    first = chat_answer(tiny, "One")
    with in_terminal("run", TINY, *GREEDY) as terminal:

        def say(line):
            terminal.type(line + "\n")
            return terminal.read_until("\r\n> ").replace("\r", "").removeprefix(line + "\n")

        terminal.read_until("> ")
        assert say("One") == shown(first)
        assert say("Two") == shown(chat_answer(tiny, "One", first, "Two"))
        assert say("/clear") == ""
        assert say("One") == shown(first)
        terminal.type("\x04")
        assert terminal.process.wait(PATIENCE) == 0


def test_ctrl_c_stops_the_answer_and_not_the_chat(smol):
    with in_terminal("run", smollm(), *forcing(smol, "z"), "--kv-tokens", 8192) as terminal:
        terminal.read_until("> ")
        for _ in range(2):
            terminal.type("Go\n")
            terminal.read_until("zz")
            terminal.type("\x03")
            assert len(terminal.read_until("> ")) < 4000
        terminal.type("\x03")
        assert terminal.process.wait(PATIENCE) == 128 + signal.SIGINT


def pool_mebibytes(text):
    return float(re.search(r"KV cache (\S+) MiB \(1024 tokens\)", text)[1])


def test_info_describes_the_model_and_follows_the_flags():
    text = output_of("info", smollm(), "--kv-tokens", 1024)
    assert "llama, 134.5M parameters, 30 layers, vocabulary of 49152" in text
    # 30 layers of 3 heads, and one of padding. Each has a key and a value of 64 F16 numbers, and 4 bytes of factors.
    assert "BF16 100%" in text and pool_mebibytes(text) == pytest.approx(91 * (2 * 64 * 2 + 4) / 1024, abs=0.1)
    text = output_of(
        "info", smollm(), "--quantize", "Q8_0", "--kv-type", "q8_0", "--max-context", 512, "--kv-tokens", 1024
    )
    assert "Q8_0 100%" in text and "512 tokens, with a chat template" in text and 22.5 / 2 < pool_mebibytes(text) < 13


def without_chat_template(folder):
    shutil.copytree(TINY, folder)
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps({k: v for k, v in config.items() if k != "chat_template"}))
    return folder


@pytest.mark.parametrize("form", ["plain", "key", "awkward name", "no template", "tls"])
def test_the_printed_curl_line_works(serve, tmp_path, form):
    cert, key = self_signed(tmp_path, "DNS:llm.example.com")
    arguments = {
        "plain": [TINY],
        "key": [TINY, "--api-key", "very-secret"],
        "awkward name": [TINY, "--alias", """it's "$(echo x)" \\ é"""],
        "no template": [without_chat_template(tmp_path / "base")],
        "tls": [TINY, "--tls-cert", cert, "--tls-key", key],
    }
    server = serve(*arguments[form])
    assert "very-secret" not in server.output()
    (line,) = re.findall(r"^curl .*", server.output(), re.MULTILINE)
    env = environment({"TICKWISE_API_KEY": "very-secret", "no_proxy": "*"})
    answer = json.loads(subprocess.run(["sh", "-c", line], env=env, capture_output=True, check=True).stdout)
    assert answer["usage"]["completion_tokens"] > 0
    assert form != "awkward name" or answer["model"] == arguments[form][2]


def test_start_up_shows_the_model_and_the_plan(serve):
    text = serve(TINY, "--threads", 1, "--memory", "0.5GiB", "--kv-tokens", 640, "--cache-size", "3M").output()
    assert re.search(r"^Model +tiny-llama$", text, re.MULTILINE)
    assert re.search(r"^Compute +\w[\w -]*, 1 thread$", text, re.MULTILINE)
    assert re.search(r"weights .* \+ KV cache .* \(640 tokens\) \+ scratch .* = ", text)
    assert "512 MiB of memory, with 3.00 MiB for snapshots" in text
