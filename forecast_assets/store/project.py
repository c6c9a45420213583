"""A project folder: `configs/`, `store/`, `output/` and Dagster's home."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from forecast_assets.core.config import ProductConfig, load_config
from forecast_assets.core.errors import ConfigError
from forecast_assets.store.store import Store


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
        paths = sorted((self.root / "configs").glob("[!.]*"))
        return {path.stem: path for path in paths if path.suffix.lower() in (".yaml", ".yml")}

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
        if config.name != path.stem:
            raise ConfigError(f"{path}: name: '{config.name}' differs from the file's name. Leave the key out.")
        return Product(config, self.root)
