"""/v1/completions beyond one plain prompt: echo, batches, suffix, and the samplers that llama.cpp's users know."""

import json
import shutil

import pytest
from harness import ROOT, TINY, RunningServer, downloaded, greedy, post_bytes, read_until, token_ids, wait_until

PATH = "/v1/completions"
LISTS = ("tokens", "token_logprobs", "top_logprobs", "text_offset")
BOS, PREFIX, SUFFIX, MIDDLE = 1, 509, 510, 511


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    """The tiny model with a BOS, and with markers for filling in the middle in place of its last three tokens."""
    folder = shutil.copytree(TINY, tmp_path_factory.mktemp("coder") / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    model = tokenizer["model"]
    model["vocab"] = {piece: token for piece, token in model["vocab"].items() if token < PREFIX}
    del model["merges"][-3:]
    for token, name in {PREFIX: "prefix", SUFFIX: "suffix", MIDDLE: "middle"}.items():
        marker = {"id": token, "content": f"<|fim_{name}|>", "special": False}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | marker)
    template = tokenizer["post_processor"]
    template["single"].insert(0, {"SpecialToken": {"id": "<|im_start|>", "type_id": 0}})
    template["special_tokens"] = {"<|im_start|>": {"id": "<|im_start|>", "ids": [BOS], "tokens": ["<|im_start|>"]}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    server = RunningServer(folder, "--max-context", 128)
    yield server
    server.stop()


def joined_chunks(events):
    """A stream's choices, in the shape of an answer that is not streamed."""
    choices = {}
    for piece in (choice for event in events[:-1] for choice in event["choices"]):
        empty = {"index": piece["index"], "text": "", "logprobs": {name: [] for name in LISTS}, "finish_reason": None}
        choice = choices.setdefault(piece["index"], empty)
        assert choice["finish_reason"] is None
        choice["text"] += piece["text"]
        choice["finish_reason"] = piece["finish_reason"]
        for name, values in (piece["logprobs"] or {}).items():
            choice["logprobs"][name] += values
    return [choices[index] for index in sorted(choices)]


def test_r10_prompt_logprobs_have_the_legacy_shape_and_are_the_same_when_cached(tiny):
    def ask():
        return tiny.client.completions.create(
            model="tiny", prompt=[[5, 6, 7], [5, 6, 8]], echo=True, logprobs=1, max_tokens=1, temperature=0
        )

    first, second = ask(), ask()
    assert first.choices == second.choices and [choice.index for choice in first.choices] == [0, 1]
    assert (second.usage.prompt_tokens, second.usage.completion_tokens) == (6, 2)
    for choice in first.choices:
        lists = choice.logprobs
        assert [len(getattr(lists, name)) for name in LISTS] == [4] * 4
        assert lists.token_logprobs[0] is None and lists.top_logprobs[0] is None
        for token, logprob, top in list(zip(lists.tokens, lists.token_logprobs, lists.top_logprobs, strict=True))[1:]:
            assert top[token] == logprob < 0 and len(top) <= 2
    one, other = (choice.logprobs.token_logprobs for choice in first.choices)
    assert one[1] == other[1] and one[2] != other[2]


def test_a_scored_prompt_says_why_it_missed_the_cache_and_still_fills_it(tiny):
    prompt = token_ids(100, seed=801)
    for _ in range(2):
        stats = tiny.complete(prompt, 0, echo=True, logprobs=0)["stats"]
        assert (stats["cached_tokens"], stats["output_tokens"]) == (0, 0)
        assert stats["cache"]["miss"]["reason"] == "disabled" and "cache off" not in stats["verdict"]
    assert tiny.complete(prompt, 1)["stats"]["cached_tokens"] == 99


def test_gpt2_scores_a_text_as_transformers_does(serve):
    recorded = json.loads((ROOT / "tests/fixtures/gpt2_completion.json").read_text())
    text = recorded["prompt"] + recorded["text"]
    [choice] = serve(downloaded("gpt2")).complete(text, 0, echo=True, logprobs=0)["choices"]
    assert (choice["text"], choice["finish_reason"]) == (text, "length")
    scores = choice["logprobs"]["token_logprobs"][recorded["prompt_tokens"] :]
    assert scores == pytest.approx(recorded["logprobs"], abs=0.02)
    assert choice["logprobs"]["text_offset"][recorded["prompt_tokens"]] == len(recorded["prompt"])


def test_an_added_bos_is_a_token_but_not_text(coder):
    text = "Café ☕ is the one thing that this license does not cover, and neither does that one."
    [choice] = coder.complete(text, 0, echo=True, logprobs=0)["choices"]
    tokens, offsets = choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]
    assert choice["text"] == text and tokens[0] == "<|im_start|>" and offsets[:2] == [0, 0] and len(tokens) > 20
    for token, offset in zip(tokens[1:], offsets[1:], strict=True):
        assert token.startswith("bytes:") or text.startswith(token, offset)
    for prompt in text, "<|im_start|>" + text:
        plain = coder.complete(prompt, 3)["choices"][0]["text"]
        assert coder.complete(prompt, 3, echo=True)["choices"][0]["text"] == prompt + plain


@pytest.mark.parametrize("fields", [{}, {"echo": True}, {"echo": True, "max_tokens": 0}, {"echo": True, "best_of": 3}])
def test_a_batch_gives_what_its_prompts_give_alone_streamed_or_not(tiny, fields):
    prompts = ["A short one", token_ids(70, seed=802), "é"]
    body = {"max_tokens": 6, "n": 2, "seed": 3, "logprobs": 2} | fields
    alone = [tiny.post(PATH, body | {"prompt": prompt}).json for prompt in prompts]
    expected = [choice for answer in alone for choice in answer["choices"]]
    expected = [choice | {"index": index} for index, choice in enumerate(expected)]
    whole = tiny.post(PATH, body | {"prompt": prompts}).json
    assert whole["choices"] == expected and len(expected) == 6
    for count in "prompt_tokens", "completion_tokens":
        assert whole["usage"][count] == sum(answer["usage"][count] for answer in alone)
    receipts = whole["prompt_stats"]
    assert [receipt["input_tokens"] for receipt in receipts] == [answer["usage"]["prompt_tokens"] for answer in alone]
    assert receipts[-1] == whole["stats"] and whole["stats"]["id"] == whole["id"] and "prompt_stats" not in alone[0]
    if "best_of" in fields:
        return
    events = tiny.post(
        PATH, body | {"prompt": prompts, "stream": True, "stream_options": {"include_usage": True}}
    ).events
    assert joined_chunks(events) == expected
    assert events[-2]["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    assert len(events[-3]["prompt_stats"]) == 3


def test_the_largest_batch_is_answered(tiny):
    answer = tiny.complete([[20 + index] for index in range(256)], 1, n=4)
    assert [choice["index"] for choice in answer["choices"]] == list(range(1024))


@pytest.mark.parametrize(("length", "fields"), [(60, {"logprobs": 20}), (450, {"logprobs": 0}), (1400, {})])
def test_an_echo_batch_that_can_never_fit_is_not_told_to_retry(serve, length, fields):
    server = serve(TINY, "--memory", "160MiB", "--max-context", 2048)
    body = {"echo": True, "max_tokens": 0} | fields
    reply = server.post(PATH, body | {"prompt": [[20] * length] * 256})
    assert (reply.status, reply.error["param"]) == (400, "echo") and "smaller batches" in reply.error["message"]
    # The refused prompts hold their memory until the engine's next step, and a 429 is right until then.
    smaller = body | {"prompt": [[20] * length] * 2}
    assert wait_until(lambda: {server.post(PATH, smaller).status} - {429}, "room in the queue") == {200}


def test_a_client_that_leaves_cancels_every_prompt(serve):
    server = serve(TINY)
    body = greedy(["a", "b", "c"], 8000, stream=True, logprobs=20)
    with server.connect(receive_buffer=4096) as connection:
        connection.sendall(post_bytes(PATH, body))
        read_until(connection, b"data: ")
    server.wait_until_idle()
    assert [receipt["outcome"] for receipt in server.get("/requests").json["requests"]] == ["CANCELLED"] * 3


def test_a_timeout_fails_the_whole_batch(serve):
    server = serve(TINY)
    reply = server.post(PATH, greedy(["a", "b"], 8000, n=32, timeout=0.01))
    assert (reply.status, reply.json["stats"]["outcome"]) == (504, "DEADLINE_EXCEEDED")
    server.wait_until_idle()


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"prompt": ["a"] * 257}, "prompt", "at most 256 prompts"),
        ({"prompt": ["a"] * 17, "best_of": 64}, "prompt", "at most 1024 choices"),
        ({"prompt": ["a", 5]}, "prompt[1]", "expected a string"),
        ({"prompt": [[5], [512], [5]]}, "prompt[1]", "outside the vocabulary"),
        ({"prompt": ["a", ""]}, "prompt[1]", "must not be empty"),
        ({"prompt": [[5] * 300, [5]]}, "prompt[0]", "maximum context length"),
        ({"max_tokens": 0}, "max_tokens", "at least 1"),
        ({"echo": 1}, "echo", "expected"),
        ({"suffix": "b"}, "suffix", "no tokens for filling in the middle"),
        ({"suffix": "b", "echo": True}, "echo", "suffix"),
        ({"suffix": "b", "prompt": [5]}, "suffix", "a string"),
        ({"suffix": "b", "prompt": ["a", "b"]}, "suffix", "a single prompt"),
        ({"mirostat": 1}, "mirostat", "2 for Mirostat 2"),
        ({"dry_sequence_breakers": [1]}, "dry_sequence_breakers", "expected a string"),
    ],
)
def test_refusals_name_the_field_and_the_cause(tiny, fields, param, cause):
    reply = tiny.post(PATH, {"prompt": "a"} | fields)
    assert (reply.status, reply.error["param"]) == (400, param) and cause in reply.error["message"]
    assert reply.json["stats"]["outcome"] == "INVALID_ARGUMENT"


def test_a_suffix_goes_between_the_markers_and_stays_text(coder):
    def tokens(text):
        return coder.post("/tokenize", {"prompt": text, "add_special_tokens": False}).json["tokens"]

    filled = coder.complete("def f(", 8, suffix="): pass", logprobs=0)
    spelled = coder.complete([BOS, PREFIX, *tokens("def f("), SUFFIX, *tokens("): pass"), MIDDLE], 8, logprobs=0)
    assert filled["choices"] == spelled["choices"]
    for marker in "<|fim_middle|>", "<|im_end|>":
        assert len(tokens(marker)) == 1
        assert coder.complete("", 1, suffix=marker)["usage"]["prompt_tokens"] > 4 + 3


def test_a_marker_ends_the_middle(coder):
    body = {"prompt": "a", "max_tokens": 5, "logit_bias": {str(PREFIX): 100}}
    [choice] = coder.post(PATH, body | {"suffix": "b"}).json["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("", "stop")
    assert coder.post(PATH, body | {"suffix": ""}).json["choices"][0]["finish_reason"] == "length"


def test_a_long_suffix_is_refused_or_truncated(coder):
    body = greedy("a", 4, suffix="b " * 400)
    assert coder.post(PATH, body).error["code"] == "context_length_exceeded"
    assert coder.post(PATH, body | {"truncate": True}).json["usage"]["prompt_tokens"] == 124


@pytest.mark.parametrize(
    "settings", [{"dry_multiplier": 1e30}, {"xtc_probability": 1}, {"top_n_sigma": 0.1}, {"mirostat": 2}]
)
def test_a_constraint_holds_under_each_sampler_and_spares_the_echo(tiny, settings):
    body = {"prompt": "Say: ", "regex": "a{20}[bc]", "max_tokens": 30, "echo": True, "logprobs": 1}
    [choice] = tiny.post(PATH, body | settings).json["choices"]
    assert choice["text"][:-1] == "Say: " + "a" * 20 and choice["finish_reason"] == "stop"


DRY = {"dry_multiplier": 3, "dry_base": 1.5, "dry_allowed_length": 1, "dry_penalty_last_n": 9}


@pytest.mark.parametrize(
    "settings",
    [
        {"top_n_sigma": 0.05},
        DRY | {"dry_sequence_breakers": []},
        {"xtc_probability": 0.8, "xtc_threshold": 0.3},
        {"mirostat": 2, "mirostat_tau": 0.3, "mirostat_eta": 0.9},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_each_samplers_fields_and_flags_change_the_text_alike(tiny, serve, settings):
    # Three likely tokens, one of them a default breaker, so that the text repeats itself.
    colon = tiny.post("/tokenize", {"prompt": ":"}).json["tokens"][0]
    bias = dict.fromkeys(map(str, (colon, 100, 101)), 30)

    def text(server, fields):
        return server.complete("a", 200, temperature=1, seed=1, logit_bias=bias, **fields)["choices"][0]["text"]

    expected = text(tiny, settings)
    for name in settings:
        assert text(tiny, {key: value for key, value in settings.items() if key != name}) != expected, name
    flags = [word for key, value in settings.items() for word in ("--" + key.replace("_", "-"), json.dumps(value))]
    assert text(serve(TINY, *flags), {}) == expected
