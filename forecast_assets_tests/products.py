"""Small simulated products for tests, and short ways to run and read them."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.order import STEPS, run_steps
from forecast_assets.pipeline.partitions import Partition, between
from forecast_assets.pipeline.pending import latest_partition
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.steps.fold_plan import open_lineup, planned, stored_plan
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Project

FIRST_DAY = date(2024, 1, 1)  # a Monday
LEARNERS = [
    *("climatology", "grounded_equal_weight", "median_grounded_equal_weight", "median", "trimmed_mean", "inverse_mse"),
    *("damped_grounded_equal_weight", "anchored", "online_experts", "ridge_stack", "gbm_stack", "persistence"),
]


def day(number):
    return FIRST_DAY + timedelta(days=number)


def sparse_sales(series=6, months=36, seed=0):
    """Monthly from January 2021, with explicit zeros. No slow model runs on series this sparse."""
    random = np.random.default_rng(seed)
    values = random.poisson(4, (series, months)) * (random.random((series, months)) < 0.4)
    values[:, 0] += 1
    times = pl.date_range(date(2021, 1, 1), date(2040, 1, 1), "1mo", eager=True)[:months]
    return pl.DataFrame(
        {
            "series": np.repeat([f"part{number}" for number in range(series)], months),
            "time": pl.concat([times] * series),
            "value": values.ravel().astype(float),
        }
    )


def weather(days=140, seed=0, stations=3, **errors):
    """Daily truth, and sources issued at noon the day before. Each keyword is a source: a function from the day's
    number to the size of its errors, NaN where it is absent. `north` and `south` are always there."""
    random = np.random.default_rng(seed)
    numbers = np.tile(np.arange(days), stations)
    truth = pl.DataFrame(
        {
            "series": np.repeat([f"station{number}" for number in range(stations)], days),
            "time": [day(int(number)) for number in numbers],
            "value": 10 + 5 * np.sin(numbers / 20) + random.normal(size=len(numbers)),
        }
    )
    noon = pl.col("time").cast(pl.Datetime("us", "UTC")) - timedelta(hours=12)
    sources = []
    for name, size in {"north": lambda _: 1.0, "south": lambda _: 1.0, **errors}.items():
        error = np.array([size(number) for number in numbers]) * random.normal(size=len(numbers))
        sources.append(
            truth.select("series", pl.col("value") + error, source=pl.lit(name), issue_time=noon, valid_time="time")
        )
    return truth, pl.concat(sources).drop_nans("value")


def write_product(root, name, truth, sources=None, **settings):
    """Write (or rewrite) a product's files and config. A section's keys are merged over the defaults'."""
    (root / "configs").mkdir(parents=True, exist_ok=True)
    truth.write_parquet(root / f"{name}_observations.parquet")
    config = {"frequency": "month", "observations": {"path": f"{name}_observations.parquet"}, "compute": {"workers": 1}}
    if sources is not None:
        sources.write_parquet(root / f"{name}_forecasts.parquet")
        config["forecasts"] = {"path": f"{name}_forecasts.parquet"}
    for key, value in settings.items():
        config[key] = {**config[key], **value} if isinstance(config.get(key), dict) else value
    (root / "configs" / f"{name}.yaml").write_text(yaml.safe_dump({"simulated": True, **config}))
    return Project(root).product(name)


def write_weather(root, truth, sources, name="weather", **settings):
    """A weekly-cadence product with only the cheapest combiners. Sources other than north and south only compete."""
    rivals = sorted(set(sources["source"]) - {"north", "south"})
    defaults = {
        "frequency": "day",
        "cadence": "week",
        "exclude": LEARNERS,
        "references": ["blend", "equal_weight", "best_provider"],
        "backtest": {"warm_up": "14d"},
        "forecasts": {"compete_only": rivals},
    }
    return write_product(root, name, truth, sources, **{**defaults, **settings})


@dataclass
class Ran:
    product: object
    run: Run
    ingested: object
    committed: list  # the entries that it added to the real ledger

    @property
    def outcome(self):
        return stored_plan(self.run.product, self.run.partitions[-1]).outcome

    @property
    def planned(self):
        """The last partition, with its backtests."""
        return next(planned(open_lineup(self.run), self.run.partitions[-1:]))


def run(product, first=None, last=None, until=None):
    """Run the steps without Dagster, or those `until` one, for the last complete partition, one date or a range."""
    config, ingested, before = product.config, ingest(product), len(Ledger(product.store).entries())
    ends = [Partition.containing(config, each) for each in (first, last or first) if each]
    active = Run(product, between(config, *ends) if ends else [latest_partition(product, ingested)], ingested=True)
    if until is None:
        run_steps(active)
    for step in STEPS[: [each.name for each in STEPS].index(until) + 1] if until else ():
        step(active)
    return Ran(product, active, ingested, Ledger(product.store).entries()[before:])


def table(product, name):
    return Published(product).table(name)


def decided(product):
    """What two runs must agree on: the served forecasts, and the approvals apart from when they were written."""
    return table(product, "served"), table(product, "releases").drop("written_at")


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def stored(store, key=""):
    """The file behind a key, to look at or to damage."""
    return Path(store.where(key))
