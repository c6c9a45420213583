"""Users' methods by name, and every method's code fingerprint.

A fingerprint covers one method and the members that it combines, so editing a method retires no other's evidence.
Its edition covers only what a user gave, so an upgrade is not taken for an edit.
"""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from importlib import metadata
from itertools import count
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from forecast_assets.core.config.methods import MethodEntry
from forecast_assets.core.errors import ConfigError
from forecast_assets.core.identity import fingerprint
from forecast_assets.methods.adapters import as_method
from forecast_assets.methods.base import Method
from forecast_assets.methods.pretrained import CHRONOS, with_weights

ENTRY_POINTS = "forecast_assets.methods"
# Editions are always made with these versions, format 1's pins, so that they equal the fingerprints that it stored.
_LIBRARIES = {"numpy": "2.4.6", "scipy": "1.17.1", "scikit-learn": "1.9.1", "statsforecast": "2.1.1"}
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


def as_entries(methods: Iterable[Any], taken: Iterable[str]) -> list[str | dict[str, Any]]:
    """A config's entries for methods that can be objects. Each object is registered, under a label that is free."""
    given = [each if isinstance(each, dict) else {"use": each} for each in methods]
    paths = (each["use"] for each in given if isinstance(each.get("use"), str))
    labels = {*taken, *(MethodEntry(use=path).label for path in paths), *(each.get("name") for each in given)}
    entries: list[str | dict[str, Any]] = []
    for entry in given:
        if isinstance(target := entry.get("use", ""), str):
            entries.append(target if entry.keys() == {"use"} else entry)
            continue
        own = target.name if isinstance(target, Method) else getattr(target, "__name__", type(target).__name__)
        choices = (own.strip("<>") + (f"_{number}" if number > 1 else "") for number in count(1))
        labels.add(label := entry.get("name") or next(each for each in choices if each not in labels))
        use = f"{label} (given in Python)"
        _registered[use] = as_method(target, name=label, params=entry.get("params", {}))
        entries.append({key: value for key, value in entry.items() if key != "params"} | {"use": use, "name": label})
    return entries


def import_plugins(modules: Iterable[str], root: Path) -> None:
    """Import the modules that register methods."""
    for module in modules:
        _imported(module, root, "plugins")


def resolve(entry: MethodEntry, built_in: Mapping[str, Method], root: Path) -> Method:
    """The method that a config's entry names. Dotted paths are also looked for in the project folder."""
    known = {CHRONOS.name: CHRONOS, **built_in, **_registered}
    if entry.use in known:
        method = known[entry.use]
        _check_params(entry, method)
        params, version = (method.params, method.version) if entry.use in _registered else ({}, "1")
        as_shipped = not (entry.use in _registered or entry.params or entry.version or entry.label != entry.use)
        edition = {**params, **entry.params}, version if entry.version is None else f"{version}+{entry.version}"
        method = replace(
            method,
            name=entry.name or method.name,
            params={**method.params, **entry.params},
            version=method.version if entry.version is None else f"{method.version}+{entry.version}",
            family=entry.family or method.family,
            configured=None if as_shipped else edition,
        )
        return with_weights(method, root) if method.factory is CHRONOS.factory else method
    if published := metadata.entry_points(group=ENTRY_POINTS, name=entry.use):
        target = next(iter(published)).load()
    elif "." in entry.use or ":" in entry.use:
        target = _imported(entry.use, root, "methods")
    else:
        raise ConfigError(
            f"methods: '{entry.use}' is not registered, an entry point or a dotted path. Known: {', '.join(known)}."
        )
    method = as_method(target, name=entry.label, params=entry.params, version=entry.version, family=entry.family)
    return replace(method, configured=(method.params, method.version))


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
    """Each method's code fingerprint, as `unedited` reads it. Members come before the combiners that need them."""
    builds: dict[str, str] = {}
    found = {}
    for name, method in methods.items():
        libraries = None if method.scope == "source" else _library_versions()
        members = [builds[each] for each in method.needs if each in builds and methods[each].scope != "source"]
        found[name] = builds[name] = fingerprint(
            name, method.scope, dict(method.params), method.version, method.rolling, members, libraries
        )
        if method.configured:
            params, version = method.configured
            edition = fingerprint(name, method.scope, dict(params), version, method.rolling, [], _LIBRARIES)
            found[name] = f"{edition}:{builds[name]}"
    return found
