"""Runs clang-tidy on these sources in parallel, in the build's bundles, skipping what passed before in this form."""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import nanobind  # type: ignore[import-untyped]
from folders import CACHE, ROOT

# One empty file for each clean run, named by its fingerprint.
PASSED = CACHE / "clang-tidy"
# The folders of build/bundles, and where their members lie (cmake/Bundles.cmake).
BUNDLE_ROOTS = {"src": ROOT / "src", "unit": ROOT / "tests/unit"}


@dataclass(frozen=True)
class Compilation:
    compiler: str
    flags: tuple[str, ...]
    file: Path
    sources: tuple[Path, ...]  # The members of a bundle, else the file itself.


def sources_of(file: Path, bundles: Path) -> tuple[Path, ...]:
    if not file.is_relative_to(bundles):
        return (file,)
    root = BUNDLE_ROOTS[file.relative_to(bundles).parts[0]]
    return tuple(root / name for name in re.findall(r'"(.+)"', file.read_text()))


def read_compilations(build: Path) -> dict[Path, Compilation]:
    """By source."""
    compilations: dict[Path, Compilation] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        file = Path(entry["file"]).resolve()
        sources = sources_of(file, build / "bundles")
        # Once the sources are joined elsewhere, they still find the headers beside them.
        flags = (*words[1 : words.index("-o")], f"-iquote{sources[0].parent}")
        compilation = Compilation(words[0], flags, file, sources)
        compilations |= dict.fromkeys(compilation.sources, compilation)
    return compilations


def outside_build(source: Path, support: Compilation) -> Compilation:
    """A source that the build leaves out, such as a fuzz target or an example, is read as the tests' support is."""
    if source.suffix == ".c":
        return Compilation("cc", ("-std=c99", f"-I{ROOT}/include"), source, (source,))
    flags = support.flags
    if source.is_relative_to(ROOT / "python"):
        flags += (f"-isystem{nanobind.include_dir()}", f"-isystem{sysconfig.get_path('include')}")
    return Compilation(support.compiler, flags, source, (source,))


def run(*command: str | Path) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)


def join_sources(compilation: Compilation) -> tuple[Path, list[str]]:
    """A file with the text of all sources, since some checks pass over included files, and each line's own place."""
    if compilation.sources == (compilation.file,):
        return compilation.file, []
    lines, places = [], []
    for source in compilation.sources:
        for number, line in enumerate(source.read_text().removesuffix("\n").split("\n"), 1):
            lines.append(line + "\n")
            places.append(f"{source}:{number}")
    joined = compilation.file.with_suffix(".joined.cpp")
    joined.write_text("".join(lines))
    return joined, places


def fingerprint(file: Path, compilation: Compilation, version: bytes) -> str:
    """Covers all that a verdict depends on, but not the checkout's place."""
    # Unlike plain -E, this keeps the macros and comments (NOLINT) that clang-tidy reads.
    text = run(compilation.compiler, *compilation.flags, "-E", "-fdirectives-only", file).stdout
    config = run("clang-tidy", "--dump-config", file, "--").stdout
    settings = [line for line in config.splitlines() if not line.startswith(b"User:")]
    parts = [version, *sorted(settings), shlex.join(compilation.flags).encode(), file.read_bytes(), text]
    return hashlib.sha256(b"\0".join(parts).replace(bytes(ROOT) + b"/", b"")).hexdigest()


def check(compilation: Compilation, version: bytes) -> str:
    file, places = join_sources(compilation)
    record = PASSED / fingerprint(file, compilation, version)
    if record.exists():
        return "unchanged"
    result = run("clang-tidy", "--quiet", file, "--", *compilation.flags, "-Wno-unknown-warning-option")
    if result.returncode != 0:
        report = result.stdout.decode(errors="replace")
        if places:
            report = re.sub(re.escape(str(file)) + r":(\d+)", lambda found: places[int(found[1]) - 1], report)
        print(report, flush=True)
        return "failed"
    # A source may have been edited while it was checked.
    if record.name == fingerprint(file, compilation, version):
        record.touch()
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="holds compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()

    compilations = read_compilations(arguments.build.resolve())
    support = compilations[ROOT / "tests/unit/support/files.cpp"]
    wanted = dict.fromkeys(
        compilations.get(source) or outside_build(source, support) for source in map(Path.resolve, arguments.sources)
    )
    version = run("clang-tidy", "--version").stdout.split(b"Host CPU")[0]
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda compilation: check(compilation, version), wanted))
    print(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("passed", "unchanged", "failed")))
    return int("failed" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
