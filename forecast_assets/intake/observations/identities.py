"""Which ids are one series, and which are no series at all but the sum of others."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.errors import ConfigError
from forecast_assets.intake.formats.grid import TOTAL_LABEL
from forecast_assets.intake.formats.raw import EXAMPLES, folded, listed
from forecast_assets.intake.observations.quality import Account, place
from forecast_assets.intake.spelling.ids import series_key, split_keys

_SERIES, _VALUE = pl.col("series"), pl.col("value")
_CELL = ("variable", "time")


def _followed(steps: Mapping[str, str]) -> dict[str, str]:
    """Each id with the last of its successors."""
    final = {}
    for old in steps:
        path = [old]
        while (new := steps.get(path[-1], path[-1])) != path[-1]:
            if new in path:
                raise ConfigError(f"`observations.id_map` goes in a circle: {listed(path)}. Map each to the newest id.")
            path.append(new)
        final[old] = path[-1]
    return final


def new_keys(
    declared: Observations, accepted: Mapping[str, str], keys: pl.Series, id_columns: Sequence[str]
) -> dict[str, str]:
    """The key that each of these goes by, where that is another."""
    whole = {old: new for old, new in declared.id_map.items() if isinstance(new, str)}
    by_column = {folded(name): each for name, each in declared.id_map.items() if not isinstance(each, str)}
    if unknown := by_column.keys() - set(map(folded, id_columns)):
        raise ConfigError(f"`observations.id_map` names {listed(unknown)}, but the id is {listed(id_columns)}.")
    if not (declared.id_map or accepted):
        return {}
    keys = keys.unique().cast(pl.String)
    new = keys.replace(_followed({**accepted, **whole}))
    if by_column:
        parts = split_keys(new, id_columns)
        names = parts.columns[-len(id_columns) :]
        maps = [_followed(by_column.get(folded(name), {})) for name in id_columns]
        parts = parts.with_columns(pl.col(name).replace(each) for name, each in zip(names, maps, strict=True))
        new = parts.select(series_key(names)).to_series()
    return {old: key for old, key in zip(keys, new, strict=True) if old != key}


def is_one_history(*cell: str) -> pl.Expr:
    """Of rows of several ids, now one `series`, in the cells that they share: whether they only repeat each other."""
    agrees = (_VALUE.n_unique().over("series", *cell) == 1).fill_null(False)
    sold = _VALUE.fill_null(0) != 0
    return (agrees & sold).sum().over("series") >= pl.max_horizontal(4, 0.7 * sold.sum().over("series"))


def with_new_keys(rows: pl.DataFrame, keys: Mapping[str, str], account: Account, *, add: bool) -> pl.DataFrame:
    """With `add`, an item and its successor become one row where a table has both at once."""
    if not keys:
        return rows
    rows = rows.with_columns(_SERIES.cast(pl.String).replace(keys).cast(pl.Categorical), old=_SERIES)
    if not add:
        return rows.drop("old")
    cell = ("file", "saved_at", *_CELL, "known_at")
    is_shared = (pl.col("old").n_unique().over("series", *cell) == pl.len().over("series", *cell)) & (
        pl.len().over("series", *cell) > 1
    )
    shared = rows.filter(is_shared).with_columns(same=is_one_history(*cell))
    parts = shared.filter(~pl.col("same")).drop("same")
    is_first = pl.struct("series", *cell).is_first_distinct()
    if (others := parts.filter(~is_first)).height:
        examples = map(place, others.head(EXAMPLES).iter_rows(named=True))
        account.count("added to the row of the id that it is mapped to", others.height, examples)
    added = parts.with_columns(value=pl.when(_VALUE.count() > 0).then(_VALUE.sum()).over("series", *cell))
    return pl.concat([rows.filter(~is_shared), shared.filter("same").drop("same"), added.filter(is_first)]).drop("old")


def _adding_up(totals: pl.DataFrame, members: pl.DataFrame, by: list[str], fewest: int) -> Iterator[str]:
    """Those of `totals` that are their members' sum nearly throughout, give or take rounding."""
    sums = members.group_by(*by, *_CELL).agg(sum=_VALUE.sum(), members=(_VALUE != 0).sum())
    agrees = (_VALUE - pl.col("sum")).abs() <= 0.005 * _VALUE.abs()
    return iter(
        totals.filter(_VALUE != 0)
        .join(sums, on=[*by, *_CELL], how="left")
        .group_by("series")
        .agg(share=agrees.fill_null(False).mean(), evidence=(agrees & (pl.col("members") > 1)).sum())
        .filter(pl.col("share") >= 0.9, pl.col("evidence") >= fewest)["series"]
    )


def totals_among(truth: pl.DataFrame, id_columns: Sequence[str]) -> list[str]:
    """The series that are the sum of all others or, if an id such as `North | Total` says so, of a group of them."""
    sizes = truth.group_by("series").agg(_VALUE.sum()).cast({"series": pl.String})
    if sizes.height < 3:
        return []
    ids = split_keys(sizes["series"], id_columns)
    parts = {f"part {at}": ids[name] for at, name in enumerate(ids.columns[1:] or ids.columns)}
    ids = sizes.with_columns(**parts).with_columns(
        labels=pl.concat_list(pl.col(name).str.contains(rf"{TOTAL_LABEL}|^$") for name in parts)
    )
    plain = ids.filter(~pl.col("labels").list.any())
    found: list[str] = []

    def cells(some: pl.DataFrame) -> pl.DataFrame:
        return truth.cast({"series": pl.String}).join(some.select("series", *parts), on="series")

    for labelled in ids.filter(pl.col("labels").list.any()).partition_by("labels"):
        by = [name for name, is_label in zip(parts, labelled["labels"][0], strict=True) if not is_label]
        # An item such as Colgate Total is among the members of a real total.
        for members in (plain, ids.join(labelled.filter(pl.col("value") == _VALUE.max()), on="series", how="anti")):
            found += _adding_up(cells(labelled), cells(members), by, 1)
    largest = plain.filter((2 * _VALUE - _VALUE.sum()).abs() <= 0.005 * _VALUE)
    if largest.height == 1 and plain.height > 3:
        found += _adding_up(cells(largest), cells(plain.join(largest, on="series", how="anti")), [], 6)
    return sorted(set(found))
