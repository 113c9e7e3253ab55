"""Runs clang-tidy on these sources in parallel, skipping each that passed before in the very same form."""

import argparse
import hashlib
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from folders import CACHE, ROOT

# One empty file for each clean run, named by its fingerprint.
PASSED = CACHE / "clang-tidy"


@dataclass(frozen=True)
class Compilation:
    compiler: str
    flags: list[str]


def read_compilations(build: Path) -> dict[Path, Compilation]:
    compilations = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        compilations[Path(entry["file"]).resolve()] = Compilation(words[0], words[1 : words.index("-o")])
    return compilations


def run(*command: str | Path) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)


def fingerprint(source: Path, compilation: Compilation, version: bytes) -> str:
    """Covers all that a verdict depends on, but not the checkout's place."""
    # Unlike plain -E, this keeps the macros and comments (NOLINT) that clang-tidy reads.
    text = run(compilation.compiler, *compilation.flags, "-E", "-fdirectives-only", source).stdout
    config = run("clang-tidy", "--dump-config", source, "--").stdout
    settings = [line for line in config.splitlines() if not line.startswith(b"User:")]
    parts = [version, *sorted(settings), shlex.join(compilation.flags).encode(), source.read_bytes(), text]
    return hashlib.sha256(b"\0".join(parts).replace(bytes(ROOT) + b"/", b"")).hexdigest()


def check(source: Path, compilation: Compilation, version: bytes) -> str:
    record = PASSED / fingerprint(source, compilation, version)
    if record.exists():
        return "unchanged"
    result = run("clang-tidy", "--quiet", source, "--", *compilation.flags, "-Wno-unknown-warning-option")
    if result.returncode != 0:
        print(result.stdout.decode(errors="replace"), flush=True)
        return "failed"
    # The source may have been edited while it was checked.
    if record.name == fingerprint(source, compilation, version):
        record.touch()
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="holds compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()

    compilations = read_compilations(arguments.build)
    # Sources that this build leaves out, such as the fuzz targets, are read as the tests' support code is.
    fallback = compilations[ROOT / "tests/unit/support/files.cpp"]
    version = run("clang-tidy", "--version").stdout.split(b"Host CPU")[0]
    PASSED.mkdir(parents=True, exist_ok=True)
    sources = [source.resolve() for source in arguments.sources]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda source: check(source, compilations.get(source, fallback), version), sources))
    print(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("passed", "unchanged", "failed")))
    return int("failed" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
