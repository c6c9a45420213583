"""How much input is taken. Each limit is far above real use and is checked before the memory for it is spent."""

from dataclasses import dataclass

from forecast_assets.core.errors import InputError


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    remedy: str

    def check(self, count: int, origin: str, detail: str = "") -> None:
        if count > self.most:
            raise InputError(
                f"{origin}: {count:,} {self.unit}{detail} is over the limit of {self.most:,}. {self.remedy}"
            )


@dataclass(frozen=True)
class Emptiness(Limit):
    """A limit on the empty places of a span, where the input's own size does not account for them."""

    per_filled: int

    def check_span(self, span: int, filled: int, origin: str, detail: str = "") -> None:
        if span > self.per_filled * filled:
            self.check(span - filled, origin, detail)


TEXT_BYTES = Limit(2_000_000_000, "bytes of text", "Save it as Parquet, or split it into a folder of files.")
WORKBOOK_BYTES = Limit(1_000_000_000, "bytes of unpacked workbook", "Save it as CSV or Parquet.")
EMPTY_CELLS = Emptiness(5_000_000, "empty cells", "Delete the values that lie far from the table.", 5)
LARGEST_VALUE = 1e40  # above the markers that instruments write for no reading, and far below where squares overflow
ROWS = Limit(200_000_000, "rows", "Sum the rows per period first, or split the series among several products.")
COLUMNS = Limit(20_000, "columns", "Use a long table, with one row per series and period.")
SERIES = Limit(2_000_000, "series", "Check the id columns (--id), or split the series among several products.")
EMPTY_PERIODS = Emptiness(
    50_000, "periods in which no series has a row", "Check the dates, or choose a longer period (--frequency).", 100
)
CELLS = Limit(
    200_000_000,
    "cells",
    "Check the id columns (--id) and the dates, choose a longer period (--frequency), "
    "or split the series among several products.",
)
