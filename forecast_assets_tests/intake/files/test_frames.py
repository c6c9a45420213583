"""What pandas keeps in an index, a period or a frequency reaches the truth."""

from datetime import date

import pandas as pd
import pytest

from forecast_assets import forecast
from forecast_assets.core.config import parse_config
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.frames import read_frame
from forecast_assets.intake.observations.reading import read_observations
from forecast_assets.intake.propose.inference import propose

PERIODS = pd.period_range("2022-01", periods=14, freq="M")
STAMPS = PERIODS.to_timestamp()
VALUES = list(range(1, 15))
LONG = pd.DataFrame({"date": STAMPS, "sales": VALUES})


@pytest.fixture
def truth(tmp_path):
    def truth(frame):
        read = read_frame(frame)
        read.table.write_parquet(tmp_path / "f.parquet")
        settings = propose("p", tmp_path / "f.parquet", tmp_path, week_start=read.week_start).settings
        rows = read_observations(parse_config(settings, "test"), tmp_path).truth["series", "time", "value"].rows()
        return [(series, time.date(), value) for series, time, value in rows]

    return truth


@pytest.mark.parametrize(
    "frame",
    [
        pd.Series(VALUES, STAMPS),
        pd.Series(VALUES, PERIODS, name="sales"),
        pd.DataFrame({"sales": VALUES}, STAMPS.date),
        pd.DataFrame({"sales": VALUES}, STAMPS.strftime("%Y-%m")),
        pd.DataFrame({"month": PERIODS, "sales": VALUES}),
        LONG.set_index("date", drop=False),
        LONG.sample(frac=1, random_state=0),
    ],
)
def test_one_series_in_any_form(truth, frame):
    assert truth(frame) == [("total", day, value) for day, value in zip(STAMPS.date, VALUES, strict=True)]


@pytest.mark.parametrize(("ids", "periods"), [(["A", "B"], STAMPS), ([101, 102], PERIODS)])
def test_an_unnamed_index_names_the_rows_of_a_pivot(truth, ids, periods):
    expected = [(str(name), day, value) for name in ids for day, value in zip(STAMPS.date, VALUES, strict=True)]
    assert truth(pd.DataFrame([VALUES, VALUES], ids, periods)) == expected


@pytest.mark.parametrize(
    ("index", "first"),
    [
        (pd.date_range("2023-01-08", periods=14, freq="W"), date(2023, 1, 2)),
        (pd.date_range("2023-01-02", periods=14, freq="W-MON"), date(2023, 1, 2)),
        (pd.period_range("2023-01-09", periods=14, freq="W-FRI"), date(2023, 1, 7)),
        (range(2001, 2015), date(2001, 1, 1)),
    ],
)
def test_the_first_period_of_an_index(truth, index, first):
    assert truth(pd.Series(VALUES, index))[0] == ("total", first, 1)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (LONG[["date", "sales", "sales"]], "^the frame: more than one column is named 'sales'"),
        (LONG[["sales"]], "^the frame: found no column of dates"),
        (pd.concat([LONG, LONG[:1].assign(sales=9)]), "^the frame, row"),
    ],
)
def test_an_error_names_the_frame_and_no_file(frame, message):
    with pytest.raises(InputError, match=message) as raised:
        forecast(frame)
    assert "parquet" not in str(raised.value)
