"""Measures how a step divides, and how time and memory grow with the streams and with the context."""

import json
import random
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import peers
from features import ask, serve_command
from processes import Failure, Server, peak_memory_gb, serving
from results import Reading

STREAMS = 64
ANSWER_TOKENS = 96
# Streams and prompt tokens of the smaller load. Ten times the context still fits SmolLM2's 8,192.
FEW_STREAMS = (8, 32)
SHORT_CONTEXT = (1, 768)


def get(server: Server, path: str) -> str:
    with server.connect() as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


@dataclass
class Scrape:
    values: dict[str, float]  # By a series' name and labels, without the prefix.

    @staticmethod
    def of(server: Server) -> "Scrape":
        lines = re.findall(r"^tickwise_(\S+) (\S+)$", get(server, "/metrics"), re.MULTILINE)
        return Scrape({series: float(value) for series, value in lines})

    def __sub__(self, before: "Scrape") -> "Scrape":
        return Scrape({series: value - before.values.get(series, 0) for series, value in self.values.items()})

    def total(self, pattern: str) -> float:
        return sum(value for series, value in self.values.items() if re.match(pattern, series))

    def work(self, op: str = "") -> dict[str, float]:
        """Of one kind of op, or of whole steps."""
        return {
            "time": self.total(f"op_seconds_total.*{op}" if op else "step_stage_seconds_sum"),
            "operations": self.total(f"op_operations_total.*{op}"),
            "bytes": self.total(f"op_bytes_total.*{op}"),
        }


def fresh_prompts(streams: int, tokens: int) -> list[list[int]]:
    return [random.choices(range(1000, 30000), k=tokens) for _ in range(streams)]


def run_together(server: Server, prompts: list[list[int]], answer_tokens: int) -> None:
    """Streamed, and sampled from the whole vocabulary, which costs the most outside the back end."""
    fields = {"max_tokens": answer_tokens, "ignore_eos": True, "temperature": 1}
    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(lambda prompt: ask(server, "/v1/completions", fields | {"prompt": prompt}), prompts))


def step_shares(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    with serving(serve_command(model, "--speculate", "off")) as server:
        prompts = fresh_prompts(STREAMS, 128)
        run_together(server, prompts, 8)
        before = Scrape.of(server)
        run_together(server, prompts, 128)
        change = Scrape.of(server) - before
        serial_in_steps = change.total("step_serial_seconds_sum") / change.total("step_stage_seconds_sum")
        steps = json.loads(get(server, "/stats/steps?limit=128"))["steps"]
    full = [(a, b) for a, b in pairwise(steps) if a["tokens"]["decode"] == b["tokens"]["decode"] == STREAMS]
    if not full:
        raise Failure(f"no step had {STREAMS} streams")
    # From one step's start to the next one's, so handing the tokens over counts too.
    period = sum(1000 * (b["at_seconds"] - a["at_seconds"]) for a, b in full)
    in_steps = sum(a["ms"] for a, _ in full) / period
    figures = {
        "step_ms": period / len(full),
        "outside_backend_percent": 100 * (1 - sum(a["stages_ms"]["model"] for a, _ in full) / period),
        "serial_percent": 100 * (1 - in_steps * (1 - serial_in_steps)),
    }
    yield Reading("64 streams", figures)


@dataclass
class Load:
    prefill: dict[str, float]
    prefill_attention: dict[str, float]
    decode: dict[str, float]


def measure_load(model: peers.Model, streams: int, prompt_tokens: int) -> Load:
    """On a server of its own. The second pass finds its prompts cached, so it only decodes."""
    with serving(serve_command(model, "--speculate", "off")) as server:
        prompts = fresh_prompts(streams, prompt_tokens)
        run_together(server, prompts, 4)
        prefilled = Scrape.of(server)
        run_together(server, prompts, ANSWER_TOKENS)
        end = Scrape.of(server)
        pool_bytes = end.total("memory_bytes.*kv_pool") * end.total("kv_blocks.*cached") / end.total("kv_blocks")
        memory = {"memory": peak_memory_gb(server.pid), "held": end.total("memory_bytes.*weights") + pool_bytes}
    return Load(prefilled.work(), prefilled.work("attention"), (end - prefilled).work() | memory)


def growth(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    def compare(name: str, small: dict[str, float], large: dict[str, float]) -> Iterator[Reading]:
        if name in workloads:
            yield Reading(name, {f"{figure}_growth": large[figure] / small[figure] for figure in small})

    streams, tokens = FEW_STREAMS
    few, many = measure_load(model, streams, tokens), measure_load(model, 10 * streams, tokens)
    yield from compare("10× streams", few.decode, many.decode)
    streams, tokens = SHORT_CONTEXT
    short, long = measure_load(model, streams, tokens), measure_load(model, streams, 10 * tokens)
    yield from compare("10× context", short.decode, long.decode)
    yield from compare("10× prompt", short.prefill, long.prefill)
    yield from compare("10× prompt, attention", short.prefill_attention, long.prefill_attention)
