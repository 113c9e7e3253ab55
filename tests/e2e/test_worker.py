"""One server in the part of a fleet's worker: what routers read of it, ids from outside, and a shared cache folder."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from dialects import CHAT, RESPONSES, request_for, user
from harness import MODELS, TINY, downloaded, greedy, token_ids, wait_until
from observe import COMPLETION, Scrape, answer_of, frozen_at_rest, send, stalled_stream


def vllm_gauges(server):
    return {name: float(value) for name, value in re.findall(r"^vllm:(\S+) (\S+)$", Scrape(server).text, re.MULTILINE)}


def test_vllms_gauges_are_those_that_gateways_read_and_follow_the_engine(serve, tiny):
    assert not vllm_gauges(tiny)
    server = serve(TINY, "--metrics-compat", "vllm", "--kv-tokens", 16384, "--write-timeout", 1000)
    idle = {
        "num_requests_waiting": 0,
        "num_requests_running": 0,
        "kv_cache_usage_perc": 0,
        'cache_config_info{block_size="32",num_gpu_blocks="512"}': 1,
    }
    assert vllm_gauges(server) == idle
    with frozen_at_rest(server):
        connections = [send(server, "Hi", 1) for _ in range(2)]
        server.wait_for(lambda stats: stats["requests"]["waiting"] == 2)
        assert vllm_gauges(server) == idle | {"num_requests_waiting": 2}
    assert all(map(answer_of, connections))
    server.wait_until_idle()

    with stalled_stream(server):
        gauges = wait_until(lambda: (now := vllm_gauges(server))["kv_cache_usage_perc"] and now, "pages in use")
        assert gauges["num_requests_running"] == 1 and 0 < gauges["kv_cache_usage_perc"] <= 1
    server.wait_until_idle()
    assert vllm_gauges(server) == idle  # Cached pages do not count.


def test_rendering_gives_the_tokens_that_a_request_would_have(serve):
    server = serve(TINY, "--chat-template", downloaded("chat-templates") / "qwen3_5_think.jinja")
    tools = {"pick": {"type": "object", "properties": {"a": {"const": 1}}}}
    for path in (CHAT, RESPONSES):
        body = request_for(path, user(f"Hi {path}"), 1, tools, cache_salt=path)
        tokens = server.post(path + "/render", body).json["token_ids"]
        assert server.post(path, body).json["stats"]["input_tokens"] == len(tokens)
        assert server.complete([*tokens, 30], 1, cache_salt=path)["stats"]["cached_tokens"] >= len(tokens)
    text = server.post("/tokenize", {"prompt": "a b"}).json["tokens"]
    rendered = server.post(COMPLETION + "/render", {"prompt": ["a b", [30, 31]]}).json
    assert rendered == [{"token_ids": text}, {"token_ids": [30, 31]}]
    assert server.post(COMPLETION + "/render", {"prompt": ["a" * (1 << 20)] * 5}).error["param"] == "prompt"
    assert server.post(CHAT + "/render", {}).error["param"] == "messages"
    assert len(server.get("/requests").json["requests"]) == 4


@pytest.mark.parametrize("model", ["bert", "bert-rerank"])
def test_health_generate_runs_a_model_that_does_not_generate(serve, model):
    server = serve(MODELS / model)
    assert server.get("/health_generate").status == 200
    assert [receipt["outcome"] for receipt in server.get("/requests").json["requests"]] == ["OK"]


def test_probes_that_wait_for_the_engine_hold_up_no_other_route(serve):
    server = serve(TINY)
    with frozen_at_rest(server):
        probes = [server.send(b"GET /health_generate HTTP/1.1\r\nHost: localhost\r\n\r\n") for _ in range(8)]
        wait_until(lambda: server.get("/get_load").json == {"load": 8}, "every probe to be queued")
        assert server.post("/models/unload", {"model": "other"}).status == 404
        assert server.post("/tokenize", {"prompt": "a"}).status == 200
        probes.pop().close()
        server.wait_for(lambda stats: stats["outcomes"]["CANCELLED"], "the probe that left to end")
    assert list(map(answer_of, probes)) == [{"status": "ok"}] * 7


@pytest.mark.parametrize("on_disk", [False, True])
def test_flushing_forgets_pages_states_and_snapshots_and_needs_a_key(serve, tmp_path, on_disk):
    store = ["--cache-dir", tmp_path] if on_disk else ["--cache-mode", "snapshot"]
    server = serve(MODELS / "qwen35", "--api-key", "secret", *store)
    assert (server.post("/flush_cache", None).status, server.get("/get_load").json) == (401, {"load": 0})
    server.key = "secret"
    cold, warm = (server.complete(token_ids(100), 4) for _ in range(2))
    assert server.post("/flush_cache", None).status == 200
    assert not list(tmp_path.glob("*/*.twkv")) and server.stats()["kv_blocks"]["cached"] == 0
    flushed = server.complete(token_ids(100), 4)
    assert [answer["stats"]["cached_tokens"] for answer in (cold, warm, flushed)] == [0, 99, 0]
    assert flushed["choices"] == cold["choices"]


@pytest.mark.parametrize("model", ["tiny-llama", "qwen35"])
def test_flushing_under_load_changes_no_answer(serve, tmp_path, model):
    server = serve(MODELS / model, "--cache-dir", tmp_path, "--max-context", 256, "--kv-tokens", 512)
    prompts = [token_ids(70) + token_ids(10 * number, number) for number in range(8)]
    expected = [server.complete(prompt, 40)["choices"] for prompt in prompts]
    with ThreadPoolExecutor(8) as pool:
        answers = [pool.submit(server.complete, prompt, 40) for prompt in prompts * 3]
        while not all(answer.done() for answer in answers):
            assert server.post("/flush_cache", None).status == 200
    assert [answer.result()["choices"] for answer in answers] == expected * 3


def test_a_callers_id_comes_back_and_finds_its_receipts(tiny):
    longest = "aZ09-_.:=+/@".ljust(128, "x")
    reply = tiny.post(COMPLETION, greedy(["a", "b"], 1, request_id="second"), {"X-Request-Id": longest})
    assert (reply.headers["X-Request-Id"], reply.headers["Request-Id"]) == (longest, reply.json["id"])
    assert [receipt["client_request_id"] for receipt in reply.json["prompt_stats"]] == [longest] * 2

    refused = tiny.post(COMPLETION, greedy("a", 1, top_p=7, request_id="refused-1"))
    assert (refused.status, refused.headers["X-Request-Id"]) == (400, "refused-1")
    assert tiny.get("/requests/refused-1").json == refused.json["stats"]
    # Naming a request after another hides nothing.
    tiny.complete("a", 1, request_id=reply.json["id"])
    assert tiny.get(f"/requests/{reply.json['id']}").json["id"] == reply.json["id"]


def test_an_id_that_could_be_more_than_text_is_left_out(serve):
    server = serve(TINY)
    ids = ["heron" + "x" * 124, "heron model=x", 'heron"', "<heron>", "heron\t1", "heron{}", "heron,2", "heron\xe9"]
    replies = [server.post(COMPLETION, greedy("a", 1), {"X-Request-Id": id}) for id in ids]
    ids += ["heron\r\nSet-Cookie: a=b", "heron\0", "heron\x1b[2J", "heron" * 100_000, ["heron"], 7]
    replies += [server.post(COMPLETION, greedy("a", 1, request_id=id)) for id in ids]
    for reply in replies:
        assert reply.json["stats"]["client_request_id"] is None and reply.headers["X-Request-Id"] == reply.json["id"]
    server.complete("a", 1, request_id="egret")
    server.stop()
    assert "heron" not in server.output() and " client_request_id=egret " in server.output()


def test_a_running_worker_takes_what_a_like_one_computes_and_an_unlike_one_does_not(serve, tmp_path):
    shared = ["--cache-dir", tmp_path, "--kv-tokens", 4096]
    first, like = serve(TINY, *shared), serve(TINY, *shared, "--threads", 1, "--max-step-tokens", 64)
    prompt = token_ids(2048)
    expected = first.complete(prompt, 4)["choices"]
    lengths = count(2)

    # By itself it has only the shorter prompt before.
    def knows_more_than_it_was_told():
        time.sleep(0.1)
        length = next(lengths)
        return like.complete(prompt[:length] + [7], 1)["stats"]["cached_tokens"] == length

    wait_until(knows_more_than_it_was_told, "the other worker's pages")
    assert like.complete(prompt, 4)["choices"] == expected

    first.stop()
    like.stop()
    files = set(tmp_path.glob("*/*"))
    for unlike in (serve(TINY, *shared, "--kv-type", "q8_0"), serve(MODELS / "llama3", *shared)):
        assert unlike.complete(prompt[:64], 1)["stats"]["cached_tokens"] == 0
        unlike.stop()
    assert files < set(tmp_path.glob("*/*"))
    assert not re.search("warning .*snapshot", first.output() + like.output())
