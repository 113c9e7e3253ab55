"""Measures Tickwise and its peers in interleaved rounds, and writes the tables and the chart of docs/performance.md."""

import argparse
import contextlib
import http.client
import platform
import re
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import chart
import engines
import peers
import report
import results
from folders import ROOT
from processes import Failure
from results import Reading, Record
from suites import LLAMA, OPENVINO, SUITES, Configuration


@dataclass
class Job:
    suite: str
    round: int
    configuration: Configuration
    model: peers.Model

    def __str__(self) -> str:
        own = self.configuration
        return f"{self.suite} {self.round}: {self.model.type} {own.engine} {','.join(own.workloads)} ({own.name})"

    def record(self, reading: Reading) -> Record:
        own = self.configuration
        return Record(self.suite, str(self.model), own.engine, own.name, self.round, reading)


def suite_and_rounds(word: str) -> tuple[str, int]:
    name, _, rounds = word.partition("=")
    if name not in SUITES:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(SUITES)}")
    return name, int(rounds or SUITES[name].rounds)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", type=suite_and_rounds, metavar="SUITE[=ROUNDS]", help=f"of {', '.join(SUITES)} (all)")
    add("--results", type=Path, help="the JSON Lines file to go on with (a new one; for --report, the latest)")
    add("--report", action="store_true", help="measure nothing, and only write the page")
    add("--list", action="store_true", help="print the jobs, and stop")
    add("--only", type=re.compile, default="", metavar="REGEX", help="run only the jobs whose lines in --list match")
    add("--skip", type=re.compile, metavar="REGEX", help="and not those that match this")
    add("--repeat-all", action="store_true", help="repeat even a peer's configuration that has clearly lost")
    add("--size", choices=["135M", "360M", "1.7B"], default="1.7B", help="which SmolLM2 (1.7B)")
    add("--page", type=Path, default=ROOT / "docs/performance.md", help="the chart goes beside it")
    return parser.parse_args()


def plan(arguments: argparse.Namespace) -> list[Job]:
    """Every suite's first round comes before any second one, so a run that is stopped early has all its tables."""
    rounds = dict(arguments.suites) or {name: suite.rounds for name, suite in SUITES.items()}
    jobs = [
        Job(name, number, configuration, peers.Model(configuration.size or arguments.size, configuration.type))
        for number in range(1, max(rounds.values()) + 1)
        for name in rounds
        for configuration in SUITES[name].configurations
        if number <= rounds[name]
    ]
    skipped = arguments.skip.search if arguments.skip else lambda _: False
    return [job for job in jobs if arguments.only.search(str(job)) and not skipped(str(job))]


def set_up(jobs: list[Job]) -> None:
    """Nothing is built between measurements."""
    for job in jobs:
        job.model.file()
        if job.configuration.engine == OPENVINO:
            peers.python()
        if job.configuration.engine == LLAMA:
            peers.llama_program("llama-server")
            if job.suite == "avx2":
                peers.llama_avx2_libraries()


def remaining_workloads(job: Job, records: list[Record], repeat_all: bool) -> list[str]:
    def is_wanted(workload: str) -> bool:
        cell = job.record(Reading(workload)).cell
        own = [record for record in records if record.cell == cell]
        if any(record.round == job.round and not record.reading.error for record in own):
            return False
        never_worked = len(own) >= 2 and all(record.reading.error for record in own)
        return repeat_all or not (never_worked or results.has_clearly_lost(cell, records))

    return list(filter(is_wanted, job.configuration.workloads))


def measure(job: Job) -> Iterator[Reading]:
    missing = list(job.configuration.workloads)
    try:
        # Every engine finds the file in the page cache.
        with job.model.file().open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass
        for reading in job.configuration.method(job.model, job.configuration.workloads):
            missing.remove(reading.workload)
            yield reading
    except (Failure, OSError, ValueError, LookupError, http.client.HTTPException) as error:
        yield from (Reading(name, error=f"{type(error).__name__}: {error}") for name in missing)


def run(jobs: list[Job], path: Path, repeat_all: bool) -> None:
    processor = [*re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()), platform.machine()][0]
    context = f"{processor}, {engines.threads()} threads, {time.strftime('%B %Y')}"
    began = time.monotonic()
    for job in jobs:
        if workloads := remaining_workloads(job, results.read(path), repeat_all):
            job = replace(job, configuration=replace(job.configuration, workloads=workloads))
            print(f"[{time.monotonic() - began:4.0f} s] {job}", flush=True)
            for reading in measure(job):
                results.append(path, replace(job.record(reading), context=context))
                figures = ", ".join(f"{name} {value:.4g}" for name, value in reading.figures.items())
                print(f"         {reading.workload}: {reading.error or figures}", flush=True)


def write_page(records: list[Record], page: Path) -> None:
    main_suite = [record for record in records if record.suite == "main"]
    picture = page.with_suffix(".svg")
    if drawing := chart.draw(report.rows_of(main_suite), report.engines_of(main_suite)):
        picture.write_text(drawing)
    report.write_between_markers(page, report.markdown(records, picture.name if drawing else None))
    print(f"Wrote {page}")


def main() -> None:
    arguments = parse_arguments()
    jobs = plan(arguments)
    if arguments.list:
        print(*jobs, sep="\n")
        return
    folder = peers.FOLDER / "results"
    latest = max(folder.glob("*.jsonl"), default=None) if arguments.report else None
    path = arguments.results or latest or folder / time.strftime("%Y%m%d-%H%M%S.jsonl")
    if not arguments.report:
        set_up(jobs)
        print(f"Results go to {path}. Ctrl-C stops, and writes the page from what there is.", flush=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            run(jobs, path, arguments.repeat_all)
    records = results.read(path)
    if not records:
        sys.exit(f"There are no results in {path}")
    write_page(records, arguments.page)


if __name__ == "__main__":
    main()
