"""Finds llama.cpp's source folder, with llama-quantize built in build/bin: the first argument, or else $LLAMA_CPP."""

import os
import sys
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


def llama_cpp_folder() -> Path:
    given = sys.argv[1] if len(sys.argv) > 1 else os.environ.get("LLAMA_CPP", "")
    folder = Path(given).resolve()
    if not (folder / "convert_hf_to_gguf.py").exists() or not (folder / "build/bin/llama-quantize").exists():
        sys.exit("Set LLAMA_CPP to llama.cpp's source folder, with llama-quantize built in build/bin.")
    # The converter needs the gguf package of its own release.
    sys.path[:0] = [str(folder), str(folder / "gguf-py")]
    return folder
