"""Tools, reasoning and schemas over HTTP, in each dialect. Random weights leave it to the server to enforce them."""

import json
import random
import re

import jsonschema
import pytest
from dialects import CHAT, DIALECTS, MESSAGES, RESPONSES, ask, must_call, request_for, user, with_schema
from harness import ROOT, TINY, RunningServer, downloaded

in_each_dialect = pytest.mark.parametrize("path", DIALECTS)

END_TOKEN = 2
HI = user("Say hi")
PICK = {
    "type": "object",
    "properties": {"zone": {"enum": ["north", "south"]}, "all": {"type": "boolean"}},
    "required": ["zone", "all"],
    "additionalProperties": False,
}
TOOLS = {"pick": PICK, "ping": None}
CALLED = {CHAT: "tool_calls", RESPONSES: "completed", MESSAGES: "tool_use"}
CUT = {CHAT: "length", RESPONSES: "incomplete", MESSAGES: "max_tokens"}


@pytest.fixture(scope="module")
def plain():
    """Its template knows neither tools nor thinking."""
    server = RunningServer(TINY, "--max-context", 4096, "--kv-tokens", 16384, "--media-placeholders")
    yield server
    server.stop()


@pytest.fixture(scope="module")
def thinker():
    """Its template opens the thinking, and writes calls in XML."""
    template = downloaded("chat-templates") / "qwen3_5_think.jinja"
    server = RunningServer(TINY, "--max-context", 4096, "--kv-tokens", 16384, "--chat-template", template)
    yield server
    server.stop()


def ask_both_ways(server, path, body):
    whole, streamed = (ask(server, path, body, stream) for stream in (False, True))
    assert not set(whole.ids) & set(streamed.ids) and len(set(whole.ids)) == len(whole.calls)
    for answer in (whole, streamed):
        answer.calls = [[name, json.loads(arguments)] for name, arguments in answer.calls]
    assert whole == streamed
    return whole


@in_each_dialect
def test_a_named_tool_is_called_once_and_even_no_arguments_are_an_object(plain, path):
    answer = ask_both_ways(plain, path, request_for(path, HI, 200, TOOLS, **must_call(path, "ping")))
    assert (answer.calls, answer.text, answer.ending) == ([["ping", {}]], "", CALLED[path])
    assert answer.receipt["type"] == "chat" and answer.receipt["phases_ms"]["grammar"] > 0


@in_each_dialect
def test_an_answer_that_may_not_end_after_one_call_holds_a_second(thinker, path):
    body = request_for(path, HI, 400, {"pick": PICK}, reasoning_effort="none", logit_bias={END_TOKEN: 100})
    one = ask(thinker, path, body | must_call(path, "pick"))
    answer = ask_both_ways(thinker, path, body | must_call(path) | {"min_tokens": one.receipt["output_tokens"] + 8})
    assert ([name for name, _ in answer.calls], answer.ending) == (["pick", "pick"], CALLED[path])
    for _, arguments in answer.calls:
        jsonschema.validate(arguments, PICK)
        assert list(arguments) == ["zone", "all"]


def test_only_allowed_tools_are_called(plain):
    for name in TOOLS:
        allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": name}}]}
        choice = {"type": "allowed_tools", "allowed_tools": allowed}
        answer = ask(plain, CHAT, request_for(CHAT, HI, 200, TOOLS, tool_choice=choice, parallel_tool_calls=False))
        assert [called for called, _ in answer.calls] == [name]


def test_with_tool_choice_none_a_model_that_is_on_its_way_to_a_call_makes_none(smol):
    call = {"id": "a", "type": "function", "function": {"name": "ping", "arguments": "{}"}}
    turn = [*user("Use the tool."), {"role": "assistant", "tool_calls": [call]}]
    turn += [{"role": "tool", "tool_call_id": "a", "content": "pong"}]
    body = request_for(CHAT, turn * 3 + user("Use the tool."), 30, {"ping": None})
    assert ask(smol, CHAT, body).calls
    refrained = ask(smol, CHAT, body | {"tool_choice": "none"})
    assert refrained.text and not refrained.calls and refrained.ending != "tool_calls"


@in_each_dialect
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_cut_short_says_so_and_can_be_sent_back(plain, thinker, path, stream):
    essay = {"type": "object", "properties": {"text": {"type": "string", "minLength": 900}}, "required": ["text"]}
    cut = ask(plain, path, request_for(path, HI, 80, {"write": essay}, **must_call(path)), stream)
    [[name, arguments]] = cut.calls
    assert cut.ending == CUT[path]
    if path == CHAT:
        call = {"id": cut.ids[0], "type": "function", "function": {"name": name, "arguments": arguments}}
        back = [{"role": "assistant", "content": None, "tool_calls": [call]}]
    elif path == RESPONSES:
        back = [{"type": "function_call", "call_id": cut.ids[0], "name": name, "arguments": arguments}]
    else:
        back = [{"role": "assistant", "content": [{"type": "tool_use", "id": cut.ids[0], "name": name, "input": {}}]}]
    for server in (plain, thinker):
        assert ask(server, path, request_for(path, HI + back + user("Again"), 1, {"write": essay})).ending


@in_each_dialect
def test_a_tool_choice_that_cannot_be_met_is_a_400(plain, path):
    for tools, name in (({}, None), (TOOLS, "missing")):
        reply = plain.post(path, request_for(path, HI, 4, tools, **must_call(path, name)))
        assert reply.status == 400 and "tool_choice" in reply.json["error"]["message"]


@in_each_dialect
def test_thinking_is_apart_from_the_answer_and_ends_at_its_budget(thinker, path):
    budget = {"thinking": {"type": "enabled", "budget_tokens": 6}} if path == MESSAGES else {"thinking_token_budget": 6}
    answer = ask_both_ways(thinker, path, request_for(path, HI, 200, **budget, **with_schema(path, PICK)))
    jsonschema.validate(json.loads(answer.text), PICK)
    assert answer.reasoning and "think>" not in answer.reasoning
    assert 6 <= answer.reasoning_tokens < answer.receipt["output_tokens"]

    called = ask_both_ways(thinker, path, request_for(path, HI, 300, TOOLS, **budget, **must_call(path, "pick")))
    assert called.reasoning and called.ending == CALLED[path]
    jsonschema.validate(called.calls[0][1], PICK)


@pytest.mark.parametrize(
    ("path", "off"),
    [
        (CHAT, {"reasoning_effort": "none"}),
        (CHAT, {"chat_template_kwargs": {"enable_thinking": False}}),
        (RESPONSES, {"reasoning": {"effort": "none"}}),
        (MESSAGES, {"thinking": {"type": "disabled"}}),
    ],
)
def test_thinking_can_be_switched_off(thinker, path, off):
    answer = ask(thinker, path, request_for(path, HI, 8, **off))
    assert answer.text and (answer.reasoning, answer.reasoning_tokens) == ("", 0)


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_earlier_reasoning_reaches_the_prompt_under_either_name(thinker, name):
    call = {"id": "a", "function": {"name": "pick", "arguments": '{"zone": "north", "at": 48.856613999999986}'}}
    earlier = {"role": "assistant", "content": None, name: "I should pick.", "tool_calls": [call]}
    body = request_for(CHAT, [*HI, earlier, {"role": "tool", "tool_call_id": "a", "content": "done"}], 1, TOOLS)
    prompt = thinker.post("/apply-template", body).json["prompt"]
    assert "<think>\nI should pick.\n</think>" in prompt and json.dumps(PICK) in prompt
    assert "<parameter=at>\n48.856613999999986\n" in prompt
    assert thinker.post("/tokenize", body).json["count"] == ask(thinker, CHAT, body).receipt["input_tokens"]


@pytest.mark.parametrize("path", [*DIALECTS, "/v1/completions"])
@pytest.mark.parametrize(
    ("fields", "pattern"),
    [({"regex": r"\d{3}-[a-c]"}, r"\d{3}-[a-c]"), ({"choice": ["yes", "no"]}, "yes|no"),
     ({"grammar": 'root ::= "x" [0-1] "y"'}, "x[01]y")],
)  # fmt: skip
def test_regex_choice_and_grammar_hold_on_every_route(plain, path, fields, pattern):
    if path in DIALECTS:
        text = ask(plain, path, request_for(path, HI, 20, **fields)).text
    else:
        text = plain.post(path, {"prompt": "Hi"} | fields).json["choices"][0]["text"]
    assert re.fullmatch(pattern, text)


def test_json_object_opens_an_object(plain):
    assert ask(plain, CHAT, request_for(CHAT, HI, 3, response_format={"type": "json_object"})).text.startswith("{")


@in_each_dialect
def test_a_last_assistant_message_is_continued_after_a_system_message_in_mid_chat(plain, path):
    chat = [*HI, {"role": "assistant", "content": "Hi"}, {"role": "system", "content": "Be brief."}, *user("Again")]
    prompt = plain.post("/apply-template", {"messages": chat}).json["prompt"]
    assert prompt.index("Say hi") < prompt.index("Be brief.") < prompt.index("Again")
    expected = plain.post("/v1/completions", {"prompt": prompt + "Well,", "max_tokens": 6, "temperature": 0}).json
    flag = {} if path == MESSAGES else {"continue_final_message": True}
    answer = ask(plain, path, request_for(path, [*chat, {"role": "assistant", "content": "Well,"}], 6, **flag))
    assert answer.text == expected["choices"][0]["text"]
    assert answer.receipt["input_tokens"] == expected["usage"]["prompt_tokens"]


@pytest.mark.parametrize(("path", "kind"), [(CHAT, "image_url"), (RESPONSES, "input_image"), (MESSAGES, "image")])
def test_an_image_is_a_400_or_with_the_flag_a_placeholder(plain, tiny, path, kind):
    body = request_for(path, [{"role": "user", "content": [{"type": kind}]}], 6)
    refused = tiny.post(path, body)
    assert refused.status == 400 and "--media-placeholders" in refused.json["error"]["message"]
    assert ask(plain, path, body) == ask(plain, path, request_for(path, user("[image omitted]"), 6))


def test_a_billing_header_that_changes_does_not_defeat_the_cache(plain):
    def usage(checksum):
        header = f"x-anthropic-billing-header: cc_version=2.1.150.539; cc_entrypoint=cli; cch={checksum};"
        system = [{"type": "text", "text": header}]
        system += [{"type": "text", "text": "You write code. " * 40, "cache_control": {"type": "ephemeral"}}]
        hints = {"metadata": {"user_id": checksum}, "thinking": {"type": "adaptive"}}
        hints |= {"context_management": {"edits": []}, "output_config": {"effort": "high"}}
        return plain.post(MESSAGES + "?beta=true", request_for(MESSAGES, HI, 1, system=system, **hints)).json["usage"]

    first, second = usage("1fdf3"), usage("a07c2")
    assert first["input_tokens"] > 160 and second["input_tokens"] == 1
    assert second["cache_read_input_tokens"] == first["input_tokens"] + first["cache_read_input_tokens"] - 1


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
@pytest.mark.parametrize("stream", [False, True])
def test_a_request_can_warm_the_cache_and_generate_nothing(thinker, path, stream):
    body = request_for(path, HI, 2, TOOLS, cache_salt=f"{path}{stream}", **must_call(path))
    only = {"max_tokens": 0} if path == MESSAGES else {"prompt_cache_options": {"prewarm": True}, "top_logprobs": 1}
    warm = ask(thinker, path, body | only, stream)
    assert (warm.receipt["output_tokens"], warm.ending) == (0, "max_tokens" if path == MESSAGES else "completed")
    assert ask(thinker, path, body).receipt["cached_tokens"] == warm.receipt["input_tokens"] - 1
    assert thinker.post(path, body | only).json["content" if path == MESSAGES else "output"] == []


def test_the_logprobs_of_a_response_spell_its_text_without_the_end_of_its_thinking(thinker):
    body = request_for(RESPONSES, HI, 60, thinking_token_budget=3, choice=["one two"], top_logprobs=1)
    thought, message = thinker.post(RESPONSES, body).json["output"]
    [part] = message["content"]
    assert thought["type"] == "reasoning"
    assert "".join(token["token"] for token in part["logprobs"]) == part["text"] == "one two"


def test_a_custom_tools_regex_is_enforced_or_refused(plain):
    def reply(pattern):
        tool = {"type": "custom", "name": "f", "format": {"type": "grammar", "syntax": "regex", "definition": pattern}}
        return plain.post(RESPONSES, request_for(RESPONSES, HI, 200, **must_call(RESPONSES, "f")) | {"tools": [tool]})

    assert re.fullmatch("a[0-9]", reply("a[0-9]").json["output"][0]["input"])
    assert reply(r"(?=a)\w+").status == 400


@pytest.mark.parametrize("path", [CHAT, RESPONSES, "/apply-template", "/tokenize"])
def test_the_json_values_in_the_arguments_of_all_calls_are_limited(thinker, path):
    function = {"name": "f", "arguments": '{"a":[' + "0," * 2**19 + "0]}"}
    calls = [{"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}]
    if path == RESPONSES:
        calls = [{"type": "function_call", "call_id": "a", **function}]
    reply = thinker.post(path, request_for(RESPONSES if path == RESPONSES else CHAT, (HI + calls) * 2 + HI, 1))
    assert reply.status == 400 and "tool calls exceed the limit of 1048576 JSON values" in reply.error["message"]


def test_a_stop_sequence_is_named(plain):
    body = request_for(MESSAGES, HI, 20, choice=["one, two, three"], stop_sequences=["two"])
    message = plain.post(MESSAGES, body).json
    assert message["content"] == [{"type": "text", "text": "one, "}]
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "two")


def test_responses_keep_no_state(plain):
    reply = plain.post(RESPONSES, {"input": "Hi", "previous_response_id": "resp_1"})
    assert (reply.status, reply.error["param"]) == (400, "previous_response_id")
    assert plain.post(RESPONSES, {"input": "Hi", "max_output_tokens": 1, "store": True}).json["store"] is False
    assert plain.get(RESPONSES + "/resp_1").status == 501


def test_messages_take_x_api_key_and_every_error_has_their_shape(serve):
    server = serve(TINY, "--api-key", "secret", "--max-context", 64, "--max-body", "64KiB")
    key = {"x-api-key": "secret"}
    good = request_for(MESSAGES, HI, 2)
    assert server.post(MESSAGES, good, key).status == server.get("/v1/models", key).status == 200

    too_long = server.post(MESSAGES, request_for(MESSAGES, user("word " * 100), 2, stream=True), key)
    count = server.post(MESSAGES + "/count_tokens", {"messages": user("word " * 100)}, key).json["input_tokens"]
    assert too_long.json["error"]["message"].startswith(f"prompt is too long: {count} tokens > 63 maximum")
    for reply, status, kind in [
        (too_long, 400, "invalid_request_error"),
        (server.post(MESSAGES, good), 401, "authentication_error"),
        (server.post(MESSAGES, good, {"x-api-key": "wrong"}), 401, "authentication_error"),
        (server.post(MESSAGES, b"{", key), 400, "invalid_request_error"),
        (server.post(MESSAGES + "/count_tokens", {}, key), 400, "invalid_request_error"),
        (server.post(MESSAGES, b"", key | {"Content-Length": "70000"}), 413, "invalid_request_error"),
        (server.get(MESSAGES, key), 405, "invalid_request_error"),
        (server.post(MESSAGES + "/batches", {}, key), 404, "not_found_error"),
        (server.post(MESSAGES, good | {"timeout": 1e-9}, key), 504, "timeout_error"),
    ]:
        assert (reply.status, reply.json["type"], reply.json["error"]["type"]) == (status, "error", kind)


def places_in(value):
    """Each container within a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.mark.parametrize(
    ("path", "seed"), [(CHAT, "chat_with_tools"), (RESPONSES, "responses"), (MESSAGES, "messages")]
)
def test_a_request_with_any_value_out_of_place_is_answered_or_a_400(plain, path, seed):
    text = (ROOT / f"tests/fuzz/request_seeds/{seed}.json").read_text()
    short = {"max_tokens": 2, "max_output_tokens": 2}
    assert plain.post(path, json.loads(text) | short).status == 200
    generator = random.Random(seed)
    for _ in range(60):
        body = json.loads(text)
        container, key = generator.choice(list(places_in(body)))
        container[key] = generator.choice([None, "", "<|im_end|>", -1, 1e300, True, [], [[]], [{}], {}, {"type": {}}])
        reply = plain.post(path, body | short)
        assert reply.status in (200, 400) and reply.json, (body, reply.body)
