"""From a file's columns, or a table of its own, to what a model is given."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.intake.propose.inference import propose
from forecast_assets.panel.covariates.closing import closed_by
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.store.project import Project
from forecast_assets_tests.products import day, write_product
from forecast_assets_tests.promotions import WEEKS, ahead, origin, shop, week, write_shop

SOLD = shop().drop_nulls("value")
TIME = pl.col("time")


def test_each_kind_of_covariate_reaches_the_history(tmp_path):
    sales = shop().with_columns(mark=pl.when(promo=1).then(pl.lit("flyer")))
    history = origin(
        write_shop(tmp_path, sales, known=["promo", "price", "mark"], past="visitors", static="kind")
    ).history
    for name in ("promo", "price"):
        assert history.known[name].ravel().tolist() == sales[name].to_list()
    assert history.past["visitors"].ravel().tolist() == SOLD["visitors"].to_list()
    assert [history.categories["kind"][int(code)] for code in history.static["kind"]] == ["tea", "coffee"] * 2
    assert history.categories["mark"] == ("", "flyer")
    assert np.array_equal(history.known["mark"], history.known["promo"])


def test_filled_rows_after_the_last_sale_need_no_flag(tmp_path):
    shop().write_csv(tmp_path / "sales.csv")
    proposal = propose("shop", tmp_path / "sales.csv", tmp_path)
    assert proposal.settings["covariates"] == {"known": ["promo", "price"], "static": ["kind"]}
    notes = " ".join(proposal.notes)
    assert "fill in 'promo', 'price': taken as known" in notes
    assert "Not used: 'visitors'." in notes
    assert "--past 'visitors'" in notes


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ({"time": [week(1), week(41)], "offer": ["yes", "yes"]}, [[0, 1, 0, 0]] * 4),
        ({"start": [week(1), week(41)], "end": [week(1), week(42)], "offer": [0.1, 0.2]}, [[0, 0.2, 0.2, 0]] * 4),
        ({"kind": ["tea"] * 2, "time": [week(1), week(42)], "offer": [1, 1]}, [[0] * 4] * 2 + [[0, 0, 1, 0]] * 2),
    ],
)
def test_a_calendar_is_for_the_chain_or_for_some_of_the_ids(tmp_path, plan, expected):
    settings = {"observations": {"id": ["kind", "series"]}}
    assert ahead(write_shop(tmp_path, SOLD, pl.DataFrame(plan), known="offer", settings=settings), "offer") == expected


def test_a_short_plan_gets_a_stated_assumption(tmp_path):
    product = write_shop(tmp_path, shop(ahead=2), known=["promo", "price"])
    assert ahead(product, "promo")[0] == [0, 1, 0, 0]
    assert ahead(product, "price")[0] == [2.2] * 4
    assert ingest(product).manifest.covariate_warnings == (
        f"The plan has no 'promo' from {week(42)}. Where it is silent, 0 is assumed.",
        f"The plan has no 'price' from {week(42)}. Where it is silent, its last value is assumed.",
    )


def test_a_price_with_no_date_is_for_the_periods_ahead(tmp_path):
    product = write_shop(tmp_path, SOLD, pl.DataFrame({"series": ["item0"], "price": [1.5]}), known="price")
    assert ahead(product, "price")[:2] == [[1.5] * 4, [3.2] * 4]
    assert ahead(product, "price", week(20))[0] == [2.1] * 4


def test_a_promotion_that_was_cancelled_or_added_later_is_seen_as_it_was_planned(tmp_path):
    """Week 31's promotion was a surprise, and that of week 32 was called off."""
    plan = {"time": [week(32), week(32), week(31)], "promo": [1, 0, 1], "known_at": [week(20), week(31), week(30)]}
    product = write_shop(tmp_path, SOLD, pl.DataFrame(plan), known="promo")
    assert ahead(product, "promo", week(30))[0] == [0, 0, 1, 0]
    assert ahead(product, "promo", week(31))[0] == [1, 1, 0, 0]
    assert ahead(product, "promo", week(32))[0] == [0, 0, 0, 0]
    assert ahead(product, "promo", week(10))[0] == [0, 1, 0, 0]  # before the first plan, as it turned out
    assert origin(product).history.known["promo"][0, 30:34].tolist() == [0, 1, 0, 0]


def priced(**changes):
    """Two items at about 2 and 300, with other prices of the first in some weeks."""
    price = pl.when(series="item1").then(100 * pl.col("price")).otherwise("price")
    for number, value in changes.items():
        price = pl.when(series="item0", time=week(number[1:])).then(value).otherwise(price)
    return shop(2).with_columns(price=price)


@pytest.mark.parametrize(
    ("price", "advice"), [(0, "leave the cell blank"), (-2.2, "unit"), (220, "unit"), (0.022, "unit")]
)
def test_a_planned_price_is_held_against_the_items_own(tmp_path, price, advice):
    with pytest.raises(ForecastAssetsError, match=f"column 'price', row 42: {price} .* 'item0'.* 2 to 2.2.*{advice}"):
        ingest(write_shop(tmp_path, priced(w41=price), known="price"))


def test_slips_in_past_prices_are_blanks_and_a_deep_cut_is_not(tmp_path):
    product = write_shop(tmp_path, priced(w3=0, w5=200, w7=-2, w9=0.5, w41=0, w43=0.5), known="price")
    assert origin(product).history.known["price"][0, [3, 5, 7, 9, 41, 43]].tolist() == [2, 2, 2, 0.5, 2.2, 0.5]
    assert f"no 'price' from {week(41)} for 1 series" in ingest(product).manifest.covariate_warnings[0]


def test_a_promo_price_of_0_is_no_promotion(tmp_path):
    product = write_shop(tmp_path, shop(ahead=2).with_columns(promo_price=pl.col("promo") * 1.5), known="promo_price")
    assert ahead(product, "promo_price")[0] == [0, 1.5, 0, 0]


def test_a_calendar_with_one_discount_can_plan_another(tmp_path):
    plan = pl.DataFrame({"time": [week(1), week(6), week(41)], "discount": [20, 20, 5]})
    assert "never varies" not in str(ingest(write_shop(tmp_path, SOLD, plan, known="discount")).manifest)


def daily(days=400):
    times = [day(number) for number in range(days)]
    return pl.DataFrame({"series": "a", "time": times, "value": 20.0 + np.arange(days) % 3})


def test_holidays_follow_the_region_and_move_with_easter(tmp_path):
    sales = pl.concat(daily().with_columns(series=pl.lit(code), land=pl.lit(code)) for code in ("DE-BY", "DE-HH"))
    history = origin(write_shop(tmp_path, sales, holidays="land", settings={"frequency": "day", "horizon": 90})).history

    def on(when, name="public_holiday"):
        return history.known[name][:, (when - day(0)).days].tolist()

    assert on(date(2024, 3, 29)) == on(date(2025, 4, 18)) == [1, 1]
    assert on(date(2025, 3, 29)) == [0, 0]
    assert on(date(2025, 1, 6)) == [1, 0]
    assert on(date(2025, 4, 17), "before_holiday") == on(date(2025, 4, 22), "after_holiday") == [1, 1]
    assert history.categories["holiday_name"][int(on(date(2025, 4, 17), "holiday_name")[0])] == "Good Friday"


def test_zeros_that_always_mean_no_sales_close_a_period_and_open_days_stay_open(tmp_path):
    is_open = (TIME.dt.weekday() < 7) | (day(76) == TIME)
    sales = daily(84).with_columns(Open=(is_open & (day(72) != TIME)).cast(int), promo=TIME.dt.day() % 2)
    sales = sales.with_columns(value=pl.when(day(70) > TIME).then(pl.col("value") * pl.col("Open")))
    product = write_shop(tmp_path, sales, known=["Open", "promo"], settings={"frequency": "day", "horizon": 14})
    assert origin(product).factor.tolist() == sales["Open"][70:].to_list()


def test_sales_that_ran_out_of_stock_are_neither_learned_from_nor_scored(tmp_path):
    is_out = (pl.col("series") == "item0") & TIME.is_in([week(20), week(39)])
    product = write_shop(tmp_path, SOLD.with_columns(stock=~is_out), in_stock="stock")
    assert np.argwhere(np.isnan(origin(product).history.values)).tolist() == [[0, 20], [0, 39]]
    ingested, cases = ingest(product), origin(product, week(20)).cases()
    outcomes = ingested.panels.whole.variables["value"].outcomes(cases, ingested.manifest.through)
    assert np.flatnonzero(np.isnan(outcomes)).tolist() == [0]


def test_the_sales_that_emptied_a_shelf_are_left_out_until_others_have_followed(tmp_path):
    is_out = (pl.col("series") == "item0") & TIME.is_in([week(20), week(38)])
    sales = SOLD.with_columns(pl.col("value") * ~is_out, stock=~is_out)
    values = origin(write_shop(tmp_path, sales, in_stock="stock")).history.values
    assert np.argwhere(np.isnan(values)).tolist() == [[0, 20], [0, 36], [0, 37], [0, 38]]


def test_a_new_item_with_attributes_and_a_plan_is_a_row_with_no_history(tmp_path):
    new = shop(1).tail(3).with_columns(series=pl.lit("item00"))
    at = origin(write_shop(tmp_path, pl.concat([shop(), new]), known="price", static="kind"))
    assert at.series[1] == "item00"
    assert np.isnan(at.history.values[1]).all()
    assert at.history.static["kind"][1] == at.history.static["kind"][0]
    assert at.factor.reshape(5, -1)[1].tolist() == [0, 1, 1, 1]


def test_a_categorys_promotion_launches_no_item(tmp_path):
    new = shop(1).tail(2).with_columns(series=pl.lit("item00"))
    plan = pl.DataFrame({"kind": "tea", "time": [week(1), week(40), week(43)], "promo": 1})
    sales = pl.concat([shop(), new]).drop("promo")
    at = origin(write_shop(tmp_path, sales, plan, known=["price", "promo"], static="kind"))
    assert at.factor.reshape(5, -1)[1].tolist() == [0, 0, 1, 1]
    assert at.history.known["promo"][:2, -4:].tolist() == [[1, 0, 0, 1], [0, 0, 0, 1]]


def test_a_campaigns_end_shows_how_its_start_is_spelled(tmp_path):
    plan = pl.DataFrame({"from": ["01.04.2024", "01.10.2024"], "to": ["07.04.2024", "20.10.2024"], "promo": 1})
    assert ahead(write_shop(tmp_path, SOLD, plan, known="promo"), "promo")[0] == [1, 1, 0, 0]


AHEAD = {"series": ["item0"], "time": [week(WEEKS)]}


@pytest.mark.parametrize(
    ("plan", "covariates", "message"),
    [
        (
            AHEAD | {"series": ["itme0"], "promo": [1]},
            {"known": "promo"},
            "plan.csv, column 'promo', row 2: a plan for an unknown series: 'itme0'.*Did you mean 'item0'",
        ),
        (
            {"time": [week(41)] * 2, "promo": [1, 0]},
            {"known": "promo"},
            "plan.csv, column 'promo', row 3: two values for 2024-10-14: 0 here, and 1",
        ),
        (
            AHEAD | {"mark": ["Flier"]},
            {"known": "mark"},
            "plan.csv, column 'mark', row 2: 'Flier' was never seen in the history.*Did you mean 'flyer'",
        ),
        (
            AHEAD | {"price": [219]},
            {"known": "price"},
            "plan.csv, column 'price', row 2: 219 is like nothing that was seen",
        ),
        (AHEAD | {"price": ["cheap"]}, {"known": "price"}, "plan.csv, column 'price', row 2: 'cheap' is not a number"),
        (AHEAD | {"cost": [1]}, {"known": "price"}, "plan.csv: has none of the covariates"),
        (None, {"holidays": "XX"}, "'XX' is not a country"),
        (None, {"holidays": "DE-XX"}, "not a region of DE. Its regions are .*BY"),
        (None, {"holidays": "kind"}, "column 'kind', row 1: 'tea' is not a country"),
        (None, {"known": "prize"}, "there is no column 'prize'. Did you mean 'price'"),
        (None, {"known": "revenue"}, "column 'revenue': it restates the sales.*--past revenue"),
        (None, {"known": "kilos"}, "column 'kilos': it restates the sales"),
        (None, {"known": "value"}, "column 'value': is the value"),
        (None, {"static": "price"}, "column 'price', row 16: two values of 'item0'"),
        (None, {"in_stock": "kind"}, "column 'kind', row 1: 'tea' is not true, false or a number"),
        (None, {"known": "price", "past": "price"}, "'price' is named twice"),
    ],
)
def test_bad_covariates_get_one_message(tmp_path, plan, covariates, message):
    value = pl.col("value")
    sales = SOLD.with_columns(
        revenue=value * pl.col("price"), kilos=value / 4, mark=pl.when(promo=1).then(pl.lit("flyer"))
    )
    with pytest.raises(ForecastAssetsError, match=message):
        ingest(write_shop(tmp_path, sales, plan and pl.DataFrame(plan), **covariates))
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("place", ["sales", "plan", "plan with history", "past of a plan"])
@pytest.mark.parametrize("usual", [2, 2.5])
def test_a_word_for_a_price_that_never_changed_is_not_a_number(tmp_path, place, usual):
    is_open = week(3 if place == "past of a plan" else WEEKS) == TIME
    rows = shop(series=1).with_columns(price=pl.when(is_open).then(pl.lit("tbd")).otherwise(pl.lit(str(usual))))
    sold, plan = rows.drop_nulls("value"), rows["series", "time", "price"]
    tables = {"sales": (rows, None), "plan with history": (sold.drop("price"), plan)}
    tables = tables.get(place, (sold.with_columns(price=usual), plan.filter(is_open)))
    with pytest.raises(ForecastAssetsError, match=r"column 'price', row \d+: 'tbd' is not a number"):
        ingest(write_shop(tmp_path, *tables, known="price"))


def test_an_offer_in_one_plan_is_not_the_regular_price_in_another(tmp_path):
    def offer(number, price):
        return pl.DataFrame({"start": [week(number)], "end": [week(number) + timedelta(6)], "price": [price]})

    offer(WEEKS + 2, 1.5).write_csv(tmp_path / "first.csv")
    offer(WEEKS, 1.8).write_csv(tmp_path / "second.csv")
    covariates = {"known": "price", "plan": ["first.csv", "second.csv"]}
    sold = SOLD.filter(series="item0")
    product = write_product(tmp_path, "shop", sold, frequency="week", horizon=4, covariates=covariates)
    assert ahead(product, "price") == [[1.8, 2.2, 1.5, 2.2]]


def test_a_peak_in_a_promotion_is_learned_from_and_a_bulk_order_is_not(tmp_path):
    peak = pl.col("series").is_in(["item0", "item1"]) & (week(30) == TIME)
    sales = SOLD.with_columns(
        value=pl.when(peak).then(2000).otherwise(pl.col("value") / (1 + pl.col("promo"))),
        promo=(peak & (pl.col("series") == "item0")).cast(int),
    ).with_columns(pl.when(series="item1").then(pl.col("value").shift()).otherwise("value"))
    values = origin(write_shop(tmp_path, sales, known="promo")).history.values
    assert values[0].max() == 2000
    assert values[1].max() < 200


def proposed(root, sales, **options):
    """The product that `init` would write for a file."""
    (root / "configs").mkdir()
    (root / "configs/shop.yaml").write_text(propose("shop", root / sales, root, horizon=4, **options).yaml())
    return Project(root).product("shop")


@pytest.mark.parametrize(("known", "name"), [((), "Campaigns"), ("promo", "promo")])
def test_a_plain_list_of_campaigns_is_a_flag(tmp_path, known, name):
    SOLD.select("series", "time", "value").write_csv(tmp_path / "sales.csv")
    days = [week(number) for number in (1, 6, 11, 41)]
    campaigns = {
        "Title": ["Winter", "Carnival", "Spring", "Autumn"],
        "From": days,
        "To": [each + timedelta(9) for each in days],
    }
    pl.DataFrame(campaigns).write_excel(tmp_path / "Campaigns.xlsx")
    product = proposed(tmp_path, "sales.csv", known=known, plan=[tmp_path / "Campaigns.xlsx"])
    assert ahead(product, name) == [[0, 1, pytest.approx(3 / 7), 0]] * 4


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("promo", [1] * 3, [0, 4 / 7, 3 / 7, 0]),
        ("open", [0] * 3, [1, 3 / 7, 4 / 7, 1]),
        ("discount", ["20%", "3,5 %", "3,5 %"], [0, 0.02, 0.015, 0]),
        ("price", [2, 3, 3], [2, 3, 3, 3]),
    ],
)
def test_a_campaign_counts_for_its_days_of_a_period_and_once_where_it_overlaps(tmp_path, name, cells, expected):
    starts = [week(1), week(41) + timedelta(3), week(42)]
    ends = [week(1) + timedelta(6), week(42) + timedelta(1), week(42) + timedelta(2)]
    plan = pl.DataFrame({"start": starts, "end": ends, name: cells})
    product = write_shop(tmp_path, SOLD.drop("promo", "price"), plan, known=name)
    assert ahead(product, name)[0] == pytest.approx(expected)


def offer(start, days, price=1.5, **key):
    first = week(40) + timedelta(start)
    return {**key, "start": first, "end": days and first + timedelta(days - 1), "price": price}


@pytest.mark.parametrize(
    ("offers", "expected"),
    [
        ([offer(10, 6, series="item0")], [2.2, 1.8, 2.0, 2.2]),
        ([offer(7, 7)], [2.2, 1.5, 2.2, 2.2]),
        ([offer(-4, 6)], [2.0, 2.2, 2.2, 2.2]),
        ([offer(10, None), offer(-30, 2)], [2.2, 1.8, 1.5, 1.5]),
        ([offer(-200, 210, 2.9), offer(10, 4)], [2.9, 2.1, 2.9, 2.9]),
        ([offer(-110, 60, 2.9), offer(-50, 60)], [1.5] * 4),
    ],
    ids=["in part", "a whole week of all", "under way", "no end", "after a list price", "a price list"],
)
def test_a_dated_price_holds_on_its_days_and_the_regular_one_around_them(tmp_path, offers, expected):
    product = write_shop(tmp_path, SOLD, pl.DataFrame(offers), known="price")
    assert ahead(product, "price")[0] == pytest.approx(expected)


def test_a_short_campaign_is_a_whole_flag_if_the_sales_flag_it_so(tmp_path):
    plan = pl.DataFrame({"start": [week(41) + timedelta(3)], "end": [week(41) + timedelta(5)], "promo": 1})
    assert ahead(write_shop(tmp_path, SOLD, plan, known="promo"), "promo")[0] == [0, 1, 0, 0]


@pytest.mark.parametrize("has_list", [False, True])
def test_a_calendar_by_category_is_for_its_items(tmp_path, has_list):
    SOLD.select("series", "time", "value", *["kind"] * (not has_list)).write_csv(tmp_path / "sales.csv")
    items = SOLD.select("series", "kind").unique().write_csv()
    (tmp_path / "items.csv").write_text(f"{items}delisted,tea\n")
    calendar = f"kind,time,promo\ntea,{week(1)},1\ntea,{week(41)},1\ncoffee,{week(42)},1\n,{week(43)},1\n"
    (tmp_path / "plan.csv").write_text(calendar)
    product = proposed(tmp_path, "sales.csv", plan=[tmp_path / "plan.csv", *[tmp_path / "items.csv"] * has_list])
    assert ahead(product, "promo") == [[0, 1, 0, 1], [0, 0, 1, 1]] * 2
    (tmp_path / "plan.csv").write_text(calendar.replace("coffee", "cofee"))
    with pytest.raises(ForecastAssetsError, match="column 'kind', row 4: no series has 'cofee'"):
        ingest(product)


def test_a_promotions_price_ends_with_it_and_another_cut_lasts(tmp_path):
    is_last = (pl.col("series") == "item1") & (week(41) == TIME)
    sales = shop(2, ahead=2).with_columns(price=pl.when(week(41) == TIME).then(1.5).otherwise("price"))
    product = write_shop(tmp_path, sales.with_columns(pl.col("promo") * ~is_last), known=["price", "promo"])
    assert ahead(product, "price") == [[2.2, 1.5, 2.2, 2.2], [3.2, 1.5, 1.5, 1.5]]


def test_pivoted_sales_take_attributes_from_their_sheet_and_a_pivoted_plan(tmp_path):
    SOLD.pivot("time", index=["series", "kind"], values="value").write_csv(tmp_path / "sales.csv")
    shop().pivot("time", index="series", values="price").write_csv(tmp_path / "prices.csv")
    product = proposed(tmp_path, "sales.csv", static="kind", known="price", plan=[tmp_path / "prices.csv"])
    assert ahead(product, "price")[1] == [3.2] * 4
    assert origin(product).history.static["kind"].tolist() == [1, 0, 1, 0]


def test_order_lines_in_several_files_give_each_period_its_mean_price(tmp_path):
    (tmp_path / "lines").mkdir()
    lines = pl.concat(
        SOLD.select("series", time=TIME + timedelta(days), value="value", price=pl.col("price") + more)
        for days, more in ((0, 0), (0, 0.5), (6, 1))
    )
    for (is_early,), part in lines.group_by(week(20) > TIME):
        part.write_csv(tmp_path / f"lines/{is_early}.csv", separator=";", decimal_comma=True)
    history = origin(proposed(tmp_path, "lines", frequency="week", known="price")).history
    assert history.known["price"][:, :WEEKS].ravel() == pytest.approx(SOLD["price"].to_numpy() + 0.5)


def test_a_plan_by_the_day_covers_its_hours_across_a_clock_change(tmp_path):
    times = pl.datetime_range(
        date(2024, 3, 1), date(2024, 3, 30), "1h", closed="left", time_zone="Europe/Berlin", eager=True
    )
    plan = pl.DataFrame({"day": [date(2024, 3, 10), date(2024, 3, 31)], "promo": 1})
    settings = {"frequency": "hour", "horizon": 71, "timezone": "Europe/Berlin"}
    product = write_shop(
        tmp_path, pl.DataFrame({"time": times, "value": 5.0}), plan, known="promo", holidays="DE", settings=settings
    )
    steps = origin(product).steps
    assert np.array(ahead(product, "promo")[0])[steps].tolist() == [0] * 24 + [1] * 23 + [0] * 24
    assert np.array(ahead(product, "public_holiday")[0])[steps].tolist() == [0] * 47 + [1] * 24


def test_a_plan_can_be_a_query(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANS", f"sqlite:///{tmp_path}/plans.db")
    query = {"url_env": "PLANS", "query": f"select 'item1' as series, '{week(41)}' as day, 1.5 as price"}
    covariates = {"known": "price", "plan": {"sql": query}}
    product = write_product(tmp_path, "shop", SOLD, frequency="week", horizon=4, covariates=covariates)
    assert ahead(product, "price")[1] == [3.2, 1.5, 1.5, 1.5]


def test_the_sales_file_can_hold_the_plans_of_earlier_days(tmp_path):
    planned = pl.DataFrame({"series": "item0", "time": week(32), "promo": 1.0, "known_at": [week(20)]})
    sales = pl.concat([SOLD.with_columns(known_at=TIME + timedelta(6)), planned], how="diagonal")
    product = write_shop(tmp_path, sales, known="promo")
    assert ahead(product, "promo", week(30))[0] == [0, 0, 1, 0]
    assert origin(product).history.known["promo"][0, 30:34].tolist() == [0, 1, 0, 0]


def test_a_slow_item_is_not_closed_by_a_flag_that_its_few_sales_happen_to_follow():
    random, event = np.random.default_rng(0), np.tile((np.arange(2028) % 12 == 0) * 1.0, (400, 1))
    sales = random.poisson(random.uniform(0.001, 0.02, (400, 1)), (400, 2000)).astype(float)
    assert not closed_by({"event": event}, sales).any()
    busy = random.poisson(3, (400, 2000)) * (1 - event[:, :2000])
    assert (closed_by({"event": event}, busy) == (event == 1)).all()
