"""One client of the soak: makes up requests, sends them, and checks that each ends exactly once."""

import asyncio
import json
import random
import socket
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from harness import post_bytes

WORDS = ["the", "river", "of", "a", "green", "clock", "ran", "under", "seven", "stones", "and", "naïve", "𠮷", "🦜"]


class SoakFailure(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise SoakFailure(complaint)


@dataclass
class Ledger:
    """The clients' view. A request has one outcome: finished, timed out, left, or left unanswered."""

    sent: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    ids: set[str] = field(default_factory=set)
    first_answers: dict[int, list[str]] = field(default_factory=dict)
    repeats: int = 0
    cached_tokens: int = 0


@dataclass
class Errand:
    body: dict[str, Any]
    slow: bool = False
    leave_after_seconds: float | None = None
    leave_after_events: int | None = None
    repeatable_as: int | None = None  # Errands with one number must get the same text.


def words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(WORDS, k=count))


def make_body(rng: random.Random) -> dict[str, Any]:
    prefix = words(random.Random(rng.randrange(12)), rng.choice([0, 30, 90]))
    question = words(rng, rng.choice([2, 10, 40]))
    body: dict[str, Any] = {
        "max_tokens": rng.choice([1, 8, 24, 24, 100, 250]),
        "ignore_eos": True,
        "temperature": rng.choice([0, 0.8]),
        "seed": rng.randrange(1 << 30),
        "n": rng.choice([1, 1, 1, 1, 2, 3]),
    }
    if rng.random() < 0.5:
        return body | {"prompt": f"{prefix} {question}"}
    return body | {"messages": [{"role": "system", "content": prefix}, {"role": "user", "content": question}]}


def make_errand(rng: random.Random, leaves_early: bool) -> Errand:
    number = rng.randrange(40) if rng.random() < 0.2 else None
    errand = Errand(make_body(rng if number is None else random.Random(number)), repeatable_as=number)
    errand.body["priority"] = rng.choice(["high", "normal", "normal", "low"])
    if rng.random() < 0.1:
        errand.body["timeout"] = rng.choice([0.01, 0.2, 2])
    if rng.random() < 0.6:
        errand.body |= {"stream": True, "stream_options": {"include_usage": True}}
        errand.slow = rng.random() < 0.08
    if errand.slow:
        # Logprobs make the events large enough to fill the socket's buffers.
        errand.body |= {"logprobs": 5} if "prompt" in errand.body else {"logprobs": True, "top_logprobs": 20}
    if leaves_early and "stream" in errand.body and rng.random() < 0.7:
        errand.leave_after_events = rng.randint(1, 4)
    elif leaves_early:
        errand.leave_after_seconds = rng.uniform(0, 1.5)
    return errand


async def read_body(head: str, reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    if "content-length:" in head:
        yield await reader.readexactly(int(head.split("content-length:")[1].split()[0]))
        return
    while size := int(await reader.readline(), 16):
        yield (await reader.readexactly(size + 2))[:-2]
    await reader.readline()


class Exchange:
    """One request on a connection of its own."""

    def __init__(self, port: int, errand: Errand, ledger: Ledger) -> None:
        self.port = port
        self.errand = errand
        self.ledger = ledger
        self.answered = False

    async def run(self) -> None:
        with socket.socket() as connection:
            if self.errand.slow:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.setblocking(False)
            await asyncio.get_running_loop().sock_connect(connection, ("127.0.0.1", self.port))
            reader, writer = await asyncio.open_connection(sock=connection, limit=4096)
            path = "/v1/completions" if "prompt" in self.errand.body else "/v1/chat/completions"
            writer.write(post_bytes(path, self.errand.body))
            self.ledger.sent += 1
            try:
                async with asyncio.timeout(self.errand.leave_after_seconds):
                    outcome = await self.read_answer(reader)
                if outcome != "left":
                    writer.write_eof()
                    require(await reader.read() == b"", "bytes followed the end of an answer")
            except TimeoutError:
                outcome = "left" if self.answered else "left unanswered"
            finally:
                writer.close()
                await asyncio.gather(writer.wait_closed(), return_exceptions=True)
        self.ledger.outcomes[outcome] += 1

    async def read_answer(self, reader: asyncio.StreamReader) -> str:
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        self.answered = True
        if "text/event-stream" not in head:
            answer = json.loads(b"".join([piece async for piece in read_body(head, reader)]))
            require(int(head.split()[1]) == (504 if "error" in answer else 200), f"{head.splitlines()[0]}: {answer}")
            return self.judge([answer])
        events: list[Any] = []
        async for data in self.read_events(read_body(head, reader)):
            events.append(data if data == "[DONE]" else json.loads(data))
            if len(events) == self.errand.leave_after_events:
                return "left"
        ends = [event for event in events if event == "[DONE]" or "error" in event]
        require(len(ends) == 1 and events[-1] is ends[0], f"a stream ended with {ends}")
        return self.judge([event for event in events if event != "[DONE]"])

    async def read_events(self, body: AsyncIterator[bytes]) -> AsyncIterator[str]:
        pending = b""
        pauses = 4 if self.errand.slow else 0
        async for piece in body:
            *blocks, pending = (pending + piece).split(b"\n\n")
            for block in blocks:
                if block.startswith(b"data: "):
                    yield block[6:].decode()
            if pauses > 0:
                pauses -= 1
                await asyncio.sleep(0.5)

    def judge(self, parts: list[Any]) -> str:
        """Takes a whole answer, or all the chunks of a streamed one."""
        body = self.errand.body
        if "error" in parts[-1]:
            require("timeout" in body and parts[-1]["error"]["param"] == "timeout", str(parts[-1]))
            return "timed out"
        ids = {part["id"] for part in parts}
        require(len(ids) == 1 and not ids & self.ledger.ids, f"the ids {ids} are not one new one")
        self.ledger.ids |= ids

        texts = [""] * body["n"]
        finished: set[int] = set()
        for choice in (choice for part in parts for choice in part["choices"]):
            require(choice["index"] not in finished, "a choice went on after its finish reason")
            message = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
            texts[choice["index"]] += message.get("content") or ""
            if choice["finish_reason"]:
                finished.add(choice["index"])
        require(len(finished) == body["n"], "a choice got no finish reason")
        usage = parts[-1]["usage"]
        require(usage["completion_tokens"] == body["n"] * body["max_tokens"], f"{usage} does not fit {body}")
        self.ledger.cached_tokens += usage["prompt_tokens_details"]["cached_tokens"]

        if (number := self.errand.repeatable_as) is not None:
            self.ledger.repeats += number in self.ledger.first_answers
            require(self.ledger.first_answers.setdefault(number, texts) == texts, f"{body} got two different answers")
        return "finished"
