"""A planner's working copy of the workbook: totals typed over, sums and percentages, and handing it back again."""

from datetime import date

import pytest

from forecast_assets.core.errors import InputError
from forecast_assets.orchestration.adjusting import Request, carry_out
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets_tests.plans import Percentage, edited, shop, typing
from forecast_assets_tests.products import run, table

FIRST = "north | 007"


def adjust(product, **request):
    return carry_out(product, Request("why", **request))


def first(product):
    return table(product, "forecasts").filter(series=FIRST)["forecast"].to_list()


def test_a_working_copy_neither_undoes_what_followed_nor_stumbles_over_what_is_past(october, tmp_path):
    adjust(october, file=(one := edited(october.output / "forecasts.xlsx", tmp_path / "1.xlsx", typing((1, 2, 40)))))
    adjust(october, file=(two := edited(one, tmp_path / "2.xlsx", typing((1, 3, 50)))))
    adjust(october, total=["all"], period="2023-11", by="10%")
    run(product := shop(october.root, until=date(2023, 11, 1)))
    adjust(product, file=edited(two, tmp_path / "3.xlsx", typing((1, 4, 60))))
    assert first(product)[:2] == pytest.approx([55, 60])
    write_outputs(Published(product))
    adjust(product, file=edited(product.output / "forecasts.xlsx", tmp_path / "new.xlsx", typing((1, 2, 50))))
    assert first(product)[0] == 50


def test_a_row_of_sums_is_passed_over_and_a_percentage_is_not_a_number_of_units(october, tmp_path):
    def with_sums(rows):
        rows[1][2] = 40
        rows.append(["Total", None, *(sum(row[column] for row in rows[1:]) for column in (2, 3, 4))])

    workbook = october.output / "forecasts.xlsx"
    with pytest.raises(InputError, match="row 3: Nov 2023 is a percentage"):
        adjust(october, file=edited(workbook, tmp_path / "share.xlsx", typing((2, 3, Percentage(0.1)))))
    adjust(october, file=edited(workbook, tmp_path / "sums.xlsx", with_sums))
    assert table(october, "adjustments")["series", "after"].rows() == [(FIRST, 40)]


def test_a_total_that_is_typed_over_is_set_unless_it_only_follows_its_series(october, tmp_path):
    run(product := shop(october.root, until=date(2023, 10, 1), totals=["region", "item,region"]))
    write_outputs(Published(product))
    rest = table(product, "totals").filter(total="north")["forecast"][0] - first(product)[0]
    typed = edited(product.output / "forecasts.xlsx", tmp_path / "series.xlsx", typing((1, 2, 40)))
    with pytest.raises(InputError, match=r"Totals, row 3: Oct 2023 of 'north' is typed over, and so is .*007"):
        adjust(product, file=edited(typed, tmp_path / "both.xlsx", typing((2, 2, 900)), "Totals"))

    typed = edited(typed, tmp_path / "all.xlsx", typing((2, 2, rest + 40), (3, 2, 70), (1, 3, 80), (4, 4, 9)), "Totals")
    adjust(product, file=typed)
    assert adjust(product, file=typed) == ["Those numbers are in force already."]
    assert table(product, "adjustments")["series", "total", "after"].rows() == [
        (FIRST, None, 40),
        (None, "total", pytest.approx(80)),
        (None, "south", pytest.approx(70)),
        (None, FIRST, 9),
    ]
    assert table(product, "totals").filter(total="south")["forecast"][0] == pytest.approx(70)
    adjust(product, lift=True, total={"item": "007", "region": "north"})
    assert first(product)[2] != 9
