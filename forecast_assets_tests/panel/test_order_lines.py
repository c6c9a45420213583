"""What models get of a price or a promotion that was recorded only with sales."""

import numpy as np
import polars as pl
import pytest

from forecast_assets.panel.covariates.gaps import filled, filled_as_set
from forecast_assets.panel.covariates.vintages import CovariateGrid
from forecast_assets_tests.promotions import ahead, origin, shop, week, write_shop

PAST, SHAPE = 100, (60, 108)
LISTED = np.where(np.arange(SHAPE[1]) < 50, 10.0, 8.0) * np.ones(SHAPE)


@pytest.mark.parametrize("kind", ["noisy", "steps", "flag", "zero when unsold"])
def test_a_value_that_exists_only_where_something_sold_does_not_tell_a_sale(tmp_path, kind):
    from sklearn.ensemble import HistGradientBoostingClassifier

    random, (count, width) = np.random.default_rng(0), (30, 150)
    sold = random.random((count, width)) < 0.5
    sold[:, [0, -1]] = True
    steps = 2 + (random.random(sold.shape) < 0.1).cumsum(axis=1) % 5 / 10
    values = {"steps": steps, "flag": (random.random(sold.shape) < 0.3) * 1.0}.get(
        kind, random.uniform(2, 3, sold.shape)
    )
    name, absent = "promo" if kind == "flag" else "price", 0 if kind == "zero when unsold" else np.nan
    rows = {"series": np.repeat(10 + np.arange(count), width), "time": [week(n) for n in range(width)] * count}
    rows |= {"value": (sold * random.integers(1, 9, sold.shape)).ravel(), name: np.where(sold, values, absent).ravel()}
    seen = origin(write_shop(tmp_path, pl.DataFrame(rows, nan_to_null=True), known=name)).history.known[name][:, :width]
    assert np.array_equal(seen[sold], values[sold])
    now = seen[:, 1:-1]
    features = np.stack([now, now - seen[:, :-2], now - seen[:, 2:]], axis=-1).reshape(-1, 3)
    answer = sold[:, 1:-1].ravel()
    guesser = HistGradientBoostingClassifier(max_iter=10, random_state=0).fit(features[:2000], answer[:2000])
    assert guesser.score(features[2000:], answer[2000:]) < 0.54


def from_lines(promo, lift, *, absent=np.nan, price=None):
    """What models get of a flag, or of a price, that slow items' order lines record. And their sales."""
    sales = np.random.default_rng(1).poisson(0.3 * lift**promo).astype(float)
    grid = CovariateGrid(np.where(sales > 0, promo if price is None else price, absent), sales < 0, sales.shape[1], ())
    groupings = np.zeros(len(sales), int), np.arange(len(sales)) % 4
    return filled("promo" if price is None else "price", grid, sales, groupings).values, sales


def calendars(count):
    return np.tile(np.random.default_rng(0).random((count, 150)) < 0.2, (120 // count, 1)) * 1.0


@pytest.mark.parametrize("absent", [np.nan, 0])
@pytest.mark.parametrize(
    ("count", "lift", "low", "high"),
    [(1, 3, 2.8, 3.2), (4, 3, 2.8, 3.2), (120, 3, 2.7, 3.3), (120, 20, 18, 22), (1, 1, 0.9, 1.1), (120, 1, 0.9, 1.1)],
)
def test_a_promotion_on_order_lines_shows_its_lift_and_no_more(count, lift, low, high, absent):
    seen, sales = from_lines(calendars(count), lift, absent=absent)
    assert low < sales[seen == 1].mean() / sales[seen == 0].mean() < high


def test_an_item_takes_no_promotion_and_no_price_that_is_not_its_own():
    promo = calendars(1) * (np.arange(120) >= 12)[:, None]
    assert np.array_equal(from_lines(promo, 3)[0][:12], promo[:12])
    assert (from_lines(promo, 3)[0] == promo).mean() > 0.98
    regular = 2.0 + (np.arange(120) % 3 == 0)[:, None]
    assert np.isin(from_lines(promo, 3, price=regular * (1 - promo / 4))[0] / regular, [0.75, 1]).all()


def test_a_stores_promotion_shows_in_the_lines_of_its_other_items(tmp_path):
    sales = shop(16).with_columns(promo=(pl.col("promo") == (pl.col("kind") == "tea")).cast(float))
    lines = sales.filter(pl.col("value").is_null() | (np.random.default_rng(0).random(sales.height) < 0.6))
    product = write_shop(tmp_path, lines, known="promo", static="kind", settings={"observations": {"gaps": "zero"}})
    seen = origin(product).history.known["promo"].ravel()
    assert (seen == sales.sort("series", "time")["promo"].to_numpy()).mean() > 0.99


def test_promotions_of_several_weeks_show_their_lift():
    seen, sales = from_lines(calendars(120)[:, :50].repeat(3, axis=1), 3)
    assert 2.7 < sales[seen == 1].mean() / sales[seen == 0].mean() < 3.3


def test_a_slow_items_own_price_cuts_show_their_lift():
    seen, sales = from_lines(calendars(120), 3, price=4 - calendars(120))
    assert 2.6 < sales[seen == 3].mean() / sales[seen == 4].mean() < 3.4


def test_larger_orders_in_a_promotion_are_not_taken_for_more_of_them():
    promo, orders = calendars(120), np.random.default_rng(1).poisson(0.3, (120, 150))
    sales = orders * (1 + promo)
    seen = filled("promo", CovariateGrid(np.where(sales > 0, promo, np.nan), sales < 0, 150, ()), sales, ()).values
    assert 1.7 < sales[seen == 1].mean() / sales[seen == 0].mean() < 2.3


def test_a_steady_sellers_gaps_do_not_swell_the_lift():
    promo, random = calendars(120), np.random.default_rng(1)
    sales = 1.0 * random.poisson(100 * (1 + promo)) * (random.random(promo.shape) > 0.15)
    seen = filled("promo", CovariateGrid(np.where(sales > 0, promo, np.nan), sales < 0, 150, ()), sales, ()).values
    assert 1.9 < sales[seen == 1].mean() / sales[seen == 0].mean() < 2.1


def in_backtest(values, sales, name="price", planned=np.nan, plans=None):
    """What models get at an origin that has realised periods ahead of it."""
    grid = CovariateGrid(values, np.zeros(SHAPE, bool), SHAPE[1], ())
    return filled_as_set(name, grid, np.full(SHAPE, planned), plans or {}, sales[:, :PAST], ()).values


def with_volume_discounts(rate):
    """The share of the list price that was paid, where one order in five is a dozen at 15% off. And the sales."""
    small, large = (np.random.default_rng(seed).poisson(rate * part, SHAPE) for seed, part in enumerate((0.8, 0.2)))
    sales = 2.0 * small + 12 * large
    return 1 - 0.15 * 12 * large / np.where(sales > 0, sales, np.nan), sales


@pytest.mark.parametrize("rate", [0.7, 2, 15])
def test_a_volume_discount_gives_way_to_the_list_price_and_its_change_stays(rate):
    paid, sales = with_volume_discounts(rate)
    seen = in_backtest(LISTED * paid, sales)
    assert seen[:, :46].mean() / seen[:, 54:].mean() == pytest.approx(10 / 8, rel=0.04)
    assert (seen[:, :46] == seen[:, :1]).mean() > 0.9
    assert seen[:, -1].mean() == pytest.approx(8, rel=0.07)
    assert (seen[:, 60:] == seen[:, -1:]).mean() > 0.99
    assert np.mean(in_backtest(100 * (1 - paid), sales, "discount").std(axis=1) < 1e-9) > 0.95


@pytest.mark.parametrize("unsold", ["returns", "filled down", "zero"])
def test_a_paid_price_is_known_by_whatever_stands_where_nothing_sold(unsold):
    paid, sales = with_volume_discounts(0.7)
    prices = {
        "returns": np.where(np.isnan(paid) & (np.arange(SHAPE[1]) % 7 == 0), 1, paid),
        "filled down": pl.DataFrame(paid.T, nan_to_null=True).fill_null(strategy="forward").to_numpy().T,
        "zero": np.nan_to_num(paid),
    }
    assert (in_backtest(prices[unsold], sales) == 1).mean() > 0.99


def test_a_mean_over_lumpy_orders_tells_nothing():
    random = np.random.default_rng(0)
    size = random.normal(size=SHAPE)
    assert in_backtest(np.exp(0.03 * random.normal(size=SHAPE) - 0.02 * size), 100 * np.exp(size)).std(1).mean() < 1e-9


def test_a_slow_items_wholesale_price_tells_nothing():
    random = np.random.default_rng(0)
    size = np.where(random.random(SHAPE) < 0.5, random.normal(size=SHAPE), np.nan)
    prices = np.where(size + random.normal(size=SHAPE) > 1.5, 0.6, 1) + 0 * size
    assert (in_backtest(prices, np.nan_to_num(50 * np.exp(size))) == 1).mean() > 0.99


def test_a_discount_for_large_customers_tells_nothing():
    random = np.random.default_rng(0)
    is_large, sold = random.random(SHAPE) < 0.25, random.random(SHAPE) < 0.5
    sales = sold * np.ceil(6 * 4**is_large * random.lognormal(0, 1.1, SHAPE))
    assert (in_backtest(np.where(sold, 1 - 0.2 * is_large, np.nan), sales) == 1).mean() > 0.95


@pytest.mark.parametrize(("rate", "scatter"), [(3, 0), (50, 0.01)])
@pytest.mark.parametrize("elasticity", [1.5, 3.5])
def test_real_cuts_of_lumpy_items_are_learnt_from(rate, scatter, elasticity):
    random = np.random.default_rng(0)
    prices = np.where(random.random(SHAPE) < 0.2, random.choice([7, 8, 9], SHAPE), 10) * random.normal(
        1, scatter, SHAPE
    )
    sales = 1.0 * random.poisson(rate * (prices / 10) ** -elasticity * random.lognormal(0, 1, SHAPE))
    seen, sold = in_backtest(np.where(sales > 0, prices, np.nan), sales), (sales > 0) & (np.arange(SHAPE[1]) < PAST)
    assert np.array_equal(seen[sold], prices[sold])


def with_cuts(rate):
    prices = LISTED * np.where(np.random.default_rng(0).random(SHAPE) < 0.2, 0.7, 1)
    return prices, 1.0 * np.random.default_rng(1).poisson(rate * (prices / 10) ** -3)


def test_a_slow_items_price_is_learnt_from_but_is_no_plan():
    prices, sales = with_cuts(0.3)
    sales[0, :PAST] = np.arange(PAST) == PAST - 1  # it is new
    seen, sold = in_backtest(np.where(sales > 0, prices, np.nan), sales), (sales > 0) & (np.arange(SHAPE[1]) < PAST)
    assert np.array_equal(seen[sold], prices[sold])
    other = np.where(np.arange(SHAPE[1]) < PAST, np.where(sales > 0, prices, np.nan), 5)
    assert np.array_equal(seen, in_backtest(other, sales))


@pytest.mark.parametrize("idle", [np.s_[:3, 70:], np.s_[:, 20:40]], ids=["some ended", "out of season"])
def test_real_cuts_of_steady_sellers_with_gaps_are_learnt_from(idle):
    prices, sales = with_cuts(100)
    sales[idle] = 0
    seen, sold = in_backtest(np.where(sales > 0, prices, np.nan), sales), (sales > 0) & (np.arange(SHAPE[1]) < PAST)
    assert np.array_equal(seen[sold], prices[sold])


def test_a_deep_discount_on_three_units_tells_nothing():
    sales = np.random.default_rng(0).choice([0.0, 1, 3], SHAPE, p=[0.5, 0.4, 0.1])
    assert (in_backtest(np.select([sales == 1, sales == 3], [1, 0.7], np.nan), sales) == 1).mean() > 0.99


def test_a_price_that_was_set_stands_in_for_its_plan():
    prices, sales = with_cuts(0.3)
    assert np.array_equal(in_backtest(prices, sales), prices)
    prices, sales = with_cuts(30)
    is_open = np.arange(SHAPE[1]) % 7 < 6
    seen = in_backtest(np.where(is_open, prices, np.nan), sales * is_open)
    assert np.array_equal(seen[:, is_open], prices[:, is_open])


def test_a_plan_stands_over_the_prices_that_were_paid(tmp_path):
    paid, sales = with_volume_discounts(0.7)
    rows = {"series": np.repeat(10 + np.arange(60), 108), "time": [week(n) for n in range(108)] * 60}
    lines = pl.DataFrame(rows | {"value": sales.ravel(), "price": 10 * paid.ravel()}, nan_to_null=True)
    product = write_shop(tmp_path, lines, pl.DataFrame({"time": [week(101)], "price": [7]}), known="price")
    assert np.median(ahead(product, "price", week(100)), axis=0).tolist() == [10, 7, 10, 10]
    assert np.ptp(ahead(product, "price", week(102)), axis=1).max() == 0
