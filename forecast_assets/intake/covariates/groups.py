"""A plan whose rows name an attribute, such as a category, is for the series that have it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.intake.covariates.plans import PlanTable
from forecast_assets.intake.covariates.rows import as_text
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.spelling.ids import id_text

_SERIES = pl.col("series")


def grouped(plan: PlanTable, attributes: Collection[str]) -> PlanTable:
    """With its columns of these attributes as keys."""
    groups = tuple(name for name in plan.columns if name in attributes)
    keys = (id_text(plan.columns[name]).alias(f"group{place}") for place, name in enumerate(groups))
    columns = {name: each for name, each in plan.columns.items() if name not in groups}
    return replace(plan, keys=plan.keys.with_columns(keys), columns=columns, groups=groups)


@dataclass
class Groups:
    """Takes the shards one by one, since each has only its own series' attributes."""

    seen: dict[str, set[str]] = field(default_factory=dict)

    def members(self, plan: PlanTable, keys: pl.DataFrame, attributes: pl.DataFrame) -> pl.DataFrame:
        """Of its `placed` keys, given the COVARIATES that are static. A row with a blank there stays as it is."""
        for place, name in enumerate(plan.groups):
            group = f"group{place}"
            has = as_text(attributes.filter(name=name), is_text=True).drop_nulls(["series", "label"])
            has = has.unique("series", keep="last", maintain_order=True).select("series", pl.col("label").alias(group))
            self.seen.setdefault(name, set()).update(has[group].unique())
            general = keys.filter(_SERIES.is_null()).drop("series").join(has, on=group, maintain_order="left_right")
            own = keys.join(has, on=["series", group], how="semi", maintain_order="left")
            keys = pl.concat([keys.filter(pl.col(group) == ""), general, own], how="diagonal")
        return keys

    def refuse_unknown(self, plan: PlanTable) -> None:
        for place, name in enumerate(plan.groups):
            seen, group = sorted(self.seen.get(name, ())), pl.col(f"group{place}")
            for file, row, label in plan.keys.filter(~group.is_in(["", *seen])).select("file", "row", group).rows()[:1]:
                raise InputError(
                    f"{file}, column '{name}', row {row}: no series has '{label}'. They have {listed(seen) or 'none'}."
                )
