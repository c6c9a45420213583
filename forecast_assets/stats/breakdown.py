"""Whether a method has broken down in service, and whether another did better on the same cases.

Cases of one period share its luck, and so do cases of one round of issue. However many they are, each period and each
round is one piece of evidence.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from forecast_assets.stats.arrays import ROUNDING, Array, Mask

FEWEST_ROUNDS = 3
_MOST_GAIN = 0.5  # where one error is three times the other
Labels = NDArray[np.int64]


def _sums(labels: Labels, values: Array) -> Array:
    """The total for each distinct label."""
    places = labels - labels.min()
    return np.asarray(np.bincount(places, values)[np.bincount(places) > 0], dtype=float)


def tempered(promised: Array) -> Array:
    """Weights that scale a promised loss down to four times the upper quartile, where it is more.

    A launch or a bulk order gives a series a backtest error so large that it would hide a break in all the others.
    """
    known = promised[promised > 0]
    return 1 / np.fmax(1, promised / (4 * np.quantile(known, 0.75))) if known.size else np.ones(promised.size)


@dataclass(frozen=True)
class ServedLosses:
    """A method's served cases. Rounds and periods are numbered in order of time."""

    round: Labels  # in which each was issued
    period: Labels  # that each forecast
    loss: Array
    promised: Array  # the loss that the backtest led one to expect
    weight: Array
    power: float = 1  # its root turns a mean loss into an error

    def rows(self, which: Mask) -> Self:
        return replace(self, **{name: each[which] for name, each in vars(self).items() if name != "power"})

    def error(self, loss: Array) -> float:
        return float((self.weight * loss).mean() ** (1 / self.power))

    @property
    def rounds(self) -> int:
        """The pieces of evidence: the rounds or the periods, whichever are fewer."""
        return min(np.unique(self.round).size, np.unique(self.period).size)

    def suffices(self, min_cases: int) -> bool:
        return self.loss.size >= min_cases and self.rounds >= FEWEST_ROUNDS

    def stretches(self) -> list[Mask]:
        """The cases of the fewest latest rounds that can be judged, of twice as many, and so on up to all.

        A recent break is diluted in the whole record, and a mild one is lost in the noise of a short stretch.
        """
        starts, found, next_length = np.unique(self.round)[::-1], [], FEWEST_ROUNDS
        for length, start in enumerate(starts, 1):
            if length >= min(next_length, starts.size) and self.rows(self.round >= start).rounds >= FEWEST_ROUNDS:
                found.append(self.round >= start)
                next_length = 2 * length
        return found

    def failures(self, ratio: float, min_cases: int) -> list[tuple[Mask, float]]:
        """The stretches that fail, each with the share of the promised loss that it is held to.

        A backtest that was harder than service would hide a break. So a stretch is also held to the share that the
        cases before it came to, where that is less than all.
        """
        found = []
        for stretch in self.stretches():
            latest, earlier = self.rows(stretch), self.rows(~stretch)
            weight = np.minimum(earlier.weight, tempered(np.maximum(earlier.loss, earlier.promised)))
            reached, promised = (np.vdot(weight, each) for each in (earlier.loss, earlier.promised))
            shares = [1.0, float(reached / promised)] if earlier.suffices(min_cases) and reached < promised else [1.0]
            found += [(stretch, share) for share in shares if latest.held_to(share).fails(ratio, min_cases)]
        return found

    def held_to(self, share: float) -> Self:
        return replace(self, promised=share * self.promised)

    def fails(self, ratio: float, min_cases: int) -> bool:
        """Whether the error is above `ratio` times the promised one, even without the worst period.

        Fewer than `min_cases` cases must hold as much excess error as that many would.
        """
        ratio = 1 + (ratio - 1) * max(1, min_cases / self.loss.size)
        excess = _sums(self.period, self.weight * (self.loss - ratio**self.power * self.promised))
        return bool(np.sort(excess)[:-1].sum() > 0)

    def p_value(self, other: Array) -> float:
        """One-sided, for "the method with the losses `other` is no better".

        It is the larger from a t test over the periods and one over the rounds. Each contributes (a − b)/(a + b) of the
        two errors, within bounds, so that no one of them decides, and a wild one does not hide a break.
        """
        p_values = []
        for labels in (self.period, self.round):
            own, theirs = (_sums(labels, self.weight * loss) ** (1 / self.power) for loss in (self.loss, other))
            gains = np.clip((own - theirs) / np.where(own + theirs > 0, own + theirs, 1), -_MOST_GAIN, _MOST_GAIN)
            t = gains.mean() * np.sqrt(gains.size) / max(gains.std(ddof=1), np.sqrt(ROUNDING))
            p_values.append(float(stdtr(gains.size - 1, -t)))
        return max(p_values)
