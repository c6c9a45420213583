"""Known covariates that shut a series, such as `Open` at 0 or a public holiday at 1."""

from collections.abc import Iterator, Mapping

import numpy as np

from forecast_assets.intake.layouts.names import words_of
from forecast_assets.methods.base import Array, Mask

_ALONE, _TOGETHER = np.log(1e-6), np.log(1e-4)  # the chance that a series' zeros, or the panel's, are a coincidence
_SLIPS = 0.02


def _shutting(name: str, values: Array) -> Iterator[tuple[Mask, bool]]:
    """The cells that may mean closed, and whether the name says so."""
    words = words_of(name)
    yield values == 0, bool(words & {"open", "opened", "geöffnet"}) and not words & {"price", "orders"}
    if ((values == 0) | (values == 1)).all():
        yield values == 1, bool(words & {"closed", "closure", "shut", "geschlossen"})


def closed_by(known: Mapping[str, Array], sales: Array) -> Mask:
    """(series, periods + horizon), where `known` is not empty. A series that did sell at such a time is left open."""
    width, sold, unsold = sales.shape[1], np.abs(sales) > 0, sales == 0
    closed = np.zeros(next(iter(known.values())).shape, bool)
    begun = np.logical_or.accumulate(sold, axis=1) & np.logical_or.accumulate(sold[:, ::-1], axis=1)[:, ::-1]
    for name, values in known.items():
        for cells, is_named in _shutting(name, values):
            past = cells[:, :width]
            slips, zeros = (past & sold).sum(axis=1), (past & unsold & begun).sum(axis=1)
            usual = ((~past & unsold & begun).sum(axis=1) + 0.5) / ((~past & (sold | unsold) & begun).sum(axis=1) + 1)
            chance, agrees = zeros * np.log(usual), slips <= _SLIPS * zeros
            is_general = slips.sum() <= _SLIPS * zeros.sum() and (is_named or chance.sum() < _TOGETHER)
            closed |= cells & (agrees & (is_general | is_named | (chance < _ALONE)))[:, None]
    return closed
