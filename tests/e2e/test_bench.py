import json
import re
import resource
import socket
import subprocess
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from command import error_of, output_of, started, tickwise
from harness import PATIENCE, TINY

ONCE = ["--rounds", 1, "--json"]
QUICK_POISSON = ["--rate", 1000, "--requests", 6, "--good-first-token-ms", 1e6, "--good-token-ms", 1e6]


class Handler(BaseHTTPRequestHandler):
    """Another maker's server: lines end in CRLF, and `fault` may spoil an answer."""

    def reply(self, status, text):
        self.send_response(status)
        self.end_headers()
        pause = self.server.seconds_between_events
        for piece in re.split(r"(?=data: )", text) if pause else [text]:
            self.wfile.write(piece.encode())
            time.sleep(pause)

    def do_GET(self):
        self.reply(200, '{"data": [{"id": "listed"}]}')

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        count = request["max_tokens"]
        events = [{"choices": [{"text": "a"}]}] * count + [{"choices": [], "usage": {"completion_tokens": count}}]
        stream = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events) + "data: [DONE]\r\n\r\n"
        self.reply(*self.server.fault(request) or (200, stream))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def other():
    class Server(ThreadingHTTPServer):
        request_queue_size = 64
        seconds_between_events = 0

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.fault = [], lambda request: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def figures_of(output):
    return {f"{figure['workload']} {figure['name']}": figure for figure in json.loads(output)["figures"]}


def test_a_model_runs_the_five_workloads_against_the_machines_limits():
    output = output_of("bench", TINY, *ONCE)
    report, figures = json.loads(output), figures_of(output)
    assert report["format_version"] == 1 and report["machine"]["bytes_per_second"] > 0
    assert {figure["workload"] for figure in figures.values()} == {"single", "long", "crowd", "agents", "stall"}
    assert all(figure["median"] > 0 for figure in figures.values())
    unbounded = {name for name, figure in figures.items() if not figure.get("share_of_limit")}
    assert unbounded == {"crowd median_first_token_s", "stall worst_gap_s"}


def test_the_workloads_send_what_the_manual_says(other):
    output = output_of("bench", "--url", other.url + "/v1/", *ONCE, *QUICK_POISSON, "--warm-up", 5)
    assert Counter((len(request["prompt"]), request["max_tokens"]) for request in other.requests) == {
        (5, 8): 1,
        (512, 64): 1,
        (4096, 32): 1,
        (128, 128): 16,
        **{(1024 + 64 * turn, 32): 8 for turn in (1, 2, 3)},
        (16, 160): 4,
        (2048, 8): 1,
        (128, 64): 6,
    }
    assert {request["model"] for request in other.requests} == {"listed"}
    # Only the agents share a beginning, and each of them continues its own history.
    assert len({tuple(request["prompt"][:5]) for request in other.requests}) == len(other.requests) - 23
    turns = [request["prompt"] for request in other.requests if 1024 < len(request["prompt"]) < 2048]
    assert list(Counter(tuple(prompt[:1088]) for prompt in turns).values()) == [3] * 8
    assert "share_of_limit" not in output


def test_goodput_counts_only_answers_within_both_targets(other):
    def good(*flags):
        output = output_of("bench", "--url", other.url, "--workloads", "poisson", *ONCE, *QUICK_POISSON, *flags)
        return figures_of(output)["poisson good_percent"]["median"]

    assert good() == 100
    assert good("--good-first-token-ms", 0.001) == 0
    verdicts = iter([None] + [None, (429, "busy")] * 3)
    other.fault = lambda request: next(verdicts)
    assert good() == 50


def test_poisson_takes_lengths_and_a_prefix_and_repeats_them(other):
    def sent():
        other.requests.clear()
        flags = ["--prefix-tokens", 7, "--prompt-tokens", "3-900", "--answer-tokens", "1-5"]
        output = output_of("bench", "--url", other.url, "--workloads", "poisson", *ONCE, *QUICK_POISSON, *flags)
        figures, requests = figures_of(output), other.requests[1:]
        mean_answer = figures["poisson output_tok_s"]["median"] / figures["poisson goodput_req_s"]["median"]
        assert mean_answer == pytest.approx(sum(request["max_tokens"] for request in requests) / 6)
        assert figures["poisson p95_first_token_s"]["median"] >= figures["poisson median_first_token_s"]["median"]
        assert len({tuple(request["prompt"][:7]) for request in requests}) == 1
        return sorted((len(request["prompt"]), request["max_tokens"]) for request in requests)

    lengths = sent()
    assert len(set(lengths)) == 6 and all(10 <= prompt <= 907 and 1 <= answer <= 5 for prompt, answer in lengths)
    assert sent() == lengths


def test_poisson_is_not_held_to_the_shells_soft_limit_on_descriptors(other):
    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 512))

    all_open = threading.Barrier(40, timeout=PATIENCE)

    def wait_for_all(request):
        if len(request["prompt"]) == 128:
            all_open.wait()

    other.fault = wait_for_all
    flags = ["--url", other.url, "--workloads", "poisson", *ONCE, *QUICK_POISSON, "--requests", 40]
    with started("bench", *flags, stdout=subprocess.PIPE, preexec_fn=limit_descriptors) as process:
        assert figures_of(process.communicate(timeout=PATIENCE)[0])["poisson good_percent"]["median"] == 100


def test_a_slow_stream_is_not_good(other):
    other.seconds_between_events = 0.01
    flags = ["--workloads", "poisson", "--warm-up", 8, *QUICK_POISSON, "--good-token-ms", 0.01]
    assert figures_of(output_of("bench", "--url", other.url, *ONCE, *flags))["poisson goodput_req_s"]["median"] == 0


def test_the_key_is_sent_and_the_table_is_printed(serve):
    server = serve(TINY, "--api-key", "sesame")
    command = ["bench", "--url", server.url, "--workloads", "single", "--vocabulary", 500]
    assert "401" in error_of(*command)
    rows = [line.split() for line in output_of(*command, "--api-key", "sesame").splitlines()[-2:]]
    assert [row[:2] for row in rows] == [["single", "prefill_tok_s"], ["single", "decode_tok_s"]]
    assert all(float(row[2]) > 0 and row[3].endswith("%") for row in rows)


def test_a_regression_sets_the_exit_status(other, tmp_path):
    command = ["bench", "--url", other.url, "--workloads", "single", *ONCE]
    report, old = json.loads(output_of(*command)), tmp_path / "old.json"
    for samples, status in [([1e-3], 0), ([1e15], 3)]:
        for figure in report["figures"]:
            figure["samples"] = samples
        old.write_text(json.dumps(report))
        done = tickwise(*command, "--compare", old)
        assert (done.returncode, "regression" in done.stderr) == (status, status == 3)
        assert figures_of(done.stdout)

    other.requests.clear()
    assert "none of these workloads" in error_of("bench", "--url", other.url, "--workloads", "long", "--compare", old)
    for change, complaint in [({"format_version": 2}, "not version 1"), ({"figures": [{}]}, "needs a workload")]:
        old.write_text(json.dumps(report | change))
        assert complaint in error_of(*command, "--compare", old)
    assert other.requests == []


TEXT = 'data: {"choices": [{"text": "a"}]}\n\n'


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ((400, '{"error": {"message": "too\\nlong"}}'), "answered 400: 'too"),
        ((200, "<html>"), "no text"),
        ((200, "data: {\n\n"), "not JSON"),
        ((200, TEXT), "how many tokens"),
        ((200, TEXT + 'data: {"usage": {"completion_tokens": 1}}\n\n'), "1 tokens came instead of 160"),
        ((200, TEXT + 'data: {"error": "lost"}\n\n'), "lost"),
    ],
)
def test_a_spoilt_answer_ends_the_run_and_gives_no_figure(other, answer, complaint):
    other.fault = lambda request: answer if request["max_tokens"] == 160 else None
    done = tickwise("bench", "--url", other.url, "--workloads", "stall")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith("tickwise: stall: ") and complaint in done.stderr


def test_a_silent_server_does_not_hold_the_run():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "in time" in error_of("bench", "--url", url, "--request-timeout", 0.1)


def test_bad_usage_names_its_cause():
    assert "no model is named" in error_of("bench")
    assert "one model at a time" in error_of("bench", TINY, TINY)
    assert "--workloads" in error_of("bench", TINY, "--workloads", "single,lung")
    assert "http://" in error_of("bench", "--url", "nowhere")
