"""Model families other than Llama's, served by the real binary."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import MODELS, ROOT, downloaded, token_ids


def test_gpt2_completes_as_transformers_does(serve):
    expected = json.loads((ROOT / "tests/fixtures/gpt2_completion.json").read_text())
    client = serve(downloaded("gpt2"), "--kv-tokens", 1024).client
    answer = client.completions.create(
        model="gpt2", prompt=expected["prompt"], max_tokens=len(expected["logprobs"]), temperature=0, logprobs=0
    )
    assert answer.usage.prompt_tokens == expected["prompt_tokens"]
    assert answer.choices[0].text == expected["text"]
    assert answer.choices[0].logprobs.token_logprobs == pytest.approx(expected["logprobs"], abs=0.02)


def test_learned_positions_bound_the_context(serve):
    server = serve(MODELS / "gpt2")
    assert server.complete(token_ids(310), 100)["usage"]["total_tokens"] == 320
    with pytest.raises(openai.BadRequestError, match="maximum context length is 320 tokens"):
        server.client.completions.create(model="gpt2", prompt=token_ids(321))


def test_longrope_reaches_past_the_original_context_only_on_request(serve):
    short, long = serve(MODELS / "phi3"), serve(MODELS / "phi3", "--max-context", 512)
    with pytest.raises(openai.BadRequestError, match="maximum context length is 320 tokens"):
        short.client.completions.create(model="phi3", prompt=token_ids(400))
    assert long.complete(token_ids(400), 5)["usage"]["total_tokens"] == 405
    first, second = (server.complete(token_ids(50), 5, logprobs=2)["choices"] for server in (short, long))
    assert first != second


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe.gguf"])
def test_a_recurrent_model_chats_the_same_with_reuse_drafts_and_neighbours(serve, name):
    def converse(server, topic):
        messages, turns = [{"role": "system", "content": "Answer briefly. " * 20}], []
        for turn in range(3):
            messages.append({"role": "user", "content": f"Question {turn} about {topic}. " * 5})
            answer = server.client.chat.completions.create(
                model="any", messages=messages, temperature=0, max_tokens=12, logprobs=True
            )
            messages.append({"role": "assistant", "content": answer.choices[0].message.content})
            turns.append(answer)
        return turns

    plain = serve(MODELS / name, "--cache-mode", "off", "--speculate", "off")
    busy = serve(MODELS / name, "--state-slots", 16)
    topics = ["cats", "rivers", "primes", "bread"]
    with ThreadPoolExecutor(4) as pool:
        for topic, turns in zip(topics, pool.map(lambda topic: converse(busy, topic), topics), strict=True):
            assert [turn.choices for turn in turns] == [turn.choices for turn in converse(plain, topic)]
            for earlier, later in zip(turns, turns[1:], strict=False):
                assert later.usage.prompt_tokens_details.cached_tokens > 0.8 * earlier.usage.prompt_tokens
    assert "reused only up to a point at which its state was kept" in busy.output()
