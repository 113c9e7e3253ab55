"""Turns a run's records into Markdown tables, and puts them between the markers of a page."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from results import OURS, Record, Series, advantage, best
from suites import SUITES

BEGIN = "<!-- make bench: begin -->"
END = "<!-- make bench: end -->"

LABELS = {
    "prefill_tok_s": "prefill, tok/s",
    "decode_tok_s": "decode, tok/s",
    "output_tok_s": "output, tok/s",
    "total_s": "total, s",
    "worst_gap_s": "worst gap, s",
    "newcomer_first_token_s": "newcomer's first token, s",
    "peak_memory_gb": "peak memory, GB",
    "kl_divergence": "KL divergence, nats",
    "perplexity": "perplexity",
    "speculation_off_tok_s": "without speculation, tok/s",
    "speculation_auto_tok_s": "with speculation, tok/s",
    "speculation_gain": "with over without, in the median pair",
    "cold_first_token_s": "first token of a 4,096-token prompt, cold, s",
    "restarted_first_token_s": "the same after a restart, s",
    "restored_tokens": "tokens read from the disk cache",
    "first_answer_s": "from the command to the first answer, s",
    "step_ms": "one step, ms",
    "outside_backend_percent": "outside the back end, %",
    "serial_percent": "serial, %",
    "time_growth": "time, times",
    "operations_growth": "operations, times",
    "bytes_growth": "bytes read, times",
    "memory_growth": "peak memory, times",
    "held_growth": "weights and pages in use, times",
}


@dataclass
class Row:
    model: str
    workload: str
    figure: str
    by_engine: dict[str, Series]  # Each engine's best configuration for this figure.

    @property
    def label(self) -> str:
        return f"`{self.workload}` {LABELS[self.figure]}"

    def against_best_peer(self, engine: str) -> float | None:
        peers = [series for name, series in self.by_engine.items() if name != OURS]
        if engine not in self.by_engine or not peers:
            return None
        return min(advantage(self.figure, self.by_engine[engine].median, peer.median) for peer in peers)


def rows_of(records: list[Record]) -> list[Row]:
    rows = []
    for model, workload in dict.fromkeys((record.model, record.reading.workload) for record in records):
        group = [record for record in records if (record.model, record.reading.workload) == (model, workload)]
        for figure in LABELS:
            found = {name: best((r for r in group if r.engine == name), figure) for name in engines_of(group)}
            by_engine = {name: series for name, series in found.items() if series}
            # The peers' memory comes with every `single`, and ours only where a suite asks for it.
            if by_engine and (figure != "peak_memory_gb" or OURS in by_engine):
                rows.append(Row(model, workload, figure, by_engine))
    return rows


def engines_of(records: list[Record]) -> list[str]:
    return sorted({record.engine for record in records}, key=lambda name: (name != OURS, name.lower()))


def number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}"


def cell(row: Row, engine: str) -> str:
    series = row.by_engine.get(engine)
    if not series:
        return ""
    text = number(series.median, 4 if row.workload == "text" else 3)
    if len(series.samples) == 1:
        return text
    return f"{text} ({number(min(series.samples))} to {number(max(series.samples))}, n={len(series.samples)})"


def table(lines: list[list[str]]) -> str:
    """The first line is the heading. A column with nothing below its heading is left out."""
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    text = [f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)]
    return "\n".join([text[0], "|---" * len(columns) + "|", *text[1:]])


def figures_table(rows: list[Row], engines: list[str]) -> str:
    several_models = len({row.model for row in rows}) > 1
    lines = [["Model", "Figure", *engines, "Times the best peer", "Share of the limit"]]
    for row in rows:
        ratio = row.against_best_peer(OURS)
        shares = row.by_engine[OURS].shares if OURS in row.by_engine else []
        ends = [f"**{ratio:.2f}×**" if ratio else "", f"{statistics.median(shares):.0%}" if shares else ""]
        lines.append([row.model * several_models, row.label, *(cell(row, name) for name in engines), *ends])
    return table(lines)


def flags_table(rows: list[Row], engines: list[str]) -> str:
    lines = [["Model", "Figure", *engines]]
    for row in rows:
        flags = [f"`{row.by_engine[name].configuration}`" if name in row.by_engine else "" for name in engines]
        lines.append([row.model, row.label, *flags])
    return f"<details><summary>The best configuration for each figure</summary>\n\n{table(lines)}\n\n</details>"


def model_line(model: str, records: list[Record]) -> str:
    peaks = [record.reading.machine for record in records if record.model == model and record.reading.machine]
    if not peaks:
        return f"{model}."
    read = statistics.median(peak["bytes_per_second"] for peak in peaks) / 1e9
    computed = statistics.median(peak["operations_per_second"] for peak in peaks) / 1e9
    return f"{model}, with measured limits of {read:.0f} GB/s and {computed:,.0f} GOP/s."


def suite_blocks(title: str, records: list[Record]) -> list[str]:
    rows, engines = rows_of(records), engines_of(records)
    models = dict.fromkeys(record.model for record in records)
    blocks = [f"### {title}", " ".join(model_line(model, records) for model in models)]
    if rows:
        blocks.append(figures_table(rows, engines))
    measured = {record.cell for record in records if not record.reading.error}
    failed = dict.fromkeys(record.cell for record in records if record.cell not in measured)
    if failed:
        names = (f"{engine} (`{flags}`) in `{workload}` on {model}" for _, model, workload, engine, flags in failed)
        blocks.append(f"Did not run: {'; '.join(names)}.")
    if rows and len(engines) > 1:
        blocks.append(flags_table(rows, engines[1:]))
    return blocks


def markdown(records: list[Record], chart: str | None) -> str:
    contexts = "; ".join(dict.fromkeys(record.context for record in records))
    blocks = [f"{contexts}. A cell is the median of n rounds, with their range; a bare number is one round."]
    if chart:
        blocks.append(f"![Each engine against the best peer, for each figure of the first table]({chart})")
    for name, suite in SUITES.items():
        if own := [record for record in records if record.suite == name]:
            blocks += suite_blocks(suite.title, own)
    return "\n\n".join(blocks)


def write_between_markers(page: Path, text: str) -> None:
    """A page without the markers gets them at its end."""
    before, _, rest = (page.read_text() if page.exists() else "").partition(BEGIN)
    if rest and END not in rest:
        raise SystemExit(f"{page} has {BEGIN} without {END}")
    after = rest.partition(END)[2] or "\n"
    page.write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{after}")
