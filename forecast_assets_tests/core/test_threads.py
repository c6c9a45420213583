import gc
import sys
import time
import weakref
from argparse import Namespace

from forecast_assets.core.threads import importing, stop_importing


def test_stopping_waits_for_the_import_under_way_and_begins_no_other(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import time\ntime.sleep(1)\nWHOLE = True")
    (tmp_path / "later_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with importing("slow_module", "later_module"):
        deadline = time.monotonic() + 30
        while "slow_module" not in sys.modules and time.monotonic() < deadline:
            time.sleep(0.01)
        stop_importing()
        assert sys.modules.pop("slow_module").WHOLE
    assert "later_module" not in sys.modules


def test_with_nothing_left_to_import_an_earlier_products_garbage_is_still_collected():
    cycle = Namespace()
    cycle.itself, collected = cycle, weakref.ref(cycle)
    with importing("json"):
        time.sleep(0.5)
    del cycle
    gc.collect()
    assert collected() is None
