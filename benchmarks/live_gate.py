"""The served error of a monthly demand table over its last 12 months, with the live gate and without it.

    python benchmarks/live_gate.py sales.parquet WORK_FOLDER

The table has the columns series, time and value. The product runs at preset fast, six months ahead. A second replay
has the live gate off; it is skipped if the first demoted nothing, since it would be the same. In a third, the blend's
errors are tripled for the last three months. They share their fits.
"""

import argparse
import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from unittest.mock import patch

import polars as pl
import yaml

from forecast_assets.methods.base import Cases, Forecast
from forecast_assets.methods.demand.blend import Blend
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.order import run_steps
from forecast_assets.pipeline.partitions import Partition, between
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.store.project import Product, Project

NAME, MONTHS, BROKEN = "sales", 12, 3


def product_in(root: Path, table: Path, ratio: float = 1.5) -> Product:
    settings = {"frequency": "month", "horizon": 6, "preset": "fast", "live_gate": {"ratio": ratio}}
    settings["compute"] = {"workers": 1}
    (root / "configs").mkdir(parents=True, exist_ok=True)
    observations = {"path": str(table.resolve()), "wait": False}
    (root / "configs" / f"{NAME}.yaml").write_text(yaml.safe_dump({**settings, "observations": observations}))
    return Project(root).product(NAME)


def replay(product: Product, months: Sequence[date], fits_of: Product | None = None) -> Published:
    ingest(product)
    for key in fits_of.store.keys("forecasts/") if fits_of else ():
        product.store.put(key, fits_of.store.read(key), fits_of.store.labels(key))
    first, last = (Partition.containing(product.config, each) for each in (months[0], months[-1]))
    run_steps(Run(product, between(product.config, first, last), ingested=True))
    return Published(product)


def wape(published: Published, truth: pl.DataFrame) -> float:
    served = published.table("served").join(truth, on=["series", "valid_time"])
    return served.select((pl.col("forecast") - pl.col("value")).abs().sum() / pl.col("value").abs().sum()).item()


def demotions(published: Published) -> pl.DataFrame:
    return published.table("live_ledger").filter(verdict="demoted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("folder", type=Path, help="A new folder for the three projects.")
    given = parser.parse_args()
    rows = pl.read_parquet(given.table)
    truth = rows.select("series", "value", valid_time=pl.col("time").cast(pl.Datetime("us", "UTC")))
    months = rows["time"].unique().sort().tail(MONTHS + 1).to_list()  # the first is decided before anything is served
    sound, broken = months[: -BROKEN - 1], months[-BROKEN - 1 :]

    gated = product_in(given.folder / "gated", given.table)
    replay(gated, sound)
    shutil.copytree(gated.root, given.folder / "planted")
    published = replay(gated, broken)
    without = published
    if demotions(published).height:
        without = replay(product_in(given.folder / "ungated", given.table, ratio=1e9), months, gated)
    print(f"WAPE {wape(published, truth):.4f} with the live gate, {wape(without, truth):.4f} without.")
    print(dict(published.table("live_ledger")["verdict"].value_counts().iter_rows()))

    predict, since = Blend.predict, truth["valid_time"].unique().sort()[-BROKEN]

    def tripled(self: Blend, cases: Cases) -> Forecast:
        """Always too high, since a forecast below zero would be cut off."""
        forecast, value = predict(self, cases), pl.col("value")
        joined = cases.frame.join(truth, on=["series", "valid_time"], how="left", maintain_order="left")
        worse = pl.when(pl.col("issue_time") >= since).then(value + 3 * (pl.col("point") - value).abs())
        return replace(
            forecast,
            point=joined.with_columns(point=forecast.point)
            .select(worse.fill_null(pl.col("point")))
            .to_series()
            .to_numpy(writable=True),
        )

    with patch.object(Blend, "predict", tripled):
        planted = replay(Project(given.folder / "planted").product(NAME), broken, gated)
    verdicts = planted.table("live_ledger").filter(method="blend", cutoff=pl.col("cutoff").max())
    print(verdicts.select("demand_class", "verdict", "n", "live_error", "backtest_error", "replacement_error"))
    print(
        "Served after three months of tripled errors:", dict(planted.table("release")["method"].value_counts().rows())
    )


if __name__ == "__main__":
    main()
