"""Builds ggml with one GPU back end in the cache folder, once for all checkouts. Prints its folder."""

import argparse
import fcntl
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import llama_cpp_source
from folders import CACHE
from licences import unpack_licences
from pip_download import download
from xgrammar_library import default_jobs

# Back ends are modules that load at run time, so a missing driver is an error that can be reported.
OPTIONS = {
    "CMAKE_BUILD_TYPE": "Release",
    "CMAKE_C_FLAGS_RELEASE": "-O2 -DNDEBUG",
    "CMAKE_CXX_FLAGS_RELEASE": "-O2 -DNDEBUG",
    "CMAKE_INSTALL_BINDIR": "lib",
    "CMAKE_INSTALL_LIBDIR": "lib",
    "CMAKE_INSTALL_RPATH": "$ORIGIN",
    "CMAKE_INSTALL_RPATH_USE_LINK_PATH": "ON",
    "BUILD_SHARED_LIBS": "ON",
    "GGML_BACKEND_DL": "ON",
    "GGML_ALL_WARNINGS": "OFF",
    "GGML_CCACHE": "OFF",
    "GGML_CPU_REPACK": "OFF",
    "GGML_NATIVE": "OFF",
    "GGML_OPENMP": "OFF",
}
# ggml's own CPU back end serves only the tests, which use the Vulkan build.
KIND_OPTIONS = {
    "vulkan": {"GGML_VULKAN": "ON"},
    "cuda": {
        "GGML_CPU": "OFF",
        "GGML_CUDA": "ON",
        "GGML_CUDA_FA_QUANTS": "f16-f16;q8_0-q8_0",
        "GGML_CUDA_GRAPHS": "ON",
        "GGML_CUDA_NCCL": "OFF",
    },
}
# ggml does not compile with Debian 12's Vulkan headers, so those of Debian 13 are unpacked. They suit any processor.
HEADERS_VERSION = 309
HEADERS_PACKAGE = "pool/main/v/vulkan-loader/libvulkan-dev_1.4.309.0-1_amd64.deb"
HEADERS_SHA256 = "8d329d465e16168afff58b1bd0dd6db46aac2cc3f56054a481b25a04e90b345a"
# A toolkit that was installed in parts may lack nvml.h, which NVIDIA also publishes by itself.
NVML = "nvidia-nvml-dev==13.0.87 --hash=sha256:082871368275cf6620fc900f55d8eaf2563b263a38a00a5168e9650bce963ba1"


def output_of(*command: str) -> str:
    """Empty if the program is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.stdout if result.returncode == 0 else ""


def vulkan_headers(scratch: Path) -> Path:
    system = Path(os.environ.get("VULKAN_SDK") or "/usr") / "include"
    core = system / "vulkan/vulkan_core.h"
    version = re.search(r"#define VK_HEADER_VERSION (\d+)", core.read_text()) if core.exists() else None
    if version and int(version[1]) >= HEADERS_VERSION:
        return system
    package = scratch / "headers.deb"
    for mirror in sorted(set(output_of("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian").split())):
        arguments = ["download-file", mirror + HEADERS_PACKAGE, str(package), f"SHA256:{HEADERS_SHA256}"]
        if subprocess.run(["/usr/lib/apt/apt-helper", "-qq", *arguments], stdout=2, check=False).returncode == 0:
            subprocess.run(["dpkg-deb", "--extract", package, scratch / "headers"], check=True)
            return scratch / "headers/usr/include"
    sys.exit(
        f"ggml needs Vulkan's headers of version 1.4.{HEADERS_VERSION} or later. "
        "Set VULKAN_SDK to a folder that has them under include, or on Debian run `apt-get update`."
    )


def supply_nvml_header(include: Path) -> None:
    if output_of("nvcc", "--preprocess", "--x=cu", "--pre-include=nvml.h", os.devnull):
        return
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        package = download(NVML, Path(scratch), "--platform=manylinux2014_x86_64")
        with zipfile.ZipFile(package) as wheel:
            (include / "nvml.h").write_bytes(wheel.read("nvidia/cu13/include/nvml.h"))


def options_of(kind: str) -> dict[str, str]:
    options = OPTIONS | KIND_OPTIONS[kind]
    if kind == "cuda":
        # Each architecture is a whole compilation. With no card here, ggml picks all the common ones.
        cards = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").replace(".", "").split()
        if architectures := os.environ.get("CUDAARCHS") or ";".join(sorted(set(cards))):
            options["CMAKE_CUDA_ARCHITECTURES"] = architectures
        options["CMAKE_CUDA_FLAGS"] = os.environ.get("CUDAFLAGS", "")
    return options


def build(kind: str, options: dict[str, str], destination: Path) -> None:
    print(f"Building ggml for {kind} into {destination}, which takes many minutes, once", file=sys.stderr)
    # It outlives a failure, so that the next attempt goes on from there.
    scratch = destination.with_name(destination.name + ".partial")
    llama_cpp_source.unpack("ggml", scratch / "ggml")
    # Built by itself, ggml wants files that the source distribution lacks.
    project = "cmake_minimum_required(VERSION 3.25)\nproject(outer C CXX)\nadd_subdirectory(ggml)\n"
    (scratch / "CMakeLists.txt").write_text(project)
    if kind == "vulkan":
        options = options | {"Vulkan_INCLUDE_DIR": str(vulkan_headers(scratch))}
    else:
        supply_nvml_header(scratch / "ggml/include")
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    folder, result = str(scratch / "build"), str(scratch / "result")
    for arguments in (
        ["-S", str(scratch), "-B", folder, "-G", "Ninja", "--log-level=WARNING", *definitions],
        ["--build", folder, "--parallel", str(default_jobs())],
        ["--install", folder, "--prefix", result],
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=2)
    Path(result).rename(destination)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KIND_OPTIONS)
    kind = parser.parse_args().kind
    # A newer shader compiler turns on more of ggml's kernels.
    compiler = "glslc" if kind == "vulkan" else "nvcc"
    version = output_of(compiler, "--version")
    if not version:
        sys.exit(f"GPU={kind} needs {compiler}, of {'the package glslc' if kind == 'vulkan' else 'the CUDA toolkit'}")
    options = options_of(kind)
    recipe = hashlib.sha256(repr([llama_cpp_source.SHA256, options, version, platform.machine()]).encode()).hexdigest()
    folder = CACHE / f"ggml-{kind}-{recipe[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"ggml-{kind}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            build(kind, options, folder)
        unpack_licences(llama_cpp_source.archive, {"vendor/llama.cpp/LICENSE": "ggml"}, folder)
    print(folder)
