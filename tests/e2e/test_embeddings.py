"""/v1/embeddings and /v1/rerank, against what sentence-transformers gave for the same models."""

import base64
import json
import math
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from command import error_of, output_of
from harness import MODELS, TINY, RunningServer, downloaded, post_bytes, read_reply, recorded_vectors, wait_until
from observe import CHAT, EMBEDDINGS, RERANK, frozen_at_rest, newest_receipt
from pytest import approx

RECORDED = recorded_vectors()
QUERY, TEXTS = RECORDED["query"], RECORDED["texts"]
LIMIT = RECORDED["models"]["bert"]["longest_input"]
WIDTH = len(RECORDED["models"]["bert"]["vectors"]["mean"][0])
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
BODIES = {CHAT: HELLO, EMBEDDINGS: {"input": TEXTS}, RERANK: {"query": QUERY, "documents": TEXTS}}
TRIO = {CHAT: "tiny-llama", EMBEDDINGS: "bert", RERANK: "bert-rerank"}


@pytest.fixture(scope="module")
def trio():
    """A chat model, an embedder and a reranker."""
    server = RunningServer(*(MODELS / name for name in TRIO.values()))
    yield server
    server.stop()


def source_of(name):
    return downloaded(name) if "MiniLM" in name else MODELS / name


def embed(server, texts, **fields):
    return server.client.embeddings.create(model="text-embedding-3-small", input=texts, **fields)


def vectors(server, texts, **fields):
    return np.array([item.embedding for item in embed(server, texts, **fields).data], dtype=np.float32)


def words(tokens):
    """A text of this many of the tiny BERT's tokens, with the two around it."""
    return "a " * (tokens - 2)


@pytest.mark.parametrize(
    ("name", "flags", "pooling"),
    [
        ("all-MiniLM-L6-v2", [], "mean"),
        ("bert.gguf", [], "mean"),
        ("xlm-roberta", [], "cls"),
        ("qwen3-embedding", [], "last"),
        ("bert", ["--pooling", "cls"], "cls"),
        ("qwen3-embedding", ["--pooling", "mean"], "mean"),
    ],
)
def test_vectors_are_those_of_sentence_transformers_alone_and_batched(serve, name, flags, pooling):
    server, recorded = serve(source_of(name), *flags), RECORDED["models"][name.removesuffix(".gguf")]
    answer = embed(server, TEXTS)
    batched = np.array([item.embedding for item in answer.data], dtype=np.float32)
    assert (answer.pooling, answer.normalized, answer.dimensions) == (pooling, True, batched.shape[1])
    assert [item.index for item in answer.data] == list(range(len(TEXTS)))
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == sum(map(len, recorded["tokens"]))
    assert np.linalg.norm(batched, axis=1) == approx(1, abs=1e-5)
    assert (batched * np.array(recorded["vectors"][pooling])).sum(axis=1).min() > 0.9999
    assert np.array_equal(np.concatenate([vectors(server, text) for text in TEXTS]), batched)


def test_floats_and_base64_hold_the_same_bits(trio):
    floats, packed = (
        trio.post(EMBEDDINGS, {"input": TEXTS} | form).json for form in ({}, {"encoding_format": "base64"})
    )
    assert (floats["object"], floats["model"], floats["data"][0]["object"]) == ("list", "bert", "embedding")
    for listed, encoded in zip(floats["data"], packed["data"], strict=True):
        assert struct.pack(f"<{WIDTH}f", *listed["embedding"]) == base64.b64decode(encoded["embedding"], validate=True)


def test_dimensions_are_cut_before_normalising(trio):
    raw = embed(trio, TEXTS[0], extra_body={"normalize": False})
    whole = np.array(raw.data[0].embedding)
    assert raw.normalized is False and abs(np.linalg.norm(whole) - 1) > 0.1
    assert vectors(trio, TEXTS[0], dimensions=5)[0] == approx(whole[:5] / np.linalg.norm(whole[:5]), abs=1e-6)


def test_without_pooling_each_token_has_a_vector(serve, trio):
    server = serve(MODELS / "bert", "--pooling", "none")
    texts, raw = [words(LIMIT), TEXTS[0]], {"extra_body": {"normalize": False}}
    listed, packed = embed(server, texts, encoding_format="float", **raw), embed(server, texts, **raw)
    assert listed.pooling == "none" and np.shape(listed.data[0].embedding) == (LIMIT, WIDTH)
    for rows, flat, mean in zip(listed.data, packed.data, vectors(trio, texts, **raw), strict=True):
        assert np.array_equal(np.float32(rows.embedding).ravel(), np.float32(flat.embedding))
        assert np.mean(rows.embedding, axis=0) == approx(mean, abs=1e-4)


def test_an_input_works_up_to_the_limit_and_past_it_is_named(trio):
    at_limit = embed(trio, words(LIMIT))
    assert at_limit.usage.prompt_tokens == LIMIT == trio.client.models.retrieve("bert").max_model_len
    with pytest.raises(openai.BadRequestError, match=rf"input\[2\].* {LIMIT} tokens.* {LIMIT + 1} tokens") as refusal:
        embed(trio, ["a", "a", words(LIMIT + 1)])
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "input")
    cut = embed(trio, words(LIMIT) + "b c d", extra_body={"truncate": True})
    assert cut.data == at_limit.data and cut.truncated_tokens == 3 and "truncated_tokens" not in at_limit.model_extra


@pytest.mark.parametrize("count", [100, 2048])
def test_a_large_batch_keeps_its_order(trio, count):
    reply = trio.post(EMBEDDINGS, {"input": [TEXTS[index % 7] for index in range(count)]})
    assert (reply.headers["Transfer-Encoding"] == "chunked") == (count == 2048)
    assert reply.headers["X-Request-Id"] == reply.json["id"] and "prefill" in reply.headers["Server-Timing"]
    got = np.float32([item["embedding"] for item in reply.json["data"]])
    assert np.array_equal(got, vectors(trio, TEXTS[:7])[np.arange(count) % 7])


def test_token_ids_are_refused_unless_the_server_allows_them(trio, serve):
    for ids in ([[9906, 1917]], [9906, 1917], ["Hello", [5]]):
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False.*--embed-token-ids"):
            embed(trio, ids)
    server, tokens = serve(MODELS / "bert", "--embed-token-ids"), RECORDED["models"]["bert"]["tokens"]
    assert server.post("/tokenize", {"prompt": TEXTS[0]}).json["tokens"] == tokens[0]
    assert np.array_equal(vectors(server, tokens), vectors(server, TEXTS))
    assert np.array_equal(vectors(server, tokens[0]), vectors(server, TEXTS[0]))
    with pytest.raises(openai.BadRequestError, match=r"input\[1\].*9906"):
        embed(server, [[5], [9906, 1917]])


@pytest.mark.parametrize(
    ("path", "fields", "complaint"),
    [
        (EMBEDDINGS, {"input": None}, "input: is required"),
        (EMBEDDINGS, {"input": ""}, "input[0]: must not be empty"),
        (EMBEDDINGS, {"input": ["a", ""]}, "input[1]: must not be empty"),
        (EMBEDDINGS, {"input": []}, "input: must not be empty"),
        (EMBEDDINGS, {"input": ["a", None]}, "input[1]: expected a string, not null"),
        (EMBEDDINGS, {"input": [["a"]]}, "input[0]: expected a string, not an array"),
        (EMBEDDINGS, {"input": ["a"] * 16385}, "input: at most 16384"),
        (EMBEDDINGS, {"dimensions": 0}, "dimensions: must be at least 1"),
        (EMBEDDINGS, {"dimensions": WIDTH + 1}, f"dimensions: must be between 1 and the model's {WIDTH}"),
        (EMBEDDINGS, {"encoding_format": "int8"}, "encoding_format: must be float or base64"),
        (EMBEDDINGS, {"truncate_prompt_tokens": 5}, "truncate_prompt_tokens: this field is not supported"),
        (RERANK, {"query": ""}, "query: must not be empty"),
        (RERANK, {"documents": []}, "documents: must not be empty"),
        (RERANK, {"documents": "a"}, "documents: expected an array"),
        (RERANK, {"documents": ["a", {"image": "b"}]}, "documents[1].text: is required"),
        (RERANK, {"documents": ["a", words(400)]}, "documents[1]: this model's maximum context length"),
        (RERANK, {"top_n": 0}, "top_n: must be at least 1"),
        (RERANK, {"rank_fields": ["title"]}, "rank_fields: a value other than"),
        (RERANK, {"max_tokens_per_doc": 10}, "max_tokens_per_doc: a value under the model's limit"),
        (RERANK, {"instruction": "Find cats"}, "instruction: model 'bert-rerank' is a cross-encoder"),
    ],
)
def test_a_bad_request_names_its_field_and_has_a_receipt(trio, path, fields, complaint):
    reply = trio.post(path, BODIES[path] | fields)
    assert reply.status == 400 and reply.error["message"].startswith(complaint)
    assert complaint.startswith(reply.error["param"]) and reply.json["stats"]["outcome"] == "INVALID_ARGUMENT"


@pytest.mark.parametrize("name", ["ms-marco-MiniLM-L6-v2", "xlm-roberta-rerank.gguf", "qwen3-reranker"])
def test_scores_are_those_of_the_reference_in_results_and_in_data(serve, name):
    recorded = RECORDED["models"][name.removesuffix(".gguf")]
    answer = serve(source_of(name)).client.post("/rerank", body=BODIES[RERANK], cast_to=object)
    assert answer["usage"]["total_tokens"] == sum(map(len, recorded["tokens"]))
    for ranking in (answer["results"], answer["data"]):
        scores = [item["relevance_score"] for item in ranking]
        assert scores == sorted(scores, reverse=True) == approx([1 / (1 + math.exp(-i["logit"])) for i in ranking])
        logits = {item["index"]: item["logit"] for item in ranking}
        assert logits == approx(dict(enumerate(recorded["logits"])), abs=0.05)


def test_coheres_jinas_and_voyages_requests_get_the_same_ranking(trio):
    def ranked(items):
        return [(item["index"], item["relevance_score"]) for item in items]

    whole = trio.post(RERANK, BODIES[RERANK] | {"top_n": 1000}).json
    assert len(whole["results"]) == len(TEXTS) and not any("document" in item for item in whole["data"])
    cohere = trio.post("/v2/rerank", BODIES[RERANK] | {"model": "rerank-v3.5", "top_n": 3, "return_documents": False})
    jina = trio.post("/rerank", {"query": QUERY, "documents": [{"text": text} for text in TEXTS], "top_n": 3})
    voyage = trio.post(RERANK, BODIES[RERANK] | {"top_k": 3, "return_documents": True})
    for items in (cohere.json["results"], jina.json["results"], voyage.json["data"]):
        assert ranked(items) == ranked(whole["results"][:3])
    assert b'"document"' not in cohere.body
    assert all(item["document"] == {"text": TEXTS[item["index"]]} for item in whole["results"] + jina.json["results"])
    assert all(item["document"] == TEXTS[item["index"]] for item in voyage.json["data"])
    for way in ({"truncate": True}, {"truncation": True}, {"max_tokens_per_doc": 4000}):
        assert trio.post(RERANK, {"query": QUERY, "documents": [words(400)]} | way).json["truncated_tokens"] > 0


def test_each_route_finds_its_own_model_and_refuses_the_others(trio):
    for path, own in TRIO.items():
        for model in (None, "gpt-4o", own):
            assert trio.post(path, BODIES[path] | {"model": model}).json["model"] == own
        for other in set(TRIO.values()) - {own}:
            reply = trio.post(path, BODIES[path] | {"model": other})
            assert (reply.status, reply.error["code"]) == (400, "wrong_model_type")
            assert "another kind of request" in reply.json["stats"]["verdict"]
    listed = [(model.id, model.task, model.pooling, model.dimensions) for model in trio.client.models.list()]
    assert listed == [
        ("tiny-llama", "generate", None, None),
        ("bert", "embed", "mean", WIDTH),
        ("bert-rerank", "rerank", None, None),
    ]


def test_a_chat_models_context_only_caps_the_embedder_beside_it(serve):
    server = serve(TINY, MODELS / "bert", "--max-context", 1024)
    assert [model.max_model_len for model in server.client.models.list()] == [1024, LIMIT]


def test_no_model_is_guessed_where_two_could_be_meant(serve):
    server = serve(MODELS / "bert", MODELS / "xlm-roberta")
    assert server.post(EMBEDDINGS, {"input": "a", "model": "bret"}).error["code"] == "model_not_found"
    assert server.post("/models/unload", {"model": "bert"}).status == 200
    assert server.post(EMBEDDINGS, {"input": "a"}).status == 404
    assert server.post(EMBEDDINGS, {"input": "a", "model": "bert"}).error["code"] == "model_not_loaded"


def test_answers_do_not_change_when_the_three_run_at_once(trio):
    def ask(path):
        answer = trio.post(path, BODIES[path] | {"temperature": 0, "max_tokens": 60, "ignore_eos": True}).json
        return answer["choices" if path == CHAT else "data"]

    alone = list(map(ask, TRIO))
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, list(TRIO) * 8)) == alone * 8


def test_keys_limit_embeddings_and_reranking_as_they_do_chat(serve, tmp_path):
    keys = tmp_path / "keys.toml"
    keys.write_text("""keys = [
        {name = "chat", key = "sk-chat", models = ["tiny-llama"]},
        {name = "slow", key = "sk-slow", requests_per_minute = 2},
    ]""")
    server = serve(*(MODELS / name for name in TRIO.values()), "--api-key-file", keys)

    def statuses(key, **fields):
        headers = {"Authorization": f"Bearer {key}"}
        return [server.post(path, BODIES[path] | fields, headers).status for path in (EMBEDDINGS, RERANK)]

    assert statuses("wrong") == [401, 401]
    assert statuses("sk-chat") == statuses("sk-chat", model="bert") == [404, 404]
    assert statuses("sk-slow") + statuses("sk-slow") == [200, 200, 429, 429]
    (usage,) = server.get("/stats", {"Authorization": "Bearer sk-slow"}).json["usage"]
    tokens = sum(len(ids) for name in ("bert", "bert-rerank") for ids in RECORDED["models"][name]["tokens"])
    assert (usage["caller"], usage["requests"], usage["errors"], usage["input_tokens"]) == ("slow", 4, 2, tokens)


def test_waiting_requests_hold_no_worker_and_a_disconnect_cancels(trio):
    before = trio.wait_until_idle()["outcomes"]
    with frozen_at_rest(trio):
        connections = [trio.send(post_bytes(path, BODIES[path])) for path in (EMBEDDINGS, RERANK) * 10]
        trio.wait_for(lambda stats: stats["requests"]["waiting"] == 20)
        assert trio.post("/tokenize", {"prompt": "a"}).status == 200
        for connection in connections[2:]:
            connection.close()
        trio.wait_for(lambda stats: stats["outcomes"]["CANCELLED"] == before["CANCELLED"] + 18)
    for connection in connections[:2]:
        with connection:
            assert read_reply(connection).status == 200
    assert trio.wait_until_idle()["outcomes"]["OK"] == before["OK"] + 2
    assert trio.post(EMBEDDINGS, {"input": [words(LIMIT)] * 500, "timeout": 0.001}).status == 504


def test_a_client_that_does_not_read_a_large_answer_holds_up_nobody(serve):
    server = serve(MODELS / "bert", "--pooling", "none")
    with server.connect(receive_buffer=4096) as unread:
        unread.sendall(post_bytes(EMBEDDINGS, {"input": [words(LIMIT)] * 80}))
        wait_until(lambda: server.stats()["steps"] and newest_receipt(server)["phases_ms"]["respond"] > 200, "a pause")
        stalled = newest_receipt(server)
        assert stalled["outcome"] is None and embed(server, "a").data
    wait_until(lambda: server.get(f"/requests/{stalled['id']}").json["outcome"] == "CANCELLED", "the cancellation")


def test_start_up_describes_each_task_and_gives_a_request_that_works(trio):
    lines = [line for line in trio.output().splitlines() if line.startswith("curl ")]
    requests = [(line.split()[1].removeprefix(trio.url), json.loads(line.partition(" -d ")[2][1:-1])) for line in lines]
    assert {path: trio.post(path, body).json["model"] for path, body in requests} == TRIO
    described = output_of("info", MODELS / "bert")
    for text in (f"embed, {WIDTH} dimensions, pooling mean", f"{LIMIT} tokens for each input", "no prefix is reused"):
        assert text in described and text in trio.output()
    assert "+ KV cache" not in described and "chat template" not in described


def test_subcommands_that_generate_refuse_other_models(trio, serve):
    assert "makes embeddings; use `tickwise embed`" in error_of("run", MODELS / "bert", "Hello")
    assert "is a reranker" in error_of("bench", MODELS / "bert-rerank")
    assert "no model that generates" in error_of("bench", "--url", serve(MODELS / "bert").url)
    assert "--pooling would make every model an embedder" in error_of("info", TINY, MODELS / "bert", "--pooling=cls")
    assert output_of("info", TINY, MODELS / "bert", "--pooling=cls", "--task=embed").count("pooling cls") == 2
