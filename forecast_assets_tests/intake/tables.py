"""Saving a made-up table, and reading it as `init` and then `run` would."""

import csv
from dataclasses import dataclass
from datetime import date

import xlsxwriter

from forecast_assets.core.config import ProductConfig, load_config
from forecast_assets.intake.observations.reading import Observed, read_observations
from forecast_assets.intake.propose.inference import propose


def months(count, year=2022, first=1):
    return [date(year + at // 12, at % 12 + 1, 1) for at in range(first - 1, first - 1 + count)]


def save(path, rows=(), **sheets):
    if path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        return path
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, cells in (sheets or {"Sheet1": rows}).items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(cells):
                sheet.write_row(at, 0, row)
    return path


@dataclass
class Read:
    config: ProductConfig
    observed: Observed
    said: str

    @property
    def values(self):
        rows = self.observed.truth["series", "time", "value"].rows()
        return {(series, self.config.calendar.date_at(time)): value for series, time, value in rows}


def read(path, **options):
    proposal = propose("p", path, path.parent, **options)
    (path.parent / "p.yaml").write_text(proposal.yaml(), encoding="utf-8")
    config = load_config(path.parent / "p.yaml")
    observed = read_observations(config, path.parent)
    report = observed.report
    assert report.rows == report.used + report.merged + sum(each.count for each in report.set_aside)
    assert all(total.reconciled for total in report.totals)
    assert proposal.observed is None or proposal.observed.truth.equals(observed.truth)
    return Read(config, observed, " ".join((*proposal.notes, *report.warnings)))
