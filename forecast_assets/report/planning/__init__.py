"""The plan as people read it. Each part's sheets go into the workbook, and make a section of the page."""

from forecast_assets.pipeline.tables.published import Published, once
from forecast_assets.report.planning import adjustments, orders, totals, track_record
from forecast_assets.report.sheet import Sheet

_PARTS = {
    "Totals": totals.sheets,
    "Orders": orders.sheets,
    "Adjustments": adjustments.sheets,
    "Track record": track_record.sheets,
}


@once
def planning_sheets(published: Published) -> dict[str, list[Sheet]]:
    """By section, for those that have anything to show."""
    return {title: sheets for title, part in _PARTS.items() if (sheets := list(part(published)))}
