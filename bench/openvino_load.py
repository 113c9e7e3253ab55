"""The workloads of src/client/workloads.cpp, less `stall`, on OpenVINO GenAI, whose package has no server.

Usage: openvino_load.py MODEL THREADS KV_TOKENS WORKLOAD... Prints one reading a line.
"""

import json
import random
import sys
import time
from collections.abc import Callable

import numpy
import openvino
import openvino_genai
from processes import peak_memory_gb

BLOCK_TOKENS = 32  # Of its KV cache on a CPU.


def fresh_tokens(count: int) -> list[int]:
    return random.choices(range(1000, 30000), k=count)


class Driver:
    def __init__(self, model: str, threads: int, kv_tokens: int) -> None:
        scheduler = openvino_genai.SchedulerConfig()
        scheduler.num_kv_blocks = kv_tokens // BLOCK_TOKENS
        scheduler.max_num_batched_tokens = 512
        scheduler.enable_prefix_caching = True
        properties = {"INFERENCE_NUM_THREADS": threads}
        self.pipeline = openvino_genai.ContinuousBatchingPipeline(model, scheduler, "CPU", properties)
        self.submitted = 0

    def generate(self, prompts: list[list[int]], tokens: int) -> list[float]:
        """Answers them all at once. Gives the seconds to the end of each step, from the first that has a token."""
        settings = openvino_genai.GenerationConfig(max_new_tokens=tokens, ignore_eos=True)
        began = time.monotonic()
        handles = []
        for prompt in prompts:
            self.submitted += 1
            ids = openvino.Tensor(numpy.array([prompt], dtype=numpy.int64))
            handles.append(self.pipeline.add_request(self.submitted, ids, settings))
        steps: list[float] = []
        while self.pipeline.has_non_finished_requests():
            self.pipeline.step()
            if steps or handles[0].can_read():
                steps.append(time.monotonic() - began)
        counts = {len(handle.read_all()[0].generated_ids) for handle in handles}
        if counts != {tokens}:
            sys.exit(f"{counts} tokens came instead of {tokens}")
        return steps

    def alone(self, prompt_tokens: int, tokens: int) -> dict[str, float]:
        first, *_, last = self.generate([fresh_tokens(prompt_tokens)], tokens)
        return {"prefill_tok_s": prompt_tokens / first, "decode_tok_s": (tokens - 1) / (last - first)}

    def single(self) -> dict[str, float]:
        return self.alone(512, 64) | {"peak_memory_gb": peak_memory_gb("self")}

    def long(self) -> dict[str, float]:
        return self.alone(4096, 32)

    def crowd(self) -> dict[str, float]:
        prompts = [fresh_tokens(128) for _ in range(16)]
        return {"output_tok_s": len(prompts) * 128 / self.generate(prompts, 128)[-1]}

    def agents(self) -> dict[str, float]:
        system = fresh_tokens(1024)
        own = [fresh_tokens(3 * 64) for _ in range(8)]
        turns = (self.generate([system + tokens[: 64 * turn] for tokens in own], 32) for turn in (1, 2, 3))
        return {"total_s": sum(steps[-1] for steps in turns)}


def main(model: str, threads: str, kv_tokens: str, *workloads: str) -> None:
    driver = Driver(model, int(threads), int(kv_tokens))
    driver.alone(512, 8)
    for name in workloads:
        measure: Callable[[], dict[str, float]] = getattr(driver, name)
        print(json.dumps({"workload": name, "figures": measure()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
