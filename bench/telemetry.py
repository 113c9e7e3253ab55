"""Measures what the telemetry promises: receipts that match the client's clock, and scrapes that are cheap and quick.

Run it on a quiet machine. The exit status is 1 if a promise is missed.
"""

import argparse
import http.client
import json
import random
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from processes import Failure, Server, serving

CLIENTS = 16
FORMATS = ("text", "openmetrics", "protobuf")
SCRAPES = 500
SCRAPE_PERIOD_SECONDS = 0.05


def exchange(connection: http.client.HTTPConnection, path: str, body: Any = None) -> tuple[bytes, float]:
    """The response's body, and the milliseconds from the request's first byte to the response's last."""
    data = None if body is None else json.dumps(body).encode()
    start = time.perf_counter()
    connection.request("POST" if data else "GET", path, data)
    response = connection.getresponse()
    received = response.read()
    ms = 1000 * (time.perf_counter() - start)
    if response.status != 200:
        raise Failure(f"{path} gave {response.status}: {received[:300]!r}")
    return received, ms


def complete(server: Server, seed: int, prompt_tokens: int, max_tokens: int, stream: bool) -> tuple[Any, float]:
    """The receipt, and the client's own time."""
    prompt = random.Random(seed).choices(range(20, 500), k=prompt_tokens)
    body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "seed": seed, "stream": stream}
    with server.connect() as connection:
        connection.connect()
        received, ms = exchange(connection, "/v1/completions", body)
    closing = received.split(b"\n\n")[-3].removeprefix(b"data: ") if stream else received
    return json.loads(closing)["stats"], ms


def report(name: str, figures: str, met: bool) -> bool:
    print(f"{'ok    ' if met else 'MISSED'} {name}: {figures}", flush=True)
    return met


def measure_receipts(server: Server, rounds: int) -> list[bool]:
    """Every other client streams."""

    def client(number: int) -> list[tuple[Any, float]]:
        return [complete(server, number * rounds + turn, 64, 32, number % 2 == 1) for turn in range(rounds)]

    with ThreadPoolExecutor(CLIENTS) as pool:
        results = [result for turns in pool.map(client, range(CLIENTS)) for result in turns]
    remainder = max(abs(sum(receipt["phases_ms"].values()) - receipt["e2e_ms"]) for receipt, _ in results)
    gaps = [abs(ms - receipt["e2e_ms"]) for receipt, ms in results]
    times = [ms for _, ms in results]
    return [
        report(
            "phases add up to e2e_ms", f"{len(results)} receipts, off by {remainder:.6f} ms at most", remainder < 1e-3
        ),
        report(
            "e2e_ms is within 1% + 5 ms of the client's clock",
            f"off by {statistics.median(gaps):.2f} ms in the median and {max(gaps):.2f} ms at most, "
            f"of {statistics.median(times):.0f} ms",
            all(gap <= 0.01 * ms + 5 for gap, ms in zip(gaps, times, strict=True)),
        ),
    ]


def measure_scrape_cost(server: Server, name: str) -> bool:
    """The CPU time of the whole idle process, so HTTP and the kernel's part are included."""
    with server.connect() as connection:

        def cpu_seconds() -> float:
            return float(re.findall(rb"\nprocess_cpu_seconds_total (\S+)", exchange(connection, "/metrics")[0])[0])

        start = cpu_seconds()
        sizes = [len(exchange(connection, f"/metrics?format={name}")[0]) for _ in range(SCRAPES)]
        ms = 1000 * (cpu_seconds() - start) / SCRAPES
    return report(f"a {name} scrape takes under 1 ms of CPU", f"{ms:.3f} ms for {sizes[-1] / 1000:.0f} kB", ms < 1)


def measure_scrapes_in_prefill(server: Server, prompt_tokens: int) -> bool:
    times = []
    with ThreadPoolExecutor(1) as pool, server.connect() as connection:
        prefill = pool.submit(complete, server, 1 << 30, prompt_tokens, 1, False)
        while not prefill.done():
            received, ms = exchange(connection, "/metrics")
            if b'tickwise_requests_in_flight{state="running"} 1\n' in received:
                times.append(ms)
            time.sleep(SCRAPE_PERIOD_SECONDS)
    prefill_ms = prefill.result()[0]["phases_ms"]["prefill"]
    if not times:
        raise Failure(f"no scrape fell in the prefill of {prefill_ms:.0f} ms: raise --prompt-tokens")
    figures = f"{statistics.median(times):.2f} ms in the median and {max(times):.2f} ms at most"
    return report(
        "a scrape in a long prefill answers in under 20 ms",
        f"{figures}, of {len(times)} in {prefill_ms / 1000:.1f} s",
        max(times) < 20,
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `tickwise serve`.", allow_abbrev=False
    )
    parser.add_argument("model")
    parser.add_argument("--binary", default=Path(__file__).resolve().parents[1] / "build/tickwise")
    parser.add_argument("--rounds", type=int, default=3, help="requests from each client")
    parser.add_argument("--prompt-tokens", type=int, default=4000, help="of the long prefill")
    options, flags = parser.parse_known_args()
    with serving([options.binary, "serve", options.model, *flags], {"OTEL_SDK_DISABLED": "true"}) as server:
        met = measure_receipts(server, options.rounds)
        met += [measure_scrape_cost(server, name) for name in FORMATS]
        met.append(measure_scrapes_in_prefill(server, options.prompt_tokens))
    return 0 if all(met) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(str(failure))
