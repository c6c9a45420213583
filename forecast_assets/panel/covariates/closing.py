"""Known covariates that shut a series, such as `Open` at 0 or a public holiday at 1."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import gammaln

from forecast_assets.intake.layouts.names import words_of
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, counted

_ALONE, _TOGETHER = np.log(1e-6), np.log(1e-4)  # the chance that a series' zeros, or the panel's, are a coincidence
_SLIPS = 0.02


def _shutting(name: str, values: Array) -> Iterator[tuple[Mask, bool]]:
    """The cells that may mean closed, and whether the name says so."""
    words = words_of(name)
    yield values == 0, bool(words & {"open", "opened", "geöffnet"}) and not words & {"price", "orders"}
    if ((values >= 0) & (values <= 1)).all():
        yield values == 1, bool(words & {"closed", "closure", "shut", "geschlossen"})


def _log_choose(count: Counts, chosen: Counts) -> Array:
    return np.asarray(gammaln(count + 1) - gammaln(chosen + 1) - gammaln(count - chosen + 1))


def closed_by(known: Mapping[str, Array], sales: Array) -> Mask:
    """(series, periods + horizon), where `known` is not empty. A series that did sell at such a time is left open.

    A slow item has zeros at most times anyway, so they count only as far as its other periods have sales.
    """
    width, sold = sales.shape[1], np.abs(sales) > 0
    closed, columns = np.zeros(next(iter(known.values())).shape, bool), np.arange(width)
    begun = (columns >= sold.argmax(axis=1)[:, None]) & (columns < width - sold[:, ::-1].argmax(axis=1)[:, None])
    unsold = (sales == 0) & begun & sold.any(axis=1, keepdims=True)
    all_sales, all_zeros = counted(sold), counted(unsold)
    for name, values in known.items():
        for cells, is_named in (each for each in _shutting(name, values) if each[0].any()):
            slips, zeros = (counted(cells[:, :width] & each) for each in (sold, unsold))
            others = all_sales - slips
            chance = _log_choose(all_zeros, zeros) - _log_choose(all_zeros + others, zeros)
            due = zeros * (1 if is_named else others / np.maximum(others + all_zeros - zeros, 1))
            is_general = slips.sum() <= _SLIPS * due.sum() and (is_named or chance.sum() < _TOGETHER)
            closed |= cells & ((slips <= _SLIPS * due) & (is_general | is_named | (chance < _ALONE)))[:, None]
    return closed
