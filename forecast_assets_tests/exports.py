"""A small simulated shop whose exports can be sent to a product, right or wrong."""

import os
import time
from datetime import date
from itertools import count

import numpy as np
import polars as pl
import yaml

from forecast_assets.intake.observations.demand import latest
from forecast_assets.panel.inputs import Inputs
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.partitions import last_complete
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.state import State
from forecast_assets.store.project import Project

TIME, SERIES, VALUE = pl.col("time"), pl.col("series"), pl.col("value")
_SAVES = count()


def month(number):
    return date(2023 + number // 12, number % 12 + 1, 1)


def order_lines(series=20, months=16, days=(3, 11, 19, 28), seed=0):
    """Every item sells on each of the days. Ids are 001, 002 and so on."""
    random = np.random.default_rng(seed)
    rows = [
        (f"{each + 1:03}", month(at).replace(day=day)) for at in range(months) for day in days for each in range(series)
    ]
    lines = pl.DataFrame(rows, schema=["series", "time"], orient="row")
    return lines.with_columns(value=1.0 + random.poisson(3 + lines["series"].cast(int).to_numpy()))


def by_month(lines):
    return lines.group_by("series", TIME.dt.month_start()).agg(VALUE.sum()).sort("time", "series")


def months(rows, first, end):
    return rows.filter(TIME.is_between(month(first), month(end), "left"))


def where(rows, which, **columns):
    return rows.with_columns(pl.when(which).then(new).otherwise(name).alias(name) for name, new in columns.items())


class Shop:
    def __init__(self, root, layout="long", settings=(), **observations):
        self.root, self.settings = root, dict(settings)
        self.observations = {"path": "inbox", "layout": layout, "gaps": "zero" if layout == "lines" else "unknown"}
        for folder in ("inbox", "configs"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        self.configure(**observations)

    def configure(self, **observations):
        self.observations |= observations
        config = {"simulated": True, "frequency": "month", "preset": "fast", "compute": {"workers": 1}}
        config |= {"observations": self.observations, **self.settings}
        (self.root / "configs/sales.yaml").write_text(yaml.safe_dump(config))

    @property
    def product(self):
        return Project(self.root).product("sales")

    def send(self, rows, name="sales.csv"):
        """Each file is saved later than the one before, and long enough ago for the sensor."""
        rows.write_csv(path := self.root / "inbox" / name)
        os.utime(path, (saved := time.time() - 1e6 + 10 * next(_SAVES), saved))
        return self

    def take_in(self):
        """The reason for a hold, if any. A ledger entry with no fit behind it stands for the decision."""
        ingested, store = ingest(product := self.product), self.product.store
        partition = last_complete(product.config, ingested.manifest)
        if Ledger(store).head() != partition.cutoff:
            Ledger(store).append(
                "partition", release_of(store), State(), cutoff=partition.cutoff, partition=partition.key
            )
        return ingested.hold and ingested.hold.reason

    def history(self):
        truth = latest(Inputs(self.product).truth_table.read()).filter(VALUE != 0)
        return truth.select("series", TIME.dt.date(), "value").sort("time", "series")


def release_of(store):
    return store.keep("releases", pl.DataFrame({"method": ["blend"]}))
