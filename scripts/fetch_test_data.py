"""Fills the folder of downloaded test data. What is there already needs no network."""

from pathlib import Path

from folders import CACHE
from huggingface_hub import snapshot_download
from llama_cpp_source import unpack

TEST_DATA = CACHE / "test-data"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILES = [
    "config.json",
    "generation_config.json",
    "merges.txt",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
]


def fetch_model() -> None:
    link = TEST_DATA / Path(MODEL).name
    if all((link / name).exists() for name in MODEL_FILES):
        return
    print(f"Downloading {MODEL}")
    snapshot = snapshot_download(MODEL, allow_patterns=MODEL_FILES)
    TEST_DATA.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(snapshot)


if __name__ == "__main__":
    fetch_model()
    unpack("models", TEST_DATA / "llama.cpp/models")
