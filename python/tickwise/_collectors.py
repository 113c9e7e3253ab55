"""Each joins the events of a Run into what a call returns."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from ._errors import Error
from ._results import Choice, Delta, Echo, Embeddings, Logprob, RankedDocument, Ranking, Result, ToolCall, Usage

Value = TypeVar("Value", covariant=True)


class Collector(Protocol[Value]):
    def add(self, index: int, event: dict[str, Any]) -> int:
        """Returns how many of the caller's items this event has finished."""

    def value(self) -> Value: ...


def _logprob(entry: dict[str, Any]) -> Logprob:
    top = [_logprob(other) for other in entry.get("top", ())]
    return Logprob(token=entry["token"], bytes=bytes(entry["bytes"]), logprob=entry["logprob"], top=top)


def _join(choice: Choice, delta: Delta) -> None:
    choice.text += delta.text
    choice.reasoning += delta.reasoning
    choice.tokens += delta.tokens
    choice.logprobs += delta.logprobs
    choice.finish_reason, choice.stop_string = delta.finish_reason, delta.stop_string
    for piece in delta.tool_calls:
        if piece.index == len(choice.tool_calls):
            choice.tool_calls.append(ToolCall(index=piece.index, id=piece.id, name=piece.name))
        choice.tool_calls[piece.index].arguments += piece.arguments


def add_to_result(result: Result, event: dict[str, Any]) -> Delta | None:
    """Returns the event if it is a delta."""
    if event["type"] == "delta":
        delta = Delta(
            index=event["choice"],
            tool_calls=[ToolCall(**call) for call in event["tool_calls"]],
            logprobs=[_logprob(entry) for entry in event["logprobs"]],
            **{name: event[name] for name in ("text", "reasoning", "tokens", "finish_reason", "stop_string")},
        )
        result.choices += [Choice(index=index) for index in range(len(result.choices), delta.index + 1)]
        _join(result.choices[delta.index], delta)
        return delta
    if event["type"] == "echo":
        logprobs = [_logprob(entry) for entry in event["logprobs"]]
        result.echo = Echo(text=event["text"], tokens=event["tokens"], logprobs=logprobs)
    elif event["type"] == "final":
        result.usage, result.receipt, result.error = Usage(**event["usage"]), event["receipt"], event["error"]
        if result.error and not result.finish_reason:  # It never reached the engine.
            result.choices[0].finish_reason = "cancelled" if result.error.status == "CANCELLED" else "error"
    return None


class Results:
    def __init__(self, count: int, *, is_list: bool, raise_errors: bool) -> None:
        self._results = [Result() for _ in range(count)]
        self._is_list = is_list
        self._raise_errors = raise_errors

    def add(self, index: int, event: dict[str, Any]) -> int:
        result = self._results[index]
        add_to_result(result, event)
        if result.error and self._is_list:
            result.error.index = index
            result.error.add_note(f"In item {index} of the list. With raise_errors=False, the others go on.")
        if result.error and self._raise_errors:
            raise result.error
        return int(event["type"] == "final")

    def value(self) -> Result | list[Result]:
        return self._results if self._is_list else self._results[0]


class Vectors:
    """Of texts that went out in requests of `per_request`."""

    def __init__(self, per_request: int) -> None:
        self._per_request = per_request
        self._vectors: dict[int, list[list[float]]] = {}
        self._receipts: dict[int, dict[str, Any]] = {}
        self._usage: Counter[str] = Counter()
        self._dimensions = 0

    def add(self, index: int, event: dict[str, Any]) -> int:
        if event["type"] == "embeddings":
            self._vectors[index], self._dimensions = event["vectors"], event["dimensions"]
            return len(event["vectors"])
        if event["error"]:
            raise self._in_whole_list(event["error"], index * self._per_request)
        self._usage.update(event["usage"])
        self._receipts[index] = event["receipt"]
        return 0

    def value(self) -> Embeddings:
        order = sorted(self._vectors)
        return Embeddings(
            vectors=[vector for index in order for vector in self._vectors[index]],
            dimensions=self._dimensions,
            usage=Usage(**self._usage),
            receipts=[self._receipts[index] for index in order],
        )

    @staticmethod
    def _in_whole_list(error: Error, first: int) -> Error:
        """The engine counts inputs from the start of their request."""
        if found := re.match(r"input\[(\d+)\]", str(error)):
            error.index = first + int(found[1])
            error.args = (f"input[{error.index}]{str(error)[found.end() :]}",)
        return error


class Ranks:
    def __init__(self, documents: Sequence[str]) -> None:
        self._documents = documents
        self._ranking = Ranking(documents=[], usage=Usage(), receipt={})

    def add(self, index: int, event: dict[str, Any]) -> int:
        if event["type"] == "ranking":
            ranked = event["documents"]
            self._ranking.documents = [RankedDocument(text=self._documents[each["index"]], **each) for each in ranked]
            return len(self._documents)
        if event["error"]:
            raise event["error"]
        self._ranking.usage, self._ranking.receipt = Usage(**event["usage"]), event["receipt"]
        return 0

    def value(self) -> Ranking:
        return self._ranking
