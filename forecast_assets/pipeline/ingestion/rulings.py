"""What an operator can rule about a product's data: accept what is held, or withdraw what was wrong."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

import polars as pl

from forecast_assets.core.calendar import INSTANT, Calendar
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import KEY, TRUTH
from forecast_assets.intake.formats.files import relative_name
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.observations.duplicates import without_withdrawn
from forecast_assets.intake.observations.identities import new_keys
from forecast_assets.intake.observations.quality import Account, counted
from forecast_assets.intake.observations.reading import Observed
from forecast_assets.panel.holds import hold_of
from forecast_assets.panel.inputs import TRUTH_KEY, WITHDRAWN, Inputs, file_digests
from forecast_assets.pipeline.ingestion.admission import admit, known_to, protected, read_whole
from forecast_assets.pipeline.ingestion.comparing import Ruling
from forecast_assets.pipeline.ingestion.ingest import ingest, take_in
from forecast_assets.serving.integrity import require_whole
from forecast_assets.store.project import Product

_VALUES = (*KEY, "time", "value")
_ANY_EXPORT = {"saved_at": pl.lit(None, INSTANT)}


def accept(product: Product) -> list[str]:
    """Take in the files despite the reasons that have been shown, and return those. Any other reason still holds."""
    require_whole(product.store)
    if (manifest := Inputs(product).manifest()) is None:
        return []
    with product.store.locked():
        digests, admission, hold = file_digests(product), admit(product), hold_of(product)
        shown = " ".join((*manifest.warnings, *(hold.reasons if hold else ())))
        reasons = admission.doubts or [each for each in admission.warnings if not protected(product)]
        if reasons and all(each in shown for each in reasons):
            ruling = Ruling(renamed=admission.renames, accepts=True)
            take_in(product, admit(product, ruling=ruling), digests, ruling)
            return reasons
    if hold := ingest(product).hold:
        raise InputError(f"{product.name}: held for a reason that had not been shown. {hold.describe(product.name)}")
    return []


def _of_file(product: Product, rows: pl.DataFrame, file: str, numbers: Sequence[int]) -> pl.DataFrame:
    """Of several files that had one name, the latest."""
    names = sorted(rows["file"].unique())
    meant = [name for name in names if name in (file, relative_name(Path(file), product.root))]
    meant = meant or [name for name in names if name.endswith(f"/{file}")]
    if len(meant) != 1:
        raise InputError(
            f"{product.name}: '{file}' is not one of the files whose rows are kept: {listed(meant or names)}. "
            "For rows of a file that you have removed, give --series, --date or both."
        )
    rows = rows.filter(file=meant[0])
    rows = rows.filter(pl.col("saved_at").eq_missing(pl.col("saved_at").max()))
    if missing := set(numbers) - set(rows["row"]):
        raise InputError(f"{meant[0]}: row {min(missing)} has no data. Rows count from 1, with the header.")
    return rows.filter(pl.col("row").is_in(numbers)).with_columns(**_ANY_EXPORT) if numbers else rows


def _selection(product: Product, series: str | None, day: date | None) -> pl.Expr:
    """A day stands for its period, or for all of its periods if they are shorter."""
    config, which = product.config, pl.lit(True) if series is None else pl.col("series") == series
    if day is None:
        return which
    periods = config.calendar if config.calendar.minutes is None else Calendar("day", config.timezone)
    return which & (periods.index(pl.col("time")) == periods.index_at(periods.midnight_at(day)))


def _start_afresh(product: Product, rows: pl.DataFrame) -> str:
    """With no row left there is nothing to forecast from, and nothing that a decision could rest on."""
    store, earlier = product.store, Inputs(product).withdrawn()
    store.put(WITHDRAWN, rows if earlier is None else pl.concat([earlier, rows]))
    store.clear(into=f"set_aside/withdrawn_{len(store.keys('set_aside/'))}")
    return f"No row is left, so the decisions are now in {store.where('set_aside')}. The next file starts afresh."


def _gone(before: Observed, after: pl.DataFrame) -> pl.DataFrame:
    return before.truth.join(after, on=_VALUES, how="anti", nulls_equal=True)


def withdraw(
    product: Product,
    file: str | None = None,
    numbers: Sequence[int] = (),
    series: str | None = None,
    day: date | None = None,
) -> tuple[str, bool]:
    """Take rows out as if they had never come. Returns what was done, and whether any data is left."""
    require_whole(store := product.store)
    store.prepare()
    with store.locked():
        digests, manifest = file_digests(product), protected(product)
        before = read_whole(product, known := known_to(product, manifest, Ruling()))
        present = without_withdrawn(before.rows, known.withdrawn, Account())
        stored = Inputs(product).truth_table.read() if store.exists(TRUTH_KEY) else TRUTH.empty()
        which = _selection(product, series, day)
        if file is None:
            keys = new_keys(product.config.observations, known.renamed, present["series"], before.id_columns)
            is_meant = present.select(pl.col("series").cast(pl.String).replace(keys), "time").select(which).to_series()
            rows, cells = (
                present.filter(is_meant).with_columns(**_ANY_EXPORT),
                stored.filter(which).with_columns(value=None),
            )
        else:
            rows = _of_file(product, present, file, numbers)
            if series or day:
                rows = rows.filter(which).with_columns(**_ANY_EXPORT)
            cells = stored.clear()
        if rows.is_empty() and cells.is_empty():
            raise InputError(f"{product.name}: no row matches. `export {product.name} panel` shows series and periods.")
        said = f"Withdrew {counted(rows.height or cells.height, 'row')}."
        if rows.height == present.height:
            if stored.join(before.truth, on=[*KEY, "time"], how="anti").height:
                raise InputError(f"{product.name}: those are all the rows of its files. Replace the file instead.")
            return f"{said} {_start_afresh(product, rows)}", False
        after = read_whole(product, known_to(product, manifest, Ruling(rows=rows)))
        ruling = Ruling(rows=rows, cells=TRUTH.concat([cells, _gone(before, after.truth)]))
        if (admission := admit(product, ruling=ruling)).doubts:
            raise InputError(
                f"{product.name}: nothing is withdrawn, since the rest would be held. {' '.join(admission.doubts)}"
            )
        take_in(product, admission, digests, ruling)
    return said, True
