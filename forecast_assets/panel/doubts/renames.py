"""Recognising a stored series under a new id, which would otherwise count twice or lose its past."""

import polars as pl

from forecast_assets.panel.doubts.comparison import CELL, Comparison

_SERIES, _TIME, _VALUE = pl.col("series"), pl.col("time"), pl.col("value")
_PAIR = ("series", "old")


def _plain(key: pl.Expr) -> pl.Expr:
    """Without what a spreadsheet or another system changes: letter case, punctuation and leading zeros."""
    key = key.str.to_lowercase().str.replace_all(r"\.0\b", "").str.replace_all(r"(^|\D)0+(\d)", "${1}${2}")
    return key.str.replace_all(r"[^\p{L}\p{N}|]", "")


def _unique(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.select(_PAIR).unique().filter(_SERIES.is_unique(), pl.col("old").is_unique())


def _same_history(data: Comparison, newcomers: pl.DataFrame, gone: pl.Series) -> pl.DataFrame:
    """Histories are matched by hashes of every third period, so that a corrected value does not hide the match."""
    new = data.given.join(newcomers, on="series", how="semi").filter(data.end > _TIME, _VALUE != 0)
    if new.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(_PAIR, pl.String))
    old = data.stored.filter(new["time"].min() <= _TIME, _VALUE != 0).rename({"series": "old"})
    thirds = old.select(_TIME.unique().sort()).with_columns(third=pl.row_index() % 3)
    digest = pl.struct("time", _VALUE.round(6)).hash().bitwise_xor().alias("digest")
    ours, theirs = (
        rows.join(thirds, on="time").group_by(key, "third").agg(digest)
        for rows, key in zip((new, old), _PAIR, strict=True)
    )
    pairs = ours.join(theirs.filter(pl.len().over("digest") <= 20), on="digest").select(_PAIR).unique()
    equal = pl.col("equal")
    matches = (
        pairs.join(new, on="series")
        .join(old, on=["old", "time"])
        .filter(_VALUE.is_close(pl.col("value_right")))
        .group_by(_PAIR)
        .agg(equal=pl.len(), kinds=_VALUE.n_unique())
        .join(new.group_by("series").agg(new=pl.len()), on="series")
        .join(old.group_by("old").agg(stored=pl.len()), on="old")
        .filter(equal >= 0.65 * pl.max_horizontal("new", "stored"))
        # An id that goes on beside the new one needs more proof.
        .filter(pl.col("old").is_in(gone.implode()) | ((equal >= 6) & (pl.col("kinds") >= 3)))
    )
    # In a large, sparse panel a few small values agree by chance, unless the old id has left the files altogether.
    has_left = ~pl.col("old").is_in(data.given.filter(_VALUE != 0)["series"].unique().implode())
    matches = matches.filter(has_left | (equal >= 3) | (equal == thirds.height) & (len(gone) <= 100))
    return _unique(matches.filter(equal == equal.max().over("series")))


def _respelled(data: Comparison, newcomers: pl.DataFrame, gone: pl.DataFrame) -> pl.DataFrame:
    """Many at once are believed. A few must have sold steadily, in a range with no such look-alikes so far."""
    old = gone.with_columns(plain=_plain(pl.col("old")))
    pairs = _unique(newcomers.with_columns(plain=_plain(_SERIES)).join(old, on="plain"))
    if pairs.is_empty() or pairs.height >= max(3, 0.5 * newcomers.height):
        return pairs
    if data.stored.select(_plain(_SERIES.unique()).is_duplicated().any()).item():
        return pairs.clear()
    recent = data.stored["time"].unique().top_k(3)
    steady = data.stored.filter(_TIME.is_in(recent.implode()), _VALUE != 0).group_by(old="series").len()
    return pairs.join(steady.filter(pl.col("len") == len(recent)), on="old", how="semi")


def renamed_ids(data: Comparison) -> dict[str, str]:
    """Stored ids, each with the new one that has its history, or that is spelled almost like it and takes its place."""
    known = data.stored.select(_SERIES.unique())
    newcomers = data.changed.select(_SERIES.unique()).join(known, on="series", how="anti")
    if newcomers.is_empty():
        return {}
    going_on = data.given.filter(_VALUE != 0, (data.end <= _TIME) | (data.through <= data.end)).select(CELL)
    gone = known.join(going_on, on="series", how="anti").rename({"series": "old"})
    respelled = _respelled(data, newcomers, gone)
    others = _same_history(data, newcomers.join(respelled, on="series", how="anti"), gone["old"])
    return dict(sorted(_unique(pl.concat([respelled, others])).select("old", "series").iter_rows()))
