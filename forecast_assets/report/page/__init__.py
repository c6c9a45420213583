"""report.html: one file that asks nothing of any network, and in which users' text stays text.

The template escapes everything that it prints. What the scripts draw reaches them as base64, which cannot hold markup,
and they put it on the page only as text nodes.
"""

from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from forecast_assets.core.calendar import TICK
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.accuracy import GROUPS
from forecast_assets.report.covariates import plan_caveat, worth
from forecast_assets.report.page import sections
from forecast_assets.report.page.series import series_parts
from forecast_assets.report.page.slices import slice_data
from forecast_assets.report.page.totals import totals_data
from forecast_assets.report.planning import planning_sheets
from forecast_assets.report.sheet import as_text
from forecast_assets.report.words.answer import answer
from forecast_assets.report.words.attention import attention
from forecast_assets.report.words.data_issues import data_issues, planned_rows
from forecast_assets.report.words.exceptions import exception_counts, titled_exceptions
from forecast_assets.report.words.summary import gain_words
from forecast_assets.serving.retention import last_verification
from forecast_assets.store.files import replacing

_SCRIPTS = ("elements.js", "chart.js", "series.js", "slices.js", "totals.js")
_MOST_EXCEPTIONS = 300


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def write_report(published: Published, path: Path) -> None:
    config = published.config
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "count": lambda value: "" if value is None else f"{value:,}",
        "fixed": lambda value: "–" if value is None else f"{value:,.2f}",
        "share": lambda value: "–" if value is None else f"{value:.0%}",
        "gain": lambda ratio: "–" if ratio is None else gain_words(ratio, 1),
        "as_text": as_text,
        "day": lambda instant: config.calendar.date_at(instant).isoformat(),
        "day_before": lambda instant: config.calendar.date_at(instant - TICK).isoformat(),
    }
    page = environment.from_string(_asset("report.html.jinja")).stream(
        style=_asset("report.css"),
        script="\n".join(map(_asset, _SCRIPTS)),
        config=config,
        gated=published.policy.follows_evidence,
        baseline=published.design.baseline,
        manifest=published.manifest,
        evaluation=published.evaluation,
        last=published.ledger.last(),
        answer=answer(published),
        attention=attention(published),
        exceptions=titled_exceptions(published).head(_MOST_EXCEPTIONS).to_dicts(),
        exception_total=published.table("exceptions").height,
        exception_counts=exception_counts(published),
        planning=planning_sheets(published),
        covariates=worth(published).to_dicts(),
        plan_caveat=plan_caveat(published),
        variables=sections.variables(published),
        events=sections.events(published),
        classes=sections.demand_classes(published),
        chain=published.table("chain_decisions").to_dicts(),
        groups=GROUPS,
        issues=data_issues(published),
        planned_rows=planned_rows(published),
        retention=last_verification(published.store),
        slices=slice_data(published),
        totals_parts=totals_data(published),
        series_parts=series_parts(published),
    )
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(page)
