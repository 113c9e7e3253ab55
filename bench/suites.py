"""What is measured: for each suite, the named configurations and the workloads that each one runs."""

from dataclasses import dataclass

import engines
import features
import scaling
from results import OURS

LLAMA = "llama.cpp"
OPENVINO = "OpenVINO GenAI"


@dataclass(frozen=True)
class Configuration:
    engine: str
    name: str
    workloads: list[str]
    method: engines.Method
    type: str = "Q4_K_M"
    size: str = ""  # Of SmolLM2, where it is not the run's.


@dataclass(frozen=True)
class Suite:
    title: str
    rounds: int
    configurations: list[Configuration]


# llama-server clears its whole KV cache at the start, so each workload gets little more than it needs.
# It rounds a slot's context up to a multiple of 256.
SLOTS = {
    "single": "-np 1 -c 768",
    "long": "-np 1 -c 4352",
    "crowd": "-np 16 -c 8192",
    "agents": "-np 8 -c 10240",
    "stall": "-np 5 -c 3072 --kv-unified",
}


def llama(workload: str, flags: str, type: str = "Q4_K_M", slots: str = "", avx2: bool = False) -> Configuration:
    flags = f"{slots or SLOTS[workload]} {flags}".strip()
    return Configuration(LLAMA, flags, [workload], engines.llama(flags, avx2), type)


def openvino(workloads: list[str], kv_tokens: int, type: str = "Q4_K_M") -> Configuration:
    return Configuration(OPENVINO, f"{kv_tokens} KV tokens", workloads, engines.openvino(kv_tokens), type)


def ours(workloads: list[str], method: engines.Method, name: str = "default", type: str = "Q4_K_M") -> Configuration:
    return Configuration(OURS, name, workloads, method, type)


# For Q4_K, llama.cpp's --no-repack speeds prefill up and slows decoding down, so what is mostly prefill runs only
# with it. Its other types are not repacked on x86.
MAIN = [
    ours(["single", "long", "crowd", "agents", "stall"], engines.tickwise()),
    ours(["single"], engines.tickwise_memory, "serve"),
    llama("single", "--repack"),
    llama("single", "--no-repack"),
    openvino(["single"], 1280),
    openvino(["long", "crowd", "agents"], 12288),
    llama("long", "--no-repack -fa on"),
    llama("long", "--no-repack -fa off"),
    llama("crowd", "--repack"),
    llama("crowd", "--no-repack"),
    llama("agents", "--no-repack"),
    # Each slot computes the system prompt for itself, so fewer slots trade batching for less prefill.
    llama("agents", "--no-repack", slots="-np 2 -c 2560"),
    llama("stall", "--no-repack -b 2048 -ub 512"),
    llama("stall", "--no-repack -b 64 -ub 64"),
]

# OpenVINO GenAI does not read BF16 from a GGUF file.
TYPES = [
    ours(["single", "crowd"], engines.tickwise(), type="Q8_0"),
    llama("single", "", "Q8_0"),
    llama("crowd", "", "Q8_0"),
    openvino(["single", "crowd"], 5120, "Q8_0"),
    ours(["single", "crowd"], engines.tickwise(), type="BF16"),
    llama("single", "", "BF16"),
    llama("crowd", "", "BF16"),
]

AVX2 = [
    ours(["single", "crowd"], engines.tickwise("avx2"), "TICKWISE_ISA=avx2"),
    *(llama(name, flags, avx2=True) for name in ["single", "crowd"] for flags in ["--repack", "--no-repack"]),
]

KL = [ours(["text"], engines.tickwise_kl), Configuration(LLAMA, "--no-repack", ["text"], engines.llama_kl)]

FEATURES = [
    ours(["edit", "prose"], features.speculation, "--speculate"),
    ours(["restart"], features.restart, "--cache-dir"),
    ours(["start"], features.start),
]

# The smaller the model, the more everything else shows.
GROWING = ["10× streams", "10× context", "10× prompt", "10× prompt, attention"]
SCALING = [
    Configuration(OURS, "--speculate off", ["64 streams"], scaling.step_shares, "Q8_0", "135M"),
    Configuration(OURS, "--speculate off", GROWING, scaling.growth, "Q8_0", "135M"),
]

SUITES = {
    "main": Suite("The five workloads", 3, MAIN),
    "types": Suite("Other weight types", 1, TYPES),
    "avx2": Suite("Both held to AVX2", 1, AVX2),
    "features": Suite("Speculation, the disk cache and the start", 3, FEATURES),
    "scaling": Suite("Overhead and growth", 3, SCALING),
    "kl": Suite("Error against the BF16 model, on 16,384 tokens of prose and code", 1, KL),
}
