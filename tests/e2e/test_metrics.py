"""Every metric, /stats and the dispatch view, against what one known workload must have caused."""

import importlib
import json
import math
import os
import re
import resource
import statistics
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import observe
import pytest
from command import output_of
from harness import ROOT, TINY, RunningServer, greedy, post_bytes, token_ids, wait_until
from observe import CHAT, COMPLETION, MONOTONE, PAGE, Scrape, arrive_together, covers, newest_receipt
from pytest import approx

POOL = 1024
CONFIG = json.loads((TINY / "config.json").read_text())
WIDTH, LAYERS = CONFIG["hidden_size"], CONFIG["num_hidden_layers"]
LATENCY_TARGET_MS = 60_000


@pytest.fixture(scope="module")
def run():
    """A server after cache hits and misses of each kind, streams, speculation and a preemption."""
    launched = time.time()
    flags = ["--kv-tokens", POOL, "--max-context", POOL, "--latency-target-ms", LATENCY_TARGET_MS]
    server = RunningServer(TINY, "--alias", "tiny", "--threads", 1, *flags)
    try:
        fresh, start = Scrape(server), time.monotonic()
        prompt = token_ids(6 * PAGE + 5)
        answers = [server.complete(tokens, 4) for tokens in (prompt, prompt, prompt[:70] + token_ids(70, 1))]
        answers.append(server.complete([100] * 20, 200, **MONOTONE))
        chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 9, "ignore_eos": True}
        events = server.post(CHAT, chat | {"stream": True, "stream_options": {"include_usage": True}}).events
        answers.append({"stats": events[-3]["stats"], "usage": events[-2]["usage"]})
        bodies = (greedy(token_ids(40, 2 + index), 900, temperature=1, seed=index) for index in range(2))
        answers += arrive_together(server, *bodies)
        answers.append(server.complete(prompt, 4))
        server.wait_until_idle()
        yield SimpleNamespace(
            server=server,
            launched=launched,
            seconds=time.monotonic() - start,
            fresh=fresh,
            scrape=Scrape(server),
            stats=server.get("/stats").json,
            steps=server.get("/stats/steps?limit=10000").json["steps"],
            receipts=[answer["stats"] for answer in answers],
            prompts=[answer["usage"]["prompt_tokens"] for answer in answers],
            cached=[answer["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in answers],
            outputs=[answer["usage"]["completion_tokens"] for answer in answers],
        )
    finally:
        server.stop()


def seconds(rows, *path):
    """One field of each row, from milliseconds. Rows in which it is null or 0 are left out."""
    for key in path:
        rows = [row[key] for row in rows]
    return [ms / 1000 for ms in rows if ms]


def test_every_family_is_there_from_the_start_and_warm_up_is_not_counted(run):
    assert run.fresh.families == run.scrape.families
    assert not re.findall(r"^tickwise_\w+_(?:total|count)(?:\{.*\})? (?!0$).*", run.fresh.text, re.MULTILINE)


def test_every_family_has_a_test(run):
    for module in ("test_receipts", "test_trace", "test_export"):
        importlib.import_module(module)
    assert observe.covered == run.scrape.families


def test_the_reference_names_what_is_served(run):
    page = (ROOT / "docs/observability.md").read_text()
    section = page.partition("\n## Metrics\n")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\|([^|]*)\|", section, re.MULTILINE))
    names = set(re.findall(r"`((?:tickwise|process)_\w+)", first_cells))
    assert names == set(re.findall(r"^# TYPE (\w+)", run.scrape.text, re.MULTILINE))

    def fields(value):
        if isinstance(value, dict):
            return set(value).union(*map(fields, value.values()))
        return set().union(*map(fields, value)) if isinstance(value, list) else set()

    views = [run.server.get(path).json for path in ("/stats/pools", "/metrics/dispatch")]
    assert not {name for name in fields([run.receipts, run.stats, run.steps, views]) if f'"{name}"' not in page}


@covers("prompt_tokens_total", "cached_tokens_total", "generated_tokens_total", "prefix_match_tokens")
def test_tokens_are_those_of_the_responses(run):
    assert run.outputs == [4, 4, 4, 200, 9, 900, 900, 4]
    assert run.scrape("prompt_tokens_total") == sum(run.prompts)
    assert run.scrape("generated_tokens_total") == sum(run.outputs)
    # The last request's pages had been evicted, so they can only have come from snapshots.
    assert run.scrape.by("source", "cached_tokens_total") == {"live": sum(run.cached[:-1]), "snapshot": run.cached[-1]}
    assert run.receipts[-1]["cache"]["source"] == "snapshot" and run.receipts[-1]["phases_ms"]["cache"] > 0
    run.scrape.holds("prefix_match_tokens", run.cached)


@covers("cache_misses_total", "evicted_blocks_total", "kv_blocks", "prefix_cache_blocks", "kv_cache_usage_ratio")
def test_pages_are_those_that_the_prompts_fill(serve):
    server = serve(TINY, "--kv-tokens", POOL, "--max-context", POOL, "--cache-mode", "live", "--speculate", "off")
    first = token_ids(20 * PAGE)
    server.complete(first, 1)
    server.wait_until_idle()
    scrape = Scrape(server)
    assert scrape.by("state", "kv_blocks") == {"cached": 20, "free": 12} and scrape("prefix_cache_blocks") == 20
    assert scrape("kv_cache_usage_ratio") == scrape("evicted_blocks_total") == 0

    def picture():
        (pool,) = server.get("/stats/pools").json["pools"]
        return pool["pages"], pool["page_tokens"], sum(pool["cached"]), sum(pool["in_use"])

    wait_until(lambda: picture() == (32, PAGE, 20, 0), "the picture that the engine draws before it sleeps")

    server.complete(token_ids(20 * PAGE, 1), 1)
    assert server.wait_until_idle()["cache"]["evicted_blocks"] == Scrape(server)("evicted_blocks_total") == 8
    server.complete(first, 1)
    server.complete(first[:100] + token_ids(100, 2), 1)
    assert Scrape(server).by("reason", "cache_misses_total") == {"cold": 2, "evicted": 1, "diverged": 1}

    with server.connect(receive_buffer=4096) as unread:
        body = greedy(token_ids(8, 3), 1000, stream=True, logprobs=20)
        unread.sendall(post_bytes(COMPLETION, body))

        def paused():
            before, scrape, after = newest_receipt(server), Scrape(server), newest_receipt(server)
            still = before["output_tokens"] == after["output_tokens"] and after["paused_ms"] > before["paused_ms"] > 50
            return still and (scrape, math.ceil((8 + after["output_tokens"] - 1) / PAGE))

        scrape, pages = wait_until(paused, "the stream to pause")
    assert scrape("kv_blocks", state="in_use") == pages and scrape("kv_cache_usage_ratio") == pages / 32


@covers("preemptions_total", "drafted_tokens_total", "accepted_tokens_total")
@covers("step_tokens", "steps_total")
def test_every_token_of_every_step_is_accounted_for(run):
    scrape, steps = run.scrape, run.steps
    assert scrape.by("mode", "steps_total") == {"eager": len(steps)}
    tokens = {kind: [step["tokens"][kind] for step in steps] for kind in ("prefill", "decode", "draft")}
    for kind, counts in tokens.items():
        scrape.holds("step_tokens", [count for count in counts if count], kind=kind)
    recomputed, accepted = scrape("recomputed_tokens_total"), scrape("accepted_tokens_total")
    assert scrape("preemptions_total") == sum(r["preemptions"] for r in run.receipts) > 0
    assert 0 < accepted <= scrape("drafted_tokens_total") == sum(tokens["draft"])
    once = sum(run.prompts) - sum(run.cached) + sum(run.outputs) - len(run.outputs)
    assert sum(tokens["prefill"]) + sum(tokens["decode"]) + accepted == once + recomputed
    assert sum(step["generated_tokens"] for step in steps) == sum(run.outputs)
    assert run.server.get(f"/stats/steps?after={len(steps) - 2}").json["steps"] == steps[-2:]


@covers("time_to_first_token_seconds", "time_per_output_token_seconds", "inter_token_latency_seconds")
@covers("request_duration_seconds", "request_phase_seconds", "request_handling_seconds")
@covers("respond_seconds", "detokenize_seconds")
def test_latencies_are_those_of_the_receipts(run):
    scrape, receipts = run.scrape, run.receipts
    assert sum(seconds(receipts[:6], "e2e_ms")) < run.seconds  # These came one after another.
    scrape.holds("time_to_first_token_seconds", seconds(receipts, "ttft_ms"))
    scrape.holds("time_per_output_token_seconds", seconds(receipts, "itl_avg_ms"))
    assert scrape("inter_token_latency_seconds_count") == sum(run.outputs) - len(receipts)
    gaps = sum(r["itl_avg_ms"] * (r["output_tokens"] - 1) for r in receipts) / 1000
    assert scrape("inter_token_latency_seconds_sum") == approx(gaps, rel=1e-3)
    for phase in receipts[0]["phases_ms"]:
        total = sum(seconds(receipts, "phases_ms", phase))
        assert scrape("request_phase_seconds_sum", phase=phase) == approx(total, abs=1e-6)
    for kind, mode in (("chat", "stream"), ("completion", "non-stream")):
        these = [receipt for receipt in receipts if receipt["type"] == kind]
        scrape.holds("request_duration_seconds", seconds(these, "e2e_ms"), type=kind)
        handling = [sum(r["phases_ms"][p] for p in ("parse", "template", "tokenize")) / 1000 for r in these]
        scrape.holds("request_handling_seconds", handling, type=kind)
        scrape.holds("respond_seconds", seconds(these, "phases_ms", "respond"), mode=mode)
        assert scrape("detokenize_seconds_count", mode=mode) == len(these)
        assert 0 < scrape("detokenize_seconds_sum", mode=mode) < sum(seconds(these, "e2e_ms"))


@covers("slo_requests_total")
def test_the_latency_target_is_met_or_missed(run, serve):
    assert run.scrape.by("met", "slo_requests_total") == {"true": len(run.receipts)}
    impossible = serve(TINY, "--latency-target-ms", 0.001, "--speculate", "off")
    impossible.complete("Hello", 5)
    assert Scrape(impossible).by("met", "slo_requests_total") == {"false": 1}


@covers("step_stage_seconds", "speculation_seconds")
def test_stages_fit_in_their_steps_and_steps_in_the_clients_time(run):
    for step in run.steps:
        assert sum(step["stages_ms"].values()) <= step["ms"] + 0.01 and step["predicted_ms"] > 0
    assert sum(seconds(run.steps, "ms")) < run.seconds
    for stage in run.steps[0]["stages_ms"]:
        total = sum(seconds(run.steps, "stages_ms", stage))
        assert run.scrape("step_stage_seconds_sum", stage=stage) == approx(total, abs=1e-5) and total > 0
    guessing = [step for step in run.steps if step["tokens"]["draft"]]
    run.scrape.holds("speculation_seconds", seconds(guessing, "stages_ms", "model"), stage="target")
    for stage in ("draft", "validation"):
        assert run.scrape("speculation_seconds_count", stage=stage) == len(guessing)
        assert 0 < run.scrape("speculation_seconds_sum", stage=stage) < sum(seconds(guessing, "ms"))


@covers("step_serial_seconds")
def test_a_steps_serial_time_has_its_planning_but_not_its_shared_work(run):
    assert run.scrape("step_serial_seconds_count") == len(run.steps)
    planning, whole = sum(seconds(run.steps, "stages_ms", "schedule")), sum(seconds(run.steps, "ms"))
    # Attention has a task for each KV head, so all but its planning is shared.
    assert planning < run.scrape("step_serial_seconds_sum") < whole - run.scrape("op_seconds_total", op="attention") / 4


@covers("op_seconds_total", "op_operations_total", "op_bytes_total")
@covers("peak_bytes_per_second", "peak_operations_per_second")
def test_the_work_of_ops_follows_from_the_models_shape(run):
    scrape, model_seconds = run.scrape, sum(seconds(run.steps, "stages_ms", "model"))
    assert scrape.by("device", "op_seconds_total").keys() == {"cpu"} and 0 < scrape("op_seconds_total") <= model_seconds
    computed, weights = sum(sum(step["tokens"].values()) for step in run.steps), 3 * WIDTH * CONFIG["intermediate_size"]
    # The last layer may skip the rows that are not sampled.
    operations = scrape("op_operations_total", op="mlp") / (2 * weights)
    assert (LAYERS - 1) * computed + sum(run.outputs) <= operations <= 1.05 * LAYERS * computed
    weight_bytes = 2 * weights * LAYERS * len(run.steps)
    assert 0.9 * weight_bytes <= scrape("op_bytes_total", op="mlp") <= 2 * weight_bytes

    (peaks,) = run.stats["roofline"]["peaks"]
    for unit in ("bytes", "operations"):
        assert scrape(f"peak_{unit}_per_second", device="cpu") == approx(peaks[f"{unit}_per_second"])
        assert 1e7 < peaks[f"{unit}_per_second"] < 1e13  # Any one core.
        assert sum(op[unit] for op in run.stats["roofline"]["ops"]) == approx(scrape(f"op_{unit}_total"))
    for op in run.stats["roofline"]["ops"]:
        memory, compute = (op[unit] / op["seconds"] / peaks[f"{unit}_per_second"] for unit in ("bytes", "operations"))
        assert op["peak_ratio"] == approx(max(memory, compute), rel=0.1, abs=1e-5)
        assert op["bound"] == ("memory" if memory >= compute else "compute")


@covers("dispatches_total", "dispatch_seconds")
def test_the_dispatch_view_is_exact_and_its_reset_leaves_the_metrics(serve):
    server = serve(TINY, "--speculate", "off", "--threads", 1)
    server.complete("Hello", 7)
    server.wait_until_idle()
    start = time.monotonic()
    assert server.post("/metrics/dispatch/reset", None).status == 200
    assert server.get("/metrics/dispatch").json["total_dispatches"] == 0
    before = Scrape(server)
    server.complete("Hello", 200)
    server.wait_until_idle()
    view, scrape = server.get("/metrics/dispatch").json, Scrape(server)
    assert scrape.by("device", "dispatches_total") == {"cpu": 207} and scrape("dispatch_seconds_count") == 207
    assert (view["total_dispatches"], view["cpu"]["dispatches"], view["gpu"]["dispatches"]) == (200, 200, 0)
    assert view["gpu_ratio"] == 0 and view["gpu"]["latency_us"]["p50"] is None
    assert 0 < view["elapsed_seconds"] < time.monotonic() - start
    assert view["dispatches_per_second"] == approx(200 / view["elapsed_seconds"], rel=1e-3)

    latency = view["cpu"]["latency_us"]
    total = scrape("dispatch_seconds_sum") - before("dispatch_seconds_sum")
    assert latency["mean"] == approx(1e6 * total / 200, rel=1e-3) and sum(latency["bucket_counts"]) == 200
    exact = sorted(1e6 * s for s in seconds(server.get("/stats/steps?limit=200").json["steps"], "stages_ms", "model"))
    # A dispatch is the part of the model stage that is in the layers.
    for name, rank in {"min": 1, "p50": 100, "p95": 190, "p99": 198, "max": 200}.items():
        assert 0 < latency["min"] <= latency[name] <= 1.02 * exact[rank - 1] + 1
    assert latency["p50"] > statistics.median(exact) / 2 and latency["stddev"] ** 2 == approx(latency["variance"])
    assert re.search(rb'device="cpu"\} 200\n', server.get("/metrics/dispatch?format=prometheus").body)


@covers("memory_bytes", "build_info")
def test_memory_and_build_are_those_of_the_model_and_the_binary(run):
    memory = run.scrape.by("kind", "memory_bytes")
    # Keys and values of two bytes, and four bytes of factors.
    heads = memory["kv_pool"] / (POOL * (2 * CONFIG["head_dim"] * 2 + 4))
    assert heads - LAYERS * CONFIG["num_key_value_heads"] in (0, 1)  # A page may be padded with one.
    assert memory["weights"] == approx((TINY / "model.safetensors").stat().st_size, rel=0.5)
    assert memory.keys() == {"weights", "kv_pool", "scratch", "tokenizer", "snapshots"}
    ((labels, one),) = run.scrape.series("build_info")
    assert one == 1 and labels["version"] in output_of("--version").split()
    assert f"{labels['instruction_set']}, 1 thread" in run.server.output()


@covers("process_cpu_seconds_total", "process_resident_memory_bytes", "process_virtual_memory_bytes")
@covers("process_threads", "process_open_fds", "process_max_fds", "process_start_time_seconds")
def test_the_process_is_as_the_kernel_tells(run):
    folder = Path(f"/proc/{run.server.process.pid}")
    idle = [run.server.connect() for _ in range(20)]
    scrape = Scrape(run.server)
    assert scrape("process_open_fds") == approx(len(list((folder / "fd").iterdir())), abs=3)
    for connection in idle:
        connection.close()
    status = dict(re.findall(r"(\w+):\s+(\d+)", (folder / "status").read_text()))
    assert scrape("process_resident_memory_bytes") == approx(1024 * int(status["VmRSS"]), rel=0.2)
    assert scrape("process_virtual_memory_bytes") == approx(1024 * int(status["VmSize"]), rel=0.2)
    assert scrape("process_threads") == len(list((folder / "task").iterdir()))
    assert scrape("process_max_fds") == resource.prlimit(run.server.process.pid, resource.RLIMIT_NOFILE)[0]
    ticks = sum(map(int, (folder / "stat").read_text().split()[13:15]))
    assert scrape("process_cpu_seconds_total") == approx(ticks / os.sysconf("SC_CLK_TCK"), rel=0.1, abs=0.05)
    assert run.launched - 1 < scrape("process_start_time_seconds") < run.receipts[0]["started"] + 1


def test_stats_add_up_the_receipts(run):
    engine, receipts, count = run.stats["engine"], run.receipts, len(run.receipts)
    assert engine["requests"] == {"pending": 0, "waiting": 0, "running": 0, "preempted": 0, "finished": count}
    assert engine["tokens"] == {
        "input": sum(run.prompts),
        "cached": sum(run.cached),
        "prefill": sum(run.prompts) - sum(run.cached),
        "generated": sum(run.outputs),
        "recomputed": sum(r["recomputed_tokens"] for r in receipts),
        "drafted": sum(r["speculation"]["drafted"] for r in receipts),
        "accepted": sum(r["speculation"]["accepted"] for r in receipts),
        "computed": sum(sum(step["tokens"].values()) for step in run.steps),
    }
    assert (engine["steps"], engine["preemptions"]) == (len(run.steps), sum(r["preemptions"] for r in receipts))
    assert sum(engine["kv_blocks"].values()) == POOL // PAGE and engine["cache"]["mode"] == "live+snapshot"
    assert engine["cache"]["hits"] == Counter(r["cache"]["source"] for r in receipts if r["cached_tokens"])
    assert engine["cache"]["tokens"] == {"live": sum(run.cached[:-1]), "snapshot": run.cached[-1]}
    assert Counter(engine["cache"]["misses"]) == Counter(m["reason"] for r in receipts if (m := r["cache"]["miss"]))
    for group, names in {"phases_ms": ("prefill", "decode"), "engine_ms": ("backend", "sync", "overhead")}.items():
        for name in names:
            assert engine[f"{name}_ms"] == approx(sum(r[group][name] for r in receipts), abs=1e-3)
    assert engine["prefill_tokens_per_second"] == approx(1000 * engine["tokens"]["prefill"] / engine["prefill_ms"])
    assert engine["decode_tokens_per_second"] == approx(1000 * (sum(run.outputs) - count) / engine["decode_ms"])
    assert engine["e2e_tokens_per_second"] == approx(sum(run.outputs) / sum(seconds(receipts, "e2e_ms")))
    for name in ("ttft_ms", "e2e_ms"):
        exact = sorted(r[name] for r in receipts)
        assert engine["recent"][name] == approx({"count": 8, "p50": exact[3], "p95": exact[7], "p99": exact[7]}, 1e-3)
    assert engine["recent"]["itl_ms"]["count"] == sum(run.outputs) - count
    totals = {"input_tokens": sum(run.prompts), "cached_tokens": sum(run.cached), "output_tokens": sum(run.outputs)}
    assert run.stats["usage"] == [{"caller": None, "requests": count, "errors": 0} | totals]
    assert run.seconds < run.stats["uptime_seconds"] < time.time() - run.launched

    backend = run.stats["backend"]
    (device,) = backend["devices"]
    assert backend["selected"] == device["type"] == "cpu" and "cpu" in backend["available"]
    assert 0 < device["free_bytes"] < device["total_bytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
