"""Plans and stock tables, in the forms that observations can have."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

from forecast_assets.core.config import parse_config
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError
from forecast_assets.intake.layouts.side import read_side_table
from forecast_assets_tests.intake.tables import save

MARCH, APRIL = datetime(2024, 3, 1, tzinfo=UTC), datetime(2024, 4, 1, tzinfo=UTC)


@pytest.fixture
def side(tmp_path):
    def side(source, columns, ids=("store", "sku"), day_first=None, **options):
        if isinstance(source, str):
            (tmp_path / "a.csv").write_text(source, encoding="utf-8")
        source = Location(path="a.csv") if isinstance(source, str) else source
        settings = {"name": "p", "frequency": "month", "observations": {"path": "o.csv", "day_first": day_first}}
        return read_side_table(source, parse_config(settings, "test"), tmp_path, ids, columns, **options)

    return side


@pytest.mark.parametrize(
    "source",
    [
        "sku,date,price\n007,2024-03-31,1.5\n007,2024-04-02,2\n",
        "Plan\n\n SKU ;Monat;Price\n007;März 2024;1,5 €\n007;April 2024;2\n",
        "sku,Year,Month,price\n007,2024,3,1.5\n007,2024,4,2\n",
        "Details,Values,\nsku,price,date\n,-,\n007,1.5,2024-03-31\n007,2,2024-04-02\n",
        "sku,Mar-24,Apr-24\n007,1.5,2\n",
        ",Actual,Plan\nsku,Mar 2024,Apr 2024\n007,1.5,2\n",
        pl.DataFrame({"sku": "007", "time": [date(2024, 3, 1), date(2024, 4, 1)], "price": [1.5, 2]}),
    ],
)
def test_a_plan_by_some_ids_and_time(side, source):
    found = side(source, {"price": "any"}, timed=True)
    assert (found.ids, found.frame.drop("file", "row").rows()) == (("sku",), [("007", MARCH, 1.5), ("007", APRIL, 2)])


def test_stock_has_optional_columns_and_an_id_under_another_name(side, tmp_path):
    save(
        tmp_path / "a.xlsx",
        [["Item", "Quantity", "Due", "Bin"], [7, 1.125, "", "x"], ["B", "-", date(2024, 4, 1), "y"]],
    )
    found = side(Location(path="a.xlsx"), {"quantity": "number", "due": "time", "pack": "number"}, ids=["series"])
    assert found.frame.rows() == [("a.xlsx", 2, "7", 1.125, None), ("a.xlsx", 3, "B", None, APRIL)]
    assert found.unused == ("Bin",)


def test_other_columns_are_numbers_or_text(side):
    found = side("sku,promo,holiday\nA,TRUE,0\nB,false,a\n", {}, timed=True, others="any")
    assert found.frame.drop("file", "row").rows() == [("A", 1, "0"), ("B", 0, "a")]


def test_what_is_ambiguous_is_spelled_like_the_observations_or_asked(side):
    stock = "sku,quantity,due\nA,5,01/04/2024\n"
    assert side(stock, {"due": "time"}, day_first=True).frame["due"][0] == APRIL
    with pytest.raises(InputError, match="row 2: '01/04/2024' can be"):
        side(stock, {"due": "time"})


@pytest.mark.parametrize(
    ("text", "message"),
    [("sku,quantity\nA,12 pcs\nB,1\nC,2\n", "row 2: '12 pcs'"), ("sku,quantty\nA,1\n", "Did you mean 'quantty'")],
)
def test_a_bad_table_is_refused_with_its_place(side, text, message):
    with pytest.raises(InputError, match=message):
        side(text, {"quantity": "number"}, required=["quantity"])
