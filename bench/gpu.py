"""Runs `tickwise bench` on one GPU, and after each workload the same against a llama-server, if one is given."""

import argparse
import sys
from pathlib import Path

from folders import CACHE
from processes import Failure, output_of, serving
from suites import SLOTS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("program", type=Path, help="a tickwise that was built for the GPU")
    add("device", help="such as vulkan:0")
    add("--model", default=str(CACHE / "test-data/SmolLM2-135M-Instruct"), help="(SmolLM2-135M-Instruct)")
    add("--workloads", nargs="+", choices=list(SLOTS), default=["single", "long", "crowd"])
    add("--rounds", type=int, default=3)
    add("--llama-server", type=Path, help="llama.cpp's server, built for the same GPU; the model must be a GGUF file")
    arguments = parser.parse_args()
    if arguments.llama_server and not arguments.model.endswith(".gguf"):
        parser.error("--llama-server needs a GGUF file as the model")
    return arguments


def measure(arguments: argparse.Namespace, workload: str) -> None:
    """One engine at a time, so that each has all of the GPU's memory."""
    bench = [arguments.program, "bench", "--workloads", workload, "--rounds", arguments.rounds]
    print(f"== {workload}: Tickwise on {arguments.device}", flush=True)
    print(output_of([*bench, arguments.model, "--device", arguments.device]), flush=True)
    if not arguments.llama_server:
        return
    print(f"== {workload}: {arguments.llama_server}", flush=True)
    # llama.cpp calls vulkan:0 Vulkan0, and cuda:0 CUDA0.
    device = arguments.device.replace("vulkan:", "Vulkan").replace("cuda:", "CUDA")
    flags = ["--model", arguments.model, "--device", device, "-ngl", 999, "--cache-ram", 0, *SLOTS[workload].split()]
    with serving([arguments.llama_server, *flags]) as server:
        print(output_of([*bench, "--url", server.url]), flush=True)


def main() -> None:
    arguments = parse_arguments()
    try:
        for workload in arguments.workloads:
            measure(arguments, workload)
    except (Failure, OSError) as failure:
        sys.exit(f"gpu-check: {failure}")


if __name__ == "__main__":
    main()
