"""Reading a config, so that every mistake becomes one message with the file and the key."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from forecast_assets.core.config.product import ProductConfig
from forecast_assets.core.errors import ConfigError


def parse_config(data: Any, origin: str) -> ProductConfig:
    try:
        return ProductConfig.model_validate(data)
    except ValidationError as error:
        problems = (
            ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))))
            for problem in error.errors()
        )
        raise ConfigError(f"{origin}: {'; '.join(problems)}") from None


def load_config(path: Path) -> ProductConfig:
    try:
        data = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{path}: expected keys such as frequency and observations. `init` writes a full example.")
    return parse_config({"name": path.stem, **data}, str(path))
