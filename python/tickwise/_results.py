from dataclasses import dataclass, field
from typing import Any

from ._errors import Error


@dataclass(kw_only=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that was not computed for this request."""
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    """The part of `completion_tokens` that went to thinking."""
    truncated_tokens: int = 0


@dataclass(kw_only=True)
class Logprob:
    token: int
    bytes: bytes
    """Not always a whole UTF-8 character."""
    logprob: float
    top: list["Logprob"]
    """The most likely tokens at its position, as many as were asked for."""


@dataclass(kw_only=True)
class ToolCall:
    """A call, or in a Delta the next piece of one. Only a call's first piece has its id and name."""

    index: int
    id: str = ""
    name: str = ""
    arguments: str = ""
    """JSON text."""


@dataclass(kw_only=True)
class Choice:
    """One answer."""

    index: int = 0
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    finish_reason: str | None = None
    """One of "stop", "length", "tool_calls", "cancelled" and "error", once it has ended."""
    stop_string: str | None = None

    @property
    def message(self) -> dict[str, Any]:
        """As the assistant's turn, to append to a conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.tool_calls
            ]
        return message


class Delta(Choice):
    """The next piece of the choice with its `index`. The last one has the finish reason."""


@dataclass(kw_only=True)
class Echo:
    """The prompt as the model read it."""

    text: str
    tokens: list[int]
    logprobs: list[Logprob]
    """For each token but the first, if they were asked for."""


@dataclass(kw_only=True)
class Result:
    """What one prompt or conversation got."""

    choices: list[Choice] = field(default_factory=lambda: [Choice()])
    echo: Echo | None = None
    usage: Usage = field(default_factory=Usage)
    error: Error | None = None
    """Why it was refused, cancelled or cut short. The choices have what came before that."""
    receipt: dict[str, Any] = field(default_factory=dict, repr=False)
    """Where its time went: the `stats` of an HTTP response. Empty if it was refused."""

    @property
    def text(self) -> str:
        """The first choice's."""
        return self.choices[0].text

    @property
    def finish_reason(self) -> str | None:
        """The first choice's."""
        return self.choices[0].finish_reason


@dataclass(kw_only=True)
class Embeddings:
    vectors: list[list[float]] = field(repr=False)
    """One for each text, in order. With the pooling "none", `dimensions` values for each of its tokens."""
    dimensions: int
    usage: Usage
    receipts: list[dict[str, Any]] = field(repr=False)
    """One for each request that the texts were divided into."""


@dataclass(kw_only=True)
class RankedDocument:
    index: int
    text: str
    score: float
    """From 0 to 1: the sigmoid of the logit."""
    logit: float


@dataclass(kw_only=True)
class Ranking:
    documents: list[RankedDocument]
    """The most relevant first."""
    usage: Usage
    receipt: dict[str, Any] = field(repr=False)
