"""LLM inference that accounts for every millisecond. Start with `LLM`."""

from . import _native
from ._errors import DeadlineExceededError, Error, InvalidArgumentError, ResourceExhaustedError, UnavailableError
from ._llm import LLM
from ._options import ChatOptions, EmbedOptions, EngineOptions, GenerateOptions, RerankOptions
from ._results import (
    Choice,
    Delta,
    Echo,
    Embeddings,
    Logprob,
    RankedDocument,
    Ranking,
    Result,
    ToolCall,
    Usage,
)
from ._stream import Stream

__version__ = _native.version()
__all__ = [
    "LLM",
    "ChatOptions",
    "Choice",
    "DeadlineExceededError",
    "Delta",
    "Echo",
    "EmbedOptions",
    "Embeddings",
    "EngineOptions",
    "Error",
    "GenerateOptions",
    "InvalidArgumentError",
    "Logprob",
    "RankedDocument",
    "Ranking",
    "RerankOptions",
    "ResourceExhaustedError",
    "Result",
    "Stream",
    "ToolCall",
    "UnavailableError",
    "Usage",
]
