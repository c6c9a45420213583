"""A project folder: `configs/`, `store/`, `output/` and Dagster's home."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import RootModel

from forecast_assets.core.config import ProductConfig, load_config, parse_config
from forecast_assets.core.config.files import config_files, product_name
from forecast_assets.core.errors import ConfigError
from forecast_assets.store.store import Store

_log = logging.getLogger("forecast_assets")
_Keys = RootModel[dict[str, Any]]
_CONFIG = "config.json"


@dataclass(frozen=True)
class Product:
    config: ProductConfig
    root: Path  # the project folder, which relative paths in the config start from

    @property
    def name(self) -> str:
        return self.config.name

    @cached_property
    def store(self) -> Store:
        return Store(self.root / "store" / self.name)

    @property
    def output(self) -> Path:
        return (self.root / (self.config.output or f"output/{self.name}")).resolve()

    def remember_config(self) -> None:
        """For reading the results while the config's file is broken. A webhook's address can hold a token."""
        keys = self.config.model_dump(mode="json", exclude_unset=True, exclude={"webhook"})
        self.store.put_record(_CONFIG, _Keys(keys))


@dataclass(frozen=True)
class Project:
    root: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", Path(self.root).resolve())

    @property
    def dagster_home(self) -> Path:
        return self.root / ".dagster"

    def config_path(self, name: str) -> Path:
        return self._configs().get(name, self.root / "configs" / f"{name}.yaml")

    def _configs(self) -> dict[str, Path]:
        return {product_name(path): path for path in config_files(self.root)}

    def names(self) -> list[str]:
        return list(self._configs())

    def chosen(self, name: str | None) -> list[str]:
        """The named product, or all of them."""
        names = self.names()
        if not names:
            raise ConfigError(f"There is no product in {self.root / 'configs'}. Make one with `forecast-assets init`.")
        if name is not None and name not in names:
            raise ConfigError(f"There is no product '{name}' in {self.root / 'configs'}. It has {', '.join(names)}.")
        return names if name is None else [name]

    def product(self, name: str | None = None) -> Product:
        """The named product, or the only one."""
        names = self.chosen(name)
        if len(names) > 1:
            raise ConfigError(f"Name one of the products: {', '.join(names)}.")
        path = self.config_path(names[0])
        config = load_config(path)
        if config.name != names[0]:
            raise ConfigError(f"{path}: name: '{config.name}' differs from the file's name. Leave the key out.")
        if (first := next(each for each in config_files(self.root) if product_name(each) == config.name)) != path:
            raise ConfigError(f"{path}: name: {first} is also the product '{config.name}'. Rename one.")
        if twin := self._twin(config.name):
            raise ConfigError(f"{path}: name: its assets would have the same keys as those of '{twin}'. Rename one.")
        return Product(config, self.root)

    def _twin(self, name: str) -> str | None:
        """Of names that differ only in - and _, the one that has been run keeps the keys, or else the first."""
        alike = [each for each in self.names() if each.replace("-", "_") == name.replace("-", "_")]
        first = min(alike, key=lambda each: not (self.root / "store" / each).exists())
        return None if first == name else first

    def product_to_read(self, name: str) -> Product:
        """If its config is broken, as it was when it last decided."""
        try:
            return self.product(name)
        except ConfigError as error:
            if name not in self.names() or not (store := Store(self.root / "store" / name)).exists(_CONFIG):
                raise
            _log.warning("%s Reading the results with the config of the last decision.", f"{error}".rstrip(".") + ".")
            return Product(parse_config(store.record(_CONFIG, _Keys).root, store.where(_CONFIG)), self.root)
