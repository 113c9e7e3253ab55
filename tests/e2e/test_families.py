"""Model families other than Llama's, served by the real binary."""

import json

import openai
import pytest
from harness import ROOT, TINY, downloaded, token_ids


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
    server = serve(TINY.parent / "gpt2")
    assert server.complete(token_ids(310), 100)["usage"]["total_tokens"] == 320
    with pytest.raises(openai.BadRequestError, match="maximum context length is 320 tokens"):
        server.client.completions.create(model="gpt2", prompt=token_ids(321))


def test_longrope_reaches_past_the_original_context_only_on_request(serve):
    short, long = serve(TINY.parent / "phi3"), serve(TINY.parent / "phi3", "--max-context", 512)
    with pytest.raises(openai.BadRequestError, match="maximum context length is 320 tokens"):
        short.client.completions.create(model="phi3", prompt=token_ids(400))
    assert long.complete(token_ids(400), 5)["usage"]["total_tokens"] == 405
    first, second = (server.complete(token_ids(50), 5, logprobs=2)["choices"] for server in (short, long))
    assert first != second
