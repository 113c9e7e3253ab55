"""The measurements of one run: a JSON Lines file that grows as they come."""

import json
import statistics
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

OURS = "Tickwise"

# Two runs of one peer have differed by this much.
CLEAR_LOSS = 1.5


@dataclass
class Reading:
    workload: str
    figures: dict[str, float] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)  # Of the machine's limit, by figure.
    machine: dict[str, float] = field(default_factory=dict)  # The peak rates behind the shares.
    error: str = ""


@dataclass
class Record:
    suite: str
    model: str
    engine: str
    configuration: str
    round: int
    reading: Reading
    context: str = ""  # The machine and the month.

    @property
    def cell(self) -> tuple[str, ...]:
        return (self.suite, self.model, self.reading.workload, self.engine, self.configuration)


def append(path: Path, record: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("a") as file:
        file.write("\n" * unfinished + json.dumps(asdict(record)) + "\n")


def read(path: Path) -> list[Record]:
    records = []
    for number, line in enumerate(path.read_text().splitlines() if path.exists() else [], 1):
        try:
            fields = json.loads(line)
            records.append(Record(**fields | {"reading": Reading(**fields["reading"])}))
        except (ValueError, TypeError, KeyError):
            print(f"{path}:{number}: not a whole record, so it is left out", file=sys.stderr)
    return records


def higher_is_better(figure: str) -> bool:
    return figure.endswith(("_tok_s", "_per_s"))


def advantage(figure: str, value: float, other: float) -> float:
    """How many times better `value` is."""
    above, below = (value, other) if higher_is_better(figure) else (other, value)
    return above / below if below else float("inf")


@dataclass
class Series:
    """One figure of one configuration, over the rounds."""

    configuration: str
    samples: list[float] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


def best(records: Iterable[Record], figure: str) -> Series | None:
    """The configuration with the best median, among records of one workload."""
    by_cell: dict[tuple[str, ...], Series] = {}
    for record in records:
        if figure in record.reading.figures:
            series = by_cell.setdefault(record.cell, Series(record.configuration))
            series.samples.append(record.reading.figures[figure])
            if figure in record.reading.shares:
                series.shares.append(record.reading.shares[figure])
    sign = 1 if higher_is_better(figure) else -1
    return max(by_cell.values(), key=lambda series: sign * series.median, default=None)


def has_clearly_lost(cell: tuple[str, ...], records: list[Record]) -> bool:
    """Whether a peer's configuration is so far behind another peer's, in every figure, that it need not run again."""
    peers = [record for record in records if record.cell[:3] == cell[:3] and record.engine != OURS]
    own = [record for record in peers if record.cell == cell]
    verdicts = []
    for figure in {figure for record in own for figure in record.reading.figures}:
        leader, follower = best(peers, figure), best(own, figure)
        assert leader and follower
        verdicts.append(advantage(figure, leader.median, follower.median) > CLEAR_LOSS)
    return bool(verdicts) and all(verdicts)
