"""Embeds the texts of a JSON file with ONNX Runtime, in process, and prints the seconds and the first vector.

Usage: onnx_load.py THREADS TEXTS_IN_A_REQUEST FILE
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# A request's texts are sorted by length and run this many at a time, so that little is padding.
BATCH = 4


def main(threads: str, request_size: str, file: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.enable_padding()

    def embed(texts: list[str]) -> dict[str, Any]:
        vectors: dict[str, Any] = {}
        by_length = sorted(texts, key=len)
        for start in range(0, len(texts), BATCH):
            batch = by_length[start : start + BATCH]
            encoded = tokenizer.encode_batch(batch)
            ids, mask = numpy.array([e.ids for e in encoded]), numpy.array([e.attention_mask for e in encoded])
            rows = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            sums = numpy.einsum("btw,bt->bw", rows, mask.astype(numpy.float32))
            vectors.update(zip(batch, sums / numpy.linalg.norm(sums, axis=1, keepdims=True), strict=True))
        return vectors

    texts, size = json.loads(Path(file).read_text()), int(request_size)
    first = embed(texts[:size])[texts[0]]
    began = time.monotonic()
    for start in range(size, len(texts), size):
        embed(texts[start : start + size])
    print(json.dumps([time.monotonic() - began, first.tolist()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
