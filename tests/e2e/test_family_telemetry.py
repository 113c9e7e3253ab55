"""The telemetry of embedders, rerankers and models with recurrent state, against independent counts."""

import json
import re
import time

import pytest
from harness import MODELS, recorded_vectors, token_ids
from observe import EMBEDDINGS, RERANK, Scrape, log_lines
from pytest import approx

RECORDED = recorded_vectors()
QUERY, TEXTS = RECORDED["query"], RECORDED["texts"]


def config_of(name):
    return json.loads((MODELS / name / "config.json").read_text())


@pytest.mark.parametrize(
    ("name", "kind", "path", "body"),
    [
        ("bert", "embedding", EMBEDDINGS, {"input": TEXTS}),
        ("bert-rerank", "rerank", RERANK, {"query": QUERY, "documents": TEXTS}),
    ],
)
def test_a_batch_has_one_receipt_that_the_metrics_and_the_log_repeat(serve, name, kind, path, body):
    server = serve(MODELS / name, "--log-format", "json")
    lengths = [len(tokens) for tokens in RECORDED["models"][name]["tokens"]]
    start = time.monotonic()
    reply = server.post(path, body)
    elapsed_ms, receipt = 1000 * (time.monotonic() - start), reply.json["stats"]
    assert receipt == server.get(f"/requests/{reply.json['id']}").json
    assert (receipt["type"], receipt["model"], receipt["outcome"]) == (kind, name, "OK")
    assert receipt["input_tokens"] == receipt["prefill_tokens"] == sum(lengths)
    assert receipt["output_tokens"] == receipt["cached_tokens"] == 0 and receipt["cache"]["miss"] is None
    assert {receipt[f] for f in ("ttft_ms", "itl_avg_ms", "decode_tokens_per_second", "e2e_tokens_per_second")} == {
        None
    }
    phases = receipt["phases_ms"]
    assert {phase for phase, ms in phases.items() if ms} - {"cache"} == {
        "parse",
        "tokenize",
        "queue",
        "prefill",
        "respond",
    }
    assert sum(phases.values()) == approx(receipt["e2e_ms"], abs=1e-3) and receipt["e2e_ms"] < elapsed_ms
    assert receipt["prefill_tokens_per_second"] == approx(1000 * sum(lengths) / phases["prefill"], rel=1e-3)
    assert 0 < receipt["engine_ms"]["backend"] <= phases["prefill"] + 1e-3
    assert reply.headers["Server-Timing"].endswith(f"total;dur={receipt['e2e_ms']:.3f}")

    refused = server.post(path, {}).json["stats"]
    assert refused["type"] == kind and refused["prefill_tokens_per_second"] is None
    assert server.wait_until_idle()["tokens"]["computed"] == sum(lengths)
    scrape = Scrape(server)
    assert scrape.by("type", "requests_total") == {kind: 2}
    assert scrape("requests_total", type=kind, model=name, code="OK") == 1
    scrape.holds("request_duration_seconds", [receipt["e2e_ms"] / 1000], type=kind, model=name)
    scrape.holds("request_handling_seconds", [(phases["parse"] + phases["tokenize"]) / 1000], type=kind)
    assert scrape("prompt_tokens_total") == scrape("step_tokens_sum", kind="prefill") == sum(lengths)
    assert scrape("generated_tokens_total") == scrape("time_to_first_token_seconds_count") == 0
    assert scrape("cache_misses_total") == 0 and "kv_pool" not in scrape.by("kind", "memory_bytes")

    # Each pair of tokens of an input meets in two products of the model's width.
    config, ops = config_of(name), scrape.by("op", "op_seconds_total")
    pairs = config["num_hidden_layers"] * sum(length**2 for length in lengths)
    assert scrape("op_operations_total", op="bidirectional_attention") == approx(4 * config["hidden_size"] * pairs)
    assert "bidirectional_attention" in ops and "attention" not in ops

    assert [line["type"] for line in log_lines(server) if "type" in line] == [kind, kind]
    views = [server.get(view).body.decode() for view in ("/requests", "/trace", "/metrics?format=openmetrics")]
    assert "Berlin" not in "".join(views) + server.output()


def test_a_prompted_reranker_reuses_its_prefix_and_counts_it(serve):
    server = serve(MODELS / "qwen3-reranker")
    first, second = (server.post(RERANK, {"query": QUERY, "documents": TEXTS}).json for _ in range(2))
    assert first["results"] == second["results"]
    cached = [answer["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in (first, second)]
    assert cached == [first["stats"]["cached_tokens"], second["stats"]["cached_tokens"]]
    assert cached[1] >= second["usage"]["prompt_tokens"] - len(TEXTS)
    totals = server.wait_until_idle()["tokens"]
    assert totals["cached"] == sum(cached) and totals["computed"] == totals["input"] - sum(cached)


def test_a_prefix_without_its_recurrent_state_is_a_miss_that_says_so(serve):
    server = serve(MODELS / "qwen35", "--state-slots", 8, "--speculate", "off")
    shared = token_ids(150)
    first, second, third = (server.complete(shared + token_ids(50, seed), 3)["stats"] for seed in (1, 2, 3))
    assert first["cache"]["miss"]["reason"] == "cold"
    assert (second["cached_tokens"], second["cache"]["miss"]["reason"]) == (0, "no_state")
    assert third["cached_tokens"] == 150 and third["cache"]["miss"] == {"reason": "diverged", "at_token": 150}
    stats, scrape = server.wait_until_idle(), Scrape(server)
    assert scrape.by("reason", "cache_misses_total") == {"cold": 1, "no_state": 1, "diverged": 1}
    assert stats["cache"]["misses"]["no_state"] == 1

    # Three of the four layers are recurrent, with a square of floats for each value head.
    config = config_of("qwen35")["text_config"]
    floats = 3 * config["linear_num_value_heads"] * config["linear_key_head_dim"] * config["linear_value_head_dim"]
    assert scrape("memory_bytes", kind="state_slots") >= 8 * 4 * floats
    assert re.search(r"\+ state [\d.]+ \w+ \(8 slots\)", server.output())
    per_float = scrape("op_operations_total", op="gated_delta") / (stats["tokens"]["computed"] * floats)
    assert 6 <= per_float < 10  # Reading the state twice and updating it, and the convolution.
    assert {"gated_delta", "gate", "attention"} <= scrape.by("op", "op_seconds_total").keys()
