"""The official clients run a tool loop and get a structured answer from a real model, streamed and not."""

from typing import Literal

import anthropic
import httpx
import openai
import pytest
from anthropic.types import Message
from harness import PATIENCE
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import BaseModel

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
CAPITAL = {"role": "user", "content": "Which city is the capital of France? Answer in JSON."}
RESULT = "Sunny, 21 degrees."


class Weather(BaseModel):
    """Tells the weather in a city."""

    city: Literal["Paris", "Tokyo"]
    unit: Literal["celsius", "fahrenheit"]


class Capital(BaseModel):
    city: Literal["Paris", "Tokyo"]
    in_europe: bool


def test_openai_chat(smol, stream):
    def ask(**fields):
        fields |= {"model": "any", "temperature": 0}
        if not stream:
            return smol.client.chat.completions.parse(**fields)
        with smol.client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as events:
            return events.get_final_completion()

    tools = [openai.pydantic_function_tool(Weather)]
    first = ask(messages=[QUESTION], tools=tools, tool_choice="required", parallel_tool_calls=False, max_tokens=80)
    ChatCompletion.model_validate(first.to_dict())
    message = first.choices[0].message
    [call] = message.tool_calls
    assert first.choices[0].finish_reason == "tool_calls" and isinstance(call.function.parsed_arguments, Weather)

    history = [QUESTION, message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    second = ask(messages=history, tools=tools, tool_choice="none", max_tokens=80, stop=[".", "\n", ","])
    assert second.choices[0].message.content and not second.choices[0].message.tool_calls
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens

    structured = ask(messages=[CAPITAL], response_format=Capital, max_tokens=80)
    assert isinstance(structured.choices[0].message.parsed, Capital)


def test_openai_responses(smol, stream):
    def ask(**fields):
        fields |= {"model": "any", "temperature": 0}
        if not stream:
            return smol.client.responses.parse(**fields)
        with smol.client.responses.stream(**fields) as events:
            return list(events)[-1].response

    tools = [openai.pydantic_function_tool(Weather), {"type": "web_search"}]
    first = ask(input=[QUESTION], tools=tools, tool_choice={"type": "function", "name": "Weather"})
    Response.model_validate(first.to_dict(warnings=False))
    [call] = first.output
    assert (first.status, call.type) == ("completed", "function_call") and isinstance(call.parsed_arguments, Weather)

    history = [QUESTION, call, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
    second = ask(input=history, tools=tools, tool_choice="none", max_output_tokens=8)
    assert second.output_text and [item.type for item in second.output] == ["message"]
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens

    assert isinstance(ask(input=[CAPITAL], text_format=Capital, max_output_tokens=80).output_parsed, Capital)


def test_anthropic(smol, stream):
    transport = anthropic.DefaultHttpxClient(trust_env=False)
    client = anthropic.Anthropic(base_url=smol.url, api_key="x", max_retries=0, timeout=PATIENCE, http_client=transport)

    def ask(**fields):
        fields |= {"model": "any", "extra_body": {"temperature": 0}}
        if not stream:
            return client.messages.parse(**fields)
        with client.messages.stream(**fields) as events:
            return events.get_final_message()

    tools = [{"name": "weather", "description": Weather.__doc__, "input_schema": Weather.model_json_schema()}]
    first = ask(messages=[QUESTION], tools=tools, tool_choice={"type": "tool", "name": "weather"}, max_tokens=80)
    Message.model_validate(first.to_dict(warnings=False))
    [call] = first.content
    assert (first.stop_reason, call.name) == ("tool_use", "weather") and Weather.model_validate(call.input)
    prompt_tokens = first.usage.input_tokens + first.usage.cache_read_input_tokens
    counted = client.beta.messages.count_tokens(model="any", messages=[QUESTION], tools=tools)  # With ?beta=true.
    assert counted.input_tokens == prompt_tokens

    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}]}
    history = [QUESTION, {"role": "assistant", "content": first.content}, result]
    second = ask(messages=history, tools=tools, tool_choice={"type": "none"}, max_tokens=8)
    assert [block.type for block in second.content] == ["text"] and second.content[0].text
    assert second.usage.cache_read_input_tokens >= prompt_tokens

    assert isinstance(ask(messages=[CAPITAL], output_format=Capital, max_tokens=80).parsed_output, Capital)

    raw = client.messages.with_raw_response.create(model="any", messages=[QUESTION], max_tokens=0, stream=stream)
    warmed = list(raw.parse())[0].message if stream else raw.parse()
    assert (raw.request_id, warmed.content) == (warmed.id, [])
    with pytest.raises(anthropic.BadRequestError) as refused:
        ask(messages=[], max_tokens=1)
    assert refused.value.request_id == refused.value.body["stats"]["id"]


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_langchain(smol, stream, responses, monkeypatch):
    for name in ("LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    model = ChatOpenAI(
        base_url=f"{smol.url}/v1",
        api_key="none",
        model="any",
        temperature=0,
        max_tokens=60,
        max_retries=0,
        streaming=stream,  # invoke() then joins the chunks of a stream.
        use_responses_api=responses,
        http_client=httpx.Client(trust_env=False, timeout=PATIENCE),
    )
    question = HumanMessage(QUESTION["content"])
    first = model.bind_tools([Weather], tool_choice="Weather").invoke([question])
    [call] = first.tool_calls
    assert call["name"] == "Weather" and Weather.model_validate(call["args"])

    history = [question, first, ToolMessage(RESULT, tool_call_id=call["id"])]
    second = model.bind_tools([Weather], tool_choice="none", max_tokens=8).invoke(history)
    assert second.text and not second.tool_calls

    assert isinstance(model.with_structured_output(Capital).invoke(CAPITAL["content"]), Capital)
    assert {receipt["stream"] for receipt in smol.get("/requests?limit=3").json["requests"]} == {stream}
