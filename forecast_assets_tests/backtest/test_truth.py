from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from forecast_assets.core.config import parse_config
from forecast_assets.core.tables import TRUTH
from forecast_assets.panel.truth import Truth, pack_truth
from forecast_assets_tests.products import utc

CONFIG = parse_config({"name": "sales", "frequency": "day", "observations": {"path": "sales.csv"}}, "the test")
START, SERIES, DAYS = utc(2024, 1, 1), 4, 12
FIRST = CONFIG.calendar.index_at(START)


def vintages(random):
    """Series, day, value and the day on which it became known. Some cells have no row, and a few are revised late."""
    rows = [(series, day, day + 1) for series in range(SERIES) for day in range(DAYS)]
    rows = [row for row in rows if row[0] == row[1] or row[1] == DAYS - 1 or random.random() < 0.7]
    rows += [(series, day, known + int(random.integers(1, 4))) for series, day, known in rows if random.random() < 0.1]
    return [(series, day, random.random(), known) for series, day, known in rows]


def truth_of(rows, zeros):
    table = TRUTH.of(
        {"series": f"s{series}", "time": START + timedelta(day), "value": value, "known_at": START + timedelta(known)}
        for series, day, value, known in rows
    )
    return Truth(
        CONFIG,
        "value",
        pack_truth(CONFIG, table.with_columns(variable=pl.lit("value"))),
        START + timedelta(DAYS) if zeros else None,
    )


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_a_grid_holds_what_was_known_whether_or_not_its_periods_have_settled(seed, zeros):
    rows = vintages(np.random.default_rng(seed))
    truth = truth_of(rows, zeros)
    for today in range(DAYS + 5, 0, -1):
        expected = np.full((SERIES, DAYS), np.nan)
        for series, day, value, known in sorted(rows, key=lambda row: row[3]):
            if known <= today:
                expected[series, day] = value
        if zeros:
            expected = np.where(np.logical_or.accumulate(~np.isnan(expected), axis=1), np.nan_to_num(expected), np.nan)
        for days in range(1, DAYS + 1):
            np.testing.assert_array_equal(truth.grid(START + timedelta(today), FIRST, FIRST + days), expected[:, :days])


def test_settled_periods_are_held_once_and_cannot_be_written():
    truth = truth_of(vintages(np.random.default_rng(0)), zeros=False)
    earlier, later = (truth.grid(START + timedelta(days + 5), FIRST, FIRST + days) for days in (3, 6))
    assert np.shares_memory(earlier, later)
    with pytest.raises(ValueError, match="read-only"):
        earlier[0, 0] = 1


def test_a_series_with_no_truth_has_no_cell():
    truth = truth_of(vintages(np.random.default_rng(0)), zeros=False)
    cases = pl.DataFrame({"series": ["a", "s2", "s2", "s20", "s0", "z"], "valid_time": START})
    assert truth.locate(cases).tolist() == [-1, 2 * DAYS, 2 * DAYS, -1, 0, -1]


@pytest.mark.parametrize("seed", range(10))
def test_a_cell_is_scored_by_its_latest_known_vintage(seed):
    rows = vintages(np.random.default_rng(seed))
    truth = truth_of(rows, zeros=False)
    for today in range(DAYS + 5):
        expected = np.full(1 + SERIES * DAYS, np.nan)
        for series, day, value, known in sorted(rows, key=lambda row: row[3]):
            if known <= today:
                expected[1 + series * DAYS + day] = value
        np.testing.assert_array_equal(truth.at(np.arange(-1, SERIES * DAYS), START + timedelta(today)), expected)


@pytest.mark.parametrize("seed", range(5))
def test_a_digest_up_to_a_period_is_that_of_the_rows_up_to_it(seed):
    rows = vintages(np.random.default_rng(seed))
    truth = truth_of(rows, zeros=False)
    for today in (5, DAYS + 5, 8):
        as_of = START + timedelta(today)
        assert truth.digest(as_of, FIRST - 3) == (0, None)
        for last in range(DAYS + 2):
            earlier = truth_of([row for row in rows if row[1] <= last], zeros=False)
            assert truth.digest(as_of, FIRST + last) == earlier.digest(as_of)
