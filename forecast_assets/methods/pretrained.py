"""Chronos-2, a pretrained model. Its libraries are the extra `pretrained`, and are imported only when it is named."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.errors import ConfigError
from forecast_assets.core.identity import fingerprint
from forecast_assets.methods.base import Array, Forecast, History, Method

FAMILY = "pretrained"
_HUB_NAME = "amazon/chronos-2"
_CONTEXT = (512, 2048)  # periods, between which a panel's size decides
_LONGEST_CONTEXT = 8192
_WIDE = 0.6  # an 80% band, over the median, at which half of the skew counts
_START, _START_BELOW_A_DAY = 1 / 3, 0.8  # of the blend
_VALUES = 200_000  # of an origin's histories and covariates together, where the shortest context allows it
_BATCH = 65_536  # values
_one_at_a_time = Lock()  # torch spreads each batch over the cores itself


@cache
def _pipeline(folder: Path, revision: str | None) -> Any:
    """Loaded once for each revision that a folder has held."""
    import torch
    from chronos import Chronos2Pipeline
    from transformers.utils import logging

    logging.disable_progress_bar()
    device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    return Chronos2Pipeline.from_pretrained(folder, device_map=device)


@cache
def _folder(model: str, revision: str | None) -> Path:
    """Where the hub's files lie once they are fetched. The folder is named after their revision."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=["*.json", "*.safetensors"]))
    except Exception as error:  # the hub's client passes on those of its HTTP library
        raise ConfigError(
            f"methods: '{model}' is no folder, and cannot be had from the Hugging Face hub: "
            f"{str(error).strip().splitlines()[0]} To work offline, give a folder of weights as the param `model`."
        ) from None


@cache
def _digest(file: Path, written: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def with_weights(method: Method, root: Path) -> Method:
    """The method, tied to the weights that its params name now. Other weights make it another method."""
    if not (find_spec("chronos") and find_spec("torch")):
        raise ConfigError(f"methods: {method.name} needs the pretrained extra: pip install '.[pretrained]'")
    model = method.params.get("model", _HUB_NAME)
    if (folder := root / Path(model).expanduser()).is_dir():
        files = sorted([*folder.glob("*.safetensors"), *folder.glob("*.json")])
        if not (folder / "config.json").exists():
            raise ConfigError(f"methods: {folder} has no config.json, so it is not a folder of Chronos-2 weights.")
        revision = fingerprint([_digest(file, file.stat().st_mtime_ns) for file in files])
    else:
        revision = (folder := _folder(model, method.params.get("revision"))).name
    params = {key: value for key, value in method.params.items() if key not in ("model", "revision")}
    edition = f"{method.version}+{revision}"
    return replace(
        method,
        factory=partial(Chronos, str(folder), revision),
        params=params,
        version=f"{edition}+{metadata.version('chronos-forecasting')}",
        configured=(params, edition),
    )


def caveats(methods: Iterable[Method]) -> list[str]:
    return [
        f"{method.name} is pretrained. Public data may be in its training set, so its scores there can flatter it."
        for method in methods
        if method.family == FAMILY
    ]


def head_starts(methods: Iterable[Method], calendar: Calendar) -> dict[str, float]:
    """A few folds say less of a pretrained model than is known beforehand, above all those of a few hours."""
    start = _START_BELOW_A_DAY if calendar.minutes else _START
    return {method.name: start for method in methods if method.family == FAMILY}


def _at(wanted: Iterable[float], quantiles: Array, levels: Array) -> Array:
    return quantiles @ np.array([np.interp(list(wanted), levels, unit) for unit in np.eye(len(levels))])


def point_of(quantiles: Array, levels: Array) -> Array:
    """Along the last axis: the mean, of a distribution that is even between its quantiles and ends with them.

    Where the band is narrow, the mean is close to the median and their difference is mostly noise from the far
    quantiles, so it is left out.
    """
    mean = quantiles @ np.diff(np.concatenate([[0], (levels[1:] + levels[:-1]) / 2, [1]]))
    low, median, high = np.moveaxis(_at((0.1, 0.5, 0.9), quantiles, levels), -1, 0)
    band, wide = (high - low) ** 4, (_WIDE * median) ** 4
    return np.asarray(mean - (mean - median) * wide / np.maximum(band + wide, np.finfo(float).tiny))


@dataclass(frozen=True)
class Chronos:
    model: str = _HUB_NAME  # `with_weights` makes it a folder
    revision: str | None = None
    context: int | None = None  # the latest periods that it reads

    def __post_init__(self) -> None:
        if self.context is not None and not (type(self.context) is int and 1 <= self.context <= _LONGEST_CONTEXT):
            raise ValueError(f"context is a whole number of periods from 1 to {_LONGEST_CONTEXT}")

    def forecast(self, history: History, horizon: int) -> Forecast:
        width = history.values.shape[1]
        context = self.context or int(np.clip(_VALUES // len(history.values) // _variates(history), *_CONTEXT))
        recent = slice(max(width - context, 0), width)
        quantiles, levels = self._quantiles(history, recent, horizon)
        point, effects = point_of(quantiles, levels), {}
        for name, values in history.known.items() if history.served else ():
            past = values[:, recent]
            usual = np.where((past == 0).any(axis=1), 0, np.quantile(past, 0.5, axis=1, method="lower"))[:, None]
            rows, effects[name] = (values[:, width : width + horizon] != usual).any(axis=1), np.zeros_like(point)
            if rows.any():
                without = np.where(np.arange(values.shape[1]) < width, values, usual)
                plain = replace(history, known={**history.known, name: without}).rows(rows)
                effects[name][rows] = point[rows] - point_of(*self._quantiles(plain, recent, horizon))
        return Forecast(point, _at(history.levels, quantiles, levels), effects)

    def _quantiles(self, history: History, recent: slice, horizon: int) -> tuple[Array, Array]:
        """(series, steps, levels) at the model's own levels, and those levels."""

        def cells(name: str, values: Array) -> Any:
            return values.astype(str) if name in history.categories else values.astype(np.float32)

        ahead, rows = slice(recent.stop, recent.stop + horizon), np.isfinite(history.values[:, recent]).any(axis=1)
        covariates = {**history.known, **history.past}
        starts = recent.start + np.isfinite(history.values[:, recent]).argmax(axis=1)
        inputs = [
            {
                "target": history.values[row, life].astype(np.float32),
                "past_covariates": {name: cells(name, each[row, life]) for name, each in covariates.items()},
                "future_covariates": {name: cells(name, each[row, ahead]) for name, each in history.known.items()},
            }
            for row, life in ((row, slice(starts[row], recent.stop)) for row in np.flatnonzero(rows))
        ]
        batch = max(_variates(history), _BATCH // (recent.stop - recent.start + horizon))
        with _one_at_a_time:
            pipeline = _pipeline(Path(self.model), self.revision)
            predicted = pipeline.predict(inputs, horizon, batch_size=batch) if inputs else []
        quantiles = np.full((len(history.values), horizon, len(pipeline.quantiles)), np.nan)
        for row, each in zip(np.flatnonzero(rows), predicted, strict=True):
            quantiles[row] = np.sort(each[0].numpy().T)
        return quantiles, np.array(pipeline.quantiles)


def _variates(history: History) -> int:
    return 1 + len(history.known) + len(history.past)


CHRONOS = Method("chronos-2", "panel", Chronos, vectorised=True, family=FAMILY, cost=90, audit_params={"context": 32})
