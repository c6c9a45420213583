"""The days on which shops are most often shut, without knowing their country."""

import numpy as np
from dateutil.easter import easter
from numpy.typing import NDArray

Days = NDArray[np.int64]
# Maundy Thursday to Easter Monday, Ascension, Whit Sunday and Monday, and Corpus Christi, in days from Easter Sunday.
MOVING = (-3, -2, -1, 0, 1, 39, 49, 50, 60)
_FIXED = ((1, 1), (1, 6), (5, 1), (7, 4), (8, 15), (11, 1), (12, 24), (12, 25), (12, 26), (12, 31))  # month and day


def since_easter(times: NDArray[np.datetime64]) -> Days:
    """The days since Easter Sunday of the same year, which are negative before it."""
    years, places = np.unique(times.astype("M8[Y]").astype(np.int64) + 1970, return_inverse=True)
    sundays = np.array([easter(year) for year in years.tolist()], "M8[D]")
    return np.asarray((times.astype("M8[D]") - sundays[places]).astype(np.int64))


def feast_of(times: NDArray[np.datetime64]) -> Days:
    """A number for each feast, and −1 on other days."""
    days, months = times.astype("M8[D]"), times.astype("M8[M]")
    month, day, moving = months.astype(np.int64) % 12 + 1, (days - months).astype(np.int64) + 1, since_easter(times)
    thanksgiving = (month == 11) & (day >= 22) & (day <= 28) & (days.astype(np.int64) % 7 == 0)
    each = [*((month == m) & (day == d) for m, d in _FIXED), *(moving == each for each in MOVING), thanksgiving]
    return np.select(each, list(range(len(each))), -1)
