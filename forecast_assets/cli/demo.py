"""The demo: real shipments, a simulated grocer's plan, and simulated weather providers that the rules judge."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from forecast_assets.cli.options import project_flag
from forecast_assets.cli.running import run_product
from forecast_assets.core.errors import ForecastAssetsError, InputError
from forecast_assets.intake import competitions, simulated, simulated_shop
from forecast_assets.intake.propose.proposal import Proposal
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.export import write_frame
from forecast_assets.report.words.summary import summary
from forecast_assets.store.files import write_text
from forecast_assets.store.project import Project

SHIPMENTS, _SHIPMENTS_PATH = "shipments", "data/m3_shipments.parquet"
_REPLAYED = "weather_hourly"
_PRODUCTS: dict[str, dict[str, Any]] = {
    SHIPMENTS: {
        "description": "Real monthly shipments: the MICRO series of the M3 competition (Makridakis and Hibon, 2000). "
        "They carry no dates, so the calendar is nominal.",
        "frequency": "month",
        "horizon": 6,
        "observations": {"path": _SHIPMENTS_PATH},
    },
    simulated_shop.NAME: simulated_shop.PRODUCT,
    **simulated.WEATHER_PRODUCTS,
}


def demo_configs() -> dict[str, str]:
    """The data ends in the past, so these products never wait for more of it."""
    settled = {
        name: {**each, "observations": {**each["observations"], "wait": False}} for name, each in _PRODUCTS.items()
    }
    return {
        name: Proposal(settings, ()).yaml("`forecast-assets demo` writes this product's data.")
        for name, settings in settled.items()
    }


def _set_up(project: Project) -> None:
    for name in set(project.names()) & set(_PRODUCTS):
        if project.product(name).config.observations.path != _PRODUCTS[name]["observations"]["path"]:
            raise InputError(f"{project.config_path(name)} is not the demo's. Run the demo with another --project.")
    for name, text in demo_configs().items():
        if not project.config_path(name).exists():
            write_text(project.config_path(name), text)
    weather, shop = simulated.simulate_weather(0), simulated_shop.simulate_shop(0)
    for path, table in {
        _SHIPMENTS_PATH: pl.concat(competitions.load("m3-monthly", "MICRO")),
        simulated.OBSERVATIONS_PATH: weather.observations,
        simulated.FORECASTS_PATH: weather.forecasts,
        simulated_shop.SALES_PATH: shop.sales,
        simulated_shop.STOCK_PATH: shop.stock,
    }.items():
        if not (project.root / path).exists():
            write_frame(table, project.root / path)


def _story(published: Published) -> Iterator[str]:
    releases = published.table("releases").sort("approval", "lead_bucket")
    switches = releases.filter(pl.col("method").ne_missing(pl.col("method").shift().over("lead_bucket")))
    for (day, method), rows in switches.group_by(pl.col("visible_at").dt.date(), "method", maintain_order=True):
        yield f"  {day}  {method} at {', '.join(rows['lead_bucket'])}. {rows['reason'][0]}"
    never = sorted(set(published.panels.any.sources["source"]) - set(releases["method"]))
    yield f"  Never promoted: {', '.join(never)}."


def run_demo(project: Project) -> None:
    _set_up(project)
    for name in (*simulated.WEATHER_RUNS, simulated_shop.NAME, SHIPMENTS):
        product = project.product(name)
        print(f"\n== {name}: {product.config.description}", flush=True)
        if run_product(product, *simulated.WEATHER_RUNS.get(name, ()), say=lambda _: None):
            raise ForecastAssetsError(f"The demo's {name} did not finish. `forecast-assets status` says why.")
        published = Published(product)
        print("\n".join([*(_story(published) if name == _REPLAYED else ()), *summary(published)]))
    print(f"\nOutput: {project.root / 'output'}. Open {SHIPMENTS}/report.html there.")
    print(f"Totals, promotions and orders are in {simulated_shop.NAME}/report.html.")
    print(f"See it in Dagster: forecast-assets {project_flag(project)}ui")
