"""The keyword arguments. The engine checks their values."""

import difflib
import json
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._errors import error_of


class EngineOptions(TypedDict, total=False):
    """The flags of `tickwise serve`, with underscores. A size is bytes, or text such as "8GiB"."""

    alias: str
    cache_dir: str | os.PathLike[str] | None
    cache_mode: Literal["off", "live", "snapshot", "live+snapshot"]
    cache_size: int | str | None
    chat_template: str | None
    device: str
    draft: str | os.PathLike[str] | None
    gpu_layers: int | None
    kv_tokens: int | None
    kv_type: Literal["f16", "q8_0"]
    latency_target_ms: float | None
    max_context: int | None
    max_queue: int
    max_step_tokens: int | None
    memory: int | str | None
    pooling: Literal["mean", "cls", "last", "none"] | None
    quantize: Literal["none", "q8_0", "q4_0", "q4_k"] | None
    speculate: Literal["off", "auto"]
    state_slots: int | None
    task: Literal["generate", "embed", "rerank"] | None
    threads: int | None


class _RequestOptions(TypedDict, total=False):
    cache_salt: str
    priority: Literal["high", "normal", "low"]
    timeout: float | None
    truncate: bool


class _SamplingOptions(_RequestOptions, total=False):
    max_tokens: int | None
    min_tokens: int
    ignore_eos: bool
    stop: str | Sequence[str] | None
    n: int
    best_of: int | None
    seed: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    top_n_sigma: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_penalty_last_n: int | None
    dry_sequence_breakers: Sequence[str] | None
    xtc_probability: float | None
    xtc_threshold: float | None
    mirostat: int | None
    mirostat_tau: float | None
    mirostat_eta: float | None
    logit_bias: Mapping[int, float] | None
    response_format: Mapping[str, Any] | None
    regex: str | None
    choice: Sequence[str] | None
    grammar: str | None


class GenerateOptions(_SamplingOptions, total=False):
    """The fields of /v1/completions."""

    add_special_tokens: bool
    echo: bool
    logprobs: int | None
    suffix: str | None


class ChatOptions(_SamplingOptions, total=False):
    """The fields of /v1/chat/completions."""

    add_generation_prompt: bool
    chat_template_kwargs: Mapping[str, Any] | None
    continue_final_message: bool
    logprobs: bool
    top_logprobs: int | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool
    reasoning_effort: str | None
    thinking_token_budget: int | None


class EmbedOptions(_RequestOptions, total=False):
    """The fields of /v1/embeddings."""

    dimensions: int | None
    normalize: bool


class RerankOptions(_RequestOptions, total=False):
    """The fields of /v1/rerank."""

    instruction: str | None
    top_n: int | None


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers, and tensors.
        return value.tolist()
    if isinstance(value, Collection) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"Tickwise takes text, numbers, lists and dicts, not {type(value).__name__}")


def to_json(value: object) -> str:
    return json.dumps(value, allow_nan=False, default=_plain, ensure_ascii=False, separators=(",", ":"))


def utf8(text: str, index: int | None = None) -> str:
    """Refuses text that has no UTF-8 form."""
    try:
        text.encode()
    except UnicodeEncodeError as cause:
        near = text[max(0, cause.start - 20) : cause.start + 20]
        error = error_of(f"there is a lone surrogate in {near!a}", "INVALID_ARGUMENT")
        error.index = index
        raise error from None
    return text


def options_json(options: Mapping[str, object], kind: type) -> str:
    """Refuses a name that the TypedDict `kind` lacks, which the HTTP API would pass over."""
    known = kind.__annotations__
    for name in options:
        if name not in known:
            hint = "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(name, known, n=1))
            raise TypeError(f"unexpected keyword argument {name!r}{hint}")
    if isinstance(bias := options.get("logit_bias"), Mapping):
        # JSON would not take NumPy's integers as keys.
        options = {**options, "logit_bias": {str(token): value for token, value in bias.items()}}
    return utf8(to_json(options))
