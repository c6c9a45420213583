"""The report in a real browser that has no network."""

import os
import shutil
from contextlib import contextmanager

import polars as pl
import pytest

from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.page import series, write_report
from forecast_assets_tests.products import run, sparse_sales, write_product
from forecast_assets_tests.promotions import shop, write_shop

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WIDTHS = (1200, 390)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@contextmanager
def opened(browser, path, width=1200):
    """The page, which must log nothing, open no dialog, ask for nothing and fit its window."""
    faults = []
    with browser.new_context(offline=True, viewport={"width": width, "height": 900}, has_touch=width < 760) as context:
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not {"NaN", "undefined", "null"} & set(page.locator("main").text_content().split())
    assert faults == []


def report_of(published):
    return published.product.output / "report.html"


def find(page, query, name):
    page.get_by_label("Search series").fill(query)
    page.locator("#chosen").get_by_role("heading", name=name, exact=True).wait_for()


def test_a_search_shows_the_series_with_its_own_history_forecast_and_reason(browser, sales, tmp_path, monkeypatch):
    monkeypatch.setattr(series, "PART", 2)
    write_report(sales, path := tmp_path / "report.html")
    with opened(browser, path) as page:
        for (name,), forecasts in sales.table("forecasts").group_by("series"):
            find(page, name, name)
            page.locator("#chosen polygon").first.wait_for()
            chart, tip = page.locator("#chosen svg"), page.locator("#chosen .tip")
            chart.press("End")
            assert tip.locator("b").text_content() == "Jun 2024"
            shown = float(tip.get_by_text("Forecast: ").text_content().removeprefix("Forecast: "))
            assert shown == pytest.approx(forecasts["forecast"][-1], rel=0.006)
            chart.press("Home")
            assert tip.text_content() == f"Jan 2021Actual: {sales.table('panel').filter(series=name)['value'][0]:g}"
            assert sales.table("release").filter(series=name)["reason"][0] in page.locator("#chosen").text_content()


def test_search_ignores_case_and_accents_and_works_from_the_keyboard(browser, sales):
    with opened(browser, report_of(sales), width=390) as page:
        find(page, "BRULEE creme", "<r>Crème brûlée</r>")
        page.get_by_label("Search series").fill("no such part")
        assert page.locator("#found").text_content() == "No series matches."
        page.get_by_label("Search series").fill("")
        second = page.locator("#matches button").nth(1).text_content()
        page.keyboard.press("ArrowDown")
        page.keyboard.press("ArrowDown")
        page.locator("#chosen").get_by_role("heading", name=second, exact=True).wait_for()


@pytest.fixture(scope="module")
def lookalikes(tmp_path_factory):
    """Ids that are easy to confuse, with forecasts that are easy to round wrongly."""
    names = ["85123A", "85123a", "11 | 1", "1 | 11", "1 | 110", "", "dead"]
    sales = sparse_sales(7).with_columns(pl.col("series").replace({f"part{n}": name for n, name in enumerate(names)}))
    sales = sales.with_columns(pl.col("value") * pl.col("series").replace_strict({"85123A": 5, "11 | 1": 3}, default=1))
    run(product := write_product(tmp_path_factory.mktemp("lookalikes"), "parts", sales, horizon=2, preset="fast"))
    published, path = Published(product), product.root / "report.html"
    table, typed = published.table, pl.col("series").replace_strict({"dead": 0.0000178}, default=117.48)
    published.table = lambda name: table(name).with_columns(forecast=typed) if name == "forecasts" else table(name)
    write_report(published, path)
    return path


@pytest.mark.parametrize("width", WIDTHS)
def test_a_search_opens_the_exact_id_and_its_numbers_are_rounded_once(browser, lookalikes, width):
    with opened(browser, lookalikes, width) as page:
        assert page.locator("#chosen h3").text_content() == "85123A"
        for name in ("85123a", "85123A", "1 | 11"):
            find(page, name, name)
        find(page, "11|1", "11 | 1")
        page.get_by_text("The forecast in numbers").click()
        numbers = page.locator("#chosen details[open] td")
        assert numbers.first.text_content() == "117"
        find(page, "dead", "dead")
        assert numbers.first.text_content() == "0"
        page.get_by_label("Search series").fill("nothing")
        assert page.locator("#chosen").text_content() == "No series matches “nothing”."
        find(page, "", "85123A")
        assert page.locator("#matches button").last.text_content() == "(blank id)"
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        assert page.locator("#chosen :focus").count() == 1
        assert "from 2021-01-01 to 2023-12-31" in page.locator("#data").text_content()


def test_young_series_have_one_baseline_explained_counts_and_an_exception_that_opens_its_chart(browser, tmp_path):
    new = (pl.col("series") == "part0").cast(int)
    sales = sparse_sales(4, months=12).filter(pl.col("time").dt.month() >= 12 * new).with_columns(pl.col("value") + new)
    run(product := write_product(tmp_path, "young", sales, horizon=2, preset="fast"))
    write_report(Published(product), path := tmp_path / "report.html")
    for width in WIDTHS:
        with opened(browser, path, width) as page:
            top = page.locator("header").text_content()
            assert "(HistoricAverage)" in top
            assert page.locator("#matrix th", has_text="baseline").text_content().startswith("HistoricAverage")
            assert "In the backtest of 3 series" in top and "Left out as too young to test: 1." in top
            assert page.locator(".points h2").nth(1).text_content() == "Which series need a look"
            assert page.locator("#chosen h3").text_content() != "part0"
            page.locator("#exceptions").get_by_role("button", name="part0").click()
            page.locator("#chosen").get_by_role("heading", name="part0").wait_for()


def test_on_a_phone_a_tapped_value_stays_and_methods_have_whole_names_and_counts(browser, sales):
    with opened(browser, report_of(sales), width=390) as page:
        page.locator("#chosen polyline").first.wait_for()
        page.locator("#chosen svg").tap()
        assert "Actual: " in page.locator("#chosen .tip").text_content()
        names = page.locator("#matrix th[scope=row]")
        assert names.evaluate_all("cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth)")
        cases = sales.table("leaderboard").filter(method="TSB")["n"].sum()
        assert names.filter(has_text="TSB").locator("small").text_content() == f"{cases} cases"
        find(page, "00123", "00123")
        own = sales.table("candidates").filter(series="00123", method="TSB")["n"].item()
        assert page.locator("#chosen tr", has_text="TSB").locator("td").last.text_content() == str(own)


def test_ids_and_descriptions_that_look_like_markup_stay_text(browser, sales):
    with opened(browser, report_of(sales)) as page:
        assert set(page.locator("#matches button").all_text_contents()) == set(sales.table("forecasts")["series"])
        find(page, "onerror", "</script><img src=x onerror=alert(1)><b>x")
        assert page.locator("img, r, header i").count() == 0
        assert "<i>Spares</i> & parts" in page.locator("header").text_content()


def test_demand_opens_with_its_measured_gain_and_shows_only_what_applies(browser, sales):
    accuracy = sales.evaluation.accuracy["value"]["sparse"]
    with opened(browser, report_of(sales)) as page:
        assert f"{1 - accuracy.rmsse / accuracy.naive_rmsse:.0%} less error" in page.locator("h1").text_content()
        assert "than repeating last year" in page.locator("h1").text_content()
        assert page.locator(".figure").first.text_content().startswith("WAPE ")
        assert page.get_by_role("note").text_content().startswith("Simulated data.")
        assert page.locator("#classes").is_visible()
        assert page.locator("#evidence, #chain, #served").count() == 0


@pytest.mark.parametrize("width", WIDTHS)
def test_a_gated_product_shows_its_evidence_promotion_and_demotion(browser, gated, width):
    skill = gated.table("comparisons").filter(method="<b>sharp", reference="equal_weight")["skill"].item()
    with opened(browser, report_of(gated), width) as page:
        promotion = gated.table("releases").filter(method="<b>sharp").row(0, named=True)
        assert f"at {promotion['lead_bucket']}. {promotion['reason']}" in page.locator("#releases").text_content()
        assert "delete" not in page.locator("main").text_content()
        assert "<b>sharp was demoted" in page.locator(".attention").text_content()
        page.locator("#looks polyline").first.wait_for()
        assert "<b>sharp" in page.locator("#looks .legend").text_content()
        assert "<b>sharp from 2024-" in page.locator(".strip").get_attribute("aria-label")
        assert page.locator(".strip b").count() == 1
        assert page.locator("#verification .worse").count() == 1
        page.get_by_label("Baseline").select_option("equal_weight")
        cell = page.locator("#matrix tr", has_text="<b>sharp").locator("td")
        assert cell.text_content().replace("−", "-").startswith(f"{skill:.0%}")
        assert page.locator("#classes").count() == 0


def test_the_chain_lists_every_decision(browser, tmp_path):
    product = write_product(tmp_path, "parts", sparse_sales(months=60), policy="chain", preset="fast", horizon=3)
    run(product)
    write_report(published := Published(product), path := tmp_path / "report.html")
    with opened(browser, path) as page:
        reasons = published.table("chain_decisions")["reason"].to_list()
        assert reasons
        assert page.locator("#chain td.prose").all_text_contents() == reasons
        # The chain is scored on sealed origins and the candidates on all, so the baseline is on the sealed ones too.
        find(page, "part0", "part0")
        sealed = published.table("series").filter(series="part0")["baseline_mase"].item()
        assert f"against {sealed:.2f} for the baseline" in page.locator("#chosen").text_content()


def test_a_product_with_no_release_says_so_and_still_shows_its_history(browser, tmp_path):
    product = write_product(tmp_path, "parts", sparse_sales().filter(pl.col("series") == "part0"), simulated=False)
    ingest(product)
    write_report(Published(product), path := tmp_path / "report.html")
    with opened(browser, path) as page:
        assert page.locator("h1").text_content().startswith("Nothing is served yet.")
        page.locator("#chosen polyline").wait_for()
        assert page.locator("#methods, #releases, .simulated").count() == 0


def test_the_page_shows_baseline_and_uplift_and_what_a_covariate_was_worth(browser, tmp_path):
    run(product := write_shop(tmp_path, shop(1).rename({"promo": "<b>promo"}), known="<b>promo"))
    write_report(Published(product), path := tmp_path / "report.html")
    with opened(browser, path, width=400) as page:
        assert page.locator("#chosen polyline[stroke-dasharray]").count() == 1
        assert "Uplift: <b>promo" in page.locator("#chosen").text_content()
        assert "<b>promo" in (worth := page.locator("#covariates").text_content())
        assert "It saved" in worth
        assert "hold the plan for the periods ahead" in page.locator("#data").text_content()
        assert "assumes a plan that was kept to" in worth


def test_a_reader_goes_from_the_total_down_to_a_series(browser, tmp_path):
    number = pl.col("series").str.tail(1).cast(int)
    sales = sparse_sales(8).with_columns(kind=pl.format("<b>{}", number % 2), shelf=number // 4)
    product = write_product(tmp_path, "parts", sales, totals=["kind", "kind,shelf"], preset="fast", horizon=2)
    run(product)
    write_report(published := Published(product), report_of(published))
    with opened(browser, report_of(published), 400) as page:
        drill = page.locator("#drill")
        for name in ("<b>1", "<b>1 | 0", "part3"):
            drill.get_by_role("button", name=name, exact=True).click()
        assert drill.locator("h3").text_content() == "Total › kind: <b>1 › kind,shelf: <b>1 | 0"
        assert sorted(drill.locator("table button").all_text_contents()) == ["part1", "part3"]
        page.wait_for_function("document.querySelector('#chosen h3').textContent === 'part3'")
