"""Inputs and outputs of other tools. Each line of the file names its tool and its call."""

import json
from pathlib import Path

import numpy as np

_ENTRIES = [json.loads(line) for line in Path(__file__).with_suffix(".jsonl").read_text().splitlines()]


def names(prefix):
    return [entry["id"] for entry in _ENTRIES if entry["id"].startswith(prefix)]


def reference(name):
    """The inputs, with lists as arrays, and the outputs."""
    entry = next(entry for entry in _ENTRIES if entry["id"] == name)
    inputs = {key: np.array(v, dtype=float) if isinstance(v, list) else v for key, v in entry["inputs"].items()}
    return inputs, entry["outputs"]
