"""/openapi.json against a validator, and the server's real traffic against /openapi.json and the clients' own types."""

from anthropic.types import RawMessageStreamEvent
from dialects import CHAT, DIALECTS, MESSAGES, RESPONSES, must_call, request_for, user
from harness import MODELS, TINY, downloaded
from jsonschema import Draft202012Validator
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from openapi_spec_validator import validate
from pydantic import TypeAdapter

CLIENT_EVENTS = {CHAT: ChatCompletionChunk, RESPONSES: ResponseStreamEvent, MESSAGES: RawMessageStreamEvent}


def test_the_document_is_valid_and_needs_no_key(serve):
    validate(serve(TINY, "--api-key", "secret").get("/openapi.json").json)


def test_every_route_answers_as_the_document_says(serve):
    template = downloaded("chat-templates") / "qwen3_5_think.jinja"
    server = serve(TINY, MODELS / "bert", MODELS / "bert-rerank", "--chat-template", template, "--kv-tokens", 4096)
    document = server.get("/openapi.json").json
    unvisited = set(document["paths"])

    def conforms(value, described):
        Draft202012Validator(described["schema"] | {"components": document["components"]}).validate(value)

    def check(path, body=None, status=200, key=""):
        [(method, operation)] = document["paths"][path].items()
        reply = server.request(method.upper(), path.replace("{id}", key), body)
        assert reply.status == status, reply.body
        unvisited.discard(path)
        described = operation["responses"]["200"]
        if status != 200:
            described = document["components"]["responses"][operation["responses"]["default"]["$ref"].split("/")[-1]]
        elif body is not None:
            conforms(body, operation["requestBody"]["content"]["application/json"])
        kind = reply.headers["Content-Type"].split(";")[0]
        values = {"application/json": lambda: [reply.json], "text/event-stream": lambda: reply.events}
        for value in values.get(kind, lambda: [reply.body.decode()])():
            conforms(value, described["content"][kind])
        return reply

    tools = {"pick": {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}}
    thinking = {"reasoning": {"enabled": True, "max_tokens": 3}, "logprobs": True, "top_logprobs": 1}
    for path in DIALECTS:
        text = request_for(path, user("Hi"), 40, choice=["yes"], stream_options={"include_usage": True}, **thinking)
        for body in (text, request_for(path, user("Hi"), 200, tools, **must_call(path, "pick"), **thinking)):
            check(path, body)
            adapter = TypeAdapter(CLIENT_EVENTS[path])
            for event in check(path, body | {"stream": True}).events:
                assert event == "[DONE]" or adapter.validate_python(event)
        check(path, {}, 400)
    for stream in (False, True):
        check(
            "/v1/completions", {"prompt": ["a b", "c"], "max_tokens": 2, "echo": True, "logprobs": 1, "stream": stream}
        )
    for path in ("/tokenize", "/apply-template", MESSAGES + "/count_tokens"):
        check(path, {"messages": user("Hi")})
    for path in (CHAT, RESPONSES):
        check(path + "/render", request_for(path, user("Hi"), 1))
    check("/v1/completions/render", {"prompt": ["a b", "c"]})
    check("/detokenize", {"tokens": [30]})
    receipt = check("/v1/embeddings", {"input": ["a", "b"]}).json["stats"]
    for path in ("/rerank", "/v1/rerank", "/v2/rerank"):
        check(path, {"query": "a", "documents": ["b", "c"]})
    check("/requests/{id}", key=receipt["id"])
    check("/v1/models/{id}", key=receipt["model"])
    for path in ("/models/unload", "/models/load"):
        check(path, {"model": receipt["model"]})
    for path in sorted(unvisited):
        check(path)
