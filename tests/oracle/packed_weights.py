"""Records GPTQ, AWQ and MXFP4 safetensors, with the values that their own packages unpack from them.

$PACKERS is a folder with the packages of requirements/oracle-packers.txt.
"""

import __future__

import ast
import json
import os
import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from llama_cpp_tools import FIXTURES
from safetensors.torch import save_file
from tiny_logits import load, recording
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

PACKERS = Path(os.environ["PACKERS"])
OUTPUT = FIXTURES / "packed_weights"

Tensors = dict[str, Any]


def functions_of(source: str, prefix: str, **names: Any) -> Any:
    """The functions whose names start with `prefix`, without the file's imports, which need many packages."""
    module = ast.parse((PACKERS / source).read_text())
    module.body = [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name.startswith(prefix)]
    names["torch"] = torch
    exec(compile(module, source, "exec", flags=__future__.annotations.compiler_flag), names)
    return SimpleNamespace(**names)


def random_words(*shape: int) -> Any:
    return torch.randint(-(2**31), 2**31, shape).int()


def random_scales(groups: int, rows: int, dtype: Any) -> Any:
    """From F16's subnormals up to 0.1."""
    return (10 ** (-1 - 6 * torch.rand(groups, rows))).to(dtype)


def shuffled_groups(columns: int, group: int) -> Any:
    return (torch.randperm(columns) // group).int()


def auto_gptq(weight: Any, group: int, groups: Any) -> tuple[Tensors, Any]:
    """Rounds a matrix to the nearest codes. AutoGPTQ cannot store a zero point of 0."""
    rows, columns = weight.shape
    parts = [weight[:, groups == index] for index in range(int(groups.max()) + 1)]
    scales = (torch.stack([part.abs().amax(1) for part in parts], 1) / 5).half().float()
    zeros = torch.randint(5, 11, scales.shape).float()
    linear = torch.nn.Linear(columns, rows, bias=False)
    linear.weight.data = weight
    source = PACKERS / "auto_gptq/nn_modules/qlinear/qlinear_cuda.py"
    layer = runpy.run_path(str(source))["QuantLinear"](4, group, columns, rows, False, weight_dtype=torch.float32)
    layer.pack(linear, scales, zeros, groups)
    values = layer(torch.eye(columns)).T
    # Its older releases saved this bias.
    return layer.state_dict() | dict(scales=layer.scales.half(), bias=torch.zeros(rows).half()), values


def gptq_model(rows: int, groups: Any, dtype: Any, first_format: bool) -> tuple[Tensors, Any]:
    """Random codes, and zero points from 0 to 15. The package computes in the second format, and converts to save."""
    unpacking = functions_of("gptqmodel/utils/model_dequant.py", "unpack_", PLANAR_BITS=())
    formats = functions_of("gptqmodel/utils/model.py", "convert_gptq_", BaseQuantLinear=mock.Mock, log=mock.Mock())
    count = int(groups.max()) + 1
    codes, scales = random_words(len(groups) // 8, rows), random_scales(count, rows, dtype)
    layer = mock.Mock(qzeros=random_words(count, rows // 8), bits=4, pack_dtype=torch.int32)
    if first_format:
        formats.convert_gptq_v2_to_v1_format_module(layer, layer)
    saved = dict(qweight=codes, qzeros=layer.qzeros.clone(), scales=scales, g_idx=groups)
    if first_format:
        formats.convert_gptq_v1_to_v2_format_module(layer, 4, torch.int32)
    zeros = unpacking.unpack_cols(layer.qzeros, 4)
    assert (zeros == 0).any() and (zeros == 15).any()
    return saved, ((unpacking.unpack_rows(codes, 4) - zeros[groups]) * scales.float()[groups]).T


def awq(rows: int, columns: int, group: int, dtype: Any) -> tuple[Tensors, Any]:
    unpacking = runpy.run_path(str(PACKERS / "awq/utils/packing_utils.py"))
    codes, zeros = random_words(columns, rows // 8), random_words(columns // group, rows // 8)
    scales = random_scales(columns // group, rows, dtype)
    values = unpacking["dequantize_gemm"](codes, zeros, scales.float(), 4, group).T
    return dict(qweight=codes, qzeros=zeros, scales=scales), values


def save(name: str, config: dict[str, Any], tensors: Tensors) -> None:
    folder = OUTPUT / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, folder / "model.safetensors")


def in_module(module: str, tensors: Tensors) -> Tensors:
    return {f"{module}.{key}": tensor for key, tensor in tensors.items()}


def save_matrix(name: str, packed: tuple[Tensors, Any], **settings: Any) -> None:
    tensors, values = packed
    save(name, dict(quantization_config=dict(bits=4, **settings)), in_module("m", tensors) | dict(values=values))


def save_matrices() -> None:
    gptq: dict[str, Any] = dict(quant_method="gptq", sym=False)
    # Its last group is half full.
    packed = auto_gptq(0.05 * torch.randn(32, 160), 64, shuffled_groups(160, 64))
    save_matrix("autogptq-act-order", packed, **gptq, group_size=64, desc_act=True)
    packed = gptq_model(40, torch.arange(96).int() // 32, torch.float16, first_format=True)
    save_matrix("gptq-v1", packed, **gptq, group_size=32, checkpoint_format="gptq")
    packed = gptq_model(24, shuffled_groups(256, 128), torch.bfloat16, first_format=False)
    save_matrix("gptq-v2-act-order", packed, **gptq, group_size=128, desc_act=True, checkpoint_format="gptq_v2")
    packed = gptq_model(48, torch.zeros(96).int(), torch.float16, first_format=False)
    save_matrix("gptq-v2-whole-rows", packed, **gptq, group_size=-1, checkpoint_format="gptq_v2")
    save_matrix("awq", awq(24, 256, 128, torch.float16), quant_method="awq", group_size=128, version="gemm")
    save_matrix("awq-bf16", awq(40, 96, 32, torch.bfloat16), quant_method="awq", group_size=32, version="GEMM")

    blocks, scales = torch.randint(256, (3, 6, 3, 16)).byte(), torch.randint(100, 140, (3, 6, 3)).byte()
    values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    config = dict(quantization_config=dict(quant_method="mxfp4"))
    save("mxfp4", config, dict(m_blocks=blocks, m_scales=scales, values=values))


def save_model() -> None:
    """The tiny Llama, each matrix in a column order of its own, and transformers' logits for its unpacked values."""
    source = FIXTURES / "models/tiny-llama"
    model = load(source)
    tensors = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
    for name, module in model.named_modules():
        if name.endswith("_proj"):
            packed, module.weight.data = auto_gptq(module.weight.data, 32, shuffled_groups(module.in_features, 32))
            del tensors[f"{name}.weight"]
            tensors |= in_module(name, packed)
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = dict(quant_method="gptq", bits=4, group_size=32, desc_act=True, sym=False)
    save("llama-gptq", config, tensors)
    save_file(recording(model, [0, 20, 21, 40]), OUTPUT / "llama-gptq/logits.safetensors")


if __name__ == "__main__":
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    save_matrices()
    save_model()
