"""Fills the folder of downloaded test data. What is there already needs no network."""

from pathlib import Path

from folders import CACHE
from huggingface_hub import snapshot_download
from llama_cpp_source import unpack

TEST_DATA = CACHE / "test-data"
TOKENIZER = ["config.json", "tokenizer.json", "tokenizer_config.json"]
MODEL = [*TOKENIZER, "generation_config.json", "merges.txt", "model.safetensors", "vocab.json"]
REPOSITORIES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": [*MODEL, "special_tokens_map.json"],
    "openai-community/gpt2": MODEL,
    "sentence-transformers/all-MiniLM-L6-v2": [*TOKENIZER, "special_tokens_map.json"],
    "FacebookAI/xlm-roberta-base": TOKENIZER,
}


def fetch(repository: str, files: list[str]) -> None:
    link = TEST_DATA / Path(repository).name
    if all((link / name).exists() for name in files):
        return
    print(f"Downloading {repository}")
    snapshot = snapshot_download(repository, allow_patterns=files)
    TEST_DATA.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(snapshot)


if __name__ == "__main__":
    for repository, files in REPOSITORIES.items():
        fetch(repository, files)
    unpack("models", TEST_DATA / "llama.cpp/models")
