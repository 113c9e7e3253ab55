"""How each engine is put through the workloads. A method takes a model and workloads, and yields a reading of each."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import peers
import texts
from processes import Failure, Server, lines_of, output_of, peak_memory_gb, serving
from results import Reading

Method = Callable[[peers.Model, Sequence[str]], Iterator[Reading]]

KL_CHUNKS = 32  # Of 512 tokens.

# No figure of the tables, and OpenVINO's driver does not take it.
UNUSED_FIGURES = {"median_first_token_s"}


def threads() -> int:
    """The physical cores that this process may use. Every engine gets as many threads."""
    folders = (Path(f"/sys/devices/system/cpu/cpu{cpu}/topology") for cpu in peers.CPUS)
    return len({(folder / "thread_siblings_list").read_text() for folder in folders})


def bench(target: Sequence[object], workloads: Sequence[str], env: Mapping[str, str] = {}) -> list[Reading]:
    flags = ["--workloads", ",".join(workloads), "--rounds", 1, "--json"]
    report = json.loads(output_of([peers.TICKWISE, "bench", *flags, *target], env))
    readings = {name: Reading(name, machine=report.get("machine", {})) for name in workloads}
    for figure in report["figures"]:
        if figure["name"] not in UNUSED_FIGURES:
            readings[figure["workload"]].figures[figure["name"]] = figure["median"]
            if "share_of_limit" in figure:
                readings[figure["workload"]].shares[figure["name"]] = figure["share_of_limit"]
    return list(readings.values())


def tickwise(isa: str = "") -> Method:
    def measure(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
        yield from bench([model.file(), "--threads", threads()], workloads, {"TICKWISE_ISA": isa} if isa else {})

    return measure


def tickwise_memory(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    """Of a server by itself. The short warm-up leaves no cached prompt to be counted."""
    with serving([peers.TICKWISE, "serve", model.file(), "--threads", threads(), "--speculate", "off"]) as server:
        bench(["--url", server.url, "--warm-up", 16], workloads)
        yield Reading("single", {"peak_memory_gb": peak_memory_gb(server.pid)})


@contextmanager
def llama_server(model: peers.Model, flags: str, avx2: bool = False) -> Iterator[Server]:
    program = peers.llama_program("llama-server")
    # No workload comes back to a prompt that has left its slot, so copying it to --cache-ram only costs time.
    common = ["--model", model.file(), "--threads", threads(), "--cache-ram", 0, "--fit", "off", "--no-ui"]
    libraries = str(peers.llama_avx2_libraries() if avx2 else program.parent)
    with serving([program, *common, *flags.split()], {"LD_LIBRARY_PATH": libraries}) as server:
        if f"{libraries}/libggml-cpu" not in Path(f"/proc/{server.pid}/maps").read_text():
            raise Failure("llama-server loaded another build's CPU library")
        yield server


def llama(flags: str, avx2: bool = False) -> Method:
    def measure(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
        with llama_server(model, flags, avx2) as server:
            # Only `single` is short enough for the first touch of the compute buffers to show.
            warm_up = 512 if "single" in workloads else 16
            for reading in bench(["--url", server.url, "--warm-up", warm_up], workloads):
                if reading.workload == "single":
                    reading.figures["peak_memory_gb"] = peak_memory_gb(server.pid)
                yield reading

    return measure


def openvino(kv_tokens: int) -> Method:
    def measure(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
        driver = Path(__file__).with_name("openvino_load.py")
        # CI=true turns the package's usage reports off.
        for line in lines_of([peers.python(), driver, model.file(), threads(), kv_tokens, *workloads], {"CI": "true"}):
            if line.startswith("{"):
                yield Reading(**json.loads(line))

    return measure


def tickwise_kl(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    reference = peers.Model(model.name, "BF16").file()
    flags = ["--text", texts.corpus(), "--chunks", KL_CHUNKS, "--reference", reference, "--threads", threads()]
    report = json.loads(output_of([peers.TICKWISE, "perplexity", model.file(), *flags, "--json"]))
    if report["chunks"] != KL_CHUNKS:
        raise Failure(f"the text has only {report['chunks']} chunks")
    yield Reading("text", {name: report[name]["mean"] for name in ["kl_divergence", "perplexity"]})


def llama_kl(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    with tempfile.TemporaryDirectory(dir=peers.FOLDER) as scratch:
        # Without --no-escape it would turn each "\n" in the code into a line break, and score another text.
        command = [peers.llama_program("llama-perplexity"), "--file", texts.corpus(), "--no-escape", "--no-repack"]
        flags = [
            "--chunks",
            KL_CHUNKS,
            "-c",
            512,
            "-b",
            512,
            "-t",
            threads(),
            "--kl-divergence-base",
            f"{scratch}/base",
        ]
        output_of([*command, *flags, "--model", peers.Model(model.name, "BF16").file()])
        output = output_of([*command, *flags, "--model", model.file(), "--kl-divergence"])
    means = dict(re.findall(r"^Mean +(KLD|PPL\(Q\)) *: *(\S+)", output, re.MULTILINE))
    if len(means) != 2:
        raise Failure("llama-perplexity printed no means")
    yield Reading("text", {"kl_divergence": float(means["KLD"]), "perplexity": float(means["PPL(Q)"])})
