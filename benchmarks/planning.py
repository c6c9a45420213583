"""Print the figures of docs/totals.md and docs/orders.md: python benchmarks/planning.py --data DIR [TASK]...

Everything runs through `forecast_assets.evaluate` on the training part alone, and the scores are computed here.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

import forecast_assets

TOURISM = ["state", "zone", "region", "purpose", "state,purpose", "zone,purpose"]
M5 = ["state_id", "store_id", "cat_id", "dept_id", "state_id,cat_id", "state_id,dept_id", "store_id,cat_id"]
M5 += ["store_id,dept_id", "item_id", "item_id,state_id"]
M5_IDS, VN2_IDS = ["item_id", "store_id"], ["Store", "Product"]
HOLDING, SHORTAGE, LEAD, WEEKS = 0.2, 1.0, 2, 26


def split(frame: pl.DataFrame, periods: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    held_out = pl.col("time") >= frame["time"].unique().sort()[-periods]
    return frame.filter(~held_out), frame.filter(held_out)


def m5(data: Path, items: int | None) -> pl.DataFrame:
    frame = pl.read_parquet(data / "retail_m5_monthly" / "sales.parquet").rename({"date": "time", "sales": "value"})
    names = frame["item_id"].unique().sort()
    return frame.drop("sell_price").filter(pl.col("item_id").is_in(names.sample(items or len(names), seed=0).implode()))


def rmsse(train: pl.DataFrame, scored: pl.DataFrame, keys: list[str]) -> float:
    """The mean over a level's totals, each scaled by its changes since its first sale."""
    sums = train.group_by(*keys, "time").agg(pl.sum("value")).sort("time")
    scale = sums.group_by(keys).agg(scale=(pl.col("value").filter(pl.col("value").cum_sum() > 0).diff() ** 2).mean())
    errors = scored.group_by(*keys, "time").agg(error=(pl.col("forecast").fill_null(0) - pl.col("value")).sum())
    rows = errors.group_by(keys).agg((pl.col("error") ** 2).mean()).join(scale.filter(pl.col("scale") > 0), on=keys)
    return float(rows.select((pl.col("error") / pl.col("scale")).sqrt().mean()).item())


def evaluate(train: pl.DataFrame, ids: list[str], **options: object) -> forecast_assets.Result:
    return forecast_assets.evaluate(train, id=ids, time="time", value="value", compute={"workers": 1}, **options)


def totals(frame: pl.DataFrame, ids: list[str], levels: list[str], *, timed: bool = False) -> np.ndarray:
    """By level: the RMSSE before and after reconciling, and the bands' coverage. A timed run writes all its files."""
    (train, test), static = split(frame, 12), [name for name in frame.columns if name not in (*ids, "time", "value")]

    def run(wanted: list[str]) -> forecast_assets.Result:
        with tempfile.TemporaryDirectory() as out:
            start = time.process_time()
            result = evaluate(train, ids, horizon=12, static=static, totals=wanted, out=out if timed else None)
            print(f"{time.process_time() - start:.0f} CPU seconds {'with' if wanted else 'without'} totals.")
            return result

    result = run(levels)
    plain, published = result.table("served").sort("series", "valid_time")["forecast"], result.totals
    served = result.table("forecasts").with_row_index().sort("series", "valid_time")
    served = result.forecasts[served["index"]]
    assert np.allclose(served["forecast"], result.table("forecasts").sort("series", "valid_time")["forecast"])
    scored = [
        test.join(each, on=[*ids, "time"], how="left").with_columns(all=0)
        for each in (served.with_columns(forecast=plain), served)
    ]
    print("| Level | Bottom-up RMSSE | Reconciled RMSSE | 80% band covers |\n|---|---|---|---|")
    figures = []
    for level, keys in {"total": ["all"], **{each: each.split(",") for each in levels}, "series": ids}.items():
        bands = scored[1].drop("value") if level == "series" else published.filter(level=level).with_columns(all=0)
        rows = scored[1].group_by(*keys, "time").agg(pl.sum("value"), sum=pl.sum("forecast"))
        rows = rows.join(bands.drop_nulls("forecast"), on=[*keys, "time"])
        assert np.allclose(rows["sum"], rows["forecast"])
        assert (rows["lo_80"] >= 0).all()
        covered = rows.select(pl.col("value").is_between("lo_80", "hi_80").mean()).item()
        figures.append([*(rmsse(train.with_columns(all=0), each, keys) for each in scored), covered])
        print("| {} | {:.3f} | {:.3f} | {:.0%} |".format(level, *figures[-1]))
    plain, reconciled, covered = np.mean(figures, axis=0)
    print(f"| Mean | {plain:.3f} | {reconciled:.3f} ({reconciled / plain - 1:+.1%}) | {covered:.0%} |")
    if timed:
        run([])
    return np.array(figures)


def earlier_totals(frame: pl.DataFrame, ids: list[str], levels: list[str], months_back: range) -> None:
    """Years that end so many months before the data does are held out in turn."""
    years = np.array([totals(split(frame, back)[0], ids, levels) for back in months_back])
    changes, covered = years[..., 1].mean(axis=1) / years[..., 0].mean(axis=1) - 1, years[..., 2].T
    for level, each in zip(["total", *levels, "series"], covered, strict=True):
        print(f"The bands of {level} cover {each.mean():.0%}, and from {each.min():.0%} to {each.max():.0%} in a year.")
    print(f"Latest first: {', '.join(f'{each:+.1%}' for each in changes)}. Their mean is {np.mean(changes):+.1%}.")


def service(frame: pl.DataFrame, ids: list[str]) -> None:
    """Three cycles, each of a three-month lead time and a month's review, from three origins in the last year."""
    parts = []
    for back in (12, 8, 4):
        train, test = split(frame, back)
        levels = evaluate(train, ids, lead_time=3, service_level=0.95).orders.cast(dict(train[ids].schema))
        sold = pl.col("value").filter(pl.col("value") > 0)
        is_sparse = (pl.col("value").cum_sum() > 0).sum() >= 1.32 * sold.len()
        classes = train.sort("time").group_by(ids).agg(lumpy=is_sparse & (sold.var(0) >= 0.49 * sold.mean() ** 2))
        cycle = (
            test.filter(pl.col("time") <= test["time"].unique().sort()[3]).group_by(ids).agg(pl.sum("value"), pl.len())
        )
        parts.append(cycle.filter(len=4).join(levels, on=ids).join(classes, on=ids))
    rows = pl.concat(parts).with_columns(met=pl.col("value") <= pl.col("order"))
    for name, some in (("all", rows), ("lumpy", rows.filter("lumpy"))):
        print(f"Met in {some['met'].mean():.1%} of {some.height:,} cycles ({name}).")


def shop_cost(
    demand: np.ndarray, opening: np.ndarray, order: Callable[[int, np.ndarray, np.ndarray], np.ndarray]
) -> float:
    """VN2's rules. `order` is given the week, the stock, and what is due at the start of this week and the next."""
    stock, due, cost = opening, np.zeros((len(demand), WEEKS + LEAD)), 0.0
    for week in range(WEEKS):
        if week + LEAD < WEEKS:
            due[:, week + LEAD] = order(week, stock, due[:, week : week + LEAD])
        left = stock + due[:, week] - demand[:, week]
        stock = np.maximum(left, 0)
        cost += (week >= LEAD) * float(HOLDING * stock.sum() + SHORTAGE * (stock - left).sum())
    return cost


def vn2(data: Path) -> None:
    """Every rule starts with three weeks of the average, and its costs count from its first delivery."""
    frame = pl.read_parquet(data / "retail_vn2" / "sales.parquet").select(
        *VN2_IDS, "InStock", time="Date", value="Sales"
    )
    frame, weeks = frame.sort(*VN2_IDS, "time"), frame["time"].unique().sort()
    keys = frame[VN2_IDS].unique(maintain_order=True)
    sales, in_stock = (frame[name].to_numpy().reshape(keys.height, -1) for name in ("value", "InStock"))

    def average(week: int) -> np.ndarray:
        recent = slice(len(weeks) - WEEKS + week - 13, len(weeks) - WEEKS + week)
        return (sales * in_stock)[:, recent].sum(axis=1) / np.maximum(in_stock[:, recent].sum(axis=1), 1)

    def ours(week: int, stock: np.ndarray, due: np.ndarray) -> np.ndarray:
        now = weeks[week - WEEKS]
        lines = [(stock + due[:, 0], None), (due[:, 1], now + timedelta(weeks=1))]
        table = pl.concat(keys.with_columns(quantity=units, due=pl.lit(day, pl.Date)) for units, day in lines)
        terms = {"stock": table, "lead_time": LEAD, "holding_cost": HOLDING, "shortage_cost": SHORTAGE}
        orders = evaluate(frame.filter(pl.col("time") < now), VN2_IDS, in_stock="InStock", out=out, **terms).orders
        orders = orders.cast(dict(keys.schema))
        return keys.join(orders, on=VN2_IDS, how="left", maintain_order="left")["order"].to_numpy()

    def cover(size: float) -> Callable[[int, np.ndarray, np.ndarray], np.ndarray]:
        return lambda week, stock, due: np.round(np.maximum(size * average(week) - stock - due.sum(axis=1), 0))

    demand, opening = sales[:, -WEEKS:], np.round(3 * average(0))
    covers = {size: shop_cost(demand, opening, cover(size)) for size in np.arange(1, 8.25, 0.25)}
    with tempfile.TemporaryDirectory() as out:
        cost, best = shop_cost(demand, opening, ours), min(covers, key=covers.__getitem__)
    for size in (4, best):
        print(f"Cost {cost:,.0f}, against {covers[size]:,.0f} for {size:g} weeks ({cost / covers[size] - 1:+.1%}).")


def main() -> None:
    def tourism() -> pl.DataFrame:
        return pl.read_parquet(data / "tourism_australia" / "nights.parquet").rename(
            {"Date": "time", "nights": "value"}
        )

    tasks = {
        "totals-tourism": lambda: totals(tourism(), ["series"], TOURISM),
        "totals-tourism-earlier": lambda: earlier_totals(tourism(), ["series"], TOURISM, range(12, 73, 12)),
        "totals-m5": lambda: totals(m5(data, given.items), M5_IDS, M5, timed=given.items is None),
        "totals-m5-earlier": lambda: earlier_totals(m5(data, given.items or 600), M5_IDS, M5, range(12, 25, 6)),
        "service-carparts": lambda: service(
            pl.read_parquet(data / "demand_carparts" / "observations.parquet"), ["series"]
        ),
        "service-m5": lambda: service(m5(data, 200).select(*M5_IDS, "time", "value"), M5_IDS),
        "cost-vn2": lambda: vn2(data),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(tasks))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--items", type=int, help="A sample of M5's 3,049 items, each in all ten stores.")
    data = (given := parser.parse_args()).data
    for name in given.tasks or tasks:
        print(f"\n{name}", flush=True)
        tasks[name]()


if __name__ == "__main__":
    main()
