"""Users' methods by name, and every method's code fingerprint.

A fingerprint covers one method and the members that it combines, so editing a method retires no other's evidence.
"""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from forecast_assets.core.config.methods import MethodEntry
from forecast_assets.core.errors import ConfigError
from forecast_assets.core.identity import fingerprint
from forecast_assets.methods.adapters import as_method
from forecast_assets.methods.base import Method

ENTRY_POINTS = "forecast_assets.methods"
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "statsforecast")
_registered: dict[str, Method] = {}


def register_method(
    name: str, target: Any = None, *, version: str | None = None, family: str | None = None, **params: Any
) -> Any:
    """Make a method available under `name`, for a config's `methods`. With no target it is a decorator.

    The target is a function `f(y, horizon)`, a `Model` or `Combiner` class, a statsforecast model or a scikit-learn
    regressor. `params` are passed to it.
    """
    if target is None:
        return lambda decorated: register_method(name, decorated, version=version, family=family, **params)
    _registered[name] = as_method(target, name=name, params=params, version=version, family=family)
    return target


def import_plugins(modules: Iterable[str], root: Path) -> None:
    """Import the modules that register methods."""
    for module in modules:
        _imported(module, root, "plugins")


def resolve(entry: MethodEntry, built_in: Mapping[str, Method], root: Path) -> Method:
    """The method that a config's entry names. Dotted paths are also looked for in the project folder."""
    known = {**built_in, **_registered}
    if entry.use in known:
        method = known[entry.use]
        _check_params(entry, method)
        return replace(
            method,
            name=entry.name or method.name,
            params={**method.params, **entry.params},
            version=method.version if entry.version is None else f"{method.version}+{entry.version}",
            family=entry.family or method.family,
        )
    if published := metadata.entry_points(group=ENTRY_POINTS, name=entry.use):
        target = next(iter(published)).load()
    elif "." in entry.use or ":" in entry.use:
        target = _imported(entry.use, root, "methods")
    else:
        raise ConfigError(
            f"methods: '{entry.use}' is not registered, an entry point or a dotted path. Known: {', '.join(known)}."
        )
    return as_method(target, name=entry.label, params=entry.params, version=entry.version, family=entry.family)


def _check_params(entry: MethodEntry, method: Method) -> None:
    try:
        replace(method, params={**method.params, **entry.params}).create()
    except (TypeError, ValueError) as error:
        raise ConfigError(f"methods: {entry.use} cannot be made with params {entry.params}: {error}") from None


def _imported(path: str, root: Path, key: str) -> Any:
    if str(root) not in sys.path:
        sys.path.append(str(root))
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise ConfigError(f"{key}: cannot import '{path}': {error}") from None


@cache
def _library_versions() -> dict[str, str]:
    return {library: metadata.version(library) for library in _LIBRARIES}


def identities(methods: Mapping[str, Method]) -> dict[str, str]:
    """Each method's code fingerprint. Members come before the combiners that need them."""
    found: dict[str, str] = {}
    for name, method in methods.items():
        libraries = None if method.scope == "source" else _library_versions()
        members = [found[member] for member in method.needs if member in found]
        found[name] = fingerprint(
            name, method.scope, dict(method.params), method.version, method.rolling, members, libraries
        )
    return found
