"""Records, with the gguf package and ggml, blocks of each tensor type and keys of each value type."""

import ctypes
import importlib
from pathlib import Path
from typing import Any

import numpy as np
from llama_cpp_tools import FIXTURES, llama_cpp_folder

ROWS, COLUMNS = 4, 512
# Where a block keeps its F16 scales, which must be finite.
SCALE_OFFSETS = {
    "Q8_0": [0],
    "Q4_0": [0],
    "Q5_0": [0],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "Q4_1": [0, 2],
    "Q5_1": [0, 2],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    "MXFP4": [],
}


def random_blocks(random: np.random.Generator, block_values: int, block_bytes: int, scales: list[int]) -> Any:
    blocks = random.integers(0, 256, (ROWS * COLUMNS // block_values, block_bytes), dtype=np.uint8)
    for offset in scales:
        blocks[:, offset : offset + 2] = random.normal(0, 0.01, (len(blocks), 1)).astype(np.float16).view(np.uint8)
    return blocks.reshape(ROWS, -1)


def ggml_q4_k(llama_cpp: Path, values: Any) -> Any:
    """The gguf package cannot write K types."""
    ggml = ctypes.CDLL(str(llama_cpp / "build/bin/libggml-base.so"))
    blocks = np.zeros((len(values), COLUMNS // 256 * 144), dtype=np.uint8)
    ggml.quantize_row_q4_K_ref(values.ctypes, blocks.ctypes, ctypes.c_int64(values.size))
    return blocks


def add_keys(writer: Any, gguf: Any) -> None:
    for kind, value in dict(uint8=200, int8=-100, uint16=60000, int16=-30000, uint32=4 * 10**9, int32=-(2**31)).items():
        getattr(writer, f"add_{kind}")(f"value.{kind}", value)
    writer.add_uint64("value.uint64", 2**64 - 1)
    writer.add_int64("value.int64", -(2**63))
    writer.add_float32("value.float32", 0.25)
    writer.add_float64("value.float64", 0.1)
    writer.add_bool("value.bool", True)
    writer.add_string("value.string", "naïve")
    writer.add_array("value.nested", [[1, 2], [3]])
    writer.add_array("types.names", [kind.name for kind in gguf.GGMLQuantizationType])
    writer.add_array("types.numbers", [kind.value for kind in gguf.GGMLQuantizationType])


def main() -> None:
    llama_cpp = llama_cpp_folder()
    gguf = importlib.import_module("gguf")
    types = gguf.GGMLQuantizationType
    random = np.random.default_rng(1)
    writer = gguf.GGUFWriter(FIXTURES / "tensor_types.gguf", "none")
    writer.add_custom_alignment(256)
    add_keys(writer, gguf)

    # Heavy-tailed, as weights are.
    source = (0.02 * random.standard_t(5, (4 * ROWS, COLUMNS))).astype(np.float32)
    writer.add_tensor("source", source)
    writer.add_tensor("Q4_K.of_source", ggml_q4_k(llama_cpp, source), raw_dtype=types.Q4_K)
    stored = {
        name: gguf.quants.quantize(source, types[name]) for name in ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0"]
    }
    for name, data in stored.items():
        writer.add_tensor(f"{name}.of_source", data, raw_dtype=types[name])

    stored = {name: data[:ROWS] for name, data in stored.items()}
    for name, scales in SCALE_OFFSETS.items():
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[types[name]]
        stored[name] = random_blocks(random, block_values, block_bytes, scales)
    # The two exponents that give subnormal scales, and the largest whose values are finite.
    exponents = stored["MXFP4"].reshape(-1, 17)[:, 0]
    exponents[:] = np.minimum(exponents, 252)
    exponents[:3] = 0, 1, 252
    for name, data in stored.items():
        writer.add_tensor(name, data, raw_dtype=types[name])
        writer.add_tensor(f"{name}.values", gguf.quants.dequantize(data, types[name]))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
