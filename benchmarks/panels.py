"""The simulated panels of benchmarks/speed.py."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

DAYS, AHEAD = 1941, 28
_START, _BLOCK = date(2011, 1, 29), 1000


def _crossed(prefix: str, first: int, count: int, times: pl.Series) -> pl.DataFrame:
    names = pl.select(series=prefix + pl.int_range(first, first + count).cast(pl.String))
    return names.join(times.to_frame("time"), how="cross", maintain_order="left_right")


def _write(blocks: Iterator[pl.DataFrame], path: Path) -> Path:
    """Block by block, so that making a panel takes less memory than forecasting it."""
    first = next(blocks).to_arrow()
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for block in blocks:
            writer.write_table(block.to_arrow())
    return path


def sparse(path: Path, series: int, months: int = 60) -> Path:
    def block(first: int, count: int) -> pl.DataFrame:
        random = np.random.default_rng(first)
        sells = random.random((count, months)) < random.uniform(0.05, 0.5, (count, 1))
        values = sells * (1 + random.poisson(random.gamma(2, 2, (count, 1)), (count, months)))
        times = pl.date_range(date(2019, 1, 1), date(2030, 1, 1), "1mo", eager=True)[:months]
        return _crossed("part", first, count, times).with_columns(value=values.ravel().astype(float))

    size = 10 * _BLOCK
    return _write((block(first, min(size, series - first)) for first in range(0, series, size)), path)


def _shop_block(first: int, count: int, width: int) -> pl.DataFrame:
    random, day = np.random.default_rng(first), np.arange(width)
    event = np.isin(day % 365, np.random.default_rng(0).choice(365, 30, replace=False))
    weeks = (count, width // 7 + 1)
    usual = random.uniform(1, 10, (count, 1))
    price = (usual * np.where(random.random(weeks) < 0.08, 0.8, 1)).round(2)[:, day // 7]
    drift = np.exp(np.cumsum(random.normal(0, 0.03, weeks), axis=1))[:, day // 7]
    rhythm = (1 + 0.25 * (day % 7 < 2)) * (1 + 0.1 * np.sin(2 * np.pi * day / 365.25)) * (1 + 0.2 * event)
    mean = random.lognormal(-1.3, 1.3, (count, 1)) * drift * rhythm * (price / usual) ** -2
    sold = random.poisson(mean * random.gamma(3, 1 / 3, mean.shape))
    rows = _crossed("item", first, count, pl.date_range(_START, _START + timedelta(width - 1), eager=True))
    return rows.with_columns(value=sold.ravel().astype(float), price=price.ravel(), event=np.tile(event, count) * 1)


def shop(path: Path, series: int, days: int = DAYS) -> Path:
    """Daily sales like M5's, about 70% zeros, with a price and events. Rows after `days` are the plan."""
    today, width = _START + timedelta(days), DAYS + 1 + AHEAD
    blocks = (
        _shop_block(first, min(_BLOCK, series - first), width)
        .filter(pl.col("time") < today + timedelta(AHEAD))
        .with_columns(value=pl.when(pl.col("time") < today).then("value"))
        for first in range(0, series, _BLOCK)
    )
    return _write(blocks, path)


def hourly(path: Path) -> Path:
    start, hour = datetime(2024, 1, 1, tzinfo=UTC), np.arange(365 * 24)
    times = pl.datetime_range(start, start + timedelta(hours=len(hour) - 1), "1h", eager=True)
    mean = 100 + 30 * np.sin(2 * np.pi * hour / 24) + 15 * (hour // 24 % 7 < 5)
    _crossed("load", 0, 1, times).with_columns(value=np.random.default_rng(0).normal(mean, 5)).write_parquet(path)
    return path


def sources(folder: Path, stations: int, days: int = 180) -> int:
    """Writes observations.parquet and forecasts.parquet, and gives the rows of the second."""
    random, start = np.random.default_rng(0), datetime(2024, 1, 1, tzinfo=UTC)
    truth = _crossed("station", 0, stations, pl.datetime_range(start, start + timedelta(days), "1h", eager=True))
    truth = truth.with_columns(
        value=5 * (pl.col("time").dt.hour() * np.pi / 12).sin() + random.normal(size=truth.height)
    )
    issued = pl.concat(
        truth.select(
            "series",
            pl.col("value") + number + random.normal(size=truth.height),
            source=pl.lit(f"simulated{number}"),
            issue_time=pl.col("time") - timedelta(hours=lead),
            valid_time="time",
        )
        for number in range(5)
        for lead in (24, 48)
    )
    folder.mkdir()
    truth.write_parquet(folder / "observations.parquet")
    issued.write_parquet(folder / "forecasts.parquet")
    return issued.height
