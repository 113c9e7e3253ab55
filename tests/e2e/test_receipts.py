"""Each request's receipt: its fields, its nine outcomes, and its verdict on causes that are planted."""

import json
import re
import shutil
import socket
import time
from collections import Counter
from contextlib import suppress

import pytest
from harness import TINY, RunningServer, greedy, post_bytes, read_reply, read_until, token_ids, wait_until
from observe import (
    CHAT,
    COMPLETION,
    MONOTONE,
    PAGE,
    TRACE_ID,
    TRACEPARENT,
    Scrape,
    answer_of,
    arrive_together,
    covers,
    frozen_at_rest,
    newest_receipt,
    send,
)
from pytest import approx

POOL = 4096
DELAY_MS = 100
# An answer this short is never paused, however late the server's I/O thread reads it.
UNPAUSED = 200


class Between:
    def __init__(self, least, most):
        self.least, self.most = least, most

    def __eq__(self, value):
        return self.least <= value <= self.most

    def __repr__(self):
        return f"between {self.least} and {self.most}"


def ms_since(start):
    return (time.monotonic() - start) * 1000


@pytest.fixture(scope="module")
def server():
    flags = ["--kv-tokens", POOL, "--max-context", POOL, "--cache-mode", "live", "--speculate", "off"]
    server = RunningServer(TINY, "--alias", "tiny", "--threads", 1, "--max-step-tokens", 64, *flags)
    yield server
    server.stop()


def check_sums(receipt):
    phases = receipt["phases_ms"]
    assert sum(phases.values()) == approx(receipt["e2e_ms"], abs=1e-4)
    assert sum(receipt["queue_ms"].values()) == approx(phases["queue"], abs=1e-4)
    assert sum(receipt["engine_ms"].values()) == approx(phases["prefill"] + phases["decode"], abs=1e-4)
    assert receipt["input_tokens"] == receipt["cached_tokens"] + receipt["prefill_tokens"]


def test_every_field_of_a_lone_chat_agrees_with_the_client(server):
    body = {"messages": [{"role": "user", "content": "Name three rivers. " * 9}], "cache_salt": "lone"}
    prompt = server.post("/tokenize", body).json["count"]
    before, start = time.time(), time.monotonic()
    reply = server.post(CHAT, body | {"max_tokens": 20, "ignore_eos": True}, TRACEPARENT)
    elapsed, receipt = ms_since(start), reply.json["stats"]
    phases, some = receipt["phases_ms"], Between(0.001, elapsed)
    running = phases["prefill"] + phases["decode"]

    check_sums(receipt)
    assert receipt == {
        "id": reply.json["id"],
        "type": "chat",
        "model": "tiny",
        "caller": None,
        "trace_id": TRACE_ID,
        "client_request_id": None,
        "started": Between(before - 0.01, time.time()),
        "stream": False,
        "state": "finished",
        "outcome": "OK",
        "error_code": None,
        "input_tokens": prompt,
        "cached_tokens": 0,
        "prefill_tokens": prompt,
        "output_tokens": 20,
        "recomputed_tokens": 0,
        "ttft_ms": approx(receipt["e2e_ms"] - phases["decode"] - phases["respond"], abs=0.002),
        "itl_avg_ms": Between(0.001, phases["decode"] / 19 + 0.001),
        "itl_p99_ms": Between(0.98 * receipt["itl_avg_ms"], 1.02 * phases["decode"]),
        "e2e_ms": some,
        "prefill_tokens_per_second": approx(1000 * prompt / phases["prefill"], rel=1e-4),
        "decode_tokens_per_second": approx(1000 * 19 / phases["decode"], rel=1e-4),
        "e2e_tokens_per_second": approx(1000 * 20 / receipt["e2e_ms"], rel=1e-4),
        "phases_ms": dict.fromkeys(("parse", "template", "tokenize", "queue", "prefill", "decode", "respond"), some)
        | {"grammar": 0, "cache": Between(0, elapsed), "preempted": 0},
        "queue_ms": dict.fromkeys(receipt["queue_ms"], 0) | {"step": phases["queue"]},
        "paused_ms": 0,
        "engine_ms": {"backend": Between(0.001, running), "sync": 0, "overhead": Between(0, running)},
        "shared_ms": {"others_prefill": 0, "others_decode": 0},
        "cache": {"mode": "live", "source": "none", "miss": {"reason": "cold", "at_token": 0}},
        "speculation": {"drafted": 0, "accepted": 0},
        "preemptions": 0,
        "verdict": re.fullmatch(r"\d+% .+", receipt["verdict"])[0],
    }
    assert server.get(f"/requests/{receipt['id']}").json == newest_receipt(server) == receipt
    assert reply.headers["X-Request-Id"] == receipt["id"]
    timing = {name: float(ms) for name, ms in re.findall(r"(\w+);dur=([\d.]+)", reply.headers["Server-Timing"])}
    assert timing == {name: ms for name, ms in phases.items() if ms} | {"total": receipt["e2e_ms"]}


def test_what_does_not_apply_is_null(server):
    receipt = server.complete(token_ids(5), 1)["stats"]
    assert (receipt["type"], receipt["trace_id"], receipt["phases_ms"]["template"]) == ("completion", None, 0)
    assert receipt["itl_avg_ms"] is receipt["itl_p99_ms"] is receipt["decode_tokens_per_second"] is None


def test_a_stream_has_its_receipt_on_the_last_finish_reason(server):
    fields = {"n": 3, "max_tokens": 7, "stream_options": {"include_usage": True}, "extra_body": {"ignore_eos": True}}
    *chunks, closing, usage = server.client.completions.create(model="x", prompt="Hello", stream=True, **fields)
    assert closing.choices[0].finish_reason == "length" and not any(hasattr(c, "stats") for c in [*chunks, usage])
    assert (closing.stats["id"], closing.stats["stream"]) == (chunks[0].id, True)
    assert closing.stats["output_tokens"] == usage.usage.completion_tokens == 21
    check_sums(closing.stats)


@covers("requests_in_flight")
def test_delays_land_in_their_own_phases_and_the_clock_starts_at_the_first_byte(server):
    head, _, body = post_bytes(COMPLETION, greedy("Hello", 2)).partition(b"\r\n\r\n")
    with frozen_at_rest(server):
        start = time.monotonic()
        connection = server.send(head)
        server.get("/health")  # One thread reads all connections, so by now it has read the first byte.
        time.sleep(DELAY_MS / 1000)
        connection.sendall(b"\r\n\r\n")
        server.wait_for(lambda stats: stats["requests"]["pending"])
        assert Scrape(server).by("state", "requests_in_flight") == {"pending": 1}
        connection.sendall(body)
        server.wait_for(lambda stats: stats["requests"]["waiting"])
        queued = ms_since(start)
        assert Scrape(server).by("state", "requests_in_flight") == {"waiting": 1}
        so_far = newest_receipt(server)
        assert (so_far["state"], so_far["outcome"], so_far["ttft_ms"]) == ("waiting", None, None)
        time.sleep(2 * DELAY_MS / 1000)
    receipt = answer_of(connection)["stats"]
    assert receipt["id"] == so_far["id"] and 3 * DELAY_MS <= receipt["ttft_ms"] <= receipt["e2e_ms"] <= ms_since(start)
    assert DELAY_MS <= receipt["phases_ms"]["parse"] <= queued and receipt["queue_ms"]["step"] >= 2 * DELAY_MS
    assert not Scrape(server).by("state", "requests_in_flight")


def test_a_client_that_does_not_read_is_charged_with_the_stall(server):
    start = time.monotonic()
    with server.connect(receive_buffer=4096) as connection:
        connection.sendall(post_bytes(COMPLETION, greedy("Hello", 3000, stream=True, logprobs=5)))
        connection.recv(1, socket.MSG_PEEK)
        paused = wait_until(lambda: (r := newest_receipt(server))["paused_ms"] > 3 * DELAY_MS and r, "a pause")
        assert paused["state"] == "running" and Scrape(server).by("state", "requests_in_flight") == {"running": 1}
        seen = time.monotonic()
        time.sleep(DELAY_MS / 1000)
        waited = ms_since(seen)
        receipt = read_reply(connection).events[-2]["stats"]
    check_sums(receipt)
    assert paused["paused_ms"] + waited <= receipt["paused_ms"] <= receipt["itl_avg_ms"] * 3000 <= ms_since(start)
    assert receipt["engine_ms"]["overhead"] >= receipt["paused_ms"]


def test_speculation_is_counted_as_the_steps_that_it_saves(serve):
    server = serve(TINY, "--threads", 1)
    receipt = server.complete([100] * 20, 300, **MONOTONE)["stats"]
    saved = 300 - server.wait_until_idle()["steps"]
    assert receipt["speculation"] == {"drafted": Between(saved, saved + 16), "accepted": saved} and saved > 0


def test_verdict_on_a_full_queue(serve):
    server = serve(TINY, "--max-queue", 1)
    with frozen_at_rest(server):
        first = send(server, "Hello", 1)
        server.wait_for(lambda stats: stats["requests"]["waiting"])
        reply = server.post(COMPLETION, greedy("Hello", 1))
    receipt = reply.json["stats"]
    assert (reply.status, receipt["outcome"], receipt["error_code"]) == (429, "RESOURCE_EXHAUSTED", "queue_full")
    assert "the queue was full (--max-queue" in receipt["verdict"]
    assert answer_of(first)["stats"]["outcome"] == "OK"


def test_verdict_on_a_full_pool(server):
    holder = greedy(token_ids(POOL - 2 * UNPAUSED, 1), UNPAUSED, priority="high")
    server.complete(holder["prompt"], 1)  # Once cached, it takes the pool's pages but no steps for its prompt.
    first, second = (a["stats"] for a in arrive_together(server, holder, greedy(token_ids(2 * UNPAUSED + PAGE, 2), 1)))
    assert "% waiting for KV memory (--kv-tokens)" in second["verdict"] and "KV" not in first["verdict"]
    assert second["queue_ms"]["kv_memory"] == Between(0.9 * first["phases_ms"]["decode"], second["ttft_ms"])


def test_verdict_on_a_neighbours_long_prompt(server):
    long = greedy(token_ids(POOL - 4 * PAGE, 3), 1, priority="high")
    neighbour, victim = (a["stats"] for a in arrive_together(server, long, greedy(token_ids(PAGE, 4), 1)))
    assert "% behind other requests' prompts" in victim["verdict"] and "behind" not in neighbour["verdict"]
    taken = victim["queue_ms"]["other_prompts"] + victim["shared_ms"]["others_prefill"]
    assert taken == Between(0.5 * neighbour["engine_ms"]["backend"], victim["e2e_ms"])


def test_steps_that_are_shared_are_divided_by_tokens(server):
    bodies = [greedy(token_ids(8, 5 + index), UNPAUSED) for index in range(4)]
    for answer in arrive_together(server, *bodies):
        shared, backend = answer["stats"]["shared_ms"], answer["stats"]["engine_ms"]["backend"]
        running = answer["stats"]["phases_ms"]["prefill"] + answer["stats"]["phases_ms"]["decode"]
        assert shared["others_prefill"] > 0 and sum(shared.values()) == Between(0.7 * backend, 0.8 * running)


@covers("recomputed_tokens_total")
def test_verdict_on_a_preemption(server):
    computed, before = server.wait_until_idle()["tokens"]["computed"], Scrape(server)("recomputed_tokens_total")
    prompt = (POOL - UNPAUSED) // 2
    bodies = [
        greedy(token_ids(prompt, 10 + i), UNPAUSED, priority=priority) for i, priority in enumerate(("high", "low"))
    ]
    winner, loser = (answer["stats"] for answer in arrive_together(server, *bodies))
    check_sums(loser)
    assert (winner["preemptions"], loser["preemptions"]) == (0, 1)
    assert "preempted 1 time for KV memory" in loser["verdict"] and "preempted" not in winner["verdict"]
    # Each computes its prompt and all but the last token of its answer. The rest was repeated.
    repeated = server.wait_until_idle()["tokens"]["computed"] - computed - 2 * (prompt + UNPAUSED - 1)
    assert loser["recomputed_tokens"] == repeated > 0 and loser["prefill_tokens"] == prompt
    assert (
        Scrape(server)("recomputed_tokens_total") - before
        == server.stats()["tokens"]["recomputed"] - before
        == repeated
    )
    assert 0 < loser["phases_ms"]["preempted"] <= loser["itl_avg_ms"] * UNPAUSED


def test_verdict_on_an_edited_system_prompt(server):
    def chat(hour):
        system = "Keep every code word safe. " * 4 + f"It is {hour} o'clock. " + "Answer in one line. " * 30
        body = {"messages": [{"role": "system", "content": system}, {"role": "user", "content": "Hello"}]}
        return server.post("/tokenize", body).json["tokens"], server.post(CHAT, body | {"max_tokens": 1}).json

    (old, _), (new, edited), (_, repeated) = chat(3), chat(4), chat(4)
    differs = next(index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    receipt = edited["stats"]
    assert differs % PAGE and receipt["cache"]["miss"] == {"reason": "diverged", "at_token": differs}
    assert receipt["cached_tokens"] == edited["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert receipt["cached_tokens"] == Between(differs // PAGE * PAGE, differs)
    assert f"differs from the cached one at token {differs}" in receipt["verdict"]
    assert repeated["stats"]["cache"] == {"mode": "live", "source": "live", "miss": None}


def test_verdict_on_an_evicted_prefix(server):
    prompt = token_ids(10 * PAGE, 20)
    server.complete(prompt, 1)
    server.complete(token_ids(POOL - 4, 21), 1)
    receipt = server.complete(prompt, 1)["stats"]
    assert (receipt["cached_tokens"], receipt["cache"]["miss"]) == (0, {"reason": "evicted", "at_token": 0})
    assert "evicted from token 0 on (--kv-tokens" in receipt["verdict"]


def test_a_cache_that_is_off_says_so(serve):
    receipt = serve(TINY, "--cache-mode", "off").complete(token_ids(100), 1)["stats"]
    assert receipt["cache"] == {"mode": "off", "source": "none", "miss": {"reason": "disabled", "at_token": 0}}


def model_that_computes_nan(folder):
    shutil.copytree(TINY, folder)
    data = bytearray((folder / "model.safetensors").read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    first, last = json.loads(data[8:start])["lm_head.weight"]["data_offsets"]
    data[start + first : start + last] = b"\xc0\x7f" * ((last - first) // 2)  # bfloat16
    (folder / "model.safetensors").write_bytes(data)
    return folder


@covers("requests_total")
def test_all_nine_outcomes_occur_and_each_request_is_counted_once(serve, tmp_path):
    config, keys = tmp_path / "tickwise.toml", tmp_path / "keys.toml"
    config.write_text(
        f"[[models]]\nsource = '{TINY}'\nalias = 'good'\n"
        f"[[models]]\nsource = '{model_that_computes_nan(tmp_path / 'nan')}'\nalias = 'broken'\n"
        f"[[models]]\nsource = '{TINY}'\nalias = 'absent'\nload = false\n"
    )
    keys.write_text(
        "[[keys]]\nname = 'ops'\nkey = 'sk-ops'\nadmin = true\n"
        "[[keys]]\nname = 'slow'\nkey = 'sk-slow'\nrequests_per_minute = 1\n"
    )
    server = serve("--config", config, "--api-key-file", keys, "--max-body", "64KiB", "--threads", 1)
    server.key, authorization = "sk-ops", "Authorization: Bearer sk-ops\r\n"
    assert len(Scrape(server).series("requests_total", model="good", type="chat")) == 9
    good, expected = greedy("Hello", 2, model="good"), Counter()

    def check(reply, status, outcome):
        receipt = reply.json["stats"]
        assert (reply.status, receipt["outcome"]) == (status, outcome)
        code = reply.json.get("error", {}).get("code")
        assert receipt["error_code"] == (None if code == outcome.lower() else code)
        assert server.get(f"/requests/{reply.headers['X-Request-Id']}").json == receipt
        check_sums(receipt)
        expected[outcome] += 1

    def raw(rest):
        with server.send(f"POST {CHAT} HTTP/1.1\r\nHost: a\r\n{authorization}{rest}".encode()) as connection:
            return read_reply(connection)

    check(server.post(COMPLETION, good, {"Authorization": "Bearer sk-slow"}), 200, "OK")
    check(server.post(COMPLETION, good, {"Authorization": "Bearer sk-slow"}), 429, "RESOURCE_EXHAUSTED")
    check(server.post(COMPLETION, good, {"Authorization": "Bearer sk-wrong"}), 401, "UNAUTHENTICATED")
    check(server.post(COMPLETION, good | {"model": "broken"}), 500, "UNKNOWN")
    check(server.post(COMPLETION, good | {"model": "absent"}), 503, "UNAVAILABLE")
    check(server.post(COMPLETION, good | {"max_tokens": 8000, "timeout": 0.001}), 504, "DEADLINE_EXCEEDED")
    check(server.post("/v1/audio/speech", {}), 501, "UNIMPLEMENTED")
    check(server.post(COMPLETION, good | {"top_p": 2}), 400, "INVALID_ARGUMENT")
    check(server.post(COMPLETION, good | {"model": "made-up"}), 404, "INVALID_ARGUMENT")
    check(server.post(CHAT, b"{"), 400, "INVALID_ARGUMENT")
    # The HTTP layer refuses the first before the router has seen it, and the second after.
    check(raw("Content-Length: 100000\r\n\r\n"), 413, "INVALID_ARGUMENT")
    check(raw("Transfer-Encoding: chunked\r\n\r\nfffff\r\n"), 413, "INVALID_ARGUMENT")

    stream = post_bytes(COMPLETION, good | {"max_tokens": 8000, "stream": True, "logprobs": 5}, authorization)
    with server.connect(receive_buffer=4096) as connection:
        connection.sendall(stream)
        id = re.search(rb"X-Request-Id: (\S+)", read_until(connection, b"data: "))[1].decode()
    with server.send(stream[:-5]):
        server.wait_for(lambda stats: stats["requests"]["pending"])
    expected["CANCELLED"] += 2

    outcomes = server.wait_until_idle()["outcomes"]
    assert server.get(f"/requests/{id}").json["outcome"] == "CANCELLED"
    scrape = Scrape(server)
    assert len(expected) == 9 and outcomes == scrape.by("code", "requests_total") == expected
    assert scrape("requests_total", type="chat") == 3 and scrape("requests_total", model="broken", code="UNKNOWN") == 1
    assert "made-up" not in scrape.text


def test_the_telemetry_answers_in_a_drain_and_cannot_prolong_it(serve):
    server = serve(TINY)
    with server.send(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n") as unfinished:
        with server.connect(receive_buffer=4096) as running:
            running.sendall(post_bytes(COMPLETION, greedy("Hello", 3000, stream=True, logprobs=5)))
            running.recv(1, socket.MSG_PEEK)
            server.process.terminate()
            wait_until(lambda: server.get("/health").status == 503, "the drain to start")
            assert server.post(COMPLETION, greedy("Hello", 1)).json["stats"]["outcome"] == "UNAVAILABLE"
            assert Scrape(server)("requests_total", code="UNAVAILABLE") == server.stats()["requests"]["running"] == 1
        with suppress(ConnectionResetError):
            assert unfinished.recv(1) == b""  # Not the 408 that a drain would have waited for.
    assert server.process.wait() == 0


@pytest.mark.parametrize(
    "path",
    ["/requests?limit=-1", "/stats/steps?after=x", "/trace?seconds=nan", "/metrics?format=%0a", "/requests?limit"],
)
def test_a_bad_query_is_a_400_that_names_the_parameter(server, path):
    reply = server.get(path)
    assert (reply.status, reply.error["param"]) == (400, re.search(r"\?(\w+)", path)[1])
