"""Records the probabilities that transformers' logits processors give, in the order in which `generate` runs them."""

import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers

FIXTURE = Path(__file__).resolve().parents[1] / "fixtures" / "sampling" / "filters.json"
VOCABULARY = 83

PROCESSORS: dict[str, tuple[Any, list[float]]] = {
    "repetition_penalty": (transformers.RepetitionPenaltyLogitsProcessor, [0.8, 1.3, 2.0]),
    "temperature": (transformers.TemperatureLogitsWarper, [0.3, 0.7, 1.8]),
    "top_k": (transformers.TopKLogitsWarper, [1, 7, 40]),
    "top_p": (transformers.TopPLogitsWarper, [0.1, 0.8, 0.97]),
    "min_p": (transformers.MinPLogitsWarper, [0.01, 0.1, 0.6]),
    "typical_p": (transformers.TypicalLogitsWarper, [0.2, 0.6, 0.95]),
}


def record(rng: random.Random, settings: dict[str, float]) -> dict[str, Any]:
    spread = rng.choice([0.5, 2, 4])
    logits = [value / 1024 * spread for value in rng.sample(range(-2048, 2048), VOCABULARY)]
    prompt = rng.choices(range(VOCABULARY), k=20)
    scores = torch.tensor([logits], dtype=torch.float64)
    raw = scores.log_softmax(-1)[0].topk(20)
    for name, value in settings.items():
        scores = PROCESSORS[name][0](value)(torch.tensor([prompt]), scores)
    return {
        "settings": settings,
        "logits": logits,
        "prompt": prompt,
        "probabilities": [float(f"{value:.6g}") for value in scores.softmax(-1)[0].tolist()],
        "top_tokens": raw.indices.tolist(),
        "top_logprobs": [round(value, 6) for value in raw.values.tolist()],
    }


def main() -> None:
    rng = random.Random(1)
    alone = [{name: value} for name, (_, values) in PROCESSORS.items() for value in values]
    mixed = [
        {name: rng.choice(values) for name, (_, values) in PROCESSORS.items() if rng.random() < 0.6} for _ in range(30)
    ]
    FIXTURE.parent.mkdir(parents=True, exist_ok=True)
    cases = [record(rng, settings) for settings in alone + mixed]
    FIXTURE.write_text(json.dumps({"cases": cases}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
