"""Records the perplexity and KL divergence of tiny models as transformers computes them, in chunks of 512 tokens."""

import json
import random
from typing import Any

import torch
from llama_cpp_tools import FIXTURES
from transformers import AutoModelForCausalLM, AutoTokenizer

CHUNK = 512
SOURCE = "the quick brown fox, jumps over a lazy dog.\n def main(): return 42 <|im_end|> café"
TEXT = " ".join(random.Random(1).choices(SOURCE.split(" "), k=420))


def log_probabilities(name: str, chunks: Any) -> Any:
    model = AutoModelForCausalLM.from_pretrained(FIXTURES / "models" / name, dtype=torch.float32)
    with torch.no_grad():
        return model(chunks).logits[:, CHUNK // 2 : -1].double().log_softmax(-1)


def record(with_bos: bool) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(FIXTURES / "models/tiny-llama")
    ids = [1] * with_bos + tokenizer(TEXT, add_special_tokens=False, split_special_tokens=True).input_ids
    chunks = torch.tensor(ids[: len(ids) // CHUNK * CHUNK]).reshape(-1, CHUNK)
    if with_bos:
        chunks[:, 0] = 1
    following = chunks[:, CHUNK // 2 + 1 :, None]
    own, reference = log_probabilities("tiny-llama", chunks), log_probabilities("tiny-draft", chunks)
    divergence = (reference.exp() * (reference - own)).sum(-1)
    return {
        "scored_tokens": following.numel(),
        "perplexity": (-own.gather(-1, following).mean()).exp().item(),
        "reference_perplexity": (-reference.gather(-1, following).mean()).exp().item(),
        "kl_divergence": divergence.mean().item(),
        "kl_standard_error": (divergence.std() / divergence.numel() ** 0.5).item(),
        "same_top_token": (own.argmax(-1) == reference.argmax(-1)).double().mean().item(),
    }


if __name__ == "__main__":
    recorded = {"text": TEXT, "plain": record(False), "with_bos": record(True)}
    (FIXTURES / "perplexity.json").write_text(json.dumps(recorded, indent=1) + "\n")
