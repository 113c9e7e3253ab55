"""Measures how many texts a second an engine embeds. The first request is a warm-up."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import peers
import texts
from engines import Method, llama_server, threads
from features import serve_command
from processes import Failure, Server, output_of, serving
from results import Reading

REQUEST_TEXTS = 64
TEXTS = 9 * REQUEST_TEXTS

# Of the first text, from each engine so far. One that computes something else must not count.
first_vectors: list[list[float]] = []


def reading(seconds: float, vector: list[float]) -> Reading:
    for other in first_vectors:
        if (cosine := sum(a * b for a, b in zip(vector, other, strict=True))) < 0.99:
            raise Failure(f"its vector has a cosine of {cosine:.3f} to another engine's")
    first_vectors.append(vector)
    return Reading("embed", {"texts_per_s": (TEXTS - REQUEST_TEXTS) / seconds})


def through_http(starting: AbstractContextManager[Server]) -> Reading:
    passages = texts.passages(TEXTS)
    with starting as server, server.connect() as connection:

        def embed(start: int) -> bytes:
            body = json.dumps({"input": passages[start : start + REQUEST_TEXTS]})
            connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                raise Failure(f"/v1/embeddings gave {response.status}: {response.read()[:300]!r}")
            return response.read()

        first = json.loads(embed(0))["data"][0]["embedding"]
        began = time.monotonic()
        for start in range(REQUEST_TEXTS, TEXTS, REQUEST_TEXTS):
            embed(start)
        return reading(time.monotonic() - began, first)


def tickwise(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    yield through_http(serving(serve_command(model)))


def llama(flags: str) -> Method:
    def measure(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
        yield through_http(llama_server(model, f"--embedding {flags}"))

    return measure


def onnx_runtime(model: peers.Model, workloads: Sequence[str]) -> Iterator[Reading]:
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(texts.passages(TEXTS), file)
        file.flush()
        driver = Path(__file__).with_name("onnx_load.py")
        yield reading(*json.loads(output_of([peers.python(), driver, threads(), REQUEST_TEXTS, file.name])))
