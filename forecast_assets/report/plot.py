"""One series as a static SVG picture. It needs no script, so it also shows in a notebook that is saved or shared."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.core.printing import printable
from forecast_assets.pipeline.tables.published import Published, histories
from forecast_assets.report.planner import period_label

_WIDTH, _HEIGHT = 760, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 700, 52, 290  # the axes' frame
_INK, _ACCENT, _MUTED, _GRID = "#1a2330", "#1f63c4", "#596575", "#e1e5eb"
_USUAL_PERIODS = 120
_TICKS = 5


@dataclass(frozen=True)
class Plot:
    svg: str = field(repr=False)

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: str | Path) -> None:
        if Path(path).suffix.lower() != ".svg":
            raise InputError(f"{path}: a plot is saved as .svg.")
        Path(path).expanduser().write_text(self.svg, encoding="utf-8")


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low or abs(high) or 1) / _TICKS
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= rough)
    first = math.floor(low / step)
    return [place * step for place in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _rows(published: Published, series: str, variable: str, periods: int | None) -> pl.DataFrame:
    """By the period's number `at`: the `actual`, or the forecast with its band."""
    ahead = published.table("forecasts").filter(series=series, variable=variable)
    ahead = ahead.select(
        "forecast", "lo_80", "hi_80", "method", at=published.config.calendar.index(pl.col("valid_time"))
    )
    past = histories(published, pl.Series([series])).filter(variable=variable).explode("values")
    past = past.select(at=pl.col("start") + pl.int_range(pl.len()), actual="values")
    rows = pl.concat([past.tail(periods or max(_USUAL_PERIODS, 4 * ahead.height)), ahead], how="diagonal_relaxed")
    return rows.fill_nan(None)


def series_plot(published: Published, series: str, variable: str, periods: int | None = None) -> Plot:
    rows, config = _rows(published, series, variable, periods), published.config
    values = rows.select("actual", "forecast", "lo_80", "hi_80").unpivot()["value"].drop_nulls().to_list() or [0.0]
    ticks, (first, last) = _ticks(min(values), max(values)), rows.select(pl.min("at"), last=pl.max("at")).row(0)
    size = {"width": str(_WIDTH), "height": str(_HEIGHT), "viewBox": f"0 0 {_WIDTH} {_HEIGHT}"}
    root = Element("svg", size, xmlns="http://www.w3.org/2000/svg", role="img", style="font: 12px sans-serif")

    def add(tag: str, text: str = "", **attributes: Any) -> None:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        SubElement(root, tag, named).text = printable(text)

    def x(at: float) -> float:
        return round(float(np.interp(at, [first - 0.5, last + 0.5], [_LEFT, _RIGHT])), 1)

    def y(value: float) -> float:
        return round(float(np.interp(value, [ticks[0], ticks[-1]], [_BOTTOM, _TOP])), 1)

    def points(part: pl.DataFrame, column: str, half: float = 0) -> list[str]:
        """A lone period is drawn `half` a period to each side, or it would not show."""
        sides = (-half, half) if part.height == 1 else (0,)
        return [f"{x(at + side)},{y(value)}" for at, value in part["at", column].rows() for side in sides]

    add("rect", width="100%", height="100%", fill="#fff")
    name = f"{series} · {variable}" if len(published.panels.variables) > 1 else series
    add("text", name, x=_LEFT, y=20, fill=_INK, style="font-size: 15px; font-weight: 600")
    methods = ", ".join(rows["method"].drop_nulls().unique(maintain_order=True))
    key = f"In blue, the forecast by {methods} and its 80% band." if methods else "There is no current forecast."
    add("text", f"In black, the actual values. {key}", x=_LEFT, y=38, fill=_MUTED)
    for tick in ticks:
        add("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick), stroke=_GRID)
        add("text", f"{tick:z,.10g}", x=_LEFT - 8, y=y(tick) + 4, text_anchor="end", fill=_MUTED)
    marked = pl.Series("at", range(last, first - 1, -math.ceil((last - first + 1) / _TICKS))).to_frame()
    for at, label in marked.with_columns(label=period_label(config, config.calendar.start(pl.col("at")))).rows():
        add("text", label, x=x(at), y=_BOTTOM + 18, text_anchor="middle", fill=_MUTED)
    if (band := rows.drop_nulls(["lo_80", "hi_80"])).height:
        outline = [*points(band, "lo_80", 0.4), *reversed(points(band, "hi_80", 0.4))]
        add("polygon", points=" ".join(outline), fill=_ACCENT, opacity=0.18)
    for column, color in {"actual": _INK, "forecast": _ACCENT}.items():
        stretches = rows.with_columns(gaps=pl.col(column).is_null().cum_sum()).drop_nulls(column).partition_by("gaps")
        for part in stretches:
            add("polyline", points=" ".join(points(part, column, 0.4)), fill="none", stroke=color, stroke_width=1.6)
    return Plot(tostring(root, encoding="unicode"))
