"""Whole processes, Dagster included, timed side by side in one run. Prints the table of docs/speed.md.

    python benchmarks/speed.py [--only NAME...] [--data FOLDER] [--baseline-every N] [--turns N]

Run it on an idle machine. The baselines take about 15 minutes on M3, and far longer on the large daily panel, where
mlforecast also needs some 20 GB. `--baseline-every N` times them on every Nth series there, and scales all but their
start-up by N.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import panels
import polars as pl
import psutil

from forecast_assets.intake import competitions

Row = tuple[str, str, str]  # what is measured, the measurements, their ratio
BASELINE, MLFORECAST = (Path(__file__).with_name(name) for name in ("baseline.py", "mlforecast_baseline.py"))
_QUARTER = 91  # days
_TURN = 14  # days: in three turns, the one-day runs audit each of Budva's three variables once
PREDICT_IMPORTS = "import numpy, polars, pydantic, scipy.special, sklearn.ensemble, typer, yaml"


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float  # the peak of the resident memory of the process and its workers together

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def python(*arguments: object) -> Cost:
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=sys.stderr)
    while process.returncode is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(time.perf_counter() - started, peak / 1e9)


def product(*arguments: object) -> Cost:
    return python("-m", "forecast_assets", *arguments)


def audit_share(project: Path, cost: Cost) -> str:
    audit = max(project.glob("store/*/evaluations/*/audit.json"), key=lambda path: path.stat().st_mtime)
    return f"audit {json.loads(audit.read_text())['seconds'] / cost.seconds:.0%}"


def every(sales: pl.DataFrame, nth: int) -> pl.DataFrame:
    return sales.filter(pl.col("series").rank("dense") % nth == 0)


def baseline(sales: pl.DataFrame, folder: Path, nth: int) -> float:
    """Seconds for all the series. Start-up, workers included, is timed on two series and is not scaled."""
    count, seconds = sales["series"].n_unique(), []
    for step in (count // 2, nth)[nth == 1 :]:
        every(sales, step).write_parquet(folder / "baseline.parquet")
        seconds.append(python(BASELINE, folder / "baseline.parquet", folder / "baseline.csv").seconds)
    return seconds[-1] if nth == 1 else seconds[0] + (seconds[1] - seconds[0]) * count / (count // nth - 2)


def mase(forecasts: Path, train: pl.DataFrame, test: pl.DataFrame) -> float:
    scale = train.group_by("series").agg(scale=pl.col("value").diff(12).abs().mean())
    cases = pl.read_csv(forecasts, try_parse_dates=True).join(test, on=["series", "time"]).join(scale, on="series")
    return cases.select(((pl.col("forecast") - pl.col("value")).abs() / pl.col("scale")).mean()).item()


def m3(folder: Path, given: argparse.Namespace) -> Iterator[Row]:
    train, test = competitions.load("m3-monthly")
    slow, compared = baseline(train, folder, given.baseline_every), every(train, given.baseline_every)
    yield "M3 monthly, statsforecast", f"{slow:.0f} s; MASE {mase(folder / 'baseline.csv', compared, test):.3f}", ""
    for preset in ("fast", "standard"):
        train.write_parquet(file := folder / "m3.parquet")
        project = folder / preset
        product("--project", project, "init", "m3", "--observations", file, "--preset", preset)
        cost = product("--project", project, "run")
        error = mase(project / "output/m3/forecasts.csv", compared, test)
        yield (
            f"M3 monthly, `{preset}`",
            f"{cost}; MASE {error:.3f}; {audit_share(project, cost)}",
            f"{slow / cost.seconds:.1f}× as fast",
        )
    pl.concat([train, test.filter(pl.col("time") == pl.col("time").min())]).write_parquet(file)
    cost = product("--project", project, "run")
    yield "M3 monthly, the next month", f"{cost}; {audit_share(project, cost)}", f"{slow / cost.seconds:.1f}× as fast"


def growth(small: Cost, large: Cost) -> str:
    return f"{large.seconds / small.seconds:.1f}× the time, {large.gigabytes / small.gigabytes:.1f}× the memory"


def middle(runs: list[Cost]) -> Cost:
    return Cost(median(run.seconds for run in runs), median(run.gigabytes for run in runs))


def listed(seconds: Iterable[float]) -> str:
    return f"{', '.join(f'{each:.1f}' for each in seconds)} s"


def sparse(folder: Path, given: argparse.Namespace) -> Iterator[Row]:
    many, slow, ours = panels.sparse(folder / "many.parquet", 100_000), [], []
    for turn in range(given.turns):
        slow.append(python(BASELINE, many, folder / "baseline.csv"))
        ours.append(product("forecast", many, "--out", folder / f"many{turn}"))
    yield "100,000 simulated sparse series × 60 months, statsforecast", str(middle(slow)), ""
    yield "The same, `forecast`", str(middle(ours)), f"{middle(slow).seconds / middle(ours).seconds:.1f}× as fast"
    million = product("forecast", panels.sparse(folder / "million.parquet", 1_000_000), "--out", folder / "million")
    yield "A million such series", f"{million}; {size_of(folder / 'million')}", growth(middle(ours), million)


def size_of(results: Path) -> str:
    return f"outputs {sum(path.stat().st_size for path in results.iterdir() if path.is_file()) / 1e6:,.0f} MB"


def wape(forecasts: Path, test: pl.DataFrame) -> float:
    cases = test.join(pl.read_csv(forecasts, try_parse_dates=True).cast({"series": pl.String}), on=["series", "time"])
    assert cases.height == test.height
    return cases.select((pl.col("forecast") - pl.col("value")).abs().sum() / pl.sum("value")).item()


def rossmann(folder: Path, given: argparse.Namespace) -> Iterator[Row]:
    if given.data is None:
        return
    known, time = ["Open", "Promo", "SchoolHoliday"], pl.col("time")
    rows = pl.read_parquet(given.data / "retail_rossmann/sales.parquet").sort("Store", "Date")
    rows = rows.select(pl.col(known).fill_null(0), series=pl.col("Store").cast(str), time="Date", value="Sales")
    rows = rows.filter(pl.len().over("series") == time.n_unique())
    is_test = time > time.max() - timedelta(48)
    rows.with_columns(value=pl.when(~is_test).then("value")).write_parquet(file := folder / "rossmann.parquet")
    flags, slow, ours = [each for name in known for each in ("--known", name)], [], []
    for turn in range(given.turns):
        slow.append(python(MLFORECAST, file, folder / "baseline.csv"))
        ours.append(product("forecast", file, "--out", out := folder / str(turn), "--horizon", 48, *flags))
    theirs, own = (wape(each, rows.filter(is_test)) for each in (folder / "baseline.csv", out / "forecasts.csv"))
    yield f"Rossmann, {rows['series'].n_unique()} stores, mlforecast", f"{middle(slow)}; WAPE {theirs:.3f}", ""
    ratios = f"{middle(ours).seconds / middle(slow).seconds:.2f}× the time, WAPE {own / theirs - 1:+.0%}"
    yield "The same, `forecast`", f"{middle(ours)}; WAPE {own:.3f}", ratios


def shop(folder: Path, given: argparse.Namespace) -> Iterator[Row]:
    series, nth, file = 30_490, given.baseline_every, folder / "shop.parquet"
    start_up = python(MLFORECAST, panels.shop(file, 2), folder / "baseline.csv").seconds
    cost = python(MLFORECAST, panels.shop(file, series // nth), folder / "baseline.csv")
    slow = start_up + (cost.seconds - start_up) * nth
    scaled = f", scaled from {cost} for one series in {nth}" if nth > 1 else f", {cost.gigabytes:.2f} GB"
    yield f"{series:,} simulated series × {panels.DAYS:,} days, mlforecast", f"{slow:.0f} s{scaled}", ""
    options = ("--known", "price", "--known", "event", "--horizon", panels.AHEAD)
    product("--project", folder, "init", "shop", "--observations", panels.shop(file, series), *options)
    first = product("--project", folder, "run")
    yield "The same, `run`", f"{first}; {size_of(folder / 'output/shop')}", f"{first.seconds / slow:.2f}× the time"
    panels.shop(file, series, panels.DAYS + 1)
    following = product("--project", folder, "run")
    yield "Its next day, from a full export", str(following), f"{following.seconds / first.seconds:.2f} of the first"


def hourly(folder: Path, _: argparse.Namespace) -> Iterator[Row]:
    start_up = python("-c", "import dagster, forecast_assets.cli, forecast_assets.orchestration.execute").seconds
    cost = product("forecast", panels.hourly(folder / "year.parquet"), "--out", folder / "year")
    yield "One year of one simulated hourly series", str(cost), f"{cost.seconds - start_up:.1f} s after the imports"


def init_with_sources(project: Path, data: Path, name: str) -> None:
    files = ("--observations", data / "observations.parquet", "--forecasts", data / "forecasts.parquet")
    product("--project", project, "init", name, *files)


def sources(folder: Path, _: argparse.Namespace) -> Iterator[Row]:
    costs, rows = [], []
    for stations in (4, 40):
        rows.append(panels.sources(project := folder / f"stations{stations}", stations))
        init_with_sources(project, project, "simulated")
        costs.append(product("--project", project, "run"))
    yield f"{rows[1]:,} simulated source rows against {rows[0]:,}", f"{costs[1]} against {costs[0]}", growth(*costs)


def budva(folder: Path, given: argparse.Namespace) -> Iterator[Row]:
    if given.data is None:
        return
    firsts, nexts = [], []
    for turn in range(given.turns):
        init_with_sources(late := folder / f"late{turn}", given.data / "weather_budva", "budva")
        firsts.append(product("--project", late, "run", "--date", date(2026, 2, 3)))
        nexts.append(product("--project", late, "run", "--date", date(2026, 2, 4)))
    first, following = middle(firsts), middle(nexts)
    yield "All of Budva, first run", str(first), ""
    yield (
        "Its next day",
        f"{following}; {audit_share(late, nexts[-1])}",
        f"{following.seconds / first.seconds:.2f} of the first",
    )
    product("--project", late, "run")
    predicted, imports = (
        product("--project", late, "predict", "--out", folder / "now.csv"),
        python("-c", PREDICT_IMPORTS),
    )
    yield (
        "Its `predict`, against importing its libraries",
        f"{predicted} against {imports}",
        f"{predicted.seconds / imports.seconds:.1f}× the time",
    )
    yield "`--help`; `status`", f"{product('--help')}; {product('--project', late, 'status')}", ""


def replayed(project: Path, first: date, days: int) -> tuple[float, float]:
    """Seconds for each further partition in a range run of all the days but the last, and for that one alone."""
    last = first + timedelta(days - 1)
    in_range = product("--project", project, "run", "--from", first, "--to", last - timedelta(1))
    alone = product("--project", project, "run", "--date", last)
    return (in_range.seconds - alone.seconds) / (days - 2), alone.seconds


def replay(folder: Path, given: argparse.Namespace) -> Iterator[Row]:
    """A machine drifts over a replay. So copies from two of its quarters go on afterwards, in turns."""
    if given.data is None:
        return
    init_with_sources(project := folder / "whole", given.data / "weather_budva", "budva")
    starts, quarters = [date(2024, 2, 7) + timedelta(_QUARTER * quarter) for quarter in range(8)], []
    copies = {start: folder / str(start) for start in (starts[2], starts[-1])}
    for start in starts:
        if start in copies:
            shutil.copytree(project, copies[start])
        quarters.append(replayed(project, start, _QUARTER))
    names = "Budva replayed for two years: a partition", "A one-day run along it"
    for what, each in zip(names, zip(*quarters, strict=True), strict=True):
        yield f"{what}, by quarter", listed(each), f"last {each[-1] / each[1]:.2f}× the second"
    turns = [
        [replayed(copy, start + timedelta(_TURN * turn), _TURN) for start, copy in copies.items()]
        for turn in range(given.turns)
    ]
    for what, (early, late) in zip(("A partition", "A one-day run"), np.transpose(turns), strict=True):
        yield (
            f"{what} after 21 months against after 6, in turns",
            f"{listed(late)} against {listed(early)}",
            f"{late.sum() / early.sum():.2f}× the time",
        )


BENCHMARKS = {each.__name__: each for each in (rossmann, shop, sparse, m3, hourly, sources, budva, replay)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--data", type=Path, help="A folder with retail_rossmann/ and weather_budva/.")
    parser.add_argument("--turns", type=int, default=3, help="Short runs alternate so often, and give medians.")
    parser.add_argument("--baseline-every", type=int, default=1, metavar="N")
    given = parser.parse_args()
    with TemporaryDirectory() as folder:  # the first run after an install compiles
        product("forecast", panels.shop(Path(folder, "shop.parquet"), 30, 400), "--out", Path(folder, "out"))
    print("| What | Measured | Ratio |\n|---|---|---|")
    for name in given.only:
        with TemporaryDirectory() as folder:
            for row in BENCHMARKS[name](Path(folder), given):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
