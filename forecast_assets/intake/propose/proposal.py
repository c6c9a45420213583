"""An inferred config, and the commented file that lets its user confirm it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml
from pydantic import BaseModel

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.covariates import Covariates
from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.config.planning import Orders
from forecast_assets.core.config.sources import Forecasts
from forecast_assets.intake.observations.export import Export
from forecast_assets.intake.observations.reading import Observed

_SECTIONS: dict[str, type[BaseModel]] = {
    "observations": Observations,
    "forecasts": Forecasts,
    "covariates": Covariates,
    "orders": Orders,
}


@dataclass(frozen=True)
class Proposal:
    settings: dict[str, Any]  # what `parse_config` accepts
    notes: tuple[str, ...]  # what was inferred, one short line each
    observed: Observed | None = None  # what these settings make of the files, less the `rows`, if that is known
    is_large: bool = False  # whether it was made from a sample of the files
    export: Export | None = None  # from which that sample was taken

    @property
    def read(self) -> Observed | Export | None:
        """What a first run need not read again."""
        return self.observed or self.export

    def yaml(self, title: str = "Inferred from the data. Check it, and change what is wrong.") -> str:
        """The config with each key's meaning above it. It has no `name`, since the file's own name gives that."""
        head = [f"# {title}"]
        head += (f"# {''.join(filter(str.isprintable, note))}" for note in self.notes)
        settings = {key: value for key, value in self.settings.items() if key != "name"}
        return "\n".join([*head, *_lines(settings, ProductConfig, "")]) + "\n"


class _Dumper(yaml.SafeDumper):
    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, not any(isinstance(item, dict) for item in sequence))


def _lines(settings: dict[str, Any], model: type[BaseModel], indent: str) -> Iterator[str]:
    for key, field in model.model_fields.items():
        if key not in settings:
            continue
        if not indent:
            yield ""
        if field.description:
            yield f"{indent}# {field.description}"
        value = settings[key]
        section = value[0] if isinstance(value, list) and len(value) == 1 else value
        if key in _SECTIONS and isinstance(section, dict):
            yield f"{key}:"
            yield from _lines(section, _SECTIONS[key], "  ")
        else:
            text = yaml.dump({key: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
            yield from (indent + line for line in text.rstrip("\n").split("\n"))
