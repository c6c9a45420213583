"""The figures of each slice, for the parts of the page that follow the reader's choice of variable and lead."""

from dataclasses import dataclass

import polars as pl
import polars.selectors as cs

from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.accuracy import demand_baseline
from forecast_assets.report.page.packing import pack
from forecast_assets.report.planner import variable_order
from forecast_assets.report.words.explain import what_changes
from forecast_assets.report.words.summary import baselines, commonest, error_ratios, is_squared
from forecast_assets.scoring.slice_losses import Slice, gate_slice
from forecast_assets.serving.releases import KEYS
from forecast_assets.serving.verification import mean_error

_MOST_SLICES = 300
_SCOPE = ["variable", "series"]
_ERRORS = ("loss", "loss_bootstrap", "loss_hybrid", "loss_upper")


@dataclass(frozen=True)
class SliceData:
    packed: str
    left_out: int  # slices
    has_diagnostics: bool
    has_verification: bool


def _slices(published: Published) -> pl.DataFrame:
    """In lead order, each with the `pool` whose evidence decides it."""
    slices = published.table("leaderboard").group_by(KEYS).agg(pl.min("lead"), pl.first("loss_name"))
    config = published.config
    pools = {name: gate_slice(config, Slice(None, "", name)).lead_bucket for name in slices["lead_bucket"].unique()}
    usual = baselines(published)
    if not published.policy.follows_evidence:  # the headline's
        usual = dict.fromkeys(usual, demand_baseline(published))
    return slices.sort(*variable_order(config), "series", "lead").with_columns(
        pool=pl.col("lead_bucket").replace(pools), baseline=pl.col("variable").replace(usual)
    )


def _selections(published: Published, slices: pl.DataFrame) -> pl.DataFrame:
    """With what each slice serves. A demand policy selects per series, so there it is the commonest method."""
    release = published.table("release")
    if not published.policy.follows_evidence:
        usual = {name: commonest(rows["method"])[0][0] for (name,), rows in release.group_by("variable")}
        return slices.with_columns(
            served=pl.col("variable").replace_strict(usual, default=None, return_dtype=pl.String)
        )
    state = published.ledger.state()
    chosen = release.join(slices, on=KEYS, how="semi", nulls_equal=True)
    changes = pl.Series([what_changes(published, state, row) for row in chosen.to_dicts()], dtype=pl.String)
    chosen = chosen.select(*KEYS, "reason", served="method", changes=changes)
    return slices.join(chosen, on=KEYS, how="left", nulls_equal=True, maintain_order="left")


def _ratios(published: Published) -> pl.DataFrame:
    """A baseline that is no reference is compared through the default method, where both have all of its cases."""
    ratios, name = error_ratios(published), demand_baseline(published)
    columns = [*KEYS, "method", "reference", "ratio"]
    if published.policy.follows_evidence or name in ratios["reference"]:
        return ratios.select(columns)
    default = published.config.default_method
    whole = published.table("leaderboard").filter(method=default).select(*KEYS, "n", "method", ratio=1.0)
    over = pl.concat([whole, ratios.filter(pl.col("method") != default, reference=default).select(whole.columns)])
    over = over.join(whole, on=[*KEYS, "n"], how="semi", nulls_equal=True)
    base = over.filter(pl.col("ratio") > 0, method=name).select(*KEYS, base="ratio", reference="method")
    through = over.join(base, on=KEYS, nulls_equal=True).with_columns(pl.col("ratio") / pl.col("base"))
    return pl.concat([through.select(columns), ratios.select(columns)])


def _as_errors(table: pl.DataFrame) -> pl.DataFrame:
    """A squared loss is given by its root, as everywhere else."""
    losses = cs.by_name(_ERRORS, require_all=False)
    return table.with_columns(pl.when(loss_name="squared").then(losses.sqrt()).otherwise(losses).name.keep())


def _verification(published: Published) -> pl.DataFrame:
    """Over all releases. Live and replayed forecasts stay apart."""
    squared = is_squared(published)
    rows = published.table("verification").with_columns(power=pl.when(squared).then(2.0).otherwise(1.0))

    def weighted(value: pl.Expr) -> pl.Expr:
        return value * pl.col("n") / pl.col("n").filter(value.is_not_null()).mean()

    return rows.group_by("variable", "lead_bucket", "method", "mode", maintain_order=True).agg(
        pl.sum("n"),
        weighted(pl.col("band_coverage")).mean(),
        *(mean_error(weighted(pl.col(name) ** pl.col("power"))) for name in ("served_error", "backtest_error")),
    )


def _history(published: Published) -> dict[str, pl.DataFrame]:
    """The gate's looks, verdicts and releases, by local day."""
    if not published.policy.follows_evidence:
        return {}

    def day(name: str) -> pl.Expr:
        return published.config.calendar.local(pl.col(name)).dt.date().cast(pl.Int32).alias("day")

    looks = published.table("evidence_history").drop_nulls("log_e").sort("cutoff")
    looks = looks.select(*KEYS, "method", day("cutoff"), pl.col("log_e", "log_e_needed").round(6))
    verdicts = published.table("live_ledger")
    return {
        "looks": looks.group_by(*KEYS, "method").agg(pl.all()),
        "verdicts": verdicts.select(*KEYS, "method", day("cutoff"), "verdict", "live_error", "backtest_error"),
        "releases": published.table("releases").select(*KEYS, "method", day("visible_at")),
    }


def slice_data(published: Published) -> SliceData | None:
    every = _slices(published)
    if every.is_empty():
        return None
    scopes = every.head(_MOST_SLICES).select(_SCOPE).unique()

    def shown(table: pl.DataFrame) -> pl.DataFrame:
        return table.join(scopes, on=_SCOPE, how="semi", nulls_equal=True, maintain_order="left")

    slices, config = shown(every), published.config
    board = _as_errors(published.table("leaderboard"))
    evidence = _as_errors(published.table("evidence"))
    chart = [*KEYS, "method", "diagnostic"]
    diagnostics = shown(published.table("diagnostics")).sort(*chart, "bin").group_by(chart, maintain_order=True)
    verification = _verification(published)
    tables = {
        "board": board.select(*KEYS, "method", "is_reference", "n", "loss", "bias", "band_coverage"),
        "ratios": _ratios(published),
        "evidence": evidence.select(*KEYS, "method", "in_mcs", "why_not", "near_tie", *_ERRORS),
        "price": published.table("price"),
        **_history(published),
    }
    packed = pack(
        slices=_selections(published, slices),
        diagnostics=diagnostics.agg("share", "forecast", "observed"),
        verification=verification,
        gated=published.policy.follows_evidence,
        scaled=published.design.is_of_sales,
        limit=config.live_gate.ratio,
        **{name: shown(table) for name, table in tables.items()},
    )
    return SliceData(
        packed,
        left_out=every.height - slices.height,
        has_diagnostics=not published.table("diagnostics").is_empty(),
        has_verification=not verification.is_empty(),
    )
