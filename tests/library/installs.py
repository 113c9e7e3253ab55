"""What a user does outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

from harness import PATIENCE, ROOT, RunningServer, downloaded, neutral_environment, smollm

QUESTION = "What is the capital of France?"
HUB_MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]


def user_environment(extra=None):
    inherited = {name: value for name, value in neutral_environment().items() if name != "PYTHONPATH"}
    return inherited | {"HF_HUB_OFFLINE": "1"} | {name: str(value) for name, value in (extra or {}).items()}


def run(*command, cwd="/", env=None, status=0, timeout=PATIENCE):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=user_environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def fresh_venv(folder, *requirement, **options):
    """Returns its `bin`."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", folder / "bin/python"]
    run(*pip, "install", *requirement, **options)
    return folder / "bin"


def check_serves_and_generates(programs):
    server = RunningServer(smollm(), "--kv-tokens", 8192, binary=programs / "tickwise")
    try:
        body = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "max_tokens": 64}
        served = server.post("/v1/chat/completions", body).json["choices"][0]["message"]["content"]
    finally:
        server.stop()
    assert "Paris" in served
    example = run(programs / "python", ROOT / "examples/chat.py", smollm(), QUESTION, "What is 2 + 2?")
    assert f"{QUESTION}\n{served}\n" in example.stdout and "2/2" in example.stderr


def code_blocks(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    return blocks


def link_hub_models(folder: Path):
    """A folder of that name wins over the hub, so the pages' code runs as it is written."""
    for name in HUB_MODELS:
        (folder / name).parent.mkdir()
        os.symlink(downloaded(Path(name).name), folder / name)
