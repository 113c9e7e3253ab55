"""Reads the server's telemetry, and plants delays in it from outside."""

import ctypes
import functools
import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from folders import debian_program
from harness import PATIENCE, greedy, post_bytes, read_reply, read_until, wait_until

COMPLETION = "/v1/completions"
CHAT = "/v1/chat/completions"
EMBEDDINGS = "/v1/embeddings"
RERANK = "/v1/rerank"
PAGE = 32
TRACE_ID, PARENT_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = {"traceparent": f"00-{TRACE_ID}-{PARENT_SPAN}-01"}
# Token 100 for ever, which the n-gram drafter cannot miss.
MONOTONE = {"logit_bias": {"100": 100}}

covered = set()
_read = set()


def covers(*families):
    """Says which metrics a test checks. The test fails unless it reads each of them."""
    covered.update(families)

    def decorate(test):
        @functools.wraps(test)
        def run(*arguments, **fixtures):
            _read.clear()
            test(*arguments, **fixtures)
            assert set(families) <= _read

        return run

    return decorate


class Scrape:
    """/metrics as Prometheus text. Names go without their tickwise_."""

    def __init__(self, server):
        self.text = server.get("/metrics").body.decode()
        self.families = set(re.findall(r"^# TYPE (?:tickwise_)?(\w+) ", self.text, re.MULTILINE))
        self._samples = [
            (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
            for name, labels, value in re.findall(r"^(?:tickwise_)?(\w+)(\S*) (\S+)$", self.text, re.MULTILINE)
        ]

    def series(self, name, **wanted):
        _read.add(name if name in self.families else name.rpartition("_")[0])
        found = [
            (labels, value) for n, labels, value in self._samples if n == name and wanted.items() <= labels.items()
        ]
        assert found, f"no series {name} {wanted}"
        return found

    def __call__(self, name, **wanted):
        return sum(value for _, value in self.series(name, **wanted))

    def by(self, label, name):
        """The sums that are not 0, for each value of a label."""
        values = {labels[label] for labels, _ in self.series(name)}
        return {value: total for value in values if (total := self(name, **{label: value}))}

    def holds(self, name, values, **wanted):
        """Checks a histogram's count, sum and buckets against what it should have seen, give or take rounding."""
        slack = 1e-6
        assert values and self(f"{name}_count", **wanted) == len(values)
        assert self(f"{name}_sum", **wanted) == pytest.approx(sum(values), abs=slack * len(values))
        for edge in {labels["le"] for labels, _ in self.series(f"{name}_bucket", **wanted)}:
            least, most = (sum(value <= float(edge) + shift for value in values) for shift in (-slack, slack))
            assert least <= self(f"{name}_bucket", le=edge, **wanted) <= most, (name, edge)


def exporting_to(port, **more):
    delays = {"OTEL_BSP_SCHEDULE_DELAY": "20", "OTEL_METRIC_EXPORT_INTERVAL": "50"}
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "no_proxy": "127.0.0.1"} | delays | more


@contextmanager
def collecting():
    """An OTLP collector, whose `posts` are paths, headers and bodies."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.posts.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def attributes(item):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}


def promtool(*arguments, piped=None):
    command = [debian_program("promtool"), *arguments]
    done = subprocess.run(command, input=piped, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def frozen_engine(server):
    """Stops the one thread that takes steps, as a debugger would. The rest of the server runs on."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000  # PTRACE_* and __WALL.
    names = Path(f"/proc/{server.process.pid}/task").glob("*/comm")
    (thread,) = [int(name.parent.name) for name in names if name.read_text() == "tickwise-step\n"]
    libc = ctypes.CDLL(None, use_errno=True)

    def ptrace(request):
        assert libc.ptrace(request, thread, None, None) == 0, f"ptrace: {os.strerror(ctypes.get_errno())}"

    ptrace(seize)
    try:
        ptrace(interrupt)
        os.waitpid(thread, any_thread)
        yield
    finally:
        ptrace(detach)


@contextmanager
def frozen_at_rest(server):
    """For an idle engine. It is stopped in its sleep, where it holds no lock that a request would need."""
    server.wait_until_idle()
    wait_until(lambda: _engine_state(server) == "S", "the engine to sleep")
    with frozen_engine(server):
        yield


def _engine_state(server):
    stats = (path.read_text() for path in Path(f"/proc/{server.process.pid}/task").glob("*/stat"))
    return next(stat.split()[2] for stat in stats if "(tickwise-step)" in stat)


def send(server, *arguments, **fields):
    return server.send(post_bytes(COMPLETION, greedy(*arguments, **fields)))


def stalled_stream(server):
    """A stream that cannot end before it is read: its events are far more than all the buffers on the way hold."""
    connection = server.connect(receive_buffer=4096)
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2000, "n": 4, "ignore_eos": True}
    connection.sendall(
        post_bytes("/v1/chat/completions", body | {"stream": True, "logprobs": True, "top_logprobs": 20})
    )
    read_until(connection, b"data: ")
    return connection


def answer_of(connection):
    with connection:
        return read_reply(connection).json


def arrive_together(server, *bodies):
    """The answers to requests that the engine first sees in one and the same step, in this order."""
    connections = []
    with frozen_at_rest(server):
        for body in bodies:
            connections.append(server.send(post_bytes(COMPLETION, body)))
            server.wait_for(lambda stats: stats["requests"]["waiting"] == len(connections))
    return [answer_of(connection) for connection in connections]


def newest_receipt(server):
    return server.get("/requests?limit=1").json["requests"][0]


def log_lines(server):
    """Of --log-format json. The banner, which goes to standard output, is left out, as is a half-written line."""
    return [json.loads(line) for line in server.output().split("\n")[:-1] if line.startswith("{")]
