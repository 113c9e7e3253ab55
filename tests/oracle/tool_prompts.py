"""Records the prompts that transformers' apply_chat_template makes of chats with tools and reasoning.

The chats are kept as an OpenAI client sends them. Of a prompt only a hash is kept, with its dates blanked.
"""

import copy
import json
import re
from typing import Any

from chat_templates import PLAN, QUESTION, SYSTEM, TEST_DATA, WEATHER, call, fnv1a, message, write
from transformers import AutoTokenizer

LLAMA_CPP = "llama.cpp/models/templates"
TEMPLATES = [
    *(
        f"{LLAMA_CPP}/{name}.jinja"
        for name in [
            "Qwen-Qwen2.5-7B-Instruct",
            "Qwen-Qwen3-0.6B",
            "Qwen3-Coder",
            "Qwen3.5-4B",
            "meta-llama-Llama-3.1-8B-Instruct",
            "meta-llama-Llama-3.2-3B-Instruct",
            "mistralai-Mistral-Nemo-Instruct-2407",
            "Mistral-Small-3.2-24B-Instruct-2506",
            "unsloth-mistral-Devstral-Small-2507",
            "google-gemma-4-31B-it",
            "openai-gpt-oss-120b",
        ]
    ),
    *(f"chat-templates/{name}.jinja" for name in ["qwen3", "qwen3_6", "qwen3_8", "gemma4_v5", "gptoss"]),
]
# Qwen2.5's template with this change takes only a string, and writes it as it stands.
WANTS_TEXT = [TEMPLATES[0], "tool_call.arguments | tojson", "'' + tool_call.arguments"]

ARGUMENTS = '{"city":"Zürich <CH>\\n", "days":2,"exact":true,"at":[47.3769,8.5417,0.3,1e-7],"options":{"wind":null}}'
CLOCK = {"type": "function", "function": {"name": "clock", "description": "The time.", "strict": True}}
ROUND = [message("assistant", None, tool_calls=[call(1, ARGUMENTS)]), message("tool", "12°", tool_call_id="call00001")]
SECOND = [message("assistant", None, tool_calls=[call(2, "{}")]), message("tool", "{}", tool_call_id="call00002")]
THOUGHT = {"reasoning_content": "They want the weather."}

CHATS: dict[str, dict[str, Any]] = {
    "tools": {"messages": [SYSTEM, QUESTION], "tools": [WEATHER, PLAN, CLOCK]},
    "call and result": {"messages": [QUESTION, *ROUND], "tools": [WEATHER]},
    "two rounds and a new question": {
        "messages": [SYSTEM, QUESTION, *ROUND, *SECOND, message("assistant", "Mild."), QUESTION],
        "tools": [WEATHER],
    },
    "history without tools": {"messages": [QUESTION, *ROUND]},
    "reasoning": {
        "messages": [QUESTION, message("assistant", "Mild.", **THOUGHT), QUESTION, ROUND[0] | THOUGHT, ROUND[1]],
        "tools": [WEATHER],
        "enable_thinking": True,
        "reasoning_effort": "low",
    },
    "thinking off": {"messages": [QUESTION], "enable_thinking": False},
    "continued": {"messages": [QUESTION, message("assistant", "It is")], "continue_final_message": True},
    "continued after a space": {"messages": [QUESTION, message("assistant", "It is ")], "continue_final_message": True},
}
ARGUMENTS_OF_ALL = {"date_string": "1 May"}


def for_transformers(messages: list[dict[str, Any]], wants_text: bool) -> list[dict[str, Any]]:
    """Its documentation asks for arguments as an object. Many templates fail on a content of None."""
    messages = copy.deepcopy(messages)
    for item in messages:
        item["content"] = item["content"] or ""
        for function in (entry["function"] for entry in item.get("tool_calls", [])):
            if not wants_text and isinstance(function["arguments"], str):
                function["arguments"] = json.loads(function["arguments"])
    return messages


def hashes_of(tokenizer: Any, source: str, wants_text: bool = False) -> list[str | None]:
    hashes = []
    for chat in CHATS.values():
        prompt = tokenizer.apply_chat_template(
            for_transformers(chat["messages"], wants_text),
            chat_template=source,
            tokenize=False,
            add_generation_prompt="continue_final_message" not in chat,
            **{key: value for key, value in chat.items() if key != "messages"},
            **ARGUMENTS_OF_ALL,
        )
        hashes.append(fnv1a(re.sub(r"\d{4}-\d\d-\d\d", "0000-00-00", prompt)))
    return hashes


def record() -> None:
    tokenizer = AutoTokenizer.from_pretrained(TEST_DATA / "SmolLM2-135M-Instruct", bos_token="<s>", eos_token="</s>")
    sources = {name: (TEST_DATA / name).read_text(encoding="utf-8") for name in TEMPLATES}
    name, old, new = WANTS_TEXT
    changed = hashes_of(tokenizer, sources[name].replace(old, new), wants_text=True)
    write(
        "tool_prompts.json",
        {
            "chats": CHATS,
            "template_arguments": ARGUMENTS_OF_ALL,
            "hashes": {name: hashes_of(tokenizer, source) for name, source in sources.items()},
            "wants_text": {"template": name, "old": old, "new": new, "hashes": changed},
        },
    )


if __name__ == "__main__":
    record()
