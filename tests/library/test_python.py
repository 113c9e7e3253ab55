"""The Python API, from the wheel. The server and the recorded references say what is right."""

import asyncio
import json
import logging
import pickle
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import MODELS, ROOT, TINY, RunningServer, downloaded, recorded_vectors, token_ids, wait_until

GREEDY = {"temperature": 0, "ignore_eos": True}
LONG = GREEDY | {"max_tokens": 4000}
HELLO = [{"role": "user", "content": "Hello"}]
RECORDED = recorded_vectors()


@pytest.fixture(scope="module")
def llm(tw):
    with tw.LLM(TINY, max_context=4096, kv_tokens=16384) as llm:
        yield llm


@pytest.fixture(scope="module")
def server():
    server = RunningServer(TINY, "--max-context", 4096, "--kv-tokens", 16384)
    yield server
    server.stop()


def wait_until_idle(llm):
    def idle():
        engine = llm.stats()["engine"]
        return sum(engine["requests"].values()) == engine["requests"]["finished"] and not engine["kv_blocks"]["in_use"]

    wait_until(idle, "every request to end")


def cancelled(llm):
    return llm.stats()["engine"]["outcomes"]["CANCELLED"]


@pytest.mark.parametrize("seed", range(4))
def test_each_form_of_generate_gives_what_the_server_does(llm, server, seed):
    pick = random.Random(seed)
    prompts = ['Größe \0 "😀"', token_ids(pick.randint(1, 80), seed), "a " * pick.randint(1, 50)]
    options = {"seed": seed, "max_tokens": pick.randint(1, 40), "n": pick.randint(1, 3), "top_p": 0.9, "logprobs": 2}
    options |= {"stop": pick.choice(["e", "qq"]), "logit_bias": {50: 3}}
    served = [server.post("/v1/completions", {"prompt": prompt} | options).json for prompt in prompts]

    async def streamed(prompt):
        stream = llm.stream(prompt, **options)
        assert "".join([delta.text async for delta in stream if delta.index == 0]) == stream.result.text
        return stream.result

    forms = [llm.generate(iter(prompts), **options), asyncio.run(llm.agenerate(prompts, **options))]
    for results in [*forms, [asyncio.run(streamed(prompt)) for prompt in prompts]]:
        for result, expected in zip(results, served, strict=True):
            assert result.usage.completion_tokens == expected["usage"]["completion_tokens"]
            assert result.receipt.keys() == expected["stats"].keys() and result.receipt["outcome"] == "OK"
            for choice, other in zip(result.choices, expected["choices"], strict=True):
                assert (choice.text, choice.finish_reason) == (other["text"], other["finish_reason"])
                assert [entry.logprob for entry in choice.logprobs] == pytest.approx(
                    other["logprobs"]["token_logprobs"]
                )
                assert {len(entry.top) for entry in choice.logprobs} == {2}


def test_each_form_of_chat_gives_what_the_server_does(llm, server):
    options = {"max_tokens": 24, "seed": 5}
    expected = server.post("/v1/chat/completions", {"messages": HELLO} | options).json["choices"][0]["message"]
    assert expected["content"] == llm.chat(HELLO, **options).text == asyncio.run(llm.achat(HELLO, **options)).text
    assert [result.text for result in llm.chat([HELLO, iter(HELLO)], **options)] == [expected["content"]] * 2
    assert "".join(delta.text for delta in llm.stream_chat(HELLO, **options)) == expected["content"]
    assert llm.chat([]) == llm.generate([]) == []


def test_a_tool_call_is_whole_and_can_be_sent_back(llm):
    schema = {"type": "object", "properties": {"zone": {"enum": ["north", "south"]}}, "required": ["zone"]}
    tools = [{"type": "function", "function": {"name": "pick", "parameters": schema}}]
    first = llm.chat(HELLO, tools=tools, tool_choice="required", parallel_tool_calls=False, seed=1, max_tokens=300)
    [call] = first.choices[0].tool_calls
    assert (first.finish_reason, call.name) == ("tool_calls", "pick") and call.id
    assert json.loads(call.arguments)["zone"] in ("north", "south")
    answer = {"role": "tool", "tool_call_id": call.id, "content": "done"}
    second = llm.chat([*HELLO, first.choices[0].message, answer], tools=tools, max_tokens=1)
    assert second.usage.prompt_tokens > first.usage.prompt_tokens + len(call.arguments) / 4


def test_echo_scores_the_prompt(llm):
    [result] = llm.generate(np.array([token_ids(9)]), echo=True, logprobs=0, max_tokens=0)
    assert result.echo.tokens == token_ids(9) and [entry.token for entry in result.echo.logprobs] == token_ids(9)[1:]


def test_without_max_tokens_an_answer_may_fill_the_context(llm):
    assert llm.generate([token_ids(4050)], **GREEDY)[0].usage.completion_tokens == 46


def test_a_list_runs_together_and_draws_a_bar(llm, capsys):
    # An answer this long cannot end before it is read.
    results = llm.generate([token_ids(4, seed) for seed in range(16)], max_tokens=300, **GREEDY)
    spans = [(each.receipt["started"], each.receipt["started"] + each.receipt["e2e_ms"] / 1000) for each in results]
    assert max(start for start, _ in spans) < min(end for _, end in spans)
    assert "16/16" in capsys.readouterr().err
    llm.generate(["a", "b"], max_tokens=1, progress=False)
    llm.generate("a", max_tokens=1)
    assert capsys.readouterr().err == ""


def test_lists_threads_and_tasks_all_get_through_a_short_queue(tw, llm):
    prompts = [token_ids(5, seed) for seed in range(300)]
    options = GREEDY | {"max_tokens": 3, "progress": False}
    expected = [result.choices[0].tokens for result in llm.generate(prompts, **options)]

    async def tasks():
        return [one for [one] in await asyncio.gather(*(narrow.agenerate([each], **options) for each in prompts[:20]))]

    with tw.LLM(TINY, max_queue=2, max_context=512, kv_tokens=512) as narrow, ThreadPoolExecutor() as pool:
        calls = [pool.submit(narrow.generate, prompts, **options), pool.submit(asyncio.run, tasks())]
        assert [[result.choices[0].tokens for result in call.result()] for call in calls] == [expected, expected[:20]]

        # These fill the pool before they are read, so the queue behind them must fill too.
        refusals = narrow.stats()["engine"]["outcomes"]["RESOURCE_EXHAUSTED"]
        results = narrow.generate(prompts[:24], **options | {"max_tokens": 300})
        assert [result.choices[0].tokens[:3] for result in results] == expected[:24]
        assert narrow.stats()["engine"]["outcomes"]["RESOURCE_EXHAUSTED"] > refusals


def test_a_cancelled_stream_ends_with_its_text_and_receipt(llm):
    stream = llm.stream("a", **LONG)
    deltas = [next(stream)]
    with ThreadPoolExecutor() as pool:
        pool.submit(stream.cancel).result()
    deltas += stream
    assert deltas[-1].finish_reason == stream.result.finish_reason == "cancelled"
    assert stream.result.text == "".join(delta.text for delta in deltas)
    assert stream.result.receipt["outcome"] == "CANCELLED"

    unstarted = llm.stream("a", **LONG)
    unstarted.cancel()
    assert list(unstarted) == [] and unstarted.result.finish_reason == "cancelled"


def test_leaving_a_stream_or_cancelling_a_task_cancels_its_requests(llm):
    before = cancelled(llm)
    for _ in llm.stream("a", **LONG):
        break
    with llm.stream("a", **LONG) as stream:
        next(stream)
    assert list(stream) == [] and cancelled(llm) == before + 2
    assert stream.result.finish_reason == "cancelled"

    async def leave():
        async with llm.stream("a", **LONG) as stream:
            await anext(stream)
        task = asyncio.create_task(llm.agenerate(["b"] * 200, progress=False, **LONG))
        while llm.stats()["engine"]["requests"]["running"] < 2:  # One may be the stream's.
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(leave())
    wait_until_idle(llm)
    assert cancelled(llm) > before + 3


def test_a_stream_is_not_read_in_both_ways(llm):
    with llm.stream("a", **LONG) as stream:
        next(stream)
        with pytest.raises(RuntimeError, match="not with both"):
            asyncio.run(stream.__anext__())
        assert next(stream).tokens


def test_an_unread_stream_gives_way_and_loses_nothing(tw):
    options = GREEDY | {"max_tokens": 400}
    with tw.LLM(TINY, max_context=1024, kv_tokens=1024) as llm, llm.stream(token_ids(600), **options) as stream:
        next(stream)
        llm.generate([token_ids(600, 1)], max_tokens=1)
        list(stream)
        assert stream.result.text == llm.generate([token_ids(600)], **options)[0].text


def test_any_iterable_and_numpys_types_do_as_lists_do(llm):
    ids, options = token_ids(5), GREEDY | {"max_tokens": 3, "progress": None}
    results = llm.generate((tuple(ids), iter(ids), np.array(ids), list(np.array(ids))), **options)
    assert {result.text for result in results} == {llm.generate([ids], **options)[0].text}
    assert llm.generate("a", logit_bias={np.int64(50): np.float32(100)}, **options).choices[0].tokens == [50] * 3


@pytest.mark.parametrize(
    ("bad", "code", "field"), [(token_ids(5000), "context_length_exceeded", "prompt"), ("half \ud83d", "", "")]
)
def test_a_bad_item_is_named_and_need_not_stop_the_list(tw, llm, bad, code, field):
    prompts = ["a", bad, "b"]
    with pytest.raises(tw.InvalidArgumentError) as raised:
        llm.generate(prompts, **LONG)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.index, error.code, error.field) == (1, code, field)
    wait_until_idle(llm)

    results = llm.generate(prompts, max_tokens=2, raise_errors=False, **GREEDY)
    assert [(result.finish_reason, bool(result.error)) for result in results] == [
        ("length", False),
        ("error", True),
        ("length", False),
    ]


def test_a_timeout_raises_or_keeps_what_came_before(tw, llm):
    with pytest.raises(TimeoutError):
        llm.generate("a", timeout=1e-6, **LONG)
    with pytest.raises(tw.DeadlineExceededError):
        list(llm.stream("a", timeout=1e-6, **LONG))
    result = llm.generate("a", timeout=1e-6, raise_errors=False, **LONG)
    assert (result.finish_reason, result.receipt["outcome"]) == ("error", "DEADLINE_EXCEEDED")


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda llm: llm.generate("a", temprature=1), TypeError, "did you mean 'temperature'"),
        (lambda llm: llm.generate("a", top_p=7), ValueError, "top_p: "),
        (lambda llm: llm.generate("a", top_p=float("nan")), ValueError, "float"),
        (lambda llm: llm.generate("a", max_tokens="3"), ValueError, "max_tokens: expected an integer"),
        (lambda llm: llm.generate("a", regex="("), ValueError, "regex"),
        (lambda llm: llm.generate("\ud800"), ValueError, "surrogate"),
        (lambda llm: llm.generate([1, 2]), TypeError, "a text or a list of token ids, not int"),
        (lambda llm: llm.generate("a", stop="\ud800"), ValueError, "surrogate"),
        (lambda llm: llm.generate({"prompt": "a"}), TypeError, "a list of texts .* not dict"),
        (lambda llm: llm.generate(b""), TypeError, "not bytes"),
        (lambda llm: llm.generate(None), TypeError, "a list of texts .* not NoneType"),
        (lambda llm: llm.stream({"prompt": "a"}), TypeError, "not dict"),
        (lambda llm: llm.embed({"input": "a"}), TypeError, "not dict"),
        (lambda llm: llm.rerank("a", {"text": "b"}), TypeError, "not dict"),
        (lambda llm: llm.generate(HELLO), TypeError, "not dict"),
        (lambda llm: llm.generate([["a", "b"]]), ValueError, "prompt: expected an integer"),
        (lambda llm: llm.generate([[10**6]]), ValueError, "outside the vocabulary"),
        (lambda llm: llm.stream_chat("Hello"), TypeError, "a list of messages"),
        (lambda llm: llm.chat("Hello"), TypeError, "a list of messages"),
        (lambda llm: llm.chat([{"role": "king", "content": ""}]), ValueError, r"messages\[0\].role"),
        (lambda llm: llm.chat([{"role": "user", "content": object()}]), TypeError, "not object"),
        (lambda llm: llm.rerank("a", "b"), TypeError, "a list of texts"),
        (lambda llm: llm.embed("a"), ValueError, "generate"),
    ],
)
def test_a_mistake_is_explained(llm, call, kind, message):
    with pytest.raises(kind, match=message):
        call(llm)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("/no/such/model.gguf", {}, "/no/such/model.gguf"),
        (b"/no/\xff.gguf", {}, "/no/"),
        (f"{TINY}\0x", {}, "zero byte"),
        (TINY, {"cache_dir": "/proc/a\0b"}, "cache_dir: .*zero byte"),
        (TINY, {"threads": 0}, "threads must be between"),
        (TINY, {"memory": "lots"}, "memory: .* is not a size"),
        (TINY, {"quantize": "q3"}, "quantize: must be none, q8_0"),
    ],
)
def test_a_model_that_cannot_load_says_why(tw, model, options, message):
    with pytest.raises(tw.InvalidArgumentError, match=message):
        tw.LLM(model, **options)


def test_every_keyword_reaches_the_engine(tw, llm):
    """No field takes a list of a list, so the engine refuses each one that it reads."""
    calls = {
        tw.EngineOptions: lambda **options: tw.LLM(TINY, **options),
        tw.GenerateOptions: lambda **options: llm.generate("a", **{"max_tokens": 1} | options),
        tw.ChatOptions: lambda **options: llm.chat(HELLO, **{"max_tokens": 1} | options),
        tw.EmbedOptions: lambda **options: llm.embed("a", **options),
        tw.RerankOptions: lambda **options: llm.rerank("a", ["b"], **options),
    }
    for kind, call in calls.items():
        for name in kind.__annotations__:
            with pytest.raises(tw.InvalidArgumentError) as raised:
                call(**{name: [[1]]})
            assert raised.value.field.startswith(name)
    documented = (ROOT / "docs/library.md").read_text().split("### Options")[1].split("|---|---|")[1].split("###")[0]
    assert set(re.findall(r"`(\w+)`", documented)) == set(tw.EngineOptions.__annotations__)


def test_options_take_effect_and_the_log_goes_to_logging(tw, tmp_path, caplog):
    options = {"alias": "mine", "quantize": "q8_0", "max_context": 128, "kv_tokens": 256, "memory": "1GiB"}
    with tw.LLM(
        TINY, chat_template="{{ messages[0].content }}", cache_mode="live", cache_dir=tmp_path, **options
    ) as llm:
        model = llm.model()
        assert (model["name"], model["max_context"], model["kv_tokens"]) == ("mine", 128, 256)
        assert "Q8_0" in model["tensor_types"] and llm.stats()["engine"]["cache"]["mode"] == "live"
        assert llm.chat(HELLO, max_tokens=1).usage.prompt_tokens < 7
    warning = ("tickwise", logging.WARNING)
    wait_until(lambda: any(line[:2] == warning and "cache-dir" in line[2] for line in caplog.record_tuples), "the log")


def test_stats_are_the_servers(llm, server):
    ours, theirs = llm.stats(), server.get("/stats").json
    assert ours.keys() == theirs.keys() and ours["engine"].keys() == theirs["engine"].keys()
    assert llm.backend().keys() == theirs["backend"].keys() and llm.backend()["selected"] == "cpu"


def test_closing_ends_the_streams_but_dropping_the_llm_does_not(tw):
    survivor = tw.LLM(TINY, kv_tokens=4096, max_context=4096).stream("a", max_tokens=5, **GREEDY)
    assert sum(len(delta.tokens) for delta in survivor) == 5

    with tw.LLM(TINY, kv_tokens=4096, max_context=4096) as llm:
        stream = llm.stream("a", **LONG)
        next(stream)
    with pytest.raises(tw.UnavailableError, match="shutting down"):
        list(stream)
    for call in (llm.stats, lambda: llm.generate("a")):
        with pytest.raises(tw.UnavailableError, match="closed"):
            call()
    llm.close()


def test_embeddings_match_the_reference_across_requests(tw):
    texts, recorded = RECORDED["texts"] * 7, RECORDED["models"]["bert"]["vectors"]["mean"] * 7
    with tw.LLM(MODELS / "bert") as embedder:
        embeddings = embedder.embed(texts)
        assert np.array(embeddings.vectors) == pytest.approx(np.array(recorded), abs=0.02)
        assert embeddings.dimensions == len(recorded[0]) and len(embeddings.receipts) > 1
        assert embeddings.usage.prompt_tokens == 7 * sum(map(len, RECORDED["models"]["bert"]["tokens"]))
        assert asyncio.run(embedder.aembed(texts[3])).vectors == [embeddings.vectors[3]]
        assert embedder.embed([]).vectors == []
        for bad, message in [("", r"input\[84\]: must not be empty"), ("\ud800", "surrogate")]:
            with pytest.raises(tw.InvalidArgumentError, match=message) as raised:
                embedder.embed([*texts, bad])
            assert raised.value.index == 84


def test_a_ranking_matches_the_reference(tw):
    query, texts = RECORDED["query"], RECORDED["texts"]
    with tw.LLM(downloaded("ms-marco-MiniLM-L6-v2")) as reranker:
        documents = reranker.rerank(query, iter(texts)).documents
        logits = dict(enumerate(RECORDED["models"]["ms-marco-MiniLM-L6-v2"]["logits"]))
        assert {document.index: document.logit for document in documents} == pytest.approx(logits, abs=0.2)
        assert documents[0].text == texts[0] and documents[0].score > 0.99
        assert asyncio.run(reranker.arerank(query, texts, top_n=2)).documents == documents[:2]
        assert reranker.rerank(query, []).documents == []
