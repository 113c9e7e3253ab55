"""Fails unless lm-eval scores a multiple-choice task through Tickwise as it does with transformers in float32."""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import outside_tool
from harness import ROOT, RunningServer, smollm

TASKS = ROOT / "tests/fixtures/lm_eval"
TASK = "everyday"
METRICS = ("acc", "acc_norm")
# Of one answer's log-likelihood. Some instruction sets round activations to BF16. An answer that is scored one token
# out of place is off by several units.
TOLERANCE = 0.15


@dataclass
class Scores:
    log_likelihoods: list[float]  # Of each answer to each question.
    marks: dict[str, list[float]]  # By metric, for each question.


def evaluate(program: Path, back_end: str, settings: str, *flags: str) -> Scores:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        task = ["--tasks", TASK, "--include_path", TASKS, "--log_samples", "--output_path", scratch / "results"]
        model = ["--model", back_end, "--model_args", settings, "--batch_size", 8, *flags]
        outside_tool.run(program, "run", *model, *task, scratch=scratch)
        [file] = (scratch / "results").rglob(f"samples_{TASK}_*.jsonl")
        samples = sorted(map(json.loads, file.read_text().splitlines()), key=lambda sample: sample["doc_id"])
    return Scores(
        [float(answer[0]) for sample in samples for answer in sample["filtered_resps"]],
        {metric: [sample[metric] for sample in samples] for metric in METRICS},
    )


def main() -> None:
    program = outside_tool.install("lm-eval")
    server = RunningServer(smollm(), "--kv-tokens", 4096)
    try:
        settings = f"base_url={server.url}/v1/completions,model=any,tokenizer_backend=huggingface,tokenizer={smollm()}"
        ours = evaluate(program, "local-completions", settings)
    finally:
        server.stop()
    theirs = evaluate(program, "hf", f"pretrained={smollm()},dtype=float32", "--device", "cpu")

    gaps = [abs(a - b) for a, b in zip(ours.log_likelihoods, theirs.log_likelihoods, strict=True)]
    print(f"{len(gaps)} log-likelihoods differ by {sum(gaps) / len(gaps):.4f} on average and {max(gaps):.4f} at most")
    for metric, marks in ours.marks.items():
        print(f"{metric}: {sum(marks):.0f} of {len(marks)} through Tickwise, {sum(theirs.marks[metric]):.0f} with hf")
    if not all(gap <= TOLERANCE for gap in gaps):
        sys.exit(f"A log-likelihood differs by more than {TOLERANCE}")
    if ours.marks != theirs.marks:
        sys.exit("The two back ends answer a question differently")


if __name__ == "__main__":
    main()
