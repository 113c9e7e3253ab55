"""What a request may hold, on a model whose words do not matter."""

import json
import shutil
import statistics

import openai
import pytest
from harness import TINY, greedy, token_ids
from openai.types import Completion, Model
from openai.types.chat.completion_create_params import CompletionCreateParamsBase as ChatParams
from openai.types.completion_create_params import CompletionCreateParamsBase as CompletionParams

CONTEXT = 256
CHAT = "/v1/chat/completions"
COMPLETION = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
GOOD = {CHAT: {"messages": HELLO, "max_tokens": 4, "temperature": 0}, COMPLETION: greedy("Hello", 4)}
END_TOKEN = 2


def test_text_and_its_ids_give_the_same_completion(tiny):
    ids = tiny.post("/tokenize", {"prompt": "Once upon a time"}).json["tokens"]
    by_text, by_ids = (
        tiny.client.completions.create(model="x", prompt=prompt, temperature=0) for prompt in ("Once upon a time", ids)
    )
    assert by_text.choices == by_ids.choices and by_text.choices[0].finish_reason == "length"
    assert (by_ids.usage.prompt_tokens, by_ids.usage.completion_tokens) == (len(ids), 16)


def test_only_bytes_that_never_form_a_character_are_replaced(tiny):
    body = {"messages": HELLO, "n": 8, "seed": 1, "temperature": 2, "max_tokens": 200, "logprobs": True}
    body["logit_bias"] = {token: -100 for token in range(END_TOKEN + 1)}
    streamed = [event["choices"][0] for event in tiny.post(CHAT, body | {"stream": True}).events[:-1]]
    texts = []
    for choice in tiny.post(CHAT, body).json["choices"]:
        text = b"".join(bytes(entry["bytes"]) for entry in choice["logprobs"]["content"]).decode(errors="replace")
        assert choice["message"]["content"] == text
        assert "".join(c["delta"].get("content", "") for c in streamed if c["index"] == choice["index"]) == text
        texts.append(text)
    assert len(set(texts)) == 8 and "\ufffd" in "".join(texts)


def test_completion_logprobs_have_the_legacy_shape(tiny):
    words = tiny.post("/tokenize", {"prompt": "the quick brown fox"}).json["tokens"]
    body = greedy("Hello", 12, logprobs=3, logit_bias=dict.fromkeys(words, 100), frequency_penalty=2)
    choice = Completion.model_validate(tiny.post(COMPLETION, body).json, strict=True).choices[0]
    logprobs = choice.logprobs
    assert "".join(logprobs.tokens) == choice.text
    assert logprobs.text_offset == [len("".join(logprobs.tokens[:i])) for i in range(12)]
    for token, value, top in zip(logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs, strict=True):
        assert top[token] == value < 0 and len(top) in (3, 4)
    chunks = [event["choices"][0]["logprobs"] for event in tiny.post(COMPLETION, body | {"stream": True}).events[:-2]]
    assert {name: [item for chunk in chunks for item in chunk[name]] for name in chunks[0]} == logprobs.to_dict()


def test_best_of_returns_the_likeliest_choices_and_counts_them_all(tiny):
    sampled = {"temperature": 1, "seed": 5, "logprobs": 0}
    choices = tiny.complete("Hello", 8, n=6, **sampled)["choices"]
    choices.sort(key=lambda choice: -statistics.mean(choice["logprobs"]["token_logprobs"]))
    best = tiny.complete("Hello", 8, n=2, best_of=6, **sampled)
    assert [(c["index"], c["text"]) for c in best["choices"]] == [(0, choices[0]["text"]), (1, choices[1]["text"])]
    assert best["usage"]["completion_tokens"] == 48


def test_min_tokens_and_ignore_eos_hold_off_the_end(tiny):
    def length_and_reason(**fields):
        answer = tiny.complete("Hello", 9, logit_bias={END_TOKEN: 100}, **fields)
        return answer["usage"]["completion_tokens"], answer["choices"][0]["finish_reason"]

    assert length_and_reason(ignore_eos=False) == (1, "stop")
    assert length_and_reason(ignore_eos=False, min_tokens=4) == (5, "stop")
    assert length_and_reason(ignore_eos=True) == (9, "length")


def test_a_prompt_one_token_too_long_is_a_plain_400_even_when_streamed(tiny):
    assert tiny.complete(token_ids(CONTEXT - 1), 5)["usage"]["completion_tokens"] == 1
    for length in (CONTEXT, CONTEXT + 1):
        with pytest.raises(openai.BadRequestError) as refusal:
            tiny.client.completions.create(model="x", prompt=token_ids(length), stream=True)
        assert refusal.value.code == "context_length_exceeded"
        assert f"maximum context length is {CONTEXT} tokens" in refusal.value.message
        assert f"has {length} tokens" in refusal.value.message


def test_max_tokens_is_clamped_to_the_context(tiny):
    answer = tiny.complete("Hello", 128_000)
    assert (answer["usage"]["total_tokens"], answer["choices"][0]["finish_reason"]) == (CONTEXT, "length")


def test_truncation_is_opt_in_and_reported(tiny):
    turns = [{"role": role, "content": f"turn {i}"} for i in range(30) for role in ("user", "assistant")]
    body = {"messages": [{"role": "system", "content": "Be brief."}, *turns, *HELLO], "max_tokens": 4}
    assert tiny.post(CHAT, body).error["code"] == "context_length_exceeded"
    answer = tiny.post(CHAT, body | {"truncate": True}).json
    assert answer["truncated_tokens"] + answer["usage"]["prompt_tokens"] == tiny.post("/tokenize", body).json["count"]
    closing = tiny.post(CHAT, body | {"truncate": True, "stream": True}).events[-2]
    assert closing["choices"][0]["finish_reason"] and closing["truncated_tokens"] == answer["truncated_tokens"]
    assert "truncated_tokens" not in tiny.complete("Hello", 1, truncate=True)


@pytest.mark.parametrize(("path", "params"), [(CHAT, ChatParams), (COMPLETION, CompletionParams)])
def test_null_neutral_and_unknown_fields_count_as_absent(tiny, path, params):
    ours = "top_k min_p typical_p repetition_penalty min_tokens ignore_eos priority timeout truncate cache_salt stream"
    nulls = dict.fromkeys([*params.__annotations__, *ours.split()])
    neutral = {"tools": [], "tool_choice": "auto", "response_format": {"type": "text"}, "modalities": ["text"]}
    neutral |= {"echo": False, "suffix": "", "stop": [], "repeat_penalty": 1.0, "logit_bias": {}, "best_of": 1}
    unknown = {"store": True, "user": "u", "metadata": {"a": "b"}, "parallel_tool_calls": True, "made_up": [1]}
    expected = tiny.post(path, GOOD[path]).json["choices"]
    for fields in (nulls, neutral, unknown):
        assert tiny.post(path, fields | GOOD[path]).json["choices"] == expected


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (CHAT, {"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        (CHAT, {"functions": [{"name": "f"}]}, "functions"),
        (CHAT, {"response_format": {"type": "structural_tag"}}, "response_format.type"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities"),
        (CHAT, {"echo": True}, "echo"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"guided_regex": "a+"}, "guided_regex"),
        (CHAT, {"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0].type"),
        (COMPLETION, {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
    ],
)
def test_what_would_change_the_answer_and_is_not_built_is_refused(tiny, path, fields, param):
    reply = tiny.post(path, GOOD[path] | fields)
    assert (reply.status, reply.error["param"], reply.error["code"]) == (400, param, "unsupported_parameter")


BAD_VALUES = {
    "model": [5],
    "temperature": [-1, "hot", 1e300],
    "top_p": [1.5, -0.1],
    "top_k": [-2, 1.5],
    "min_p": [2],
    "typical_p": [-1],
    "repetition_penalty": [0],
    "presence_penalty": [[], 1e30],
    "logit_bias": [{"x": 1}, {"512": 1}, {"5": "x"}, [1]],
    "seed": ["x", 0.5],
    "max_tokens": [0, -1, True],
    "max_completion_tokens": [0],
    "min_tokens": [-1, 5],
    "n": [0, 65],
    "best_of": [0, 65],
    "stop": [5, [5], ["x"] * 17, "x" * 1025],
    "stream": ["yes"],
    "stream_options": [True],
    "priority": ["urgent", 1],
    "timeout": [0, -1],
    "cache_salt": [1, "x" * 1025],
}
BAD_FOR_PATH = {
    CHAT: {"messages": [None, [], "Hello"], "logprobs": [3], "top_logprobs": [21, 1]},
    COMPLETION: {"prompt": [None, "", [], 5, [512], [-1], [1.5], [5, "a"], [[[5]]]], "logprobs": [21, -1, True]},
}


@pytest.mark.parametrize("path", [CHAT, COMPLETION])
def test_a_bad_value_is_a_400_that_names_its_field(tiny, path):
    for field, values in (BAD_VALUES | BAD_FOR_PATH[path]).items():
        for value in values:
            reply = tiny.post(path, GOOD[path] | {field: value})
            assert reply.status == 400, (field, value)
            assert (reply.error["param"], reply.error["type"]) == (field, "invalid_request_error")
            assert reply.error["message"].startswith(field)
    assert tiny.post(path, GOOD[path]).status == 200


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        (CHAT, {"messages": ["Hello"]}, "messages[0]"),
        (CHAT, {"messages": [{"role": "king", "content": "x"}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "messages[0].content[0].text"),
        (COMPLETION, {"prompt": "x", "best_of": 2, "stream": True}, "best_of"),
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"content": "a" * (2**22 + 1)}, "content"),
        ("/tokenize", {"messages": [{"role": "user", "content": "a" * 2**21}] * 2 + HELLO}, "messages"),
        ("/detokenize", {"tokens": [512]}, "tokens"),
        ("/apply-template", {}, "messages"),
    ],
)
def test_a_bad_structure_is_a_400_that_names_the_place(tiny, path, body, param):
    reply = tiny.post(path, body)
    assert (reply.status, reply.error["param"]) == (400, param)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "invalid JSON"),
        (b'{\n"prompt": }', "line 2"),
        (b'{"prompt": "a"} x', "invalid JSON"),
        (b'{"prompt": "a", "temperature": NaN}', "invalid JSON"),
        (b'{"prompt": "\\ud800"}', "invalid JSON"),
        (b'{"prompt": "\xff"}', "not valid UTF-8"),
        (b"[]", "must be a JSON object"),
        pytest.param(b'{"a":' + b"[" * 100_000, "limit of 64 levels", id="deep"),
        pytest.param(b'{"a":[' + b"0," * 2**20 + b"0]}", "limit of 1048576 JSON values", id="wide"),
    ],
)
def test_a_body_that_is_no_json_object_is_a_400_that_says_why(tiny, body, cause):
    reply = tiny.post(COMPLETION, body)
    assert reply.status == 400 and cause in reply.error["message"]


def test_a_byte_order_mark_and_crlf_change_nothing(tiny):
    body = b"\xef\xbb\xbf" + json.dumps(GOOD[CHAT], indent=1).replace("\n", "\r\n").encode() + b"\r\n"
    assert tiny.post(CHAT, body).json["choices"] == tiny.post(CHAT, GOOD[CHAT]).json["choices"]


def test_models_are_listed_with_their_context(tiny):
    (model,) = tiny.client.models.list()
    assert (model.id, model.max_model_len) == ("tiny", CONTEXT)
    assert tiny.client.models.retrieve("tiny") == model
    Model.model_validate(tiny.get("/v1/models/tiny").json, strict=True)
    with pytest.raises(openai.NotFoundError) as refusal:
        tiny.client.models.retrieve("other")
    assert refusal.value.code == "model_not_found"


def test_a_separate_template_and_every_named_end_token_are_used(serve, tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "model")
    (folder / "chat_template.jinja").write_text("Q: {{ messages[0].content }} A:")
    for name, change in {
        "generation_config.json": {"eos_token_id": [END_TOKEN, 300]},
        "tokenizer_config.json": {"eos_token": "<|endoftext|>"},
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))
    server = serve(folder)
    assert server.post("/apply-template", {"messages": HELLO}).json["prompt"] == "Q: Hello A:"
    for token, reason in {0: "stop", END_TOKEN: "stop", 300: "stop", 301: "length"}.items():
        choice = server.post(CHAT, GOOD[CHAT] | {"logit_bias": {token: 100}}).json["choices"][0]
        assert choice["finish_reason"] == reason
        assert (choice["message"]["content"] == "") == (reason == "stop")


def test_an_engine_fault_in_mid_stream_makes_the_client_raise_and_spares_other_requests(serve, tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "model")
    weights = bytearray((folder / "model.safetensors").read_bytes())
    header_bytes = int.from_bytes(weights[:8], "little")
    embedding = json.loads(weights[8 : 8 + header_bytes])["model.embed_tokens.weight"]
    poisoned, sound = 300, 301
    start = 8 + header_bytes + embedding["data_offsets"][0] + poisoned * embedding["shape"][1] * 2
    weights[start : start + 2] = b"\xc0\x7f"  # A NaN in BF16.
    (folder / "model.safetensors").write_bytes(weights)
    server = serve(folder)

    # The penalty wears down the sound token's lead, until the poisoned one is picked and fed back.
    fields = {"temperature": 0, "logit_bias": {sound: 100, poisoned: 80}, "frequency_penalty": 2, "max_tokens": 50}
    reasons = []
    with pytest.raises(openai.APIError) as failure:
        for chunk in server.client.completions.create(model="x", prompt=[30, 31], stream=True, **fields):
            reasons.append(chunk.choices[0].finish_reason)
    assert failure.value.type == "server_error" and len(reasons) >= 5 and not any(reasons)
    assert server.post(COMPLETION, {"prompt": [30, 31]} | fields).status == 500
    assert server.complete([30, 31], 4, logit_bias={sound: 100})["usage"]["completion_tokens"] == 4
