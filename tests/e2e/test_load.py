"""Many requests, clients that leave or stall, the cache, and several models."""

import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import openai
import pytest
from harness import (
    PATIENCE,
    TINY,
    RunningServer,
    greedy,
    post_bytes,
    read_reply,
    read_to_end,
    read_until,
    smollm,
    token_ids,
    wait_until,
)
from observe import COMPLETION, PAGE, arrive_together, send

POOL = 1024
FILLS_THE_POOL = POOL - 4


def cached(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def narrow_server():
    flags = ["--kv-tokens", POOL, "--max-context", POOL, "--max-queue", 1, "--max-step-tokens", 32]
    server = RunningServer(smollm(), *flags, "--speculate", "off", "--heartbeat-seconds", 0.01)
    yield server
    server.stop()


@pytest.fixture
def narrow(narrow_server):
    """A model slow enough to be caught in each phase, with room for one long request and one in the queue."""
    yield narrow_server
    narrow_server.wait_until_idle()


@contextmanager
def pool_taken(server):
    """Meanwhile a prompt of FILLS_THE_POOL tokens stays in the queue."""
    with send(server, token_ids(8), POOL, stream=True, priority="high") as connection:
        read_until(connection, b"data: ")
        yield connection


@contextmanager
def stalled_stream(server, **fields):
    """A stream that is far from its end and stays so, because its client reads nothing."""
    with server.connect(receive_buffer=4096) as connection:
        connection.sendall(post_bytes(COMPLETION, greedy("Hello", 3000, stream=True, logprobs=5, **fields)))
        connection.recv(1, socket.MSG_PEEK)
        yield connection


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_the_queue_cancels(narrow, stream):
    with pool_taken(narrow):
        with send(narrow, token_ids(FILLS_THE_POOL, 1), 1, stream=stream):
            before = narrow.wait_for(lambda stats: stats["requests"]["waiting"] == 1)
        narrow.wait_for(lambda stats: stats["requests"]["finished"] > before["requests"]["finished"])
        after = narrow.stats()["requests"]
        assert (after["waiting"], after["running"]) == (0, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_in_prefill_stops_the_work_and_keeps_it_for_a_retry(narrow, stream):
    prompt = token_ids(FILLS_THE_POOL, 2 + stream)
    start = narrow.stats()["tokens"]["computed"]
    with send(narrow, prompt, 1, stream=stream):
        narrow.wait_for(lambda stats: stats["tokens"]["computed"] >= start + 2 * PAGE)
    computed = narrow.wait_until_idle()["tokens"]["computed"] - start
    assert computed < len(prompt) / 2
    assert cached(narrow.complete(prompt[: computed + 1], 1)) >= computed // PAGE * PAGE


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_in_decode_stops_the_work(narrow, stream):
    start = narrow.stats()["tokens"]["generated"]
    with send(narrow, "Hello", 1000, stream=stream):
        narrow.wait_for(lambda stats: stats["tokens"]["generated"] >= start + 3)
    assert narrow.wait_until_idle()["tokens"]["generated"] - start < 200


def test_a_full_queue_is_a_429_with_retry_after(narrow):
    with pool_taken(narrow), send(narrow, token_ids(FILLS_THE_POOL, 4), 1):
        narrow.wait_for(lambda stats: stats["requests"]["waiting"] == 1)
        with pytest.raises(openai.RateLimitError) as refusal:
            narrow.client.completions.create(model="x", prompt="Hello", stream=True)
    assert int(refusal.value.response.headers["Retry-After"]) >= 1 and refusal.value.code == "queue_full"


def test_a_waiting_stream_shows_life_in_a_form_the_client_accepts(narrow):
    with pool_taken(narrow), send(narrow, token_ids(FILLS_THE_POOL, 5), 1, stream=True) as waiting:
        received = read_until(waiting, b": keep-alive\n\n", 3)
        assert received.startswith(b"HTTP/1.1 200 ") and b"data: " not in received
    narrow.wait_until_idle()

    fields = {"model": "x", "prompt": token_ids(300, 6), "max_tokens": 2, "temperature": 0}
    raw = narrow.client.completions.with_raw_response.create(stream=True, **fields)
    assert raw.http_response.read().startswith(b": keep-alive")
    text = "".join(chunk.choices[0].text for chunk in raw.parse())
    assert text == narrow.client.completions.create(**fields).choices[0].text


def test_without_heartbeats_a_waiting_stream_is_silent_and_its_timeout_is_a_504(serve):
    server = serve(smollm(), "--kv-tokens", POOL, "--max-context", POOL, "--heartbeat-seconds", 0, "--speculate", "off")
    with pool_taken(server):
        for stream in (False, True):
            reply = server.post(COMPLETION, greedy(token_ids(FILLS_THE_POOL, 7), 1, timeout=0.2, stream=stream))
            assert (reply.status, reply.error["code"]) == (504, "deadline_exceeded")


def test_a_timeout_in_mid_stream_makes_the_client_raise(serve):
    server = serve(TINY)
    # Unread, the stream stalls until its time is up.
    fields = {"max_tokens": 8000, "logprobs": 20, "n": 4, "extra_body": {"ignore_eos": True, "timeout": 2}}
    stream = server.client.completions.create(model="x", prompt="Hello", stream=True, **fields)
    server.wait_for(lambda stats: not stats["kv_blocks"]["in_use"], "the time to be up")
    reasons = []
    with pytest.raises(openai.APIError) as failure:
        for chunk in stream:
            reasons.append(chunk.choices[0].finish_reason)
    assert failure.value.code == "deadline_exceeded"
    assert len(reasons) >= 5 and not any(reasons)


def test_a_slow_reader_is_paused_delays_nobody_and_loses_nothing(serve):
    server = serve(TINY)
    with stalled_stream(server) as slow:
        # Side by side with the stream, this would have let it finish.
        expected = server.complete("Hello", 3000)["choices"][0]["text"]
        stats = server.wait_for(lambda stats: stats["requests"]["finished"] >= 1)
        assert stats["requests"]["running"] == 1 and stats["tokens"]["generated"] < 3000 + 1500
        assert "".join(event["choices"][0]["text"] for event in read_reply(slow).events[:-1]) == expected


def test_a_reader_that_stalls_past_the_limit_is_dropped(serve):
    server = serve(TINY, "--write-timeout", 0.3)
    with stalled_stream(server) as slow:
        assert server.wait_until_idle()["tokens"]["generated"] < 1500
        with suppress(ConnectionResetError):
            assert b"[DONE]" not in read_to_end(slow)


def test_huge_prompts_being_tokenized_hold_up_nobody(serve):
    server = serve(TINY, "--threads", 1)  # Several would wait for one another wherever the tokenizers take a core.
    request = post_bytes("/tokenize", {"prompt": "the" * 1_000_000})
    with ExitStack() as stack:
        huge = [stack.enter_context(server.send(request)) for _ in range(8)]
        events = server.post(COMPLETION, greedy("Hello", 20, stream=True)).events
        answered, _, _ = select.select(huge, [], [], 0)
    assert events[-1] == "[DONE]" and len(answered) <= 2


def test_requests_that_outgrow_the_pool_together_all_finish_with_their_own_text(serve):
    server = serve(TINY, "--kv-tokens", 2048, "--max-context", 2048)
    bodies = [greedy(token_ids(100, index), 1400, temperature=1, seed=index) for index in range(4)]
    together = [answer["choices"] for answer in arrive_together(server, *bodies)]
    assert server.wait_until_idle()["preemptions"] > 0
    assert together == [server.post(COMPLETION, body).json["choices"] for body in bodies]


def test_chats_under_eviction_and_cancellation_equal_their_cold_runs(serve):
    cold = serve(TINY, "--cache-mode", "off")
    crowded = serve(TINY, "--kv-tokens", 2048, "--max-context", 1024)

    def chat(server, index):
        messages = [{"role": "system", "content": "Keep every code word safe. " * 8}]
        choices, hits = [], 0
        for turn in range(3):
            messages.append({"role": "user", "content": f"Turn {turn}: my code word is heron-{index}."})
            body = {"messages": messages, "max_tokens": 24, "seed": index, "logprobs": True, "ignore_eos": True}
            if server is crowded:
                doomed = body | {"stream": True, "max_tokens": 500, "seed": 1000 + index}
                with server.send(post_bytes("/v1/chat/completions", doomed)) as connection:
                    read_until(connection, b"data: ", (index + turn) % 3)
            answer = server.post("/v1/chat/completions", body).json
            choices.append(answer["choices"][0])
            hits += cached(answer)
            messages.append(choices[-1]["message"])
        return choices, hits

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(chat, [crowded] * 16, range(16)))
    for index, (choices, hits) in enumerate(results):
        assert hits > 0 and (choices, 0) == chat(cold, index)
    crowded.wait_until_idle()


def test_a_side_request_leaves_a_chats_cache_in_place(serve):
    server = serve(TINY, "--kv-tokens", 1024, "--max-context", 1024, "--cache-mode", "live")
    history = token_ids(20 * PAGE)
    assert cached(server.complete(history, 8)) == 0
    server.complete(token_ids(100, 1), 8)
    assert cached(server.complete(history + token_ids(50, 2), 8)) >= len(history)


def test_draining_refuses_new_requests_and_finishes_running_ones(serve):
    server = serve(TINY)
    with stalled_stream(server) as running, server.connect():
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.get("/health").status == 503, "the server to drain")
        reply = server.post(COMPLETION, greedy("Hello", 1))
        assert (reply.status, reply.error["code"]) == (503, "draining")
        *_, closing, done = read_reply(running).events
        assert (closing["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
        assert server.process.wait(PATIENCE) == 0


def test_configured_models_load_and_unload_without_a_restart(serve, tmp_path):
    config = tmp_path / "tickwise.toml"
    config.write_text(
        f"[[models]]\nsource = '{TINY}'\nalias = 'first'\n"
        f"[[models]]\nsource = '{TINY.with_name('qwen3')}'\nalias = 'owner/second'\nload = false\n"
    )
    server = serve("--config", config)

    def loaded():
        return {model.id: model.loaded for model in server.client.models.list()}

    def outcome(model):
        reply = server.post(COMPLETION, greedy("Hello", 1, model=model))
        return reply.status, reply.json.get("model") or reply.error["code"]

    assert loaded() == {"first": True, "owner/second": False}
    assert outcome("owner/second") == (503, "model_not_loaded")
    assert outcome("third") == outcome(None) == (404, "model_not_found")
    assert server.post("/models/load", {"model": str(TINY)}).status == 404

    assert server.post("/models/load", {"model": "owner/second"}).json == {"model": "owner/second", "loaded": True}
    assert server.client.models.retrieve("owner/second").max_model_len > 0
    assert outcome("owner/second") == (200, "owner/second")
    first, second = (server.complete("Hello", 8, model=model)["choices"] for model in loaded())
    assert first != second

    with (
        stalled_stream(server, model="first") as running,
        server.send(post_bytes("/models/unload", {"model": "first"})) as unloading,
    ):
        wait_until(lambda: outcome("first") == (503, "model_not_loaded"), "the model to stop taking requests")
        assert outcome("owner/second") == (200, "owner/second")
        assert read_reply(running).events[-1] == "[DONE]"
        assert read_reply(unloading).status == 200
    assert loaded() == {"first": False, "owner/second": True}
    server.post("/models/load", {"model": "first"})
    assert server.complete("Hello", 8, model="first")["choices"] == first


def test_a_wrong_name_does_not_unload_the_only_model(tiny):
    assert tiny.post("/models/unload", {"model": "other"}).status == 404
    assert tiny.client.models.retrieve("tiny").loaded
