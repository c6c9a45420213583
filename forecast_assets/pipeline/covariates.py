"""Taking in a product's covariates, and what its user has to know of them. Nothing here writes."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from forecast_assets.backtest.history import Origin
from forecast_assets.backtest.records import Window
from forecast_assets.intake.covariates.checks import checked
from forecast_assets.intake.covariates.reading import Context, read_covariates
from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.intake.observations.quality import counted
from forecast_assets.panel.covariates.arrivals import in_time_for, merge_covariates
from forecast_assets.panel.inputs import Extent, Inputs
from forecast_assets.panel.panel import Panel
from forecast_assets.pipeline.partitions import Partition, last_complete
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product


def admit_covariates(
    product: Product,
    id_columns: list[str],
    truth: pl.DataFrame,
    extent: Extent,
    warnings: list[str],
    renamed: Callable[[pl.Series], dict[str, str]] = lambda keys: {},
) -> pl.DataFrame:
    """All that the store is to hold: what the files say now, and the plans that earlier decisions were made with."""
    config, head = product.config, Ledger(product.store).head()
    if not (config.covariates.roles or config.covariates.plan):
        return COVARIATES.empty()
    old = Inputs(product).covariates() if head or config.observations.delete_ingested else COVARIATES.empty()
    roles = pl.col("name").replace_strict(config.covariates.roles, default="", return_dtype=pl.String)
    old = old.filter(pl.col("role") == roles).with_columns(
        pl.col("series").replace(renamed(old["series"].drop_nulls()))
    )
    context = Context(config, product.root, id_columns, truth["series"].unique().sort(), extent.through, renamed)
    new = COVARIATES.conform(checked(read_covariates(context, old["name"].unique().to_list()), truth, old, context))
    warnings += dict.fromkeys(context.warnings)
    cutoff = last_complete(config, extent).cutoff
    new = in_time_for(new, cutoff, Partition.at(config, cutoff).cutoff)
    if later := new.filter("planned", pl.col("known_at") > cutoff).height:
        warnings.append(
            f"The sales end too long before {counted(later, 'planned value')} became known. Those count once the "
            "sales have caught up. Until then, `predict --plan FILE` shows their effect."
        )
    return merge_covariates(old, new, head, cutoff, extent.through) if old.height else new


def short_plans(panel: Panel, extent: Extent) -> Iterator[str]:
    """What is assumed where the plan does not reach through the horizon."""
    variable = next(iter(panel.variables.values()), None)
    if variable is None or not variable.config.covariates.known:
        return
    cutoff = last_complete(variable.config, extent).cutoff
    if (span := variable.truth.span(cutoff)) is None:
        return
    window = Window(span[1], variable.config.horizon)
    origin = Origin.at(variable, cutoff, window, reads_shapes=True)
    width, calendar = origin.recorded.shape[1], variable.config.calendar
    is_open = True if origin.history.open is None else origin.history.open[:, width:]
    for name, plan in origin.plans.items():
        if (assumed := (plan.assumed[:, width:] & is_open)[:, origin.steps]).any():
            first = calendar.date_at(calendar.start_at(window.end + int(assumed.any(axis=0).argmax())))
            lacking = pl.Series(np.asarray(assumed.any(axis=1)))
            whom = (
                ""
                if lacking.all()
                else f" for {counted(int(lacking.sum()), 'series')}, such as '{origin.series.filter(lacking)[0]}'"
            )
            yield f"The plan has no '{name}' from {first}{whom}. Where it is silent, {plan.assumption} is assumed."
