"""Records what llama.cpp's DRY, XTC, top-n-sigma and Mirostat 2 do to rows of logits. It calls libllama."""

import ctypes
import json
import math
import os
import random
import re
from ctypes import c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
LLAMA_CPP = Path(os.environ["LLAMA_CPP"])
LIBRARY = ctypes.CDLL(str(LLAMA_CPP / "build/bin/libllama.so"))
ROW = 60


class Candidate(ctypes.Structure):
    _fields_ = (("id", c_int32), ("logit", c_float), ("p", c_float))


class Candidates(ctypes.Structure):
    _fields_ = (("data", ctypes.POINTER(Candidate)), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


class ModelParameters(ctypes.Structure):
    """Only passed on, so it need only be large enough."""

    _fields_ = (("opaque", c_int64 * 64),)


def call(name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
    function = getattr(LIBRARY, f"llama_{name}")
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


def apply(sampler: c_void_p, logits: list[float]) -> tuple[dict[int, float], int]:
    """The logits that are left, by token, and the token that the sampler picked, if it picks."""
    data = (Candidate * len(logits))(*[Candidate(token, logit) for token, logit in enumerate(logits)])
    row = Candidates(data, len(logits), -1, False)
    call("sampler_apply", sampler, ctypes.byref(row), returns=None)
    left = {item.id: item.logit for item in row.data[: row.size] if item.logit != -math.inf}
    return left, row.data[row.selected].id if row.selected >= 0 else -1


def random_row(rng: random.Random) -> list[float]:
    """No two logits are equal. Some rows are masked, as by a grammar."""
    spread, masked = rng.choice([1, 2, 4]), rng.choice([0, 0, 0.7])
    values = rng.sample(range(-512, 512), ROW)
    return [-math.inf if rng.random() < masked else value / 256 * spread for value in values]


def as_json(logits: list[float]) -> list[float | None]:
    return [None if logit == -math.inf else logit for logit in logits]


def record_filter(rng: random.Random, name: str, value: float) -> dict[str, Any]:
    if name == "top_n_sigma":
        sampler = call("sampler_init_top_n_sigma", c_float(value))
    else:
        sampler = call("sampler_init_xtc", c_float(1), c_float(value), c_size_t(0), c_uint32(1))
    logits = random_row(rng)
    return {name: value, "logits": as_json(logits), "kept": sorted(apply(sampler, logits)[0])}


def record_mirostat(rng: random.Random, tau: float, eta: float) -> dict[str, Any]:
    sampler = call("sampler_init_mirostat_v2", c_uint32(1), c_float(tau), c_float(eta))
    rows = [random_row(rng) for _ in range(3)]
    steps = [apply(sampler, rows[step % len(rows)]) for step in range(30)]
    return {
        "tau": tau,
        "eta": eta,
        "rows": [as_json(row) for row in rows],
        "kept": [len(left) for left, _ in steps],
        "picked": [token for _, token in steps],
    }


def record_dry(rng: random.Random, vocabulary: c_void_p) -> dict[str, Any]:
    def tokenize(text: str) -> list[int]:
        tokens = (c_int32 * 256)()
        count = call("tokenize", vocabulary, text.encode(), len(text), tokens, len(tokens), 0, 0, returns=c_int32)
        return list(tokens[:count])

    phrases = [" the cat sat", " on the mat", " and", " the dog sat on", " the", " the the", ": ", "\n", " *", "@#"]
    tokens = [token for phrase in rng.choices(rng.sample(phrases, 4), k=24) for token in tokenize(phrase)]
    tokens = tokens[: -rng.randint(1, 3)]
    settings: dict[str, Any] = {
        "multiplier": rng.choice([0.5, 2]),
        "base": rng.choice([1, 1.25, 1.75]),
        "allowed_length": rng.choice([0, 1, 2, 2, 4]),
        "last_n": rng.choice([10, 30, 1000]),
        "breakers": rng.choice([[], ["\n", ":", '"', "*"], ["@#", "h"]]),
    }
    breakers = (c_char_p * len(settings["breakers"]))(*map(str.encode, settings["breakers"]))
    # Older releases also take the length of the context.
    context = [4096] if re.search(r"_init_dry\([^)]*n_ctx_train", (LLAMA_CPP / "include/llama.h").read_text()) else []
    numbers = [c_float(settings["multiplier"]), c_float(settings["base"]), settings["allowed_length"]]
    sampler = call(
        "sampler_init_dry", vocabulary, *context, *numbers, settings["last_n"], breakers, c_size_t(len(breakers))
    )
    for token in tokens:
        call("sampler_accept", sampler, token, returns=None)
    left, _ = apply(sampler, [0.0] * call("vocab_n_tokens", vocabulary, returns=c_int32))
    penalties = [[token, float(f"{-logit:.7g}")] for token, logit in left.items() if logit != 0]
    return settings | {"tokens": tokens, "penalties": penalties}


def main() -> None:
    call("backend_init", returns=None)
    parameters = call("model_default_params", returns=ModelParameters)
    model = call("model_load_from_file", bytes(FIXTURES / "models/tiny-llama.gguf"), parameters)
    rng = random.Random(1)
    filters = {"top_n_sigma": [0.3, 1, 2.5], "xtc_threshold": [0.01, 0.05, 0.1, 0.2, 0.6]}
    recorded = {
        "filters": [record_filter(rng, name, value) for name, values in filters.items() for value in values * 4],
        "mirostat": [record_mirostat(rng, tau, eta) for tau in (0.5, 2, 3) for eta in (0.1, 1)],
        "dry": [record_dry(rng, call("model_get_vocab", model)) for _ in range(50)],
    }
    (FIXTURES / "sampling/llama_samplers.json").write_text(json.dumps(recorded, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
