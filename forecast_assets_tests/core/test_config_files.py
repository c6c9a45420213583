"""A mistake in a config file becomes one message with its cause."""

import pytest

from forecast_assets.core.config import load_config
from forecast_assets.core.errors import ConfigError

GOOD = "frequency: month\nobservations:\n  path: sales.csv\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD + "frequency: week\n", "line 4 gives 'frequency' a second time"),
        (GOOD + "start: 2024-13-01\n", "start: '2024-13-01' is not a date"),
        (GOOD + "start: 01/02/2024\n", "write it like 2024-03-31"),
        (GOOD + "  id: no\n", "put the name in quotes"),
        (GOOD + "\tid: sku\n", "line 4: not valid YAML"),
        (GOOD + "  encoding: klingon\n", "not an encoding"),
        (GOOD + "  separator: ';;'\n", "not a separator"),
        (GOOD + "description: Café\n", "Save the file as UTF-8"),
        ("", "expected keys"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, message):
    (tmp_path / "shop.yaml").write_bytes(content.encode("cp1252"))
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "shop.yaml")
