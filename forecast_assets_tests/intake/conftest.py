import pytest

from forecast_assets.core.config import parse_config
from forecast_assets.core.tables import TRUTH
from forecast_assets.intake.observations.reading import read_observations


@pytest.fixture
def read(tmp_path):
    """Reads files from a folder, and checks on every read that all rows and amounts are accounted for."""
    (tmp_path / "inbox").mkdir()

    def read(*texts, product=None, kept=None, **observations):
        for number, text in enumerate(texts, 1):
            (tmp_path / "inbox" / f"{number}.csv").write_text(text, encoding="utf-8")
        settings = {"name": "p", "frequency": "month", "observations": {"path": "inbox", **observations}}
        observed = read_observations(parse_config(settings | (product or {}), "test"), tmp_path, kept)
        report = observed.report
        assert observed.truth.schema == TRUTH.schema
        assert report.rows == report.used + report.merged + sum(each.count for each in report.set_aside)
        assert report.totals and all(totals.reconciled for totals in report.totals)
        return observed

    return read
