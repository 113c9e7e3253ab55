"""Where the scripts keep things."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tickwise"


def debian_program(name: str) -> Path:
    """`prometheus` or `promtool`, where packages.sh unpacks it, or else on the PATH."""
    unpacked = CACHE / "debian/prometheus/usr/bin" / name
    if program := unpacked if unpacked.exists() else shutil.which(name):
        return Path(program)
    raise FileNotFoundError(f"{name} is missing: run `scripts/packages.sh fleet`")
