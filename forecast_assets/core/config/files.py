"""Reading a config, so that every mistake becomes one message with the file and the key."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from forecast_assets.core.config.product import ProductConfig
from forecast_assets.core.errors import ConfigError

COMPONENT_FILE = "defs.yaml"
_COMPONENT_TYPE = re.compile(rb"""^type: *['"]?forecast_assets\.component\.ForecastProduct\b""", re.MULTILINE)


def _keep_as_text(node: yaml.Node) -> None:
    """Ids are text, where YAML would read 001 as 1 and NO as false."""
    for each in (each for pair in node.value for each in pair) if isinstance(node, yaml.MappingNode) else ():
        if isinstance(each, yaml.ScalarNode):
            each.tag = "tag:yaml.org,2002:str"
        _keep_as_text(each)


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} gives '{key.value}' a second time. Keep one.")
            seen.add(str(key.value))
            if key.value == "id_map":
                _keep_as_text(value)
        return super().construct_mapping(node, deep)


# A date stays text until its key is validated, so that 2024-13-01 gets a message with that key.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: str(node.value))


def _problem(problem: ErrorDetails) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"].startswith("date_"):
        message = f"'{problem['input']}' is not a date: write it like 2024-03-31"
    elif problem["type"] == "string_type" and isinstance(problem["input"], bool):
        message = "YAML reads yes, no, on and off as true or false: put the name in quotes"
    return ": ".join(filter(None, (".".join(map(str, problem["loc"])), message)))


def parse_config(data: Any, origin: str) -> ProductConfig:
    try:
        return ProductConfig.model_validate(data)
    except ValidationError as error:
        raise ConfigError(f"{origin}: {'; '.join(map(_problem, error.errors()))}") from None


def config_files(root: Path) -> list[Path]:
    """Those in `configs/`, and the components that a `dg` project declares."""
    found = [path for path in sorted(root.glob("configs/[!.]*")) if path.suffix.lower() in (".yaml", ".yml")]
    for path in sorted((*root.glob(f"*/defs/**/{COMPONENT_FILE}"), *root.glob(f"src/*/defs/**/{COMPONENT_FILE}"))):
        with suppress(OSError):
            found += [path] if _COMPONENT_TYPE.search(path.read_bytes()) else []
    return found


def _is_component(path: Path) -> bool:
    return path.name == COMPONENT_FILE and path.parent.name != "configs"


def product_name(path: Path) -> str:
    return path.parent.name if _is_component(path) else path.stem


def load_config(path: Path) -> ProductConfig:
    try:
        data = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: byte {error.position} is not UTF-8 text. Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(
            f"{path}{line}: not valid YAML: {error.problem}. Write `key: value` and indent with plain spaces, "
            "here and on the line before."
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from None
    if _is_component(path) and isinstance(data, dict):
        data = data.get("attributes")
    if not isinstance(data, dict):
        raise ConfigError(f"{path}: expected keys such as frequency and observations. `init` writes a full example.")
    return parse_config({"name": product_name(path), **data}, str(path))
