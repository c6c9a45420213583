"""A project folder: `configs/`, `store/`, `output/` and Dagster's home."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import RootModel

from forecast_assets.core.addresses import Address, address_of
from forecast_assets.core.config import ProductConfig, load_config, parse_config
from forecast_assets.core.config.files import config_files, product_name
from forecast_assets.core.errors import ConfigError, InputError
from forecast_assets.store.store import FORMAT, Store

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

    @property
    def local_store(self) -> Path:
        return self.root / "store" / self.name

    @property
    def bucket_store(self) -> Address | None:
        return address / self.name if (address := address_of(self.config.store)) else None

    @cached_property
    def store(self) -> Store:
        """A new one in a bucket is never begun among other files, nor in place of decisions that are stored here."""
        if (address := self.bucket_store) is None:
            return Store(self.local_store)
        if not (store := Store(address, self.root)).exists(FORMAT):
            if Store(self.local_store).keys("ledger/"):
                raise ConfigError(
                    f"{address} holds no store, and {self.name} has decisions in {self.local_store}. Copy them with "
                    f"`forecast-assets copy-store {self.name}`, or move that folder away to begin anew."
                )
            if store.holds_other_files():
                raise ConfigError(f"{address} holds other files. Give `store` of {self.name} a prefix of its own.")
        return store

    @property
    def output(self) -> Path | Address:
        place = self.config.output or f"output/{self.name}"
        return address_of(place) or (self.root / place).resolve()

    def remember_config(self, store: Store | None = None) -> None:
        """For reading the results while the config's file is broken. A webhook's address can hold a token."""
        keys = self.config.model_dump(mode="json", exclude_unset=True, exclude={"webhook"})
        (store or self.store).put_record(_CONFIG, _Keys(keys))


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
        first = min(alike, key=lambda each: not ((self.root / "store" / each).exists() or self._bucket_store(each)))
        return None if first == name else first

    def _bucket_store(self, name: str) -> Address | None:
        """Where a config puts its store, even if the rest of it cannot be read."""
        with suppress(OSError, InputError):
            line = re.search(
                r"^ *store: *[\"']?(s3:[^\s\"']+)", self.config_path(name).read_text(errors="replace"), re.M
            )
            return address / name if (address := address_of(line and line[1])) else None
        return None

    def product_to_read(self, name: str) -> Product:
        """If its config is broken, as it was when it last decided."""
        try:
            return self.product(name)
        except ConfigError as error:
            place = self._bucket_store(name) or self.root / "store" / name
            if name not in self.names() or not (store := Store(place)).exists(_CONFIG):
                raise
            _log.warning("%s Reading the results with the config of the last decision.", f"{error}".rstrip(".") + ".")
            return Product(parse_config(store.record(_CONFIG, _Keys).root, store.where(_CONFIG)), self.root)
