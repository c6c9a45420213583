"""Whole processes, Dagster included, timed side by side in one run. Prints the table of docs/speed.md.

    python benchmarks/speed.py [--only sparse m3 sources budva replay] [--budva FOLDER] [--baseline-every N]

Run it on an idle machine. On M3 the baseline takes about 15 minutes on two cores. It fits each series alone, so
`--baseline-every N` times it on every Nth series and scales all but its start-up by N.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import polars as pl
import psutil

from forecast_assets.intake import competitions

Row = tuple[str, str, str]  # what is measured, the measurements, their ratio
BASELINE = Path(__file__).with_name("baseline.py")
_TURNS, _BUDVA_TURNS = 5, 3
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
    yield "M3 monthly, baseline", f"{slow:.0f} s; MASE {mase(folder / 'baseline.csv', compared, test):.3f}", ""
    for preset in ("fast", "standard"):
        train.write_parquet(file := folder / "m3.parquet")
        project = folder / preset
        product("--project", project, "init", "m3", "--observations", file, "--preset", preset)
        cost = product("--project", project, "run")
        error = mase(project / "output/m3/forecasts.csv", compared, test)
        yield (
            f"M3 monthly, `{preset}`",
            f"{cost}; MASE {error:.3f}; {audit_share(project, cost)}",
            f"{slow / cost.seconds:.1f}× faster",
        )
    pl.concat([train, test.filter(pl.col("time") == pl.col("time").min())]).write_parquet(file)
    cost = product("--project", project, "run")
    yield "M3 monthly, the next month", f"{cost}; {audit_share(project, cost)}", f"{slow / cost.seconds:.1f}× faster"


def simulated_sparse(series: int, months: int = 60) -> pl.DataFrame:
    random = np.random.default_rng(0)
    sells = random.random((series, months)) < random.uniform(0.05, 0.5, (series, 1))
    values = sells * (1 + random.poisson(random.gamma(2, 2, (series, 1)), (series, months)))
    times = pl.DataFrame({"time": pl.date_range(date(2019, 1, 1), date(2030, 1, 1), "1mo", eager=True)[:months]})
    names = pl.select(series="part" + pl.int_range(series).cast(pl.String))
    return names.join(times, how="cross", maintain_order="left_right").with_columns(value=values.ravel().astype(float))


def growth(small: Cost, large: Cost) -> str:
    return f"{large.seconds / small.seconds:.1f}× the time, {large.gigabytes / small.gigabytes:.1f}× the memory"


def middle(runs: list[Cost]) -> Cost:
    return Cost(median(run.seconds for run in runs), median(run.gigabytes for run in runs))


def listed(seconds: Iterable[float]) -> str:
    return f"{', '.join(f'{each:.1f}' for each in seconds)} s"


def spread(runs: list[Cost]) -> str:
    return f"runs of {listed(run.seconds for run in runs)}"


def sparse(folder: Path, _: argparse.Namespace) -> Iterator[Row]:
    """These are short enough for a machine's drift to show, so they take turns, and the figures are medians."""
    simulated_sparse(10_000).write_parquet(few := folder / "few.parquet")
    simulated_sparse(100_000).write_parquet(many := folder / "many.parquet")
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "compiled")):
        first = product("forecast", few, "--out", folder / "first")
        slow, large, small = [], [], []
        for turn in range(_TURNS):
            slow.append(python(BASELINE, many, folder / "baseline.csv"))
            large.append(product("forecast", many, "--out", out := folder / f"many{turn}"))
            small.append(product("forecast", few, "--out", folder / f"few{turn}"))
    yield "100,000 simulated sparse series × 60 months, baseline", f"{middle(slow).seconds:.1f} s ({spread(slow)})", ""
    yield (
        "The same, `forecast`",
        f"{middle(large)} ({spread(large)}); {audit_share(out / '.project', middle(large))}",
        f"{middle(slow).seconds / middle(large).seconds:.1f}× faster",
    )
    yield "Against 10,000 such series", str(middle(small)), growth(middle(small), middle(large))
    yield "Those 10,000 in the first run after installing, which compiles", str(first), ""


def write_simulated_sources(folder: Path, stations: int, days: int = 180) -> int:
    random, start = np.random.default_rng(0), datetime(2024, 1, 1, tzinfo=UTC)
    hours = pl.DataFrame({"time": pl.datetime_range(start, start + timedelta(days), "1h", eager=True)})
    truth = pl.select(series="station" + pl.int_range(stations).cast(pl.String)).join(hours, how="cross")
    truth = truth.with_columns(
        value=5 * (pl.col("time").dt.hour() * np.pi / 12).sin() + random.normal(size=truth.height)
    )
    sources = pl.concat(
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
    sources.write_parquet(folder / "forecasts.parquet")
    return sources.height


def init_with_sources(project: Path, data: Path, name: str) -> None:
    files = ("--observations", data / "observations.parquet", "--forecasts", data / "forecasts.parquet")
    product("--project", project, "init", name, *files)


def sources(folder: Path, _: argparse.Namespace) -> Iterator[Row]:
    costs, rows = [], []
    for stations in (4, 40):
        rows.append(write_simulated_sources(project := folder / f"stations{stations}", stations))
        init_with_sources(project, project, "simulated")
        costs.append(product("--project", project, "run"))
    yield f"{rows[1]:,} simulated source rows against {rows[0]:,}", f"{costs[1]} against {costs[0]}", growth(*costs)


def budva(folder: Path, given: argparse.Namespace) -> Iterator[Row]:
    if given.budva is None:
        return
    firsts, nexts = [], []
    for turn in range(_BUDVA_TURNS):
        init_with_sources(late := folder / f"late{turn}", given.budva, "budva")
        firsts.append(product("--project", late, "run", "--date", date(2026, 2, 3)))
        nexts.append(product("--project", late, "run", "--date", date(2026, 2, 4)))
    first, following = middle(firsts), middle(nexts)
    yield "All of Budva, first run", f"{first} ({spread(firsts)})", ""
    yield (
        "Its next day",
        f"{following} ({spread(nexts)}); {audit_share(late, nexts[-1])}",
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
    if given.budva is None:
        return
    init_with_sources(project := folder / "whole", given.budva, "budva")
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
        for turn in range(_BUDVA_TURNS)
    ]
    for what, (early, late) in zip(("A partition", "A one-day run"), np.transpose(turns), strict=True):
        yield (
            f"{what} after 21 months against after 6, in turns",
            f"{listed(late)} against {listed(early)}",
            f"{late.sum() / early.sum():.2f}× the time",
        )


BENCHMARKS = {"sparse": sparse, "m3": m3, "sources": sources, "budva": budva, "replay": replay}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--budva", type=Path, help="A folder with Budva's observations.parquet and forecasts.parquet.")
    parser.add_argument("--baseline-every", type=int, default=1, metavar="N")
    given = parser.parse_args()
    print("| What | Measured | Ratio |\n|---|---|---|")
    for name in given.only:
        with TemporaryDirectory() as folder:
            for row in BENCHMARKS[name](Path(folder), given):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
