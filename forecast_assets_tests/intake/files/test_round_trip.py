"""Random panels, written in random forms, read back with no settings."""

import csv
import json
from datetime import date, datetime, timedelta
from random import Random

import polars as pl
import pytest
import xlsxwriter

from forecast_assets.core.config import parse_config
from forecast_assets.intake.observations.reading import read_observations
from forecast_assets.intake.propose.inference import propose
from forecast_assets.intake.sources.reading import read_sources

IDS = ["00123", "123", "NA", "Café crème", "a, b", "x;y", '12" pipe', "=SUM(A1)", "<b>x", "a | b", "null"]
DAYS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d", "%Y-%m-%d 00:00:00"]
MONTHS = ["%Y-%m", "%b %Y", "%b-%y", "%m/%Y", "%YM%m"]


def random_panel(random):
    frequency = random.choice(["day", "week", "month"])
    count, offset = random.randint(15, 30), random.randrange(12)
    if frequency == "month":
        periods = [date(2021 + month // 12, month % 12 + 1, 1) for month in range(offset, offset + count)]
    else:
        step = timedelta(days=7 if frequency == "week" else 1)
        periods = [date(2024, 1, 1) + (offset + at) * step for at in range(count)]
    amounts = [0, 3, 17, 2.5, 1200, 1234.75, 2_500_000]
    names = random.sample(IDS, random.randint(2, 5))
    return frequency, periods, {(name, period): random.choice(amounts) for name in names for period in periods}


def as_rows(random, layout, frequency, periods, panel):
    at_end = frequency == "month" and random.random() < 0.5
    stamps = {day: (day + timedelta(31)).replace(day=1) - timedelta(1) if at_end else day for day in periods}
    if layout == "wide":
        names = dict.fromkeys(name for name, _ in panel)
        return ["sku", *stamps.values()], [[name, *(panel[name, day] for day in periods)] for name in names]
    shares = (0.25, 0.75) if layout == "lines" else (1,)
    rows = [[name, stamps[day], value * share] for (name, day), value in panel.items() for share in shares]
    random.shuffle(rows)
    return [random.choice([name, name.upper(), f" {name.title()} "]) for name in ("sku", "date", "quantity")], rows


def decorated(random, header, rows):
    """With what a report puts around a table."""
    totals = [sum(cells) if not isinstance(cells[0], date) else None for cells in list(zip(*rows, strict=True))[1:]]
    rows = [header, *rows, *[["Total", *totals]] * random.randint(0, 1)]
    rows.insert(random.randint(2, len(rows)), [])
    return random.choice([[], [["Sales report"], []], [["Exported:", "today"]]]) + rows


def write_text(random, path, frequency, header, rows):
    pattern = random.choice(DAYS + (MONTHS if frequency == "month" else []))
    decimal, thousands = random.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'")])
    pad = random.choice(["", " "])

    def spelled(cell):
        if isinstance(cell, int | float):
            return f"{cell:,}".translate({ord(","): thousands, ord("."): decimal})
        return cell.strftime(pattern) if isinstance(cell, date) else cell or ""

    with path.open("w", encoding=random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), newline="") as file:
        writer = csv.writer(file, delimiter=random.choice(",;\t|"), lineterminator=random.choice(["\n", "\r\n", "\r"]))
        writer.writerows([pad + spelled(cell) + pad for cell in row] for row in decorated(random, header, rows))


def write_workbook(random, path, frequency, header, rows):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy", "strings_to_formulas": False}) as book:
        sheet, left = book.add_worksheet(), random.randint(0, 2)
        for at, row in enumerate(decorated(random, header, rows)):
            sheet.write_row(at, left, row)


def write_parquet(random, path, frequency, header, rows):
    pl.DataFrame(rows, schema=list(map(str, header)), orient="row", infer_schema_length=None).write_parquet(path)


def write_json_lines(random, path, frequency, header, rows):
    path.write_text("\n".join(json.dumps(dict(zip(map(str, header), row, strict=True)), default=str) for row in rows))


WRITERS = {"csv": write_text, "xlsx": write_workbook, "parquet": write_parquet, "jsonl": write_json_lines}


@pytest.mark.parametrize("seed", range(40))
def test_a_panel_comes_back_from_any_form(tmp_path, seed):
    random = Random(seed)
    frequency, periods, panel = random_panel(random)
    layout = random.choice(["long", "wide", "lines"])
    suffix = random.choice([*WRITERS, "csv", "csv", "csv", "csv"])
    path = tmp_path / f"sales.{suffix}"
    WRITERS[suffix](random, path, frequency, *as_rows(random, layout, frequency, periods, panel))

    # Order lines do not say which period is wanted.
    proposal = propose("p", path, tmp_path, frequency=frequency if layout == "lines" else None)
    config = parse_config(proposal.settings, "test")
    truth = read_observations(config, tmp_path).truth

    assert (config.frequency, config.observations.layout) == (frequency, layout)
    assert {(name, time.date()): value for name, time, value in truth["series", "time", "value"].rows()} == panel


def write_stamped(random, path, header, rows):
    """Rows with times of day, which a text file spells in one of several ways."""
    if path.suffix == ".csv":
        pattern = random.choice(["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M:%S"])
        rows = [[Stamp(cell, pattern) if isinstance(cell, datetime) else cell for cell in row] for row in rows]
    header = [random.choice([name, name.upper(), f" {name} "]) for name in header]
    WRITERS[path.suffix[1:]](random, path, "hour", header, rows)


class Stamp(date):
    """A cell that keeps its own spelling, whichever one the file has for days."""

    def __new__(cls, moment, pattern):
        stamp = super().__new__(cls, moment.year, moment.month, moment.day)
        stamp.text = moment.strftime(pattern)
        return stamp

    def strftime(self, _):
        return self.text


FORMS = list(enumerate([*WRITERS, *["csv"] * 6]))
START = datetime(2024, 3, 14, 10)


@pytest.mark.parametrize(("seed", "suffix"), FORMS)
def test_a_sensor_log_comes_back_from_any_form(tmp_path, seed, suffix):
    random = Random(seed)
    stamps = [START + timedelta(minutes=5 * step) for step in range(40)]
    rows = [[name, at, random.randint(-20, 20) / 4, random.randint(4000, 4080) / 4] for name in "NS" for at in stamps]
    write_stamped(random, path := tmp_path / f"log.{suffix}", ["station", "time", "temperature", "pressure"], rows)

    config = parse_config(propose("p", path, tmp_path).settings, "test")
    truth = read_observations(config, tmp_path).truth["series", "variable", "time", "value"].rows()

    assert (config.kind, config.frequency) == ("nowcast", "5min")
    assert {
        (name, variable.strip().lower(), at.replace(tzinfo=None), value) for name, variable, at, value in truth
    } == {
        (name, variable, at, value)
        for name, at, *values in rows
        for variable, value in zip(("temperature", "pressure"), values, strict=True)
    }


@pytest.mark.parametrize(("seed", "suffix"), FORMS)
def test_a_source_file_comes_back_from_any_form(tmp_path, seed, suffix):
    random = Random(seed)
    rows = [
        [name, START + timedelta(hours=issue), START + timedelta(hours=issue + lead), random.randint(-40, 9000) / 4]
        for name in random.sample(IDS, 3)
        for issue in range(4)
        for lead in (1, 2, 24)
    ]
    write_stamped(random, tmp_path / f"met.{suffix}", ["series", "issue_time", "valid_time", "value"], rows)
    files = {"observations": {"path": "o.csv"}, "forecasts": {"path": f"met.{suffix}"}}

    config = parse_config({"name": "p", "frequency": "hour", "variables": ["load"], **files}, "test")
    read = read_sources(config, tmp_path).rows["series", "issue_time", "valid_time", "value"].rows()

    naive = [
        [name, issue.replace(tzinfo=None), valid.replace(tzinfo=None), value] for name, issue, valid, value in read
    ]
    assert sorted(naive) == sorted(rows)
