"""Whether sources and truth can ever meet. Truth that has not come yet is never a fault; a mismatch always is."""

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import KEY
from forecast_assets.intake.formats.raw import EXAMPLES, listed

_FIXES = {
    "variable": "Use the same names in both, or say under `variables` which one a variable comes `from`.",
    "series": "Spell the ids alike in both, and check `id` under `observations` and `forecasts`.",
}


def check_overlap(sources: pl.DataFrame, truth: pl.DataFrame, config: ProductConfig) -> list[str]:
    """A warning for each source that can never be scored, or an error if that is true of all of them.

    Takes the outputs of `source_periods` and `truth_periods`. The stored sources' names are gone from the first when
    no variable matched, so an empty one is taken to mean that.
    """
    if truth.is_empty() or not config.forecasts:
        return []
    if sources.is_empty():
        raise InputError(
            f"{config.name}: no source overlaps the truth: none forecasts a whole {config.frequency} of the variable "
            f"{_some(truth['variable'])}. {_FIXES['variable']}"
        )
    observed = truth.select(*KEY, valid_time="time").unique()
    cases = sources.select("source", *KEY, "valid_time").unique()
    met = set(cases.join(observed, on=[*KEY, "valid_time"], how="semi")["source"])
    faults = {
        source: fault
        for source in sorted(set(cases["source"]) - met)
        if (fault := _fault(cases.filter(source=source), observed, config))
    }
    lines = [f"Source '{source}' has no overlap with the truth: {fault}" for source, fault in faults.items()]
    if len(faults) == cases["source"].n_unique():
        others = f" The other {len(lines) - 1} source(s) have none either." if len(lines) > 1 else ""
        raise InputError(f"{config.name}: {lines[0]}{others}")
    return lines


def _some(names: pl.Series) -> str:
    distinct = names.unique().sort()
    return listed(distinct.head(EXAMPLES)) + (" and others" if len(distinct) > EXAMPLES else "")


def _fault(cases: pl.DataFrame, observed: pl.DataFrame, config: ProductConfig) -> str | None:
    """Which of variable, series and valid time differs; None if later truth can still match."""
    for keys in (["variable"], ["variable", "series"]):
        key, shared = keys[-1], observed.join(cases, on=keys, how="semi")
        if shared.is_empty():
            return (
                f"the {key} differs. It forecasts {_some(cases[key])}, and the observations have "
                f"{_some(observed[key])}. {_FIXES[key]}"
            )
        cases, observed = cases.join(shared, on=keys, how="semi"), shared
    last = observed.group_by(*KEY).agg(last=pl.col("valid_time").max())
    if cases.join(last, on=list(KEY)).select((pl.col("valid_time") > pl.col("last")).any()).item():
        return None
    return (
        f"the valid times differ. It forecasts {_span(cases, config)}, and the observations cover "
        f"{_span(observed, config)} with none of those periods. Check the dates, `timezone` and `stamp`."
    )


def _span(rows: pl.DataFrame, config: ProductConfig) -> str:
    times = rows["valid_time"].sort()
    return f"{config.calendar.date_at(times[0])} to {config.calendar.date_at(times[-1])}"
