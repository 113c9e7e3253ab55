"""Fails unless AIPerf streams from both of OpenAI's text endpoints without an error, and counts as the server does."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import outside_tool
from harness import RunningServer, smollm

REQUESTS = 12
OUTPUT_TOKENS = 16
TOKENIZER = "local/tokenizer"


def offer_tokenizer(hub: Path) -> None:
    """Offline, AIPerf takes a tokenizer only from a Hugging Face cache."""
    repository = hub / f"models--{TOKENIZER.replace('/', '--')}"
    revision = "0" * 40
    for folder in "refs", "snapshots":
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(revision)
    (repository / "snapshots" / revision).symlink_to(smollm())


def profile(program: Path, server: RunningServer, endpoint: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        offer_tokenizer(scratch / "huggingface/hub")
        flags = {
            "url": server.url,
            "model": "any",
            "endpoint-type": endpoint,
            "tokenizer": TOKENIZER,
            "concurrency": 4,
            "request-count": REQUESTS,
            "isl": 64,
            "osl": OUTPUT_TOKENS,
            "extra-inputs": "ignore_eos:true",
            "random-seed": 1,
            "workers-max": 1,
            "record-processors": 1,
            "ui": "none",
            "artifact-dir": scratch / "results",
        }
        # By default it would look for GPU exporters on other ports.
        switches = ["--streaming", "--use-server-token-count", "--no-gpu-telemetry"]
        words = [word for name, value in flags.items() for word in (f"--{name}", value)]
        outside_tool.run(program, "profile", *words, *switches, scratch=scratch)
        return json.loads((scratch / "results/profile_export_aiperf.json").read_text())


def main() -> None:
    program = outside_tool.install("aiperf")
    server = RunningServer(smollm(), "--quantize", "q8_0", "--kv-tokens", 4096)
    try:
        reports = {endpoint: profile(program, server, endpoint) for endpoint in ("chat", "completions")}
        outcomes = [receipt["outcome"] for receipt in server.get("/requests").json["requests"]]
    finally:
        server.stop()
    for endpoint, report in reports.items():
        if report["error_summary"]:
            sys.exit(f"{endpoint}: {report['error_summary']}")
        answers = report["request_count"]["avg"]
        lengths = report["output_sequence_length"]
        print(f"{endpoint}: {answers:.0f} answers of {lengths['min']:.0f} to {lengths['max']:.0f} tokens, no errors")
        if (answers, lengths["min"], lengths["max"]) != (REQUESTS, OUTPUT_TOKENS, OUTPUT_TOKENS):
            sys.exit(f"{endpoint}: expected {REQUESTS} answers of {OUTPUT_TOKENS} tokens")
    if outcomes != ["OK"] * REQUESTS * len(reports):
        sys.exit(f"The server's receipts say {outcomes}")


if __name__ == "__main__":
    main()
