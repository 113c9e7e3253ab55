"""Measures what only Tickwise is asked for: speculation, a cache that outlives the process, and the start."""

import json
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import peers
import texts
from engines import Method, threads
from processes import Failure, Server, lines_of, serving
from results import Reading


@dataclass
class Answer:
    arrivals: list[float]  # Seconds after sending, for each chunk with text.
    usage: Any


def ask(server: Server, path: str, fields: dict[str, Any]) -> Answer:
    body = json.dumps(fields | {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}})
    answer = Answer([], None)
    with server.connect() as connection:
        sent = time.monotonic()
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        for line in connection.getresponse():
            event = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            answer.usage = event.get("usage") or answer.usage
            if any(choice.get("text") or choice.get("delta", {}).get("content") for choice in event.get("choices", [])):
                answer.arrivals.append(time.monotonic() - sent)
    if not answer.arrivals or not answer.usage:
        raise Failure(f"{path} gave no whole answer")
    return answer


def serve_command(model: peers.Model, *flags: object) -> list[object]:
    return [peers.TICKWISE, "serve", model.file(), "--threads", threads(), *flags]


def speculation(mode: str) -> Method:
    def measure(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
        with serving(serve_command(model, "--speculate", mode)) as server:
            for name in workloads:
                request = texts.edit_request() if name == "edit" else texts.PROSE_REQUEST
                fields = {"messages": [{"role": "user", "content": request}], "max_tokens": 192}
                answer = ask(server, "/v1/chat/completions", fields)
                if len(answer.arrivals) < 2:
                    raise Failure("the answer came in one piece")
                rate = (answer.usage["completion_tokens"] - 1) / (answer.arrivals[-1] - answer.arrivals[0])
                yield Reading(name, {f"speculation_{mode}_tok_s": rate})

    return measure


def restart(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    fields = {"prompt": random.choices(range(1000, 30000), k=4096), "max_tokens": 4, "ignore_eos": True}
    figures = {}
    with tempfile.TemporaryDirectory(dir=peers.FOLDER) as cache:
        for name in ["cold_first_token_s", "restarted_first_token_s"]:
            with serving(serve_command(model, "--cache-dir", cache)) as server:
                answer = ask(server, "/v1/completions", fields)
                figures[name] = answer.arrivals[0]
    figures["restored_tokens"] = answer.usage["prompt_tokens_details"]["cached_tokens"]
    yield Reading("restart", figures)


def start(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    command = [peers.TICKWISE, "run", model.file(), "Hello", "--max-tokens", 1, "--threads", threads()]
    began = time.monotonic()
    answered = [time.monotonic() - began for _ in lines_of(command)]
    if not answered:
        raise Failure("there was no answer")
    yield Reading("start", {"first_answer_s": answered[0]})
