"""Measures what a typical JSON Schema costs of one stream's decode rate, without speculation and with it.

Run it on a quiet machine. The exit status is 1 if the schema costs 3% or more.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

from processes import Failure, Server, serving

MOST_COST = 0.03
PROMPT = "Describe a made-up customer's order of three different books, as JSON."
ITEM = {
    "type": "object",
    "properties": {
        "title": {"type": "string"},
        "author": {"type": "string"},
        "quantity": {"type": "integer", "minimum": 1, "maximum": 99},
        "price": {"type": "number"},
    },
    "required": ["title", "author", "quantity", "price"],
}
ORDER = {
    "type": "object",
    "properties": {
        "customer": {"type": "string", "maxLength": 100},
        "ordered_on": {"type": "string", "format": "date"},
        "status": {"enum": ["open", "paid", "shipped"]},
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}, "minItems": 3, "maxItems": 5},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    },
    "required": ["customer", "ordered_on", "status", "items", "note"],
    "$defs": {"item": ITEM},
}


def receipt_of(server: Server, fields: dict[str, Any]) -> Any:
    body = {"messages": [{"role": "user", "content": PROMPT}], "temperature": 0.7} | fields
    with server.connect() as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        response = connection.getresponse()
        received = response.read()
    if response.status != 200:
        raise Failure(f"the server gave {response.status}: {received[:300]!r}")
    return json.loads(received)["stats"]


def measure(server: Server, name: str, pairs: int) -> float:
    """Returns the cost. Answers of equal length take turns, since a machine's speed drifts by more than that."""
    response_format = {"type": "json_schema", "json_schema": {"name": "order", "schema": ORDER}}
    held, free = [], []
    for seed in range(pairs):
        held.append(receipt_of(server, {"seed": seed, "max_tokens": 256, "response_format": response_format}))
        free.append(receipt_of(server, {"seed": seed, "max_tokens": held[-1]["output_tokens"], "ignore_eos": True}))
    held_rates, free_rates = ([receipt["decode_tokens_per_second"] for receipt in side] for side in (held, free))
    costs = sorted(1 - with_it / without for with_it, without in zip(held_rates, free_rates, strict=True))
    cost = float(statistics.median(costs))
    print(
        f"--speculate {name}: {statistics.median(free_rates):.1f} tok/s free and {statistics.median(held_rates):.1f} "
        f"with the schema, which costs {cost:.1%} in the median of {pairs} pairs ({costs[0]:.1%} to {costs[-1]:.1%}). "
        f"The grammar phase took {held[0]['phases_ms']['grammar']:.0f} ms at first, "
        f"and {held[-1]['phases_ms']['grammar']:.2f} ms at last",
        flush=True,
    )
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `tickwise serve`.", allow_abbrev=False
    )
    parser.add_argument("model")
    parser.add_argument("--binary", default=Path(__file__).resolve().parents[1] / "build/tickwise")
    parser.add_argument("--pairs", type=int, default=9, help="of answers with and without the schema")
    options, flags = parser.parse_known_args()
    costs = []
    for speculation in ("off", "auto"):
        with serving([options.binary, "serve", options.model, "--speculate", speculation, *flags]) as server:
            costs.append(measure(server, speculation, options.pairs))
    return 0 if max(costs) < MOST_COST else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(str(failure))
