"""Asks the same thing in each dialect, and reads each answer into one shape."""

import json
from dataclasses import dataclass, field
from typing import Any

from harness import RunningServer

CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
DIALECTS = [CHAT, RESPONSES, MESSAGES]


@dataclass
class Answer:
    reasoning: str = ""
    text: str = ""
    calls: list[list[str]] = field(default_factory=list)  # Each is a name and the arguments.
    ending: str = ""
    reasoning_tokens: int = 0
    ids: list[str] = field(default_factory=list, compare=False)
    receipt: Any = field(default=None, compare=False)


def user(text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}]


def request_for(
    path: str, messages: list[Any], max_tokens: int, tools: dict[str, Any] | None = None, **fields: Any
) -> dict[str, Any]:
    """`tools` has the schema of each name."""
    schemas = (tools or {}).items()
    body: dict[str, Any] = {"messages": messages, "max_tokens": max_tokens}
    if path == CHAT:
        body["tools"] = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in schemas]
    elif path == MESSAGES:
        body["tools"] = [{"name": n, "input_schema": s} for n, s in schemas]
    else:
        functions = [{"type": "function", "name": n, "parameters": s} for n, s in schemas]
        body = {"input": messages, "max_output_tokens": max_tokens, "tools": functions}
    return body | {"temperature": 0} | fields


def must_call(path: str, name: str | None = None) -> dict[str, Any]:
    if name is None:
        return {"tool_choice": {"type": "any"} if path == MESSAGES else "required"}
    named = {CHAT: {"function": {"name": name}}, RESPONSES: {"name": name}, MESSAGES: {"type": "tool", "name": name}}
    return {"tool_choice": {"type": "function", **named[path]}}


def with_schema(path: str, schema: Any) -> dict[str, Any]:
    if path == CHAT:
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}}
    return {"output_config" if path == MESSAGES else "text": {"format": {"type": "json_schema", "schema": schema}}}


def read_chat(answer: Answer, chunk: Any) -> None:
    for choice in chunk["choices"]:
        part = choice["message"] if "message" in choice else choice["delta"]
        answer.reasoning += part.get("reasoning", "")
        answer.text += part.get("content") or ""
        for call in part.get("tool_calls", []):
            if "id" in call:
                answer.ids.append(call["id"])
                answer.calls.append([call["function"]["name"], ""])
            assert call.get("index", len(answer.calls) - 1) == len(answer.calls) - 1
            answer.calls[-1][1] += call["function"]["arguments"]
        answer.ending = choice["finish_reason"]
    if chunk.get("usage"):
        answer.reasoning_tokens = chunk["usage"]["completion_tokens_details"]["reasoning_tokens"]
    answer.receipt = chunk.get("stats", answer.receipt)


def read_item(answer: Answer, item: Any) -> None:
    """An item of a response, or a block of a message."""
    if item["type"] in ("function_call", "tool_use"):
        answer.ids.append(item.get("call_id", item["id"]))
        answer.calls.append([item["name"], item["arguments"] if "arguments" in item else json.dumps(item["input"])])
    for part in item.get("content", [item]):
        answer.reasoning += part["text"] if part["type"] == "reasoning_text" else part.get("thinking", "")
        answer.text += part["text"] if part["type"] in ("text", "output_text") else ""


def read_ending(answer: Answer, whole: Any) -> None:
    answer.ending = whole.get("status") or whole.get("delta", whole)["stop_reason"]
    [answer.reasoning_tokens] = whole["usage"]["output_tokens_details"].values()
    answer.receipt = whole["stats"]


def read_event(answer: Answer, event: Any) -> None:
    kind = event["type"]
    if kind in ("response.output_item.added", "content_block_start"):
        calls = len(answer.calls)
        read_item(answer, event.get("item") or event["content_block"])
        if len(answer.calls) > calls:
            answer.calls[-1][1] = ""
    elif kind in ("response.completed", "response.incomplete", "message_delta"):
        read_ending(answer, event.get("response", event))
    elif kind == "content_block_delta" or kind.endswith(".delta"):
        delta = event["delta"]
        name, text = (kind, delta) if isinstance(delta, str) else delta.values()
        if "arguments" in name or "json" in name:
            answer.calls[-1][1] += text
        elif "reasoning" in name or "thinking" in name:
            answer.reasoning += text
        else:
            answer.text += text


def ask(server: RunningServer, path: str, body: dict[str, Any], stream: bool = False) -> Answer:
    reply = server.post(path, body | {"stream": stream, "stream_options": {"include_usage": True}})
    assert reply.status == 200, reply.body
    answer = Answer()
    if path == CHAT:
        for chunk in reply.events[:-1] if stream else [reply.json]:
            read_chat(answer, chunk)
    elif stream:
        for event in reply.events:
            read_event(answer, event)
    else:
        for item in reply.json["content" if path == MESSAGES else "output"]:
            read_item(answer, item)
        read_ending(answer, reply.json)
    assert answer.receipt["id"] == reply.headers["X-Request-Id"]
    return answer
