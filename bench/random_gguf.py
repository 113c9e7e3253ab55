"""Writes a GGUF file of random weights in a large model's shape, with the tensor types that Q4_K_M gives it.

Usage: random_gguf.py SHAPE FILE, with llama.cpp's gguf package on the path.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gguf
import numpy

WIDTH = 2048
F32, Q4_K, Q6_K = (gguf.GGMLQuantizationType[name] for name in ["F32", "Q4_K", "Q6_K"])


@dataclass
class Tensor:
    name: str
    shape: tuple[int, ...]
    type: Any = Q4_K
    gain: float = 1  # A matrix's outputs are about this large for inputs of 1. A vector is this everywhere.


def layer_type(layer: int, layers: int) -> Any:
    """Q4_K_M gives half of the value and down projections more bits."""
    eighth = layers // 8
    return Q6_K if layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2 else Q4_K


def attention(query: int, output: int, key: int, head: int, value_type: Any) -> Iterator[Tensor]:
    yield Tensor("attn_q.weight", (query, WIDTH))
    yield Tensor("attn_k.weight", (key, WIDTH))
    yield Tensor("attn_v.weight", (key, WIDTH), value_type)
    # Random attention averages, and at full gain would make all tokens alike, so that they chose the same experts.
    yield Tensor("attn_output.weight", (WIDTH, output), gain=0.25)
    yield from (Tensor(f"attn_{name}_norm.weight", (head,), F32) for name in "qk")


def qwen35_layer(layer: int) -> Iterator[Tensor]:
    yield from (Tensor(f"{name}_norm.weight", (WIDTH,), F32) for name in ["attn", "post_attention"])
    if layer % 4 == 3:
        yield from attention(4096, 2048, 512, 256, layer_type(layer, 24))
    else:
        yield Tensor("attn_qkv.weight", (6144, WIDTH), layer_type(layer, 24))
        yield Tensor("attn_gate.weight", (2048, WIDTH))
        yield Tensor("ssm_conv1d.weight", (6144, 4), F32)
        yield from (Tensor(f"ssm_{name}.weight", (16, WIDTH)) for name in ["alpha", "beta"])
        yield from (Tensor("ssm_dt.bias", (16,), F32), Tensor("ssm_a", (16,), F32, -0.05))
        yield Tensor("ssm_norm.weight", (128,), F32)
        yield Tensor("ssm_out.weight", (WIDTH, 2048), gain=0.25)
    yield from (Tensor(f"ffn_{name}.weight", (6144, WIDTH)) for name in ["gate", "up"])
    yield Tensor("ffn_down.weight", (WIDTH, 6144), layer_type(layer, 24))


def qwen3moe_layer(layer: int) -> Iterator[Tensor]:
    yield from (Tensor(f"{name}_norm.weight", (WIDTH,), F32) for name in ["attn", "ffn"])
    yield from attention(4096, 4096, 512, 128, layer_type(layer, 12))
    yield Tensor("ffn_gate_inp.weight", (128, WIDTH), F32)
    yield from (Tensor(f"ffn_{name}_exps.weight", (128, 768, WIDTH)) for name in ["gate", "up"])
    yield Tensor("ffn_down_exps.weight", (128, WIDTH, 768), layer_type(layer, 12))


def heads(count: int, kv_count: int, size: int) -> dict[str, int]:
    sizes = {"head_count": count, "head_count_kv": kv_count, "key_length": size, "value_length": size}
    return {f"attention.{name}": value for name, value in sizes.items()}


SSM = {"conv_kernel": 4, "inner_size": 2048, "state_size": 128, "time_step_rank": 16, "group_count": 16}
SETTINGS = {
    "qwen35": heads(8, 2, 256)
    | {"block_count": 24, "full_attention_interval": 4, "rope.dimension_count": 64}
    | {f"ssm.{name}": value for name, value in SSM.items()},
    "qwen3moe": heads(32, 4, 128)
    | {"block_count": 12, "expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768},
}
VOCABULARY = {"qwen35": 248320, "qwen3moe": 151936}


def tensors_of(shape: str) -> Iterator[Tensor]:
    table = (VOCABULARY[shape], WIDTH)
    if shape == "qwen35":
        yield Tensor("token_embd.weight", table, Q6_K)
    else:
        yield from (Tensor("token_embd.weight", table, gain=WIDTH**0.5), Tensor("output.weight", table, Q6_K))
    yield Tensor("output_norm.weight", (WIDTH,), F32)
    for layer in range(SETTINGS[shape]["block_count"]):
        for tensor in qwen35_layer(layer) if shape == "qwen35" else qwen3moe_layer(layer):
            yield Tensor(f"blk.{layer}.{tensor.name}", tensor.shape, tensor.type, tensor.gain)


def random_data(tensor: Tensor, random: Any) -> Any:
    """Values of mean 0. Blocks have random codes under fixed scales, which is much quicker than quantising."""
    if len(tensor.shape) == 1:
        return numpy.full(tensor.shape, tensor.gain, numpy.float32)
    deviation = tensor.gain / tensor.shape[-1] ** 0.5
    if tensor.type == F32:
        return random.normal(0, deviation, tensor.shape).astype(numpy.float32)
    count, size = numpy.prod(tensor.shape) // 256, gguf.GGML_QUANT_SIZES[tensor.type][1]
    blocks = numpy.frombuffer(bytearray(random.bytes(count * size)), numpy.uint8).reshape(count, size)
    if tensor.type == Q4_K:
        # Every scale and minimum is 1, and a code's deviation is 4.6.
        blocks[:, :4] = numpy.array([deviation / 4.6, 7.5 * deviation / 4.6], numpy.float16).view(numpy.uint8)
        blocks[:, 4:16] = [0x01] * 8 + [0x11] * 4
    else:
        # The scales are 1 and -1 in turn, and a code's deviation is 18.5.
        blocks[:, 192:208] = [1, 255] * 8
        blocks[:, 208:] = numpy.array([deviation / 18.5], numpy.float16).view(numpy.uint8)
    return blocks


def add_vocabulary(writer: Any, size: int) -> None:
    """Made-up words, so that whatever the model draws is text that a client can time."""
    printable = [byte for byte in range(256) if 33 <= byte <= 126 or 161 <= byte != 173]
    tokens = [*map(chr, printable), *(chr(256 + rest) for rest in range(256 - len(printable))), "ab"]
    tokens += [f"Ġw{number}" for number in range(len(tokens), size - 1)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*tokens, "<|endoftext|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(size - 1)


def main(shape: str, path: str) -> None:
    writer = gguf.GGUFWriter(path, shape)
    common = {"embedding_length": WIDTH, "feed_forward_length": 6144, "context_length": 32768}
    for key, value in (common | SETTINGS[shape]).items():
        writer.add_uint32(f"{shape}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)
    if shape == "qwen35":
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    add_vocabulary(writer, VOCABULARY[shape])
    tensors = list(tensors_of(shape))
    for tensor in tensors:
        values, size = gguf.GGML_QUANT_SIZES[tensor.type]
        bytes_in_all = int(numpy.prod(tensor.shape)) // values * size
        writer.add_tensor_info(tensor.name, tensor.shape, numpy.dtype(numpy.float32), bytes_in_all, tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = numpy.random.default_rng(0)
    for tensor in tensors:
        writer.write_tensor_data(random_data(tensor, random))
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
