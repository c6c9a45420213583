"""Stock tables as stock systems export them, each with the order that certain demand calls for."""

import polars as pl
import pytest

from forecast_assets.core.config import parse_config
from forecast_assets.core.errors import InputError
from forecast_assets.planning.orders.stock import read_stock, terms_of
from forecast_assets.planning.orders.tables import orders_table
from forecast_assets_tests.products import utc

MONTHS = [utc(2024, month, 1) for month in range(1, 7)]
FORECASTS = pl.DataFrame({"series": "A", "valid_time": MONTHS, "lead": range(1, 7), "forecast": 10.0})


def ordered(root, text, dispersion=0.0):
    """For 10 a month from January 2024, with a lead time of one month unless the table has its own."""
    (root / "stock.csv").write_text(text)
    settings = {"observations": {"path": "sales.csv"}, "orders": {"stock": "stock.csv", "lead_time": 1}}
    config = parse_config({"name": "p", "frequency": "month", **settings}, "test")
    known = pl.DataFrame({"series": ["A"], "variable": "value"})
    stock = read_stock(config, root, ["item"], known, known, {}).rows
    basis = terms_of(config.orders, stock, known["series"])
    basis = basis.with_columns(
        level=10.0, dispersion=dispersion, factor=1.0, shared=0.0, if_back=0.0, most=float("inf")
    )
    return orders_table(basis, stock, FORECASTS, config.calendar, backorders=False).row(0, named=True)


@pytest.mark.parametrize(
    ("text", "stock", "on_order", "order"),
    [
        ("Item,Qty\nA,12", 12, 0, 8),
        ("Item,Quantity,Due date\nA,12,\nA,50,2024-05-20", 12, 0, 8),
        ("Item,Quantity,ETA\nA,12,\nA,3,2024-02-20", 12, 3, 5),
        ("Item,On hand,On order\nA,12,5", 12, 5, 3),
        ("Item,Stock,Open PO qty,Delivery date\nA,12,5,2024-02-20", 12, 5, 3),
        ("Item,Stock,On order,due\nA,12,,2024-05-20", 12, 0, 8),
        ("Item,quantity,Lead time (days)\nA,25,31", 25, 0, 0),
        ("Item,quantity,Lead time (days)\nA,25,45", 25, 0, 5),
        ("Item,quantity,LeadTime,Review period (weeks)\nA,25,2,13", 25, 0, 25),
        ("Item,quantity,Pack size,MOQ\nA,12,6,13", 12, 0, 18),
        ("Item,quantity,Expiry date\nA,5,2024-05-20\nA,7,2024-09-20", 12, 0, 8),
        ("Item,On hand,Next PO,Delivery date\nA,12,5,2024-05-20", 12, 0, 8),
        ("Item,Qty,Expected\nA,12,2030", 12, 0, 8),
        ("Item,Qty,Stock ($),Min order (€)\nA,12,1200,500", 12, 0, 8),
        ("Item,Qty,Expected receipt date\nA,12,\nA,50,2024-05-20", 12, 0, 8),
        ("Item,Qty,Receipt date\nA,5,2023-10-02\nA,7,2023-11-20", 12, 0, 8),
        ("Item,On hand,Receipt date\nA,5,2023-10-02\nA,7,2023-11-20", 12, 0, 8),
        ("Item,Qty,Confirmed,Receipt\nA,12,yes,GR-1001", 12, 0, 8),
        ("Item,On hand,On order,Open orders\nA,12,5,3", 12, 5, 3),
        ("Item,Qty,lead_time,Supplier lead time\nA,12,1,14", 12, 0, 8),
        ("Item,Date,Warehouse,quantity\nA,2023-12-31,N,5\nA,2023-12-31,S,7", 12, 0, 8),
    ],
)
def test_a_stock_systems_columns_count(tmp_path, text, stock, on_order, order):
    found = ordered(tmp_path, text)
    assert (found["stock"], found["on_order"], found["order"]) == (stock, on_order, order)


@pytest.mark.parametrize("text", ["service_level\nA,0,99.5%", "Service level (%)\nA,0,99.5"])
def test_a_service_level_can_be_a_percentage(tmp_path, text):
    plain = ordered(tmp_path, "item,quantity,service_level\nA,0,0.995", 3.0)
    assert ordered(tmp_path, f"item,quantity,{text}", 3.0) == plain


@pytest.mark.parametrize(("stock", "left"), [(0, 0), (500, 490)])
def test_the_safety_stock_is_what_the_other_columns_leave(tmp_path, stock, left):
    found = ordered(tmp_path, f"item,quantity\nA,{stock}", 3.0)
    assert found["safety_stock"] == pytest.approx(left + found["order"] - 10)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Item,Date,quantity\nA,2023-11-30,5\nA,2023-12-31,7", "column 'Date', row 3: this series has another date"),
        ("Item,quantity,When\nA,5,\nA,7,2024-05-20", "column 'When', row 3: this series has another date"),
        ("Item,quantity,Open PO,In transit\nA,5,1,1", "'Open PO', 'In transit' can each be `on_order`"),
        ("Item,Stock,On order,ETA\nA,5,1,2024-01-20\nA,5,2,2024-02-20", "row 3: .* the same 5"),
        ("Item,quantity,Open orders\nA,5,1", "your orders or your customers'"),
        ("Item,quantity,Lead time\nA,5,14", "can be days or periods"),
        ("Item,quantity,Review period\nA,5,30", "can be days or periods"),
        ("Item,quantity,Holding cost %,shortage_cost\nA,5,20,3", "only one of holding_cost"),
        ("Item,quantity,On order\nA,5,-1", "-1 is not a number of units"),
        ("Item,quantity,Lead time (days)\nA,5,-3", "-3 is not a whole number"),
    ],
)
def test_what_could_be_counted_wrongly_is_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        ordered(tmp_path, text)
