"""One request to adjust, as the command line, the operator's job and Python all make it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forecast_assets.core.errors import InputError
from forecast_assets.pipeline.commands import adjusting
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.planning.adjustments import what_was_adjusted
from forecast_assets.report.planning.handed_back import typed_over
from forecast_assets.serving.ledger import Entry
from forecast_assets.store.delivery import RESULTS, WORKBOOK, put_aside, refuse_taken
from forecast_assets.store.project import Product


@dataclass(frozen=True)
class Request:
    reason: str
    to: float | None = None
    by: str | float | None = None
    file: str | Path | None = None
    lift: bool = False
    series: str | None = None
    total: Mapping[str, str] | Sequence[str] | None = None  # by column; or as COLUMN=VALUE, or `all`
    variable: str | None = None
    period: str | None = None
    through: str | None = None
    number: int | None = None
    author: str | None = None


def _total(given: Mapping[str, str] | Sequence[str] | None) -> Mapping[str, str] | None:
    if given is None or isinstance(given, Mapping):
        return given and {name: str(value) for name, value in given.items()}
    texts = [given] if isinstance(given, str) else list(given)
    if texts in (["all"], ["total"]):
        return {}
    values = {name.strip(): value.strip() for name, sign, value in (text.partition("=") for text in texts) if sign}
    if len(values) != len(texts):
        raise InputError("Write --total COLUMN=VALUE, once for each column, or --total all for the grand total.")
    return values or None


def _committed(product: Product, request: Request) -> list[Entry]:
    target = adjusting.Target(request.series, _total(request.total), request.variable, request.period, request.through)
    signed = adjusting.Signature(request.reason, *([] if request.author is None else [request.author]))
    if sum(each is not None for each in (request.to, request.by, request.file, request.lift or None)) != 1:
        raise InputError("Give one of --to NUMBER, --by AMOUNT, --file WORKBOOK and --lift.")
    if request.lift:
        return [adjusting.lift(product, target, signed, request.number)]
    if request.number is not None:
        raise InputError("--number names an adjustment to lift, and goes with --lift.")
    if request.file is None:
        return [adjusting.adjust(product, target, signed, request.to, request.by)]
    if target != adjusting.Target():
        raise InputError("A workbook names its own series and periods. Give --file with only --reason and --author.")
    path = Path(request.file)
    return adjusting.hand_back(product, signed, lambda published: typed_over(published, path, signed.author))


def carry_out(product: Product, request: Request) -> list[str]:
    """Commit it, and say what has changed. The caller lets the outputs follow."""
    output = product.output
    in_place = request.file is not None and Path(request.file).resolve() == output / WORKBOOK
    # An error after the commit would invite making the adjustment twice.
    refuse_taken(output, (name for name in RESULTS if not (in_place and name == WORKBOOK)))
    entries, published = _committed(product, request), Published(product)
    said = [line for entry in entries for line in what_was_adjusted(published, entry)]
    said = said or ["Those numbers have been taken before, and nothing changes."]
    if in_place and request.file:
        said.append(f"The workbook that you edited is now {put_aside(Path(request.file).resolve())}.")
    return said
