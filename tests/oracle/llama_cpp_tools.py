"""Finds llama.cpp's source folder, with llama-quantize built in build/bin, by $LLAMA_CPP."""

import os
import sys
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


def llama_cpp_folder() -> Path:
    folder = Path(os.environ.get("LLAMA_CPP", "")).resolve()
    if not (folder / "convert_hf_to_gguf.py").exists() or not (folder / "build/bin/llama-quantize").exists():
        sys.exit("Set LLAMA_CPP to llama.cpp's source folder, with llama-quantize built in build/bin.")
    # The converter needs the gguf package of its own release.
    sys.path[:0] = [str(folder), str(folder / "gguf-py")]
    return folder
