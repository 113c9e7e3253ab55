import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
from command import error_of, output_of
from harness import TINY
from schemas import Schemas

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 30}, "age": {"type": "integer", "minimum": 0}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


def chat(server, schema, content="Answer.", **fields):
    body = {
        "messages": [{"role": "user", "content": content}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
    }
    return server.post("/v1/chat/completions", body | fields)


def test_two_hundred_generated_schemas_give_answers_that_jsonschema_accepts(serve):
    """A model with random weights tries every corner that a grammar leaves open."""
    server = serve(TINY, "--max-context", 4096, "--threads", 1)
    # Without these, it would go on for thousands of tokens.
    leanings = {'"': 3, "}": 2, "]": 3, "\\": 2}
    bias = {server.post("/tokenize", {"prompt": text}).json["tokens"][-1]: lean for text, lean in leanings.items()}
    schemas = Schemas(1)
    documents = [schemas.document() for _ in range(200)]
    for keyword in ("$ref", "anyOf", "oneOf", "enum", "pattern", "maximum", "maxLength", "minItems", "prefixItems"):
        assert sum(f'"{keyword}"' in json.dumps(document) for document in documents) >= 10, keyword

    def check(index, document):
        # A string or an array without a bound may still run on. Such an answer is neither right nor wrong.
        for seed in range(index, 1000, 200):
            reply = chat(server, document, temperature=1, seed=seed, logit_bias=bias, max_tokens=1000)
            assert reply.status == 200, (document, reply.body)
            (choice,) = reply.json["choices"]
            if choice["finish_reason"] != "length":
                break
        assert choice["finish_reason"] == "stop", (document, choice)
        validator = jsonschema.Draft202012Validator
        validator(document, format_checker=validator.FORMAT_CHECKER).validate(json.loads(choice["message"]["content"]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(len(documents)), documents))


def test_a_real_model_fills_in_a_schema_and_its_receipt_shows_the_grammar(smol):
    reply = chat(smol, PERSON, "Ada is 36 years old. Give her name and age as JSON.", temperature=0, max_tokens=40).json
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"name": "Ada", "age": 36}
    assert reply["stats"]["phases_ms"]["grammar"] > 0


def test_a_keyword_that_cannot_be_enforced_is_refused_or_for_a_lax_tool_logged_once(serve):
    server = serve(TINY)
    schema = {"type": "object", "properties": {"tags": {"type": "array", "uniqueItems": True}}}
    fault = "#/properties/tags/uniqueItems cannot be enforced"
    reply = chat(server, schema)
    assert reply.status == 400 and fault in reply.error["message"]

    def with_tool(strict):
        tool = {"type": "function", "function": {"name": "tag", "parameters": schema, "strict": strict}}
        body = {"messages": [{"role": "user", "content": "Hi"}], "tools": [tool], "max_tokens": 1}
        return server.post("/v1/chat/completions", body)

    assert [with_tool(False).status, with_tool(False).status] == [200, 200]
    assert server.output().count(f"tools[0]: the schema of 'tag': {fault}") == 1
    reply = with_tool(True)
    assert reply.status == 400 and fault in reply.error["message"]


def test_run_takes_a_schema_or_its_file(tmp_path):
    file = tmp_path / "person.json"
    file.write_text(json.dumps(PERSON))
    answers = {output_of("run", TINY, "Hi", "--seed", 1, "--json-schema", each) for each in (file, json.dumps(PERSON))}
    (answer,) = answers
    jsonschema.validate(json.loads(answer), PERSON)
    assert "--json-schema: invalid JSON" in error_of("run", TINY, "Hi", "--json-schema", "{")
    assert "--json-schema: #/type: it must be" in error_of("run", TINY, "Hi", "--json-schema", '{"type": "text"}')
