"""What leaves the server: OpenTelemetry and the log, and no text of a prompt or an answer in any of it."""

import fcntl
import os
import re
import socket
import subprocess
import time

import openai
import pytest
from harness import BINARY, MODELS, PATIENCE, TINY, greedy, neutral_environment, wait_until
from observe import (
    CHAT,
    COMPLETION,
    EMBEDDINGS,
    PARENT_SPAN,
    RERANK,
    TRACE_ID,
    TRACEPARENT,
    Scrape,
    attributes,
    collecting,
    covers,
    exporting_to,
    log_lines,
)
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from pytest import approx


@pytest.fixture
def collector():
    with collecting() as server:
        yield server


def test_a_collector_gets_spans_and_metrics_that_say_what_the_receipts_do(collector, serve):
    env = exporting_to(collector.server_port, OTEL_SERVICE_NAME="llm", OTEL_EXPORTER_OTLP_HEADERS="x-team=a%20b")
    server = serve(TINY, "--alias", "tiny", env=env)
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 6, "ignore_eos": True, "top_p": 0.5}
    before = time.time_ns()
    answer = server.post(CHAT, body, TRACEPARENT).json
    after, receipt = time.time_ns(), answer["stats"]
    refused = server.post(COMPLETION, greedy("Hello", 0)).json["stats"]
    server.post(COMPLETION, greedy("Hello", 0), {"traceparent": f"00-{TRACE_ID}-{PARENT_SPAN}-00"})  # Not sampled.
    server.stop()  # It sends what is left.

    assert {(h["Content-Type"], h["x-team"]) for _, h, _ in collector.posts} == {("application/x-protobuf", "a b")}
    exports = [ExportTraceServiceRequest.FromString(data) for path, _, data in collector.posts if path == "/v1/traces"]
    assert attributes(exports[0].resource_spans[0].resource)["service.name"] == "llm"
    spans = [span for export in exports for span in export.resource_spans[0].scope_spans[0].spans]
    good, bad = (span for span in spans if span.kind == Span.SPAN_KIND_SERVER)
    assert (good.name, good.trace_id.hex(), good.parent_span_id.hex()) == ("chat tiny", TRACE_ID, PARENT_SPAN)
    assert before - 1e7 <= good.start_time_unix_nano < good.end_time_unix_nano <= after + 1e7
    assert good.end_time_unix_nano - good.start_time_unix_nano == round(receipt["e2e_ms"] * 1e6)
    assert list(attributes(good)["gen_ai.response.finish_reasons"].values)[0].string_value == "length"
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "tiny",
        "gen_ai.request.max_tokens": 6,
        "gen_ai.request.top_p": 0.5,
        "gen_ai.response.id": answer["id"],
        "gen_ai.usage.input_tokens": answer["usage"]["prompt_tokens"],
        "gen_ai.usage.output_tokens": 6,
    }
    assert {key: attributes(good)[key] for key in expected} == expected
    children = {span.name: span for span in spans if span.parent_span_id == good.span_id}
    for phase, ms in receipt["phases_ms"].items():
        if ms:
            child = children[phase]
            assert attributes(child)["tickwise.phase.seconds"] == approx(ms / 1000) and child.trace_id == good.trace_id
            assert good.start_time_unix_nano <= child.start_time_unix_nano
            assert child.end_time_unix_nano <= good.end_time_unix_nano
    assert (bad.trace_id.hex(), bad.parent_span_id) == (refused["trace_id"], b"")
    assert (bad.status.code, attributes(bad)["error.type"]) == (Status.STATUS_CODE_ERROR, "INVALID_ARGUMENT")

    last = [data for path, _, data in collector.posts if path == "/v1/metrics"][-1]
    metrics = ExportMetricsServiceRequest.FromString(last).resource_metrics[0].scope_metrics[0].metrics
    fields = {"request.duration": "e2e_ms", "time_to_first_token": "ttft_ms", "time_per_output_token": "itl_avg_ms"}
    assert [metric.name for metric in metrics] == [f"gen_ai.server.{name}" for name in fields]
    for metric, field in zip(metrics, fields.values(), strict=True):
        (point,) = (point for point in metric.histogram.data_points if "error.type" not in attributes(point))
        assert (point.count, point.sum) == (1, approx(receipt[field] / 1000, abs=1e-6))
        assert point.bucket_counts[sum(edge < point.sum for edge in point.explicit_bounds)] == 1


def test_embeddings_and_rankings_are_spans_of_their_own_operations(collector, serve):
    server = serve(MODELS / "bert", MODELS / "bert-rerank", env=exporting_to(collector.server_port))
    answers = [server.post(EMBEDDINGS, {"input": ["a", "b"]}), server.post(RERANK, {"query": "a", "documents": ["b"]})]
    server.stop()
    exports = [ExportTraceServiceRequest.FromString(data) for path, _, data in collector.posts if path == "/v1/traces"]
    spans = [span for export in exports for span in export.resource_spans[0].scope_spans[0].spans]
    tokens = {span.name: attributes(span)["gen_ai.usage.input_tokens"] for span in spans if not span.parent_span_id}
    embedded, ranked = (answer.json["usage"]["prompt_tokens"] for answer in answers)
    assert tokens == {"embeddings bert": embedded, "rerank bert-rerank": ranked}


@covers("otlp_dropped_spans_total", "otlp_failed_exports_total")
def test_a_collector_that_refuses_costs_only_a_count_of_drops(serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = serve(TINY, env=exporting_to(closed.getsockname()[1]))
        for _ in range(5):
            server.complete("Hello", 2)
        wait_until(lambda: Scrape(server)("otlp_dropped_spans_total") == 5, "every span to be given up")
        assert Scrape(server)("otlp_failed_exports_total") > 0 and server.get("/health").status == 200
        server.stop()


def test_a_collector_that_never_answers_holds_a_bounded_queue_and_no_request(serve):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        limits = {"OTEL_BSP_MAX_QUEUE_SIZE": "4", "OTEL_EXPORTER_OTLP_TIMEOUT": "3600000"}
        server = serve(TINY, env=exporting_to(silent.getsockname()[1], OTEL_METRICS_EXPORTER="none", **limits))
        server.complete("Hello", 2)
        with silent.accept()[0]:
            for _ in range(20):
                server.complete("Hello", 2)
            assert Scrape(server)("otlp_dropped_spans_total") == 20 - 4
            server.stop()


def test_each_request_is_one_line_of_the_log(serve):
    server = serve(TINY, "--log-format", "json")
    receipts = [server.post(COMPLETION, greedy("Hello", count)).json["stats"] for count in (3, 0)]
    server.get("/stats")
    server.stop()
    lines = log_lines(server)
    assert [{key: line[key] for key in receipts[0]} for line in lines if "outcome" in line] == receipts
    assert all(line["level"] and line["message"] for line in lines) and "draining" in lines[-1]["message"]

    server = serve(TINY)
    id = server.complete("Hello", 3)["id"]
    (line,) = (line for line in server.output().splitlines() if id in line)
    assert f"{id} OK " in line and "output_tokens=3" in line


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_prompt_and_no_answer_is_in_any_telemetry(collector, serve, log_format):
    server = serve(TINY, "--log-format", log_format, "--api-key", "sk-heron", env=exporting_to(collector.server_port))
    server.key, word = "sk-heron", "heron"
    chat = {"messages": [{"role": "user", "content": word, "name": word}], "max_tokens": 40, "ignore_eos": True}
    marked = {"model": word, "user": word, "cache_salt": word, "stop": [word], "metadata": {word: word}}
    # One token of several letters, over and over, is an answer that can be searched for.
    spelled = {t: server.post("/detokenize", {"tokens": [t]}).json["content"] for t in range(480, 500)}
    token = next(t for t, text in spelled.items() if text.isascii() and text.isalpha() and len(text) > 1)
    chat |= marked | {"logit_bias": {str(token): 100}}
    assert spelled[token] * 40 == server.post(CHAT, chat).json["choices"][0]["message"]["content"]
    for body in (
        chat | {"stream": True},
        chat | {"messages": [{"role": word, "content": word}]},
        chat | {"messages": [{"role": "user", "content": f"{word} " * 9000}]},
        chat | {"priority": word},
        b'{"heron',
    ):
        server.post(CHAT, body, {"traceparent": word, "X-Request-Id": f"{word} is no id"})
    server.post(f"/v1/audio/{word}", chat)

    paths = ["/requests", "/stats", "/stats/steps", "/stats/pools", "/trace", "/metrics/dispatch"]
    paths += [f"/metrics?format={name}" for name in ("text", "openmetrics", "protobuf")]
    seen = {path: server.get(path).body for path in paths}
    server.stop()
    seen |= {"log": server.output().encode(), "otlp": b"".join(data for *_, data in collector.posts)}
    assert all(seen[name].count(b"chatcmpl-") >= 6 for name in ("/requests", "/trace", "log", "otlp"))
    assert not [name for name, data in seen.items() if word.encode() in data or spelled[token].encode() * 3 in data]


def test_a_log_that_nobody_reads_stops_no_request():
    command = [BINARY, "serve", TINY, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=neutral_environment()) as server:
        try:
            fcntl.fcntl(server.stderr, fcntl.F_SETPIPE_SZ, 8192)
            url = next(line for line in server.stdout if line.startswith(b"Listening")).split()[-1].decode()
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", timeout=PATIENCE, max_retries=0)
            for _ in range(100):
                client.completions.create(model="any", prompt="Hi", max_tokens=1)
            os.read(server.stderr.fileno(), 1 << 20)
            server.terminate()
            assert re.search(rb"warning \d+ log lines were dropped", server.stderr.read())
        finally:
            server.kill()
