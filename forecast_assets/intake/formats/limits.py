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


TEXT_BYTES = Limit(2_000_000_000, "bytes of text", "Save it as Parquet, or split it into a folder of files.")
WORKBOOK_BYTES = Limit(1_000_000_000, "bytes of unpacked workbook", "Save it as CSV or Parquet.")
ROWS = Limit(200_000_000, "rows", "Sum the rows per period first, or split the series among several products.")
COLUMNS = Limit(20_000, "columns", "Use a long table, with one row per series and period.")
SERIES = Limit(2_000_000, "series", "Check the id columns (--id), or split the series among several products.")
CELLS = Limit(
    200_000_000,
    "cells",
    "Check the id columns (--id) and the dates, choose a longer period (--frequency), "
    "or split the series among several products.",
)
