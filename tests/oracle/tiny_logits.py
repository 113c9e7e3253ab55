"""Records transformers' float32 logits for the tiny models."""

import json
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors.torch import save_file
from tiny_recipes import VOCABULARY, Published, Recipe
from transformers import AutoConfig, AutoModelForCausalLM, Mxfp4Config

# Between the last expert that is chosen and the first that is not, in standard deviations of the router's scores.
# Rounding activations to 8 bits moves a score by about 0.01.
ROUTER_MARGIN = 0.1


def load(folder: Path, changes: dict[str, Any] | None = None) -> Any:
    """Reads a folder back, with changes to the language model's settings. Only eager attention applies a soft cap."""
    settings = json.loads((folder / "config.json").read_text())
    settings.get("text_config", settings).update(changes or {})
    options = dict(quantization_config=Mxfp4Config(dequantize=True)) if "quantization_config" in settings else {}
    model, report = AutoModelForCausalLM.from_pretrained(
        folder,
        config=AutoConfig.for_model(**settings),
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
        **options,
    )
    if any(report.values()):
        raise ValueError(f"transformers does not take {folder} as it is: {report}")
    return model.float()


def close_calls(model: Any, tokens: Any) -> Any:
    """Marks the tokens for which rounding could make some router choose another expert."""
    with mock.patch.object(torch, "topk", wraps=torch.topk) as choose:
        model(tokens[None], use_cache=False)
    marks = torch.zeros_like(tokens, dtype=torch.bool)
    for call in choose.call_args_list:
        scores, chosen = call.args[0], call.kwargs.get("k") or call.args[1]
        if scores.min() >= 0:  # Most routers choose after their softmax.
            scores = scores.log()
        ranked = scores.sort(descending=True).values
        marks |= ranked[:, chosen - 1] - ranked[:, chosen] < ROUTER_MARGIN * scores.std(-1).mean()
    return marks


def random_prompt(model: Any, length: int) -> Any:
    tokens = torch.randint(VOCABULARY, (length,))
    for _ in range(2 * length):
        marks = close_calls(model, tokens)
        if not marks.any():
            return tokens
        tokens[marks] = torch.randint_like(tokens[marks], VOCABULARY)
    raise ValueError("found no prompt that every router is sure of")


def logits_at(model: Any, tokens: Any, positions: list[int]) -> Any:
    return model(tokens.long()[None], use_cache=False).logits[0, positions]


def recording(model: Any, positions: list[int]) -> dict[str, Any]:
    tokens = random_prompt(model, positions[-1] + 1)
    logits = logits_at(model, tokens, positions)
    return dict(tokens=tokens.float(), positions=torch.tensor(positions).float(), logits=logits)


def without_windows(model: Any) -> Any:
    """The model that a GGUF file describes: the converter records no window for Mistral and Qwen2."""
    settings = model.config.to_dict() | dict(sliding_window=None, use_sliding_window=False)
    settings.pop("layer_types", None)
    plain = AutoModelForCausalLM.from_config(type(model.config).from_dict(settings)).eval()
    plain.load_state_dict(model.state_dict())
    return plain


def record_logits(model: Any, recipe: Recipe, output: Path) -> None:
    recorded = recording(model, recipe.positions)
    if getattr(model.config, "sliding_window", None):
        recorded["logits_without_windows"] = logits_at(without_windows(model), recorded["tokens"], recipe.positions)
    save_file(recorded, output / f"{recipe.name}.safetensors")


def record_published_logits(folder: Path, recipe: Published, output: Path) -> None:
    """A variant's row is named by its changes, in JSON."""
    model = load(folder)
    recorded = recording(model, recipe.positions)
    for changes in recipe.variants:
        recorded[json.dumps(changes)] = logits_at(load(folder, changes), recorded["tokens"], recipe.positions[-1:])
    save_file(recorded, output / f"{recipe.name}.safetensors")
    if recipe.long_positions:
        save_file(recording(model, recipe.long_positions), output / f"{recipe.name}-long.safetensors")
