"""Scores tables made from per-case errors by the slow, obvious route."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import SCORES

START = datetime(2024, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
LATER = START + 5000 * DAY
LOSSES = {"temp": "absolute"}


def product(references=("blend", "equal_weight"), **gate):
    return ProductConfig.model_validate(
        {
            "name": "test",
            "frequency": "day",
            "observations": {"path": "truth.csv"},
            "forecasts": {"path": "forecasts.csv"},
            "references": references,
            "gate": gate,
        }
    )


def scores_of(errors, *, lead=1, bucket="D1", variable="temp", series=None, power=1):
    """Each method's errors are (rounds,) or (rounds, cases), with NaN where it abstains. All truth is 10."""
    names = list(errors)
    cube = np.stack([np.asarray(errors[name], dtype=float).reshape(len(errors[name]), -1) for name in names])
    rows = []
    for day in range(cube.shape[1]):
        cells = {}
        for case in range(cube.shape[2]):
            cells.setdefault(tuple(np.flatnonzero(~np.isnan(cube[:, day, case]))), []).append(case)
        valid = START + (day + lead) * DAY
        for cell, (members, cases) in enumerate(cells.items()):
            for member in members:
                error = cube[member, day, cases]
                rows.append(
                    {
                        "series": series,
                        "variable": variable,
                        "lead_bucket": bucket,
                        "round": START + day * DAY,
                        "cell": cell,
                        "method": names[member],
                        "due": valid + DAY,
                        "lead": lead,
                        "first_valid": valid,
                        "last_valid": valid,
                        "valid_times": 1,
                        "n": len(cases),
                        "n_loss": len(cases),
                        "loss": (np.abs(error) ** power).sum(),
                        "error": error.sum(),
                        "absolute": np.abs(error).sum(),
                        "squared": (error**2).sum(),
                        "truth": 10.0 * len(cases),
                    }
                )
    return SCORES.of(rows)


def noisy(rounds, *, cases=4, seed=0, **scales):
    """Independent normal errors of a given size for each method."""
    generator = np.random.default_rng(seed)
    return {name: scale * generator.standard_normal((rounds, cases)) for name, scale in scales.items()}


def in_slice(*methods, bucket="D1"):
    rows = [(None, "temp", bucket, method) for method in methods]
    return pl.DataFrame(rows, dict.fromkeys(("series", "variable", "lead_bucket", "method"), pl.String), orient="row")
