"""How likely a run of periods without a sale is, compiled."""

from numba import types

from forecast_assets.core.compiled import compiled

STATES = types.Array(types.int8, 2, "C")  # can be written to


@compiled()
def chance_of_silence(length: int, sales: int, zeros: int, prior: float) -> float:
    """After so many periods with and without a sale. The chance of a zero is uncertain, with a beta distribution.

    `prior` is the part of one imagined period that had no sale.
    """
    chance = 1.0
    for period in range(length):
        chance *= (zeros + prior + period) / (sales + zeros + 1 + period)
        if chance < 1e-12:
            break
    return chance
