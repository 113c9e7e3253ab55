"""Runs a tool that is too large for the tests' own environment."""

import os
import subprocess
from pathlib import Path

from harness import ROOT, cache_folder, neutral_environment

# The tools are given local files, and have no business with the hub.
OFFLINE = dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"), "1") | {
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


def install(name: str) -> Path:
    """The program `name`, from requirements/NAME.txt."""
    folder = cache_folder() / f"{name}-venv"
    command: list[str | Path] = [ROOT / "scripts/venv.sh", folder, f"requirements/{name}.txt"]
    subprocess.run(command, env=os.environ | {"PIP_COMPILE": "false"}, check=True)
    return folder / "bin" / name


def run(program: Path, *arguments: object, scratch: Path) -> None:
    """It gets no API key and no telemetry settings of ours, and keeps its caches in `scratch`."""
    inherited = {name: value for name, value in neutral_environment().items() if not name.startswith("OPENAI_")}
    environment = inherited | OFFLINE | {"HF_HOME": str(scratch / "huggingface")}
    subprocess.run([program, *map(str, arguments)], cwd=ROOT, env=environment, check=True)
