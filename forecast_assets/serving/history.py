"""All that was ever served, by the ledger's entries and by `predict`, and which of it stood when."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.identity import fingerprint, frame_fingerprint
from forecast_assets.core.tables import CASE, Table
from forecast_assets.intake.periods.vintages import continues, following
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.serving.served import SERVED, of_series, together
from forecast_assets.store.store import Store, table_key, table_keys

HISTORY = Table(
    "served",
    "Every forecast that was served, before adjustments. A column per quantile level follows these: q0.05 and so on.",
    {
        **SERVED.columns,
        "stood_from": (INSTANT, "When it was written; or its issue time, if a partition was the first to serve it."),
        "stood_until": (INSTANT, "When another forecast of the same case replaced it; null if none has."),
    },
)
_STAMP, _WRITTEN = "%Y%m%dT%H%M", "written_at"
_ORDER = ("issue_time", "variable", "series", "valid_time")
_SAMPLED_DECISIONS = 60


@dataclass(frozen=True)
class Writing:
    """One stored table of served forecasts."""

    key: str
    at: datetime
    entry: Entry | None = None  # None for a prediction


def _written_at(store: Store, key: str) -> datetime:
    """Format 1 did not note it, and its issue is the earliest that it can have been."""
    label = store.labels(key).get(_WRITTEN)
    return datetime.fromisoformat(label) if label else store.read(key, ["issue_time"]).max().item()


def _predicted(store: Store, prefix: str = "") -> list[Writing]:
    found = (Writing(key, _written_at(store, key)) for key in store.keys(f"predictions/{prefix}"))
    return sorted(found, key=lambda each: each.at)


def writings(ledger: Ledger) -> list[Writing]:
    """In the order of writing."""
    found = [Writing(table_key("served", one.served), one.written_at, one) for one in ledger.entries() if one.served]
    return found if ledger.replay else sorted([*found, *_predicted(ledger.store)], key=lambda each: each.at)


def record_prediction(ledger: Ledger, served: pl.DataFrame) -> None:
    """Named by its last valid time, so that the live gate opens only recent ones. A mere repeat is not stored."""
    name = f"{served.select(pl.max('valid_time')).item():{_STAMP}}-"
    earlier, now = _predicted(ledger.store, name), datetime.now(UTC)
    name += fingerprint(frame_fingerprint(served), sum(entry.served is not None for entry in ledger.entries()))
    if not (earlier and name in earlier[-1].key):
        ledger.store.put(table_key("predictions", f"{name}-{len(earlier)}"), served, {_WRITTEN: now.isoformat()})


def predictions(store: Store, since: datetime | None = None) -> Iterator[pl.DataFrame]:
    for key in store.keys("predictions/"):
        if since is None or key >= f"predictions/{since:{_STAMP}}":
            yield store.read(key)


def history(ledger: Ledger) -> pl.DataFrame:
    """A forecast that is served again unchanged stays one row, and each case has one row that was never replaced."""
    found = writings(ledger)
    tables = [
        table.with_columns(written=each.at, decided=bool(each.entry and each.entry.action == "partition"))
        for each, table in zip(found, ledger.store.read_all(each.key for each in found), strict=True)
    ]
    if not tables:
        return HISTORY.empty()
    rows = together(tables).sort(_ORDER, maintain_order=True)
    rows = rows.filter(~continues(*CASE, "method", "status", "forecast", "lo_80", "hi_80"))
    rows = rows.with_columns(stood_from=pl.when("decided", ~continues(*CASE)).then("issue_time").otherwise("written"))
    rows = rows.with_columns(stood_until=following("stood_from", *CASE)).drop("written", "decided")
    return rows.select(*HISTORY.columns, pl.exclude(HISTORY.columns))


def history_before(ledger: Ledger, cutoff: datetime, columns: pl.Schema, sample: pl.Series | None) -> pl.DataFrame:
    """Some columns of the decisions' and the predictions' forecasts of times before a cutoff.

    Of a large panel's `sample` of series, only the latest decisions are read.
    """
    names = [entry.served for entry in ledger.decisions().values()][0 if sample is None else -_SAMPLED_DECISIONS :]
    wanted = (pl.col("valid_time") < cutoff) & of_series(sample)
    served = ledger.store.stack(table_keys("served", names), columns, wanted)
    if not ledger.replay and (predicted := [table.filter(wanted) for table in predictions(ledger.store)]):
        served = together([served, *predicted]).sort("mode", maintain_order=True)
        served = served.unique([*CASE, "method", "release_id", "forecast"], keep="first", maintain_order=True)
    return served.sort(_ORDER, maintain_order=True).select(columns.names())
