"""Sets up the peers and the model files in one folder. Each part is made when it is first needed, and then kept."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import llama_cpp_source
from folders import CACHE, ROOT

FOLDER = Path(os.environ.get("BENCH_DIR") or CACHE / "bench").resolve()
TICKWISE = Path(os.environ.get("TICKWISE_BINARY") or ROOT / "build/tickwise").resolve()
CPUS = os.sched_getaffinity(0)

PYTHON_PACKAGES = ["onnxruntime", "openvino_genai", "transformers"]
LLAMA_PROGRAMS = ["llama-server", "llama-quantize", "llama-perplexity"]
LLAMA_OFF = ["LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI", "LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES"]
AVX2_ONLY = ["-DGGML_NATIVE=OFF", *(f"-DGGML_{name}=ON" for name in ["AVX", "AVX2", "BMI2", "F16C", "FMA"])]


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True)


def python() -> Path:
    """The interpreter that has OpenVINO GenAI, ONNX Runtime and torch."""
    venv = FOLDER / "venv"
    if not all(any(venv.glob(f"lib/*/site-packages/{name}")) for name in PYTHON_PACKAGES):
        run(ROOT / "scripts/venv.sh", venv, ROOT / "requirements/bench.txt")
    return venv / "bin/python"


def llama_source() -> Path:
    return llama_cpp_source.unpack("", FOLDER / "llama.cpp")


def llama_build(name: str, flags: list[str], targets: list[str], products: list[str]) -> Path:
    build = llama_source() / name
    if not all((build / "bin" / product).exists() for product in products):
        flags = ["-DCMAKE_BUILD_TYPE=Release", *flags, *(f"-D{option}=OFF" for option in LLAMA_OFF)]
        run("cmake", "-S", llama_source(), "-B", build, "-G", "Ninja", *flags)
        run("cmake", "--build", build, "--parallel", len(CPUS), "--target", *targets)
    return build / "bin"


def llama_program(name: str) -> Path:
    return llama_build("build", ["-DGGML_NATIVE=ON"], LLAMA_PROGRAMS, LLAMA_PROGRAMS) / name


def llama_avx2_libraries() -> Path:
    """As LD_LIBRARY_PATH, this folder holds llama.cpp's programs to AVX2."""
    return llama_build("build-avx2", AVX2_ONLY, ["ggml-cpu"], ["libggml-cpu.so"])


MINILM = "all-MiniLM-L6-v2"
RANDOM = "random-"  # And a shape of random_gguf.py.


@dataclass(frozen=True)
class Model:
    name: str
    type: str

    def __str__(self) -> str:
        return f"{self.name} {self.type}"

    def file(self) -> Path:
        stem = f"{self.name}-Instruct" if self.name.startswith("SmolLM2") else self.name
        path = FOLDER / "models" / (f"{stem}.gguf" if self.type == "BF16" else f"{stem}-{self.type}.gguf")
        if path.exists():
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if self.name.startswith(RANDOM):
            writer = [python(), Path(__file__).with_name("random_gguf.py"), self.name.removeprefix(RANDOM), partial]
            run("env", f"PYTHONPATH={llama_source() / 'gguf-py'}", *writer)
        elif self.type == "BF16" or self.name == MINILM:
            owner = "sentence-transformers" if self.name == MINILM else "HuggingFaceTB"
            pulled = subprocess.check_output([TICKWISE, "pull", f"{owner}/{stem}"], text=True).strip()
            converter = llama_source() / "convert_hf_to_gguf.py"
            run(python(), converter, pulled, "--outtype", self.type.lower(), "--outfile", partial)
        else:
            run(llama_program("llama-quantize"), Model(self.name, "BF16").file(), partial, self.type)
        return partial.rename(path)
