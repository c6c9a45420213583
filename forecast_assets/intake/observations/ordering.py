"""Truth in the order of series, variable, time and vintage. Integers sort many times faster than text."""

import numpy as np
import polars as pl

from forecast_assets.core.tables import TRUTH, distinct
from forecast_assets.intake.periods.vintages import continues

_TIME = pl.col("time")


def _grouped(truth: pl.DataFrame, labels: list[str]) -> pl.DataFrame:
    """A stable sort. Rows usually continue the one above, so it is their runs that are sorted."""
    runs = truth.lazy().select(*labels).with_row_index("start").filter(~continues(*labels)).collect()
    runs = runs.with_columns(size=pl.col("start").shift(-1, fill_value=truth.height) - pl.col("start"))
    runs = runs.sort(labels, maintain_order=True)
    sizes = runs["size"].to_numpy()
    rows = np.repeat(runs["start"].to_numpy() - (sizes.cumsum(dtype=np.uint32) - sizes), sizes)
    rows += np.arange(truth.height, dtype=np.uint32)
    return truth[pl.Series(rows)]


def _ranks(labels: pl.Series, ordered: pl.Series) -> pl.Series:
    """Each label's place among the ordered ones."""
    codes = ordered.cast(labels.dtype).to_physical().to_numpy()
    places = np.zeros(codes.max() + 1, np.uint32)
    places[codes] = np.arange(len(codes))
    return pl.Series(places).gather(labels.to_physical())


def sorted_truth(parts: list[pl.DataFrame], keys: pl.Series) -> pl.DataFrame:
    """`keys` are the parts' series, sorted."""
    truth = pl.concat(part.select(TRUTH.schema.names()) for part in parts)
    if truth.is_empty():
        return TRUTH.empty()
    if truth["known_at"].count():
        truth = truth.sort("known_at")
    variables = distinct(truth, "variable").cast(pl.String).sort()
    labels = {"series": keys} | ({"variable": variables} if len(variables) > 1 else {})
    # A literal takes no memory.
    constant = {} if truth["known_at"].count() else {"known_at": pl.lit(None)}
    constant |= {"variable": pl.lit(variables[0])} if len(variables) == 1 else {}
    truth = truth.drop(constant).with_columns(**{name: _ranks(truth[name], each) for name, each in labels.items()})
    truth = _grouped(truth, list(labels))
    # Most files have each series in the order of time.
    if truth.select(((_TIME.shift() > _TIME) & continues(*labels)).any()).item():
        truth = truth.sort(*labels, "time", maintain_order=True)
    spelled = {name: each.gather(truth[name]) for name, each in labels.items()}
    return TRUTH.conform(truth.with_columns(**spelled, **constant))
