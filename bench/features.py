"""Measures what only Tickwise is asked for: speculation, a cache that outlives the process, and the start."""

import json
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import peers
import texts
from engines import threads
from processes import Failure, Server, lines_of, serving
from results import Reading

PROSE_PAIRS = 3


@dataclass
class Answer:
    arrivals: list[float]  # Seconds after sending, for each chunk with text.
    usage: Any


def ask(server: Server, path: str, fields: dict[str, Any]) -> Answer:
    body = json.dumps({"temperature": 0, "stream": True, "stream_options": {"include_usage": True}} | fields)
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


def decode_rate(server: Server, request: str) -> float:
    fields = {"messages": [{"role": "user", "content": request}], "max_tokens": 128}
    answer = ask(server, "/v1/chat/completions", fields)
    if len(answer.arrivals) < 2:
        raise Failure("the answer came in one piece")
    return float(answer.usage["completion_tokens"] - 1) / (answer.arrivals[-1] - answer.arrivals[0])


def speculation(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    """Two servers take turns, since a machine's speed can drift by more than prose gains or loses."""
    with (
        serving(serve_command(model, "--speculate", "off")) as off,
        serving(serve_command(model, "--speculate", "auto")) as auto,
    ):
        for name in workloads:
            request, pairs = (texts.edit_request(), 1) if name == "edit" else (texts.PROSE_REQUEST, PROSE_PAIRS)
            rates = [(decode_rate(off, request), decode_rate(auto, request)) for _ in range(pairs)]
            figures = {
                "speculation_off_tok_s": statistics.median(without for without, _ in rates),
                "speculation_auto_tok_s": statistics.median(with_it for _, with_it in rates),
                "speculation_gain": statistics.median(with_it / without for without, with_it in rates),
            }
            yield Reading(name, figures)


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
