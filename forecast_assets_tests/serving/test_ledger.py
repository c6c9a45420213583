import pytest

from forecast_assets.core.errors import StoreError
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


def test_nothing_is_written_into_a_hole_past_what_was_read(tmp_path):
    first, second = (Ledger(Store(tmp_path)) for _ in range(2))
    for day, ledger in enumerate((first, second, second), 1):
        ledger.append("partition", "release", State(), cutoff=utc(2024, 1, day))
        if day == 1:
            assert len(first.entries()) == 1
    first.store.delete(first.key(2))
    with pytest.raises(StoreError, match=r"000002\.json is missing"):
        first.append("partition", "release", State(), cutoff=utc(2024, 1, 9))
