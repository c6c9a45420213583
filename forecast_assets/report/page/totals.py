"""Every total's history and forecast, and which series it holds, so that the page can go from the top to a series."""

import numpy as np
import polars as pl

from forecast_assets.pipeline.tables.published import Published, levels
from forecast_assets.planning.trials import as_grid
from forecast_assets.report.page.packing import pack, rounded
from forecast_assets.report.planner import period_label

_VALUES, _FEWEST_PERIODS, _MOST_PERIODS = 400_000, 12, 160


def totals_data(published: Published) -> list[str]:
    """A part for each variable."""
    config, parts = published.config, []
    for (name,), rows in published.table("totals").group_by("variable", maintain_order=True):
        found, truth = published.once(levels), published.panels.whole.variables[str(name)].truth
        forecasts, horizon = published.table("forecasts").filter(variable=name), rows["valid_time"].n_unique()
        end = config.calendar.index_at(rows.select(pl.min("valid_time")).item())
        shown = int(np.clip(_VALUES // found.totals.height, _FEWEST_PERIODS, _MOST_PERIODS))
        first = max(end - min(shown, max(48, 4 * horizon)), (truth.span(published.known_by) or (end, end))[0])
        places = found.series.search_sorted(truth.series).clip(upper_bound=len(found.series) - 1)
        known = (found.series.gather(places) == truth.series).to_numpy()
        matrix, grid = found.matrix[:, places.to_numpy()[known]], truth.grid(published.known_by, first, end)[known]
        history = np.where(matrix @ (~np.isnan(grid) * 1.0) > 0, matrix @ np.nan_to_num(grid), np.nan)
        ahead = rows.group_by("level", "total").agg(rounded(pl.col("forecast", "lo_80", "hi_80")))
        totals = found.totals.select("level", "total", "size", values=pl.Series(history).arr.to_list())
        totals = totals.with_columns(pl.col("values").list.eval(rounded(pl.element())))
        volumes = np.nansum(as_grid(forecasts, "forecast", found.series, horizon), axis=1)
        labels = pl.select(period_label(config, config.calendar.start(pl.int_range(first, end + horizon))))
        parts.append(
            pack(
                variable=name if len(published.panels.variables) > 1 else None,
                totals=totals.join(ahead, on=["level", "total"], how="left", maintain_order="left"),
                levels=list(found.columns),
                codes=found.codes.tolist(),
                series=found.series.to_list(),
                volumes=volumes.round(3).tolist(),
                labels=labels.to_series().to_list(),
            )
        )
    return parts
