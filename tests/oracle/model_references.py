"""Records what transformers makes of a prompt with real weights, and of each way to write RoPE in config.json."""

import copy
import importlib
import json
from pathlib import Path
from typing import Any

import torch
from llama_cpp_tools import FIXTURES, llama_cpp_folder
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
SMOLLM2_PROMPT = (
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\nName the capital of France, and the river that runs through it.<|im_end|>\n"
    "<|im_start|>assistant\nThe capital of France is"
)
GPT2_PROMPT = (
    "The lighthouse keeper climbed the 214 steps every evening, trimmed the wick, and wrote down the weather. "
    "In the winter of 1893, when the supply boat failed to arrive for the third week in a row, he decided to"
)

ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 2048}
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ROPE_SETTINGS: list[dict[str, Any]] = [
    {},
    {"rope_theta": 500000, "rope_scaling": None},
    {"rope_theta": 1e5, "rope_scaling": {"type": "linear", "factor": 2}},
    {"rope_theta": 1e5, "rope_scaling": {}, "rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    {"rope_theta": 1e5, "rope_parameters": {"rope_type": "default", "rope_theta": 2e4}},
    {"rope_scaling": YARN, "rope_parameters": {"rope_type": "default", "rope_theta": 2e4}},
    {"rope_theta": 5e5, "rope_scaling": LLAMA3 | {ORIGINAL: 1024}},
    {"rope_theta": 5e5, "rope_scaling": LLAMA3},
    {"rope_theta": 1e6, "rope_scaling": {"type": "yarn", "factor": 4.0}},
    {"rope_parameters": YARN, ORIGINAL: 512},
    {"rope_parameters": YARN | {"factor": None}},
    {"rope_parameters": YARN | {"truncate": False}},
    {"rope_parameters": YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "attention_factor": 0.9}},
    {"rope_parameters": YARN | {"beta_fast": 0, "beta_slow": None}},
    {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
    {"rope_parameters": YARN | {"mscale": 0.7}},
    {"rope_parameters": YARN | {"rope_theta": 100.0}},
]


def round_weights(model: Any, type_name: str) -> None:
    """Gives the matrices the values that the gguf package's quantiser leaves, with the embedding in Q8_0."""
    gguf = importlib.import_module("gguf")
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            kind = gguf.GGMLQuantizationType["Q8_0" if "embed_tokens" in name else type_name]
            weight.copy_(torch.from_numpy(gguf.quants.dequantize(gguf.quants.quantize(weight.numpy(), kind), kind)))


def record_logits(model: Any, tokens: Any, path: Path) -> None:
    """Keeps each position's best two tokens and a spread of others."""
    positions = torch.arange(len(tokens) - 1, 0, -4).flip(0)
    logits = model(tokens[None]).logits[0, positions]
    columns = torch.cat([logits.topk(2).indices.flatten(), torch.arange(0, logits.shape[1], 193)]).unique()
    recorded = dict(tokens=tokens, positions=positions, columns=columns, logits=logits[:, columns])
    path.parent.mkdir(exist_ok=True)
    save_file({name: value.float() for name, value in recorded.items()}, path)


def record_smollm2(type_name: str) -> None:
    tokens = torch.tensor(AutoTokenizer.from_pretrained(SMOLLM2).encode(SMOLLM2_PROMPT))
    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    if type_name != "BF16":
        round_weights(model, type_name)
    record_logits(model, tokens, FIXTURES / "smollm2_logits" / f"{type_name}.safetensors")


def record_gpt2() -> None:
    """Also a greedy completion, with each token's logprob."""
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    model = AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32)
    tokens = torch.tensor(tokenizer.encode(GPT2_PROMPT))
    record_logits(model, tokens, FIXTURES / "gpt2_logits.safetensors")
    answer = model.generate(
        tokens[None], max_new_tokens=12, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    completion = dict(
        prompt=GPT2_PROMPT,
        prompt_tokens=len(tokens),
        text=tokenizer.decode(answer.sequences[0, len(tokens) :]),
        logprobs=[round(row.log_softmax(-1).max().item(), 5) for row in answer.logits],
    )
    (FIXTURES / "gpt2_completion.json").write_text(json.dumps(completion, indent=2) + "\n")


def record_ropes() -> None:
    """For the head size and context of the tiny model llama3."""
    lines = []
    for settings in ROPE_SETTINGS:
        config = LlamaConfig(head_dim=32, max_position_embeddings=8192, **copy.deepcopy(settings))
        rope = LlamaRotaryEmbedding(config)
        frequencies = [float(f"{value:.9g}") for value in rope.inv_freq.tolist()]
        lines.append(json.dumps(dict(settings=settings, scale=rope.attention_scaling, frequencies=frequencies)))
    (FIXTURES / "rope_settings.json").write_text('{"cases": [\n' + ",\n".join(lines) + "\n]}\n")


if __name__ == "__main__":
    llama_cpp_folder()
    torch.set_grad_enabled(False)
    record_ropes()
    for name in ["BF16", "Q8_0", "Q4_0"]:
        record_smollm2(name)
    record_gpt2()
