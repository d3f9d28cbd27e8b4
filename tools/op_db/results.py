"""The results file: one JSON object to a line, of which the last for each case counts.

PyTorch's Python uses this too, so it imports only the standard library.
"""

import json
from pathlib import Path
from typing import NamedTuple

MODES = ("f32", "f16", "bf16", "backward")
OUTCOMES = {
    "match": "equal to the CPU path within tolerance",
    "as-card": "not equal to the CPU path, but to what an NVIDIA card gave for the same input",
    "nearer": "equal to neither, but no further from the CPU path than the card, which misses it too",
    "ran": "differs, and PyTorch says that it may, as random numbers do. There is no result from a card",
    "lacking": "an error that names what we lack",
    "error": "an error that names no lack of ours",
    "crashed": "the process died or hung",
    "wrong": "wrong in silence",
    "absent": "not counted: PyTorch has no such case on CUDA, or no reference for it",
}
STARTED = "started"
"""Stands until the case ends, so that a crash can be put down to it."""


class Result(NamedTuple):
    operator: str
    mode: str
    outcome: str
    detail: str = ""


def read(path: Path, first_line: int = 0) -> dict[tuple[str, str], Result]:
    results = [Result(**json.loads(line)) for line in path.read_text().splitlines()[first_line:]]
    return {(result.operator, result.mode): result for result in results}


def append(path: Path, result: Result) -> None:
    with path.open("a") as file:
        file.write(json.dumps(result._asdict()) + "\n")
