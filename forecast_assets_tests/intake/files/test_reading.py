"""Files to tables, and columns to numbers, times and ids."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from io import BytesIO
from itertools import product

import polars as pl
import pytest
import xlsxwriter

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.config.inputs import Location, Sql
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.files import list_files
from forecast_assets.intake.formats.reading import RawTable, read_tables
from forecast_assets.intake.spelling.ids import id_text, series_key, split_keys
from forecast_assets.intake.spelling.numbers import parse_numbers
from forecast_assets.intake.spelling.times import Dating, parse_times


@pytest.fixture
def read(tmp_path):
    def read(content, name="sales.csv", **spelling):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tables(Location(path=name, **spelling), tmp_path)[0]

    return read


def column(cells, **spelling):
    return RawTable.of(pl.DataFrame({"x": cells}), "f.csv", Location(path="f.csv", **spelling))


def test_a_folder_lists_its_tables_without_hidden_lock_and_unfinished_files(tmp_path):
    for name in ("b.csv", "a.XLSX", "2024/c.parquet", ".a.csv", "~$a.xlsx", "d.csv.part", ".git/e.csv", "README.md"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    assert [path.name for path in list_files(Location(path="in"), tmp_path)] == ["c.parquet", "a.XLSX", "b.csv"]
    assert [path.name for path in list_files(Location(path="in/*.csv"), tmp_path)] == ["b.csv"]
    assert list_files(Location(path="nowhere"), tmp_path) == []


def test_rows_keep_their_numbers_and_what_is_skipped_is_counted(read):
    table = read("Sales, 2024\nBy:;me\n\n Sku ;Qty;Day\nA;1,5;x\n\nSku;Qty;Day\nB;2;y\nTotal;3,5;\nPrinted today\n")
    assert table.frame.rows() == [("A", "1,5", "x"), ("B", "2", "y")]
    assert table.rows.to_list() == [5, 8]
    assert {skipped.reason: skipped.rows for skipped in table.skipped} == {
        "above the header": (1, 2, 3),
        "empty row": (6,),
        "repeated header": (7,),
        "totals row": (9,),
        "note": (10,),
    }
    assert table.column("SKU ") == "Sku"


@pytest.mark.parametrize("count", [599, 600, 1500])
def test_a_long_file_loses_no_row(read, count):
    table = read("a,b\n" + "".join(f"{at},x\n" for at in range(count)))
    assert table.frame["a"].cast(int).to_list() == list(range(count))


def test_a_series_that_is_called_total_is_data(read):
    assert read("id,year,y\nTotal,2023,1\nTotal,2024,2\nA,2023,1\n").frame.height == 3


def test_a_declared_encoding_is_used_and_a_guessed_one_is_noted(read):
    assert read("a,b\nМосква,1\n".encode("cp1251"), encoding="windows-1251").frame["a"][0] == "Москва"
    assert "'Café'. If that looks wrong, use --encoding" in read("a,b\nCafé,1\n".encode("cp1252")).notes[0]


def test_turkish_towns_are_not_read_as_western(read):
    with pytest.raises(InputError, match=r"reads 'İstanbul' in .*1254"):
        read("town,sold\nİstanbul,1\nEskişehir,2\nMuğla,3\n".encode("cp1254"))


@pytest.mark.parametrize(("name", "page"), [("Москва", 1251), ("Łódź", 1250), ("Αθήνα", 1253), ("りんご", 932)])
def test_another_code_page_is_refused_with_both_readings(read, name, page):
    with pytest.raises(InputError, match=f"reads '{name}' in .*{page}.*--encoding"):
        read(f"town,sold\n{name},1\nOslo,2\n".encode(f"cp{page}"))


def parquet_cut_short():
    buffer = BytesIO()
    pl.DataFrame({"a": range(100)}).write_parquet(buffer)
    return buffer.getvalue()[:-20]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", None, "no such file"),
        ("a.csv", "", "is empty"),
        ("a.csv", "\n \n", "is empty"),
        ("a.csv", "sku,time,value\n", "header but no rows"),
        ("a.csv", "sku,time,value\nA,2024-01,1,5\n", "row 2: the row has more cells"),
        ("a.csv", 'sku,time,value\n"A,2024-01,1\nB,2024-01,1\n', "row 2: a quoted value"),
        ("a.csv", "just some words\nand more\n", "--separator"),
        ("a.parquet", parquet_cut_short(), "cut short"),
        ("a.xlsx", "sku,time\n", "not a readable workbook"),
        ("a.jsonl", '{"a": 1}\n{"a": ', "not a readable JSON Lines"),
    ],
)
def test_a_bad_file_gets_one_message_with_its_name_and_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(content, name)


def test_a_wrong_or_doubled_column_name_is_explained(read):
    table = read("Quantity,day,day\n1,2,3\n")
    with pytest.raises(InputError, match=r"no column 'quantty'\. Did you mean 'Quantity'\?.*--value"):
        table.column("quantty", "value")
    with pytest.raises(InputError, match="more than one column is named 'day'"):
        table.column("day")


def test_a_file_over_the_limit_is_refused_unread(read, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(limits.TEXT_BYTES.most + 1)
    with pytest.raises(InputError, match="over the limit"):
        read(None, "huge.csv")


def test_a_workbook_keeps_exact_numbers_and_asks_which_of_two_sheets(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        for name in ("North", "South"):
            sheet = book.add_worksheet(name)
            for at, row in enumerate([["id", "x"], [123, 1.234], ["NA", 1.23456789012e-7]], 2):
                sheet.write_row(at, 1, row)
    with pytest.raises(InputError, match=r"'North', 'South'.*--sheet"):
        read(None, "a.xlsx")
    table = read(None, "a.xlsx", sheet="south")
    assert (table.frame.rows(), table.rows.to_list()) == ([("123", 1.234), ("NA", 1.23456789012e-7)], [4, 5])


def test_a_partitioned_folder_gives_its_columns_back(tmp_path):
    (tmp_path / "set/store=007").mkdir(parents=True)
    pl.DataFrame({"y": [1]}).write_parquet(tmp_path / "set/store=007/0.parquet")
    assert read_tables(Location(path="set"), tmp_path)[0].frame.to_dicts() == [{"y": 1, "store": "007"}]


def test_a_query_loses_no_value_of_a_mixed_column(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        db.executescript("create table t (id, y); insert into t values (1, 2), ('A%', 2.5), ('007', null)")
    monkeypatch.setenv("SALES_URL", f"sqlite:///{tmp_path / 'db'}")
    location = Location(sql=Sql(url_env="SALES_URL", query="select * from t where id like '%'"))
    assert read_tables(location, tmp_path)[0].frame.rows() == [("1", 2), ("A%", 2.5), ("007", None)]


@pytest.mark.parametrize("url", ["nodriver://me:hunter2@/db", "me hunter2", "sqlite://me:hunter2@/db"])
def test_a_failed_query_never_shows_the_password(tmp_path, monkeypatch, url):
    monkeypatch.setenv("SALES_URL", url)
    with pytest.raises(InputError, match="SALES_URL") as caught:
        read_tables(Location(sql=Sql(url_env="SALES_URL", query="select 1")), tmp_path)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1\u202f234,5", "1'000"], [1234.5, 1000]),
        (["(5)", "6-", "−7", "+8", "1E3"], [-5, -6, -7, 8, 1000]),
        (["$1,200.50", "-€3", "12,34,567"], [1200.5, -3, 1234567]),
        ([1.0, float("nan"), float("inf")], [1, None, None]),
    ],
)
def test_numbers_are_decided_by_the_whole_column(cells, expected):
    assert parse_numbers(column(cells), "x").values.to_list() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["12", "1.234"], r"row 2: '1\.234' is 1\.234 .* 1234 .*--decimal"),
        (["1.5", "2.5", "2,5"], "row 3: '2,5' does not fit"),
        (["1", "12 pcs"], "row 2: '12 pcs' is not a number"),
    ],
)
def test_numbers_that_are_unclear_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        parse_numbers(column(cells), "x")


def test_another_column_or_a_setting_gives_the_decimal_mark(read):
    assert parse_numbers(read("qty;price\n1.234;2,55\n"), "qty").values[0] == 1234
    assert parse_numbers(column(["1.234"], decimal=","), "x").values[0] == 1234


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["03/04/2024", "13/04/2024"], date(2024, 4, 3)),
        (["03/04/2024", "03/14/2024"], date(2024, 3, 4)),
        ([f"01/{month % 12 + 1:02}/{2023 + month // 12}" for month in range(3, 20)], date(2023, 4, 1)),
        ([f"24-03-{day:02}" for day in range(4, 20)], date(2024, 3, 4)),
        (["Monday, March 4th, 2024"], date(2024, 3, 4)),
        (["4. März 2024"], date(2024, 3, 4)),
        (["04-Mar-24"], date(2024, 3, 4)),
        (["2024-Q2", "Q3 2024"], date(2024, 4, 1)),
        (["2025-W01"], date(2024, 12, 30)),
        ([2023, 2024], date(2023, 1, 1)),
        ([20240304], date(2024, 3, 4)),
        ([45355.0], date(2024, 3, 4)),
    ],
)
def test_dates_are_decided_by_the_whole_column(cells, first):
    times = parse_times(column(cells), "x", Dating.exact("Asia/Tokyo"))
    assert times.dates
    assert times.instants.dt.convert_time_zone("Asia/Tokyo").dt.replace_time_zone(None)[0] == datetime(
        *first.timetuple()[:3]
    )


@pytest.mark.parametrize(
    "stamp", ["2024-03-14T12:30Z", "2024-03-14 13:30", "3/14/2024 1:30 PM", "2024-03-14T07:00:00.000-05:30", 1710419400]
)
def test_stamps_become_utc(stamp):
    times = parse_times(column([stamp]), "x", Dating.exact("Europe/Paris"))
    assert (times.instants[0], times.dates) == (datetime(2024, 3, 14, 12, 30, tzinfo=UTC), False)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2024", "03/07/2024"], "3 April 2024 or 4 March 2024.*--day-first or --month-first"),
        ([f"03/{day:02}/2024" for day in (1, 2, 5, 9, 12)], "--day-first"),
        (["13/04/2024", "14/04/2024", "04/15/2024"], "row 3: '04/15/2024' is no date with the day first"),
        (["2024-02-28", "2024-02-30"], "row 2: '2024-02-30' is not a date"),
        (["2024-01", "2024-02", "2024"], "row 3: '2024' names a year"),
        (["Mar 24", "Mar 25"], "no year"),
        (["2024-03-14 12:30 EST"], "is not a date"),
        ([1, 2, 3], "is not a date"),
    ],
)
def test_dates_that_are_unclear_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        parse_times(column(cells), "x", Dating(Calendar("month")))


@pytest.mark.parametrize("cells", [[17850, None], [17850.0, float("nan")], ["17850.0", ""], [" 17850\xa0\x00", None]])
def test_an_id_is_the_same_however_it_was_stored(cells):
    assert id_text(pl.Series(cells)).to_list() == ["17850", ""]


def test_an_accent_joins_its_letter_across_an_invisible_character():
    assert id_text(pl.Series(["e\u200b\u0301", "e\u0301", "é"])).to_list() == ["é"] * 3


def test_different_ids_never_share_a_key_and_a_key_gives_its_ids_back():
    awkward = ["", "a", "|", "\\", "a | a", "a |", "| a", "a\\", "\\|", "$1"]
    ids = pl.DataFrame(list(product(awkward, repeat=3)), schema=["a", "b", "c"], orient="row")
    keys = ids.select(series_key(ids.columns)).to_series()
    assert keys.n_unique() == ids.height
    assert split_keys(keys, ids.columns).drop("series").equals(ids)
