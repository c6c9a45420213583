"""What each promotion rule would have served over a replay, beside plain lowest-error selection.

    python benchmarks/replay.py PROJECT NAME --from 2024-06-03 --to 2026-02-08

The product is run over the range, so its own rule's row is what it really served, live gate included. The other
rules are then asked at each of those partitions, from the same stored evidence and with no live gate.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from forecast_assets.core.tables import CASE, CHOICES
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.policies.gate import choice as gate
from forecast_assets.policies.gate.rules import RULES
from forecast_assets.report.formats import export
from forecast_assets.scoring.fold_scores import join_folds
from forecast_assets.scoring.slice_losses import Slices
from forecast_assets.store.project import Project

SLICE = ["variable", "lead_bucket"]
NEARLY_ALL = 0.95  # of the cases, for a method to count as one that could have been served throughout


def choices(published: Published) -> Iterator[pl.DataFrame]:
    """Each rule's method for each slice, from each cutoff on."""
    config, evaluations = published.config, published.evaluations
    others = [rule for rule in RULES if rule != config.gate.rule]
    decisions = dict.fromkeys(others, gate.GateDecision(CHOICES.empty(), gate.PROOFS.empty(), gate.PRICE.empty()))
    files: dict[str, pl.DataFrame] = {}
    for cutoff, entry in published.ledger.decisions().items():
        record = evaluations.record(str(entry.evaluation))
        names = [name for each in record.scores.values() for name in each]
        files = {name: files[name] if name in files else published.store.get("scores", name) for name in names}
        scores, evidence = join_folds(files.values()), evaluations.table(record.id, "evidence")
        for rule, last in decisions.items():
            ruled = config.model_copy(update={"gate": config.gate.model_copy(update={"rule": rule})})
            given = (evidence, Slices(scores, ruled, cutoff), record.losses, {})
            decisions[rule] = gate.choose(*given, last.choices, CHOICES.empty(), last.proofs)
        lowest = evaluations.table(record.id, "leaderboard").join(
            evidence.filter("eligible"), on=[*SLICE, "method"], how="semi"
        )
        picks = {rule: each.choices for rule, each in decisions.items()}
        picks["lowest error"] = lowest.sort("loss").unique(SLICE, keep="first")
        picks[config.gate.rule] = published.store.get("releases", entry.release_id)
        for rule, rows in picks.items():
            yield rows.select(*SLICE, "method", rule=pl.lit(rule), since=pl.lit(cutoff))


def table(published: Published) -> pl.DataFrame:
    with TemporaryDirectory() as folder:
        export(published, "backtest", Path(folder, "backtest.parquet"))
        backtest = pl.read_parquet(
            Path(folder, "backtest.parquet"), columns=[*CASE, "lead_bucket", "method", "forecast", "truth"]
        )
    served = (
        published.table("served").filter(pl.col("status") != "degraded").select(*CASE, "lead_bucket", served="forecast")
    )
    errors = backtest.drop_nulls("truth").join(served, on=[*CASE, "lead_bucket"])
    errors = errors.with_columns(
        error=(pl.col("forecast") - pl.col("truth")).abs(), own=(pl.col("served") - pl.col("truth")).abs()
    )
    cases = (
        errors.filter(method="best_provider").select(*CASE, "lead_bucket", "own", provider="error").sort("issue_time")
    )
    errors = errors.join(cases, on=list(CASE), how="semi").select(*CASE, "lead_bucket", "method", "error")
    default = errors.filter(method=published.config.default_method).select(*CASE, default="error")

    whole = errors.group_by(*SLICE, "method").agg(pl.len(), best=pl.col("error").mean())
    whole = whole.filter(pl.col("len") >= NEARLY_ALL * pl.col("len").max().over(SLICE))
    hindsight = whole.group_by(SLICE).agg(pl.col("best").min())
    rows = []
    for (rule,), picks in pl.concat(choices(published)).group_by("rule", maintain_order=True):
        chosen = cases.join_asof(picks, left_on="issue_time", right_on="since", by=SLICE, check_sortedness=False)
        chosen = chosen.join(errors, on=[*CASE, "method"], how="left").join(default, on=list(CASE))
        error = pl.col("own") if rule == published.config.gate.rule else pl.coalesce("error", "default")
        slices = (
            chosen.group_by(SLICE).agg(error.mean().alias("mae"), pl.col("provider").mean()).join(hindsight, on=SLICE)
        )
        switches = picks.group_by(SLICE).agg((pl.col("method") != pl.col("method").shift()).sum())["method"]
        rows.append(
            {
                "Rule": rule,
                "MAE ÷ best_provider": (slices["mae"] / slices["provider"]).mean(),
                "MAE ÷ best method in hindsight": (slices["mae"] / slices["best"]).mean(),
                "Switches per slice": switches.mean(),
            }
        )
    return pl.DataFrame(rows).reverse()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("name")
    parser.add_argument("--from", dest="first", help="Leave both dates out if the range has been run.")
    parser.add_argument("--to", dest="last")
    given = parser.parse_args()
    if given.first:
        command = ["--project", str(given.project), "run", given.name, "--from", given.first, "--to", given.last]
        subprocess.run([sys.executable, "-m", "forecast_assets", *command], check=True, stdout=sys.stderr)
    with pl.Config(
        tbl_formatting="MARKDOWN",
        float_precision=3,
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_width_chars=-1,
    ):
        print(table(Published(Project(given.project).product(given.name))))


if __name__ == "__main__":
    main()
