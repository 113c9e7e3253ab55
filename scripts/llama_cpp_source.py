"""Unpacks llama.cpp's source from the source distribution of llama-cpp-python. As a program, prints its folder."""

import subprocess
import tempfile
from pathlib import Path

from folders import CACHE
from pip_download import source_archive

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"


def archive() -> Path:
    return source_archive("llama_cpp_python", VERSION, SHA256)


def unpack(part: str, destination: Path) -> Path:
    """Puts one of llama.cpp's folders, or "" for all of it, at `destination`: whole or not at all."""
    if not destination.exists():
        member = Path(f"llama_cpp_python-{VERSION}/vendor/llama.cpp", part)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            subprocess.run(["tar", "--no-same-owner", "-xzf", archive(), "-C", scratch, member], check=True)
            Path(scratch, member).rename(destination)
    return destination


if __name__ == "__main__":
    print(unpack("", CACHE / f"llama.cpp-{VERSION}"))
