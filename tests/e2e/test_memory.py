"""Resident memory stays within --memory under the largest requests that the limits let in."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import TINY

MIB = 1 << 20


def resident(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


def test_the_largest_requests_stay_within_the_budget_and_are_given_back(serve):
    server = serve(TINY, "--memory", "160MiB")
    idle = resident(server, "VmRSS")
    word = {"prompt": "q" * 250_000, "max_tokens": 1, "truncate": True}
    wide = {"messages": [{"role": "user", "content": "q" * (3 * MIB)}], "truncate": True}
    with ThreadPoolExecutor(12) as pool:
        assert {reply.status for reply in pool.map(lambda _: server.post("/v1/completions", word), range(12))} == {200}
        replies = list(pool.map(lambda _: server.post("/v1/chat/completions", wide), range(24)))
    assert {reply.status for reply in replies} <= {400, 429}
    refusal = next(reply for reply in replies if reply.status == 400).error
    assert refusal["param"] == "messages"
    assert "limit of 256 KiB" in refusal["message"]
    assert "--memory" in refusal["message"]
    assert server.post("/v1/completions", {"prompt": "q" * (5 * MIB)}).status == 413
    assert resident(server, "VmHWM") < 160 * MIB
    assert resident(server, "VmRSS") < idle + 32 * MIB
