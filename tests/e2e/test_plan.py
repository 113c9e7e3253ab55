import json
import re
import resource
import subprocess

import pytest
from command import error_of, output_of, started, tickwise
from harness import PATIENCE, TINY

QUICK = ["--measure-seconds", 0.1, "--requests", 10, "--prompt-tokens", "8-40", "--answer-tokens", 4, "--threads", 1]
LAX = ["--p95-first-token-ms", 1e7, "--p95-token-gap-ms", 1e7]


def test_enough_machines_carry_the_rate_and_one_fewer_does_not():
    flags = ["--rate", 1e6, "--prefix-tokens", 64, "--machines", 1, "--json"]
    report = json.loads(output_of("plan", TINY, *QUICK, *LAX, *flags))
    assert report["format_version"] == 1 and report["measured"]["steps"] > 0
    assert report["question"]["prompt_tokens"] == {"least": 8, "most": 40}
    machines, most = report["machines"], report["most"]["rate_per_machine"]
    assert (machines - 1) * most < 1e6 <= machines * most and most < report["saturation_rate"]
    assert report["fewest"]["missed"] is None and report["fewest"]["machines"] == machines
    assert report["one_fewer"]["missed"] == report["asked"]["missed"] == report["limit"] == "throughput"
    assert report["asked"]["cached_tokens"] == 9 * 64
    assert report["asked"]["whole_answer_ms"]["p95"] > report["asked"]["first_token_ms"]["p95"] > 0


def test_the_answer_is_a_sentence_and_a_table_and_the_cache_folder_is_left_alone(tmp_path):
    text = output_of("plan", TINY, *QUICK, *LAX, "--rate", 0.001, "--lengths-of", "agents", "--cache-dir", tmp_path)
    assert "8 to 40 tokens in after 1024 shared, 4 out" in text and "\n1 machine like this one.\n" in text
    assert re.search(r"^ +1 .* met$", text, re.MULTILINE)
    assert "--cache-dir was left alone" in text and not list(tmp_path.iterdir())


def test_a_crowd_fits_few_file_descriptors_and_too_few_requests_are_noted():
    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (192, 192))

    crowd = ["--rate", 1e6, "--machines", 1, "--answer-tokens", 2000, "--requests", 1, "--measure-seconds", 0.5]
    with started("plan", TINY, *QUICK, *LAX, *crowd, stdout=subprocess.PIPE, preexec_fn=limit_descriptors) as process:
        assert b"Raise --requests" in process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0


@pytest.mark.parametrize(
    "model",
    [[TINY.with_name("qwen35")], [TINY, "--draft", TINY.with_name("tiny-draft"), "--acceptance", 0.9]],
    ids=["state", "draft"],
)
def test_a_target_that_no_number_of_machines_meets_is_said_so(model):
    done = tickwise("plan", *model, *QUICK, "--prefix-tokens", 8, "--rate", 1, "--p95-first-token-ms", 0.001)
    assert done.returncode == 3, done.stderr
    assert "No number of machines would do" in done.stdout and "target for the first token" in done.stdout


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--rate", 0], "--rate: 0 is less than"),
        (["--rate", "nan"], "not a number"),
        (["--prompt-tokens", "9-3"], "--prompt-tokens: 3 is less than 9"),
        (["--answer-tokens", "-4"], "--answer-tokens"),
        (["--answer-tokens", "4-"], "--answer-tokens"),
        (["--lengths-of", "stall"], "--lengths-of"),
        (["--prefix-tokens", 8001], "has 8193 tokens with its prefix and its answer, and the context has 8192"),
        (["--answer-tokens", 8000, "--requests", 1000], "too long to simulate"),
        (["--acceptance", 0.5, "--speculate", "off"], "--acceptance needs"),
        (["--max-queue", 0], "every request"),
        ([TINY], "one model at a time"),
    ],
)
def test_bad_input_is_refused_before_any_load(flags, complaint):
    assert complaint in error_of(
        "plan", TINY, *flags, "--measure-seconds", 3600, *["--rate", 1] * (flags[0] != "--rate")
    )


def test_it_needs_a_rate_and_a_model_that_generates():
    assert "--rate must give" in error_of("plan", TINY)
    assert "makes embeddings" in error_of("plan", TINY.with_name("bert"), "--rate", 1)
