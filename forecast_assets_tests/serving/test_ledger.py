import pytest

from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.state import State
from forecast_assets.store.store import Store
from forecast_assets_tests.products import utc


@pytest.mark.parametrize("days", [(), (2,), (2, 3), (2, 3, 4)])
def test_a_reader_sees_a_replay_that_was_rewound_and_made_again(tmp_path, days):
    reader, writer = (Ledger(Store(tmp_path), replay=True) for _ in range(2))
    for day in (1, 2, 3):
        writer.append("partition", "old", State(), cutoff=utc(2024, 1, day))
    assert len(reader.entries()) == 3
    writer.rewind(utc(2024, 1, 2))
    for day in days:
        writer.append("partition", "new", State(), cutoff=utc(2024, 1, day))
    assert [entry.release_id for entry in reader.entries()] == ["old", *["new"] * len(days)]
