"""Releases: immutable sets of selections, named by the hash of their content.

A selection whose method and fingerprints are unchanged is carried over with its original evidence, so new data alone
makes no new release.
"""

from collections.abc import Sequence

import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.tables import CHOICES, SLICE, Table
from forecast_assets.serving.evaluations import Evaluation
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.state import Pin
from forecast_assets.store.store import Store

RELEASE = Table(
    "release",
    "The method that each slice is served by, with the evidence on which it was selected.",
    {
        **CHOICES.columns,
        "pinned": (pl.Boolean, "Whether a person chose it."),
        "evaluation": (pl.String, "The evaluation that the figures come from."),
        "training_cutoff": (INSTANT, "That evaluation's cutoff."),
        "semantics": (pl.String, "How the variable's truth is made."),
        "data_fingerprint": (pl.String, "Of the data known at that cutoff."),
        "config_fingerprint": (pl.String, "Of the config keys that change results."),
        "code_fingerprint": (pl.String, "Of the method: name, parameters, version and numerical libraries."),
    },
)
APPROVALS = Table(
    "approvals",
    "The approval log.",
    {
        "approval": (pl.Int32, "Its number in the log; null if it left the release as it was."),
        "release_id": (pl.String, "The release that it puts in force."),
        "action": (pl.String, "partition, pin, unpin, rollback or lift."),
        "partition": (pl.String, "The partition that decided it."),
        "visible_at": (INSTANT, "From when it is in force."),
        "written_at": (INSTANT, "When it was written."),
        "approval_reason": (pl.String, "What changed, or the reason that a person gave."),
    },
)
RELEASES = Table("releases", "Every approval's selections.", {**APPROVALS.columns, **RELEASE.columns})

KEYS = list(SLICE)
_IDENTITY = ["method", "stage", "pinned", "semantics", "config_fingerprint", "code_fingerprint"]
_OVERRIDES = ("pin", "unpin", "rollback", "lift")


def save_release(store: Store, selections: pl.DataFrame) -> str:
    return store.keep("releases", RELEASE.conform(selections).fill_nan(None).sort(KEYS))


def load_release(store: Store, release_id: str | None) -> pl.DataFrame:
    return RELEASE.empty() if release_id is None else RELEASE.conform(store.get("releases", release_id, verify=True))


def slice_keys(selections: pl.DataFrame) -> list[str]:
    """The columns that tell these selections' slices apart."""
    return [key for key in KEYS if key == "variable" or selections[key].is_not_null().any()]


def with_evidence(choices: pl.DataFrame, evaluation: Evaluation) -> pl.DataFrame:
    return RELEASE.conform(
        choices.with_columns(
            pinned=False,
            evaluation=pl.lit(evaluation.id),
            training_cutoff=pl.lit(evaluation.cutoff),
            semantics=pl.col("variable").replace_strict(evaluation.semantics, default=None),
            data_fingerprint=pl.lit(evaluation.data_fingerprint),
            config_fingerprint=pl.lit(evaluation.config_fingerprint),
            code_fingerprint=code_fingerprint(evaluation.code_fingerprints),
        )
    ).fill_nan(None)


def method_key(variable: str, method: str) -> str:
    """How fingerprints are keyed: a name such as `blend` can mean different code for different variables."""
    return f"{variable}/{method}"


def code_fingerprint(fingerprints: dict[str, str]) -> pl.Expr:
    return pl.format("{}/{}", "variable", "method").replace_strict(fingerprints, default=None, return_dtype=pl.String)


def carried(new: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    """The new selections, but the old row for each slice where nothing changed, or that has no new one."""
    same = old.join(
        new.select(*KEYS, *_IDENTITY, now_retained="retained", now_error="backtest_error"),
        on=KEYS + _IDENTITY,
        nulls_equal=True,
    )
    # A selection that was made with no evidence takes the first that comes: the live gate needs a figure.
    same = same.filter(pl.col("backtest_error").is_not_null() | pl.col("now_error").is_null())
    changed = new.join(same, on=KEYS, how="anti", nulls_equal=True)
    if changed.is_empty():
        return old
    untouched = old.join(new, on=KEYS, how="anti", nulls_equal=True).join(new, on="config_fingerprint", how="semi")
    return RELEASE.concat([changed, same.with_columns(retained="now_retained"), untouched])


def switches(new: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    """The selections whose method or stage differs, with the old ones as `previous` and `previous_stage`."""
    before = old.select(*KEYS, previous="method", previous_stage="stage")
    both = new.join(before, on=KEYS, how="left", nulls_equal=True)
    return both.filter(
        pl.col("method").ne_missing(pl.col("previous")) | pl.col("stage").ne_missing(pl.col("previous_stage"))
    ).sort(KEYS)


def pinned(
    base: pl.DataFrame, pins: Sequence[Pin], figures: pl.DataFrame, evaluation: Evaluation, current: pl.DataFrame
) -> pl.DataFrame:
    """Selections with pins laid over them, later pins last. `figures` has each slice and method's n and error."""
    for pin in pins:
        choices = (
            base.filter(pin.matches)
            .select(
                *KEYS,
                method=pl.lit(pin.method),
                reason=pl.lit(f"Pinned: {pin.reason}"),
                rule=pl.lit("pin"),
                retained=False,
            )
            .join(
                figures.select(*KEYS, "method", "n", "backtest_error"),
                on=[*KEYS, "method"],
                how="left",
                nulls_equal=True,
            )
        )
        rows = with_evidence(choices, evaluation).with_columns(pinned=True)
        as_they_are = current.join(rows, on=[*KEYS, *_IDENTITY, "reason"], how="semi", nulls_equal=True)
        base = RELEASE.concat(
            [base.filter(~pin.matches), as_they_are, rows.join(as_they_are, on=KEYS, how="anti", nulls_equal=True)]
        )
    return base


def approval_log(ledger: Ledger) -> pl.DataFrame:
    """Every change of release, and all that a person decided about one."""
    entries = (entry for entry in ledger.entries() if entry.approval or entry.action in _OVERRIDES)
    return APPROVALS.of({**entry.model_dump(), "approval_reason": entry.reason} for entry in entries)


def approved_selections(ledger: Ledger) -> pl.DataFrame:
    log = approval_log(ledger).drop_nulls("approval")
    return RELEASES.concat(
        log.slice(row, 1).join(load_release(ledger.store, release_id), how="cross")
        for row, release_id in enumerate(log["release_id"])
    )
