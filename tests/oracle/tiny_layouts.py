"""Each function turns the tensors that transformers saves into those that a family is published with."""

import re
from collections.abc import Callable
from typing import Any

import torch

Tensors = dict[str, Any]
Layout = Callable[[Tensors], Tensors]


def gemma3_names(tensors: Tensors) -> Tensors:
    """The names from before transformers moved the towers below `model`."""

    def rename(name: str) -> str:
        name = re.sub(r"^(model\.)?language_model\.(model\.)?", "language_model.model.", name)
        return re.sub(r"^(model\.)?vision_tower\.(vision_model\.)?", "vision_tower.vision_model.", name)

    return {rename(name): tensor for name, tensor in tensors.items()}


def with_unused_keys_and_values(tensors: Tensors) -> Tensors:
    """Gemma 4's layers that read another layer's cache still carry weights of their own."""
    unused = {}
    for name, norm in tensors.items():
        attention = name.removesuffix("q_norm.weight")
        if attention != name and attention + "k_norm.weight" not in tensors:
            one_head = tensors[attention + "q_proj.weight"][: len(norm)]
            for part, like in dict(k_norm=norm, k_proj=one_head, v_proj=one_head).items():
                unused[f"{attention}{part}.weight"] = torch.randn_like(like)
    return tensors | unused


def mxfp4_experts(tensors: Tensors) -> Tensors:
    """Replaces gpt-oss's expert matrices by random blocks of about the same magnitude."""
    packed = dict(tensors)
    for name in tensors:
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            matrices = packed.pop(name)
            experts, columns, rows = matrices.shape
            blocks = (experts, rows, columns // 32)
            # Random codes have a spread of about 3, and a scale is 2 ** (byte - 127).
            middle = 127 + int((matrices.float().std() / 3).log2().round())
            packed[name + "_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
            packed[name + "_scales"] = torch.randint(middle - 1, middle + 2, blocks, dtype=torch.uint8)
    return packed


def stacked_experts(tensors: Tensors) -> Tensors:
    """Two tensors for all of a layer's experts. Gate and up are the halves of the first."""
    rest = dict(tensors)

    def stack(experts: str, part: str) -> Any:
        count = sum(name.startswith(experts) and name.endswith(f".{part}.weight") for name in tensors)
        return torch.stack([rest.pop(f"{experts}{number}.{part}.weight") for number in range(count)])

    for experts in (name.removesuffix("0.up_proj.weight") for name in tensors if name.endswith(".0.up_proj.weight")):
        rest[experts + "gate_up_proj"] = torch.cat([stack(experts, "gate_proj"), stack(experts, "up_proj")], dim=1)
        rest[experts + "down_proj"] = stack(experts, "down_proj")
    return rest


def with_prediction_layer(tensors: Tensors) -> Tensors:
    """Qwen3.5 comes with a further attention layer, for multi-token prediction, which transformers does not save."""
    tensors = stacked_experts(tensors)
    layer = next(name for name in tensors if name.endswith("q_proj.weight")).removesuffix("self_attn.q_proj.weight")
    norm = tensors[layer + "input_layernorm.weight"]
    like = {name.replace(layer, "mtp.layers.0."): tensor for name, tensor in tensors.items() if name.startswith(layer)}
    like |= {f"mtp.{name}.weight": norm for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    like["mtp.fc.weight"] = norm.repeat(len(norm), 2)
    return tensors | {name: torch.randn_like(tensor) for name, tensor in like.items()}
