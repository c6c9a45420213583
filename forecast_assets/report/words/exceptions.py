"""The exceptions as people read them: a few lines for the terminal, and a table for the report and the workbook."""

from collections.abc import Iterator

import polars as pl

from forecast_assets.pipeline.tables.published import Published

_TITLES = {
    "no_forecast": "No forecast",
    "dead": "Dead",
    "stock_out": "Likely stock-out",
    "one_off": "One-off order",
    "launch": "Launch",
    "far_from_recent": "Far from recent sales",
}
_IN_TERMINAL = 10


def titled_exceptions(published: Published) -> pl.DataFrame:
    """With each one's `title`, and the `name` of its series."""
    several = len(published.panels.variables) > 1
    return published.table("exceptions").with_columns(
        title=pl.col("exception").replace_strict(_TITLES, return_dtype=pl.String),
        name=pl.format("{} · {}", "series", "variable") if several else "series",
    )


def exception_counts(published: Published) -> str:
    counts = dict(published.table("exceptions")["exception"].value_counts().iter_rows())
    return ", ".join(f"{title.lower()} {counts[name]:,}" for name, title in _TITLES.items() if name in counts)


def exception_lines(published: Published) -> Iterator[str]:
    if (rows := titled_exceptions(published)).is_empty():
        return
    yield f"Exceptions, largest first ({exception_counts(published)}):"
    for name, title, detail in rows.head(_IN_TERMINAL).select("name", "title", "detail").iter_rows():
        yield f"  {name if name.isprintable() else ascii(name)}: {title.lower()}. {detail}"
    if rows.height > _IN_TERMINAL:
        yield f"  All {rows.height:,} are in exceptions.csv."
