"""Drives a server on loopback with many mixed clients, then audits its requests, pages and memory."""

import argparse
import asyncio
import random
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from harness import TINY, RunningServer
from soak_client import Exchange, Ledger, SoakFailure, make_errand, require

MIB = 1 << 20
# Room for a dozen requests, so that 200 clients force eviction and preemption.
POOL_TOKENS = 4096
# What the allocator's free lists may still gain once the server is warm.
GROWTH_ALLOWED = 6 * MIB


def memory_of(server: RunningServer, field: str) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024


def budget_of(server: RunningServer) -> float:
    number, prefix = re.findall(r"Budget +([\d.]+) ([KMGT])iB", server.output())[0]
    return float(number) * (1 << 10 * ("KMGT".index(prefix) + 1))


async def drive(server: RunningServer, clients: int, seconds: float, seed: int) -> tuple[Ledger, list[int]]:
    """Returns the clients' ledger, and samples of the server's resident memory at even intervals."""
    ledger = Ledger()
    resident: list[int] = []
    end = time.monotonic() + seconds

    async def client(number: int) -> None:
        rng = random.Random(f"{seed}/{number}")
        while time.monotonic() < end:
            await Exchange(server.port, make_errand(rng, leaves_early=number % 5 == 0), ledger).run()

    async def watch(tasks: list[asyncio.Task[None]]) -> None:
        """Samples memory, and turns a request that never ends into a failure."""
        ended, ended_at = 0, time.monotonic()
        while not all(task.done() for task in tasks):
            await asyncio.sleep(0.25)
            if time.monotonic() < end:
                resident.append(memory_of(server, "VmRSS"))
            if ledger.outcomes.total() > ended:
                ended, ended_at = ledger.outcomes.total(), time.monotonic()
            require(time.monotonic() - ended_at < 300, f"{ledger.sent - ended} requests hang")

    tasks = [asyncio.create_task(client(number)) for number in range(clients)]
    await asyncio.gather(watch(tasks), *tasks)
    return ledger, resident


def audit_requests(ledger: Ledger, stats: Any) -> None:
    requests, outcomes = stats["requests"], ledger.outcomes
    print(f"Requests: {ledger.sent} sent; {', '.join(f'{count} {name}' for name, count in sorted(outcomes.items()))}")
    print(f"Server:   {', '.join(f'{count} {name}' for name, count in stats['outcomes'].items() if count)}")
    require(sum(stats["outcomes"].values()) == requests["finished"], "some request has two outcomes, or none")
    require(sum(requests.values()) == requests["finished"], f"requests remain: {requests}")
    # Only a client that left before any answer cannot know whether its request was read.
    least = ledger.sent - outcomes["left unanswered"]
    require(least <= requests["finished"] <= ledger.sent, "the server's count of requests is not the clients'")
    for outcome in ("finished", "timed out", "left", "left unanswered"):
        require(outcomes[outcome], f"the load proved too little: no request {outcome}")
    print(f"Repeats:  {ledger.repeats}, each with the text that it got the first time")


def audit_pages(before: Any, after: Any, ledger: Ledger) -> None:
    pages, computed = after["kv_blocks"], after["tokens"]["computed"]
    print(f"Pages:    {pages['free']} free, {pages['cached']} cached, {pages['in_use']} in use")
    print(f"Pressure: {after['preemptions']} preemptions; {computed} tokens computed, {ledger.cached_tokens} reused")
    require(pages["free"] + pages["cached"] == sum(before["kv_blocks"].values()), "pages were lost or made up")
    require(after["preemptions"], "the load proved too little: nothing was preempted")
    require(computed > 2 * POOL_TOKENS and ledger.cached_tokens, "the load proved too little: no eviction or no reuse")


def audit_memory(resident: list[int], peak: int, budget: float) -> None:
    """The first half of the run is the warm-up. Medians leave out the buffers of the moment."""
    tenth = max(1, len(resident) // 10)
    warm = statistics.median(resident[len(resident) // 2 :][:tenth])
    last = statistics.median(resident[-tenth:])
    print(
        f"Memory:   {warm / MIB:.1f} MiB warm, {last / MIB:.1f} at the end, peak {peak / MIB:.1f} of {budget / MIB:.0f}"
    )
    require(peak <= budget, "resident memory passed the budget")
    require(last - warm <= GROWTH_ALLOWED, "memory still grew after the warm-up")


def soak(model: str, clients: int, seconds: float, memory: str | None, seed: int) -> None:
    # A small snapshot store is full, and so evicts, well within the warm-up.
    flags = ["--kv-tokens", POOL_TOKENS, "--max-context", 2048, "--cache-size", "4MiB"]
    server = RunningServer(model, *flags, *(["--memory", memory] if memory else []))
    try:
        before = server.stats()
        print(f"{clients} clients for {seconds:g} s on {server.url}", flush=True)
        ledger, resident = asyncio.run(drive(server, clients, seconds, seed))
        after = server.wait_until_idle()
        audit_requests(ledger, after)
        audit_pages(before, after, ledger)
        audit_memory(resident, memory_of(server, "VmHWM"), budget_of(server))
    finally:
        server.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="default: a tiny random model, so that thousands of requests pass")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--memory", help="the server's budget (default: 128MiB for the tiny model, else its own)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    memory = arguments.memory or (None if arguments.model else "128MiB")
    try:
        soak(arguments.model or str(TINY), arguments.clients, arguments.seconds, memory, arguments.seed)
    except SoakFailure as failure:
        sys.exit(f"The soak failed: {failure}")
    print("The soak passed.")


if __name__ == "__main__":
    main()
