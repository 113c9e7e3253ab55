"""Reads the server's telemetry, and plants delays in it from outside."""

import ctypes
import functools
import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import cache_folder, greedy, post_bytes, read_reply, wait_until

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


def debian_program(name):
    unpacked = cache_folder() / "debian/prometheus/usr/bin" / name
    program = unpacked if unpacked.exists() else shutil.which(name)
    assert program, f"{name} is missing: run `scripts/packages.sh e2e`"
    return program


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
    """Of --log-format json. The banner, which goes to standard output, is left out."""
    return [json.loads(line) for line in server.output().splitlines() if line.startswith("{")]
