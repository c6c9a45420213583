"""Fingerprints that depend on content alone: not on row order, file times or the version of Polars."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.tables import in_parts

Hashes = NDArray[np.uint64]
_NULL = np.uint64(0x9E3779B97F4A7C15)


def fingerprint(*parts: Any) -> str:
    """Sixteen hex digits for any JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def unedited(stored: str, now: str) -> bool:
    """Whether two code fingerprints of a method differ by nothing but upgrades of the product or its libraries.

    What a user configured has the fingerprint `edition:build`, and anything else a build alone. Format 1 stored only
    builds. Several variables' fingerprints may be joined by `+`.
    """
    before, after = (set(re.findall(r"(\w+):", each)) for each in (stored, now))
    return before == after or (not before and set(stored.split("+")) <= set(re.split("[:+]", now)))


def mix(bits: Hashes) -> Hashes:
    """The SplitMix64 finaliser: every input bit affects every output bit."""
    bits = bits ^ (bits >> np.uint64(30))
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def _digests(texts: pl.Series) -> Hashes:
    words = texts.drop_nulls().unique()
    codes = texts.cast(pl.Enum(words)).to_physical().fill_null(0).to_numpy()
    joined = b"".join([hashlib.blake2b(word, digest_size=8).digest() for word in words.cast(pl.Binary).to_list()])
    return np.frombuffer(joined or bytes(8), dtype="<u8")[codes]


def _bits(column: pl.Series) -> Hashes:
    if column.dtype == pl.String:
        repeats, runs = column.rle().struct.unnest()
        bits = np.repeat(_digests(runs), repeats.to_numpy())
    elif column.dtype.is_float():
        bits = (column.cast(pl.Float64).fill_nan(None).fill_null(0).to_numpy() + 0.0).view(np.uint64)
    else:
        bits = column.to_physical().cast(pl.Int64).fill_null(0).to_numpy().view(np.uint64)
    return np.where(column.is_null().to_numpy(), _NULL, bits) if column.has_nulls() else bits


def row_hashes(frame: pl.DataFrame) -> Hashes:
    """One hash per row. Their wrapping sum identifies any set of rows, so prefixes come from one cumulative sum."""
    hashes = np.zeros(frame.height, dtype=np.uint64)
    for column in frame:
        hashes = mix((hashes + _NULL) ^ _bits(column))
    return hashes


def hash_order(ids: pl.Series) -> NDArray[np.intp]:
    """The places of distinct ids in an order that looks random and is always the same, to take a sample from."""
    return np.argsort(row_hashes(ids.to_frame()))


def frame_fingerprint(frame: pl.DataFrame) -> str:
    return parts_fingerprint(in_parts(frame))


def parts_fingerprint(parts: Iterable[pl.DataFrame]) -> str:
    """That of the frame which they make together."""
    columns, heights, sums = zip(
        *((rows.columns, rows.height, int(row_hashes(rows).sum())) for rows in parts), strict=True
    )
    return fingerprint(columns[0], sum(heights), sum(sums) % 2**64)
