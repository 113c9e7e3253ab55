"""Checks `tickwise plan` against a real server that gets the very same requests. The machine should be idle."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from folders import CACHE
from peers import TICKWISE
from processes import Failure, output_of, serving
from scaling import get

TOLERANCE = 0.15
RECORDED_STEPS = 8192
WARM_UP_ANSWER_TOKENS = 8
# `tickwise bench` is greedy, and its random prompts would flatter speculation.
LIKE_BENCH = ["--temperature", "0", "--speculate", "off"]
USUAL_FLAGS = ["--quantize", "q8_0", "--memory", "2GiB"]
# Only the prediction for one machine is wanted, whatever it is.
ONE_MACHINE = ["--machines", "1", "--p95-first-token-ms", "1e7", "--p95-token-gap-ms", "1e7", "--json"]


@dataclass(frozen=True)
class Workload:
    name: str
    lengths: str
    load: float  # The rate of arrivals, as a share of the most that the machine can answer.


WORKLOADS = [
    Workload("chat", "--prefix-tokens 256 --prompt-tokens 64-256 --answer-tokens 32-96", 0.4),
    # A backlog builds up, so the throughput is the machine's and not the arrivals'.
    Workload("documents", "--prompt-tokens 512-1536 --answer-tokens 16-48", 4),
]


@dataclass(frozen=True)
class Figure:
    name: str  # In `tickwise bench`.
    judged: bool = False


THROUGHPUT = Figure("output_tok_s", judged=True)
P95_FIRST_TOKEN = Figure("p95_first_token_s", judged=True)
MEDIAN_FIRST_TOKEN = Figure("median_first_token_s")
P95_GAP = Figure("p95_token_gap_s")
FIGURES = [THROUGHPUT, P95_FIRST_TOKEN, MEDIAN_FIRST_TOKEN, P95_GAP]

Kind = tuple[bool, int]  # Whether a step has prompt tokens, and its tokens rounded up to a power of two.


@dataclass
class Steps:
    count: int = 0
    tokens: int = 0
    seconds: float = 0

    def __add__(self, other: "Steps") -> "Steps":
        return Steps(self.count + other.count, self.tokens + other.tokens, self.seconds + other.seconds)

    def units(self, kind: Kind) -> int:
        """What the time of such steps mostly goes by."""
        return self.tokens if kind[0] else self.count

    def __str__(self) -> str:
        if self.count == 0:
            return f"{0:>7}{'-':>8}{'-':>9}"
        return f"{self.count:>7}{self.tokens / self.count:>8.1f}{1000 * self.seconds / self.count:>9.2f}"


@dataclass
class Run:
    figures: dict[Figure, float]
    steps: dict[Kind, Steps]


def by_kind(parts: Iterable[tuple[Kind, Steps]]) -> dict[Kind, Steps]:
    totals: dict[Kind, Steps] = defaultdict(Steps)
    for kind, steps in parts:
        totals[kind] += steps
    return totals


def plan(engine: list[str], traffic: list[str], seconds: float) -> Any:
    return json.loads(output_of([TICKWISE, "plan", *engine, *traffic, *ONE_MACHINE, "--measure-seconds", seconds]))


def predicted_by(report: Any) -> Run:
    asked = report["asked"]
    figures = {
        THROUGHPUT: asked["output_tokens_per_second"],
        P95_FIRST_TOKEN: asked["first_token_ms"]["p95"] / 1000,
        MEDIAN_FIRST_TOKEN: asked["first_token_ms"]["p50"] / 1000,
        P95_GAP: asked["token_gap_ms"]["p95"] / 1000,
    }
    parts = (
        ((s["has_prompt"], s["most_tokens"]), Steps(s["steps"], s["tokens"], s["seconds"])) for s in asked["steps"]
    )
    return Run(figures, by_kind(parts))


def measure(engine: list[str], traffic: list[str]) -> Run:
    with serving([TICKWISE, "serve", *engine]) as server:
        bench = [TICKWISE, "bench", "--url", server.url, "--workloads", "poisson", "--rounds", 1, "--json", *traffic]
        medians = {figure["name"]: figure["median"] for figure in json.loads(output_of(bench))["figures"]}
        recorded = json.loads(get(server, f"/stats/steps?limit={RECORDED_STEPS}"))["steps"]
    warm_up_left = WARM_UP_ANSWER_TOKENS if recorded[0]["index"] == 1 else 0
    parts = []
    for step in recorded:
        tokens = sum(step["tokens"].values())
        if warm_up_left <= 0 and tokens > 0:
            kind = (step["tokens"]["prefill"] > 0, 1 << (tokens - 1).bit_length())
            parts.append((kind, Steps(1, tokens, step["ms"] / 1000)))
        warm_up_left -= step["generated_tokens"]
    return Run({figure: medians[figure.name] for figure in FIGURES}, by_kind(parts))


def step_error(predicted: dict[Kind, Steps], measured: dict[Kind, Steps], kinds: Iterable[Kind]) -> str:
    """Of the time that the real steps of these kinds would have taken at the predicted speeds."""
    shared = [kind for kind in kinds if predicted[kind].count and measured[kind].count]
    expected = sum(predicted[k].seconds / predicted[k].units(k) * measured[k].units(k) for k in shared)
    return f"{expected / sum(measured[k].seconds for k in shared) - 1:+.1%}" if shared else "-"


def print_steps(rounds: list[tuple[Run, Run]]) -> None:
    predicted, measured = (
        by_kind(part for run in side for part in run.steps.items()) for side in zip(*rounds, strict=True)
    )
    print(f"  {'Steps of all rounds':<24}{'predicted':>24}{'measured':>24}")
    print(f"  {'':<24}{2 * '  count  tokens       ms'}{'error':>9}")
    for kind in sorted({*predicted, *measured}):
        name = f"{'with a prompt' if kind[0] else 'decode'}, to {kind[1]}"
        print(f"  {name:<24}{predicted[kind]}{measured[kind]}{step_error(predicted, measured, [kind]):>9}")


def check(workload: Workload, engine: list[str], options: argparse.Namespace) -> dict[Figure, float]:
    """Each figure's median error. A machine's speed moves from minute to minute, so each round measures anew."""
    lengths = workload.lengths.split()
    most = plan(engine, [*lengths, "--rate", "1", "--requests", "40"], options.measure_seconds / 4)["saturation_rate"]
    rate = max(0.001, round(workload.load * most, 3))
    requests = min(1000, max(10, round(options.load_seconds * min(rate, most))))
    print(f"\n{workload.name}: {workload.lengths} --rate {rate} --requests {requests}", flush=True)
    rounds = []
    for seed in range(options.rounds):
        traffic = [*lengths, "--rate", str(rate), "--requests", str(requests), "--traffic-seed", str(seed)]
        report = plan(engine, traffic, options.measure_seconds)
        predicted, measured = predicted_by(report), measure(engine, traffic)
        rounds.append((predicted, measured))
        print(f"  {f'Round {seed + 1}':<24}{'predicted':>12}{'measured':>12}{'error':>9}")
        for figure in FIGURES:
            ours, real = predicted.figures[figure], measured.figures[figure]
            print(f"  {figure.name:<24}{ours:>12.4g}{real:>12.4g}{ours / real - 1:>+9.1%}")
        steps = step_error(predicted.steps, measured.steps, list(measured.steps))
        moved = f"the speed moved by {report['measured']['speed_spread']:.0%} while plan measured"
        print(f"  {'time of the steps':<48}{steps:>9}  ({moved})", flush=True)
    print_steps(rounds)
    return {f: statistics.median(ours.figures[f] / real.figures[f] - 1 for ours, real in rounds) for f in FIGURES}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"Other flags go to both `plan` and `serve`, after {' '.join(USUAL_FLAGS)}.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--model", default=str(CACHE / "test-data/SmolLM2-135M-Instruct"), help="(SmolLM2-135M-Instruct)")
    add("--workload", choices=[workload.name for workload in WORKLOADS], help="only this one")
    add("--rounds", type=int, choices=range(1, 100), metavar="N", default=3, help="each with other requests (3)")
    add("--measure-seconds", type=float, default=20, help="for plan, in each round (20)")
    add("--load-seconds", type=float, default=45, help="for the real server, in each round (45)")
    options, flags = parser.parse_known_args()
    engine = [options.model, *USUAL_FLAGS, *flags, *LIKE_BENCH]
    errors = {w.name: check(w, engine, options) for w in WORKLOADS if options.workload in (None, w.name)}

    print(f"\nMedian errors, of which those judged must be within {TOLERANCE:.0%}:")
    missed = False
    for name, by_figure in errors.items():
        for figure, error in by_figure.items():
            misses = figure.judged and abs(error) > TOLERANCE
            missed |= misses
            print(f"  {name:<11}{figure.name:<24}{error:>+7.1%}{'  MISSED' if misses else '  ok' * figure.judged}")
    return int(missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(str(failure))
