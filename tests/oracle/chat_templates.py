"""Records what Jinja2, as transformers sets it up, makes of small templates and of the real ones in the test data.

Of a real template's output only a hash is kept. Null stands for an error.
"""

import json
import os
from datetime import datetime
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parent / "fixtures" / "chat"
TEST_DATA = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tickwise" / "test-data"
TEMPLATE_FOLDERS = ["llama.cpp/models/templates", "chat-templates"]
NOW = datetime(2025, 3, 9, 14, 5, 7)

LANGUAGE_VARIABLES = {
    "text": "Größe 🦜 x",
    "numbers": [3, 1, 2, 5],
    "user": {"name": "Zoë", "age": 30, "tags": ["a", None, 1.5]},
    "people": [{"name": "b", "age": 30}, {"name": "C", "age": 4, "pet": {"name": "Rex"}}, {"name": "a", "age": 30}],
}


def message(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def tool(name: str, description: str, properties: dict[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def call(number: int, arguments: Any) -> dict[str, Any]:
    return {"id": f"call0000{number}", "type": "function", "function": {"name": "weather", "arguments": arguments}}


def result(number: int, content: str) -> dict[str, Any]:
    return message("tool", content, tool_call_id=f"call0000{number}", name="weather")


SYSTEM = message("system", "Answer briefly.\nBe kind.")
QUESTION = message("user", "What's the weather in Zürich?")
TURNS = [QUESTION, message("assistant", ' It is "mild" & dry.\n'), message("user", "\n谢谢 🦜 <b>\\ 21 more? ")]
THOUGHT = {"reasoning_content": "They want the weather.\n", "thinking": "They want the weather.\n"}
ARGUMENTS = {"city": "Zürich <CH>", "days": 2, "exact": True, "hours": [6, 12.5], "options": {"wind": None}}
WEATHER = tool(
    "weather",
    "Gets a city's <weather>.",
    {
        "city": {"type": "string", "description": "The city's name."},
        "days": {"type": "integer", "description": "How many.", "minimum": 1, "default": 1},
        "unit": {"type": "string", "description": "Which scale.", "enum": ["°C", "°F"]},
    },
)
PLAN = tool(
    "plan",
    "Plans a trip.",
    {
        "stops": {
            "type": "array",
            "description": "In order.",
            "items": {"type": "object", "properties": {"at": {"type": "number"}}, "required": ["at"]},
        },
        "note": {"type": ["string", "null"], "description": "Free text."},
        "budget": {"oneOf": [{"type": "number"}, {"type": "string"}], "description": "In euros."},
        "car": {"type": "object", "description": "If any.", "properties": {"big": {"type": "boolean"}}},
    },
)
TWO_CALLS = message("assistant", "Checking.", tool_calls=[call(1, ARGUMENTS), call(2, {})])
TRANSLATION = {"type": "text", "text": "Hello", "source_lang_code": "en", "target_lang_code": "de-DE"}

CHATS: dict[str, dict[str, Any]] = {
    "one question": {"messages": [QUESTION]},
    "system": {"messages": [SYSTEM, QUESTION]},
    "turns": {"messages": TURNS},
    "system and turns": {"messages": [SYSTEM, *TURNS]},
    "no generation prompt": {"messages": TURNS[:2], "add_generation_prompt": False},
}
SCENARIOS: dict[str, dict[str, Any]] = CHATS | {
    "later system": {"messages": [SYSTEM, *TURNS[:2], SYSTEM, QUESTION]},
    "content parts": {"messages": [message("user", [TRANSLATION])]},
    "thinking on": {
        "messages": [QUESTION, message("assistant", "Mild.", **THOUGHT), QUESTION],
        "enable_thinking": True,
        "thinking": True,
        "reasoning_effort": "high",
    },
    "thinking off": {
        "messages": [QUESTION, message("assistant", "<think>\nHm.\n</think>\n\nMild."), QUESTION],
        "enable_thinking": False,
    },
    "tools": {"messages": [SYSTEM, QUESTION], "tools": [WEATHER]},
    "nested tools": {"messages": [QUESTION], "tools": [WEATHER, PLAN]},
    "call": {
        "messages": [QUESTION, message("assistant", "", tool_calls=[call(1, ARGUMENTS)], **THOUGHT), result(1, "12°")],
        "tools": [WEATHER],
    },
    "call with text arguments": {
        "messages": [QUESTION, message("assistant", None, tool_calls=[call(1, '{"city": "Bern"}')]), result(1, "9")],
        "tools": [WEATHER],
    },
    "two calls": {
        "messages": [SYSTEM, QUESTION, TWO_CALLS, result(1, '{"t": 12}'), result(2, "none"), *TURNS[1:]],
        "tools": [WEATHER],
    },
    "documents": {"messages": [QUESTION], "documents": [{"doc_id": 1, "title": "Zürich", "text": "It is mild."}]},
    # A template that Jinja2 cannot render with transformers' defaults may want these.
    "own variables": {"messages": [QUESTION], "functions": "[]", "datetime": "today", "date_string": "1 May"},
}
DEFAULTS = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True, "tools": None, "documents": None}


def render(source: str, variables: dict[str, Any]) -> str | None:
    try:
        return str(_compile_jinja_template(source).render(variables, strftime_now=NOW.strftime))
    except Exception:
        return None


def fnv1a(text: str | None) -> str | None:
    if text is None:
        return None
    value = 0xCBF29CE484222325
    for byte in text.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:016x}"


def write(name: str, sections: dict[str, dict[str, Any]]) -> None:
    """One entry a line, so that a change is easy to read."""
    blocks = []
    for section, entries in sections.items():
        lines = (json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in entries.items())
        blocks.append(f'"{section}": {{\n' + ",\n".join(lines) + "\n}")
    (FIXTURES / name).write_text("{" + ",\n".join(blocks) + "}\n", encoding="utf-8")


def record_language() -> None:
    lines = (HERE / "jinja_cases.txt").read_text(encoding="utf-8").splitlines()
    sources = [line.replace("⏎", "\n").replace("␍", "\r") for line in lines if not line.startswith("#")]
    outputs = {source: render(source, LANGUAGE_VARIABLES) for source in sources}
    write("language.json", {"variables": LANGUAGE_VARIABLES, "outputs": outputs})


def record_real_templates() -> None:
    scenarios = {name: DEFAULTS | variables for name, variables in SCENARIOS.items()}
    hashes = {
        f"{folder}/{path.name}": [fnv1a(render(path.read_text(encoding="utf-8"), case)) for case in scenarios.values()]
        for folder in TEMPLATE_FOLDERS
        for path in sorted((TEST_DATA / folder).glob("*.jinja"))
    }
    write("real_templates.json", {"scenarios": scenarios, "hashes": hashes})


def record_smollm2() -> None:
    tokenizer = AutoTokenizer.from_pretrained(TEST_DATA / "SmolLM2-135M-Instruct")
    chats = {}
    for name, chat in CHATS.items():
        adds_prompt = chat.get("add_generation_prompt", True)
        prompt = tokenizer.apply_chat_template(chat["messages"], tokenize=False, add_generation_prompt=adds_prompt)
        chats[name] = {"messages": chat["messages"], "add_generation_prompt": adds_prompt, "prompt": prompt}
    write("smollm2_prompts.json", {"chats": chats})


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    record_language()
    record_real_templates()
    record_smollm2()
