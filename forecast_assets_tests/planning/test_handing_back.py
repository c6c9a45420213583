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
    assert adjust(product, file=typed) == ["Those numbers have been taken before, and nothing changes."]
    assert table(product, "adjustments")["series", "total", "after"].rows() == [
        (FIRST, None, 40),
        (None, "total", pytest.approx(80)),
        (None, "south", pytest.approx(70)),
        (None, FIRST, 9),
    ]
    assert table(product, "totals").filter(total="south")["forecast"][0] == pytest.approx(70)
    adjust(product, lift=True, total={"item": "007", "region": "north"})
    assert first(product)[2] != 9


def test_a_cell_that_is_typed_back_is_lifted_in_its_own_copy_alone(october, tmp_path):
    workbook, mine, before = october.output / "forecasts.xlsx", tmp_path / "mine.xlsx", first(october)
    adjust(october, file=edited(workbook, mine, typing((1, 2, 40))))
    adjust(october, file=edited(workbook, tmp_path / "theirs.xlsx", typing((1, 3, 50))))
    adjust(october, series=FIRST, period="2023-12", to=60)
    adjust(october, file=edited(workbook, mine, typing((1, 2, 41))))
    assert first(october) == [41, 50, 60]
    assert adjust(october, file=edited(workbook, mine, typing()))[0] == "Lifted 2 adjusted numbers:"
    assert first(october) == [before[0], 50, 60]
    adjust(october, file=edited(workbook, mine, typing((1, 2, 41), (2, 2, 7))))
    adjust(october, file=edited(mine, tmp_path / "shorter.xlsx", lambda rows: rows.pop(1)))
    assert first(october) == [41, 50, 60]
    adjust(october, file=edited(workbook, tmp_path / "saved as.xlsx", typing((2, 2, 7), (1, 4, 70))))
    assert first(october) == [before[0], 50, 70]


def test_a_cell_is_typed_back_as_it_was_shown(october, tmp_path):
    workbook, mine, before = october.output / "forecasts.xlsx", tmp_path / "mine.xlsx", first(october)
    adjust(october, file=edited(workbook, mine, typing((1, 2, 40), (1, 3, 50))))
    for _ in range(2):
        adjust(october, file=edited(mine, mine, typing((1, 2, round(before[0], 2)))))
        assert first(october) == [before[0], 50, before[2]]


def test_a_colleague_who_types_the_same_zeros_lifts_nothing(october, tmp_path):
    workbook, zeros = october.output / "forecasts.xlsx", [(1, 2, 0), (1, 3, 0)]
    adjust(october, file=edited(workbook, tmp_path / "mine.xlsx", typing(*zeros, (1, 4, 60))))
    adjust(october, file=edited(workbook, tmp_path / "theirs.xlsx", typing(*zeros, (2, 2, 9))))
    assert first(october) == [0, 0, 60]


def test_a_total_that_is_typed_back_is_lifted(october, tmp_path):
    run(product := shop(october.root, until=date(2023, 10, 1), totals=["region"]))
    write_outputs(Published(product))
    workbook, mine, before = product.output / "forecasts.xlsx", tmp_path / "mine.xlsx", first(product)
    adjust(product, file=edited(workbook, mine, typing((2, 2, 900)), "Totals"))
    adjust(product, file=edited(workbook, mine, typing((1, 3, 50))))
    assert first(product) == [before[0], 50, before[2]]


def test_a_working_copy_brings_back_no_number_that_was_replaced_or_lifted(october, tmp_path):
    before, mine = first(october), tmp_path / "mine.xlsx"
    adjust(october, file=edited(october.output / "forecasts.xlsx", mine, typing((1, 2, 40), (1, 3, 50))))
    adjust(october, series=FIRST, period="2023-10", to=70)
    adjust(october, lift=True, period="2023-11")
    adjust(october, file=edited(mine, mine, typing((1, 4, 60))))
    assert first(october) == [70, before[1], 60]


def test_what_can_be_read_in_two_ways_is_refused_with_advice_that_can_be_followed(october, tmp_path):
    with pytest.raises(InputError, match=r"settles it\. Type it as a number, not as text\.$"):
        adjust(october, file=edited(october.output / "forecasts.xlsx", tmp_path / "1.xlsx", typing((1, 2, "1,234"))))
    with pytest.raises(InputError, match=r"more than one date\. Write it as 2024-03 or 2024-03-15\.$"):
        adjust(october, series=FIRST, period="10/11/2023", to=1)
