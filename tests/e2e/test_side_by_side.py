"""The bookkeeping of `make bench`, with made-up engines."""

import sys
from xml.etree import ElementTree

import peers
import pytest
import report
import results
import side_by_side
from processes import lines_of
from results import OURS, Reading
from suites import Configuration


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs rounds of some configurations into one file, and gives all of its records."""
    (tmp_path / "model").write_text("weights")
    monkeypatch.setattr(peers.Model, "file", lambda self: tmp_path / "model")

    def start(rounds, *configurations):
        model = peers.Model("SmolLM2-135M", "Q4_K_M")
        jobs = [side_by_side.Job("main", n + 1, each, model) for n in range(rounds) for each in configurations]
        side_by_side.run(jobs, tmp_path / "results.jsonl", repeat_all=False)
        return results.read(tmp_path / "results.jsonl")

    return start


def giving(engine, name, *rounds):
    left = iter(rounds)
    return Configuration(engine, name, ["single"], lambda model, workloads: [Reading("single", next(left))])


def rates(prefill, decode):
    return {"prefill_tok_s": prefill, "decode_tok_s": decode}


def test_each_figure_is_set_against_the_best_flags_of_the_best_peer(run, tmp_path):
    records = run(
        3,
        giving(OURS, "default", *(rates(prefill, 30) | {"peak_memory_gb": 1} for prefill in (300, 900, 200))),
        giving("A", "--wide", *[rates(150, 10) | {"peak_memory_gb": 4}] * 3),
        giving("A", "--narrow", *[rates(50, 20) | {"peak_memory_gb": 2}] * 3),
        giving("B", "only", *[rates(100, 40)] * 3),
    )
    ratios = {row.figure: row.against_best_peer(OURS) for row in report.rows_of(records)}
    assert ratios == {"prefill_tok_s": 2, "decode_tok_s": 0.75, "peak_memory_gb": 2}

    page = tmp_path / "page.md"
    page.write_text(f"Before.\n{report.BEGIN}stale{report.END}\nAfter.\n")
    side_by_side.write_page(records, page)
    text = page.read_text()
    assert text.startswith("Before.\n") and text.endswith("\nAfter.\n") and "stale" not in text
    assert "| `single` prefill, tok/s | 300 (200 to 900, n=3) | 150 (150 to 150, n=3) |" in text and "0.75×" in text
    side_by_side.write_page(records, page)
    assert page.read_text() == text
    widths = [float(bar.get("width")) for bar in ElementTree.parse(tmp_path / "page.svg").findall("{*}rect")]
    assert widths[4:7] == [420, 210, 140]


def test_only_a_peer_that_lost_in_every_figure_is_not_repeated(run):
    records = run(
        2,
        giving(OURS, "slow", *[rates(1, 1)] * 2),
        giving("A", "leader", *[rates(100, 100)] * 2),
        giving("A", "close in one", *[rates(10, 80)] * 2),
        giving("B", "far", rates(60, 60)),
    )
    assert [record.configuration for record in records if record.round == 2] == ["slow", "leader", "close in one"]


def test_a_run_goes_on_from_a_file_that_was_cut_short(run, tmp_path):
    run(1, giving(OURS, "default", rates(1, 1)))
    with (tmp_path / "results.jsonl").open("a") as file:
        file.write('{"suite": "ma')
    records = run(2, giving(OURS, "default", rates(2, 2)))
    assert [(record.round, record.reading.figures) for record in records] == [(1, rates(1, 1)), (2, rates(2, 2))]


def test_a_peer_that_crashes_costs_only_its_remaining_cells(run):
    def crashing(model, workloads):
        for line in lines_of([sys.executable, "-c", "print(7); exit('out of memory')"]):
            yield Reading("single", rates(float(line), 1))

    records = run(1, Configuration("A", "x", ["single", "long"], crashing), giving(OURS, "default", rates(14, 1)))
    assert [bool(record.reading.figures) for record in records] == [True, False, True]
    assert "out of memory" in records[1].reading.error
    text = report.markdown(records, None)
    assert "2.00×" in text and "Did not run: A (`x`) in `long`" in text
