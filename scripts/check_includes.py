"""Checks that each folder of src includes only the folders that src/CMakeLists.txt gives it. Usage: [ROOT]"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from folders import ROOT

PUBLIC = "include/tickwise"
ENGINE_HEADER = "tickwise/engine.h"


def declared_uses(root: Path) -> dict[str, list[str]]:
    calls = re.findall(
        r"^ *tickwise_folder\((\S+)(?: OBJECT)?([^)]*)\)", (root / "src/CMakeLists.txt").read_text(), re.MULTILINE
    )
    return {folder: rest.split("LIBRARIES")[0].split()[1:] for folder, rest in calls}


def reachable(folder: str, uses: dict[str, list[str]]) -> set[str]:
    """Whoever uses the engine gets its public header, and none of the folders behind it."""
    found = {folder, "base"} | ({ENGINE_HEADER} if folder == "engine" else set())
    for used in uses[folder]:
        found |= {ENGINE_HEADER} if used == "engine" else reachable(used, uses)
    return found


def faults(root: Path) -> Iterator[str]:
    uses = declared_uses(root)

    def folder_of(name: str) -> str | None:
        return next((folder for folder in uses if name.startswith(folder + "/")), None)

    for path in sorted([*(root / "src").rglob("*.*"), *(root / PUBLIC).rglob("*.h")]):
        if path.suffix not in (".h", ".cpp", ".inc"):
            continue
        shown = path.relative_to(root).as_posix()
        owner = PUBLIC if shown.startswith(PUBLIC) else folder_of(shown.removeprefix("src/"))
        if owner is None:
            yield f"{shown}: src/CMakeLists.txt does not list its folder"
            continue
        allowed = {ENGINE_HEADER} if owner == PUBLIC else reachable(owner, uses)
        for number, line in enumerate(path.read_text().splitlines(), 1):
            include = re.match(r'\s*#\s*include\s*(["<])([^">]+)', line)
            if not include:
                continue
            bracket, name = include.groups()
            if name.startswith("tickwise/"):
                sound = name != ENGINE_HEADER or name in allowed
            else:
                sound = folder_of(name) in allowed or (bracket == "<" and folder_of(name) is None)
            if not sound or ".." in name:
                yield f"{shown}:{number}: {owner} may not include {name}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT)) or None)
