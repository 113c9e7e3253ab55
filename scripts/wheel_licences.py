"""Adds the licences of nanobind and of Debian's libraries to a repaired wheel. Usage: wheel_licences.py WHEEL"""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from auditwheel.wheeltools import InWheel  # type: ignore[import-untyped]
from licences import write_licence

# Compiled in, so the wheel has no file of theirs.
HEADERS = ["CLI/CLI.hpp", "protozero/pbf_writer.hpp"]
NANOBIND_FILES = {"LICENSE": "nanobind", "robin_map.h": "robin-map"}


def ask_dpkg(*arguments: str) -> str:
    if not shutil.which("dpkg-query"):
        return ""
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True, check=False).stdout


def packages_of(files: list[str]) -> dict[str, str]:
    """Those that a package has. auditwheel's own record misses the libraries that Debian lists under /lib."""
    lines = re.findall(r"^([a-z0-9.+-]+)\S*: (/.+)$", ask_dpkg("--search", *(f"*/{file}" for file in files)), re.M)
    return {file: package for package, path in lines for file in files if path.endswith(f"/{file}")}


def add_package(name: str, licences: Path) -> bool:
    """Whether the system has that package's licence."""
    file = Path("/usr/share/doc", name, "copyright")
    if not file.exists():
        return False
    write_licence(file, file.read_bytes(), licences / name)
    # It only points to the long texts.
    for common in re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", file.read_text(errors="replace")):
        if (text := Path(common)).is_file():
            write_licence(text, text.read_bytes(), licences / "common-licenses")
    return True


def add_licences(wheel: Path) -> list[str]:
    """Takes an unpacked wheel. Returns the files that it found no licence for."""
    licences = wheel / "tickwise/licenses"
    for file in metadata.files("nanobind") or []:
        if file.name in NANOBIND_FILES:
            write_licence(file, file.read_binary(), licences / NANOBIND_FILES[file.name])

    # auditwheel puts a hash into the name of each library that it copies.
    files = [re.sub(r"-[0-9a-f]{8}\.", ".", copy.name) for copy in wheel.glob("tickwise.libs/*")] + HEADERS
    packages = packages_of(files)
    if packages:
        versions = ask_dpkg("--show", "--showformat=${Package} ${Version}\n", *set(packages.values()))
        (licences / "packages.txt").write_text(versions)
    return [file for file in files if file not in packages or not add_package(packages[file], licences)]


if __name__ == "__main__":
    path = Path(sys.argv[1])
    with InWheel(path, path) as folder:
        if missing := add_licences(folder):
            print(f"Before you pass this wheel on, add the licences of: {', '.join(missing)}", file=sys.stderr)
