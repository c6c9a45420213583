"""The two stages of a promotion: on trial, then proved. The gate and its calibration both step through them here.

A test cannot tell a lasting gain from a good season, or from a blow-up that is still to come. So reaching the threshold
only starts a trial, which lasts while the candidate stays ahead on the rounds that its promotion had not seen.
"""

from datetime import timedelta
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

CYCLE = timedelta(days=365)
PROOF_MARGIN = 2  # times the threshold. At 1, a lead that drifts over months is proved in close to alpha of all runs


class Stage(IntEnum):
    NONE = 0
    SET_BACK = 1  # behind since its promotion. It keeps that record, or its old evidence would promote it again at once
    ON_TRIAL = 2
    PROVED = 3

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


SET_BACK, ON_TRIAL, PROVED = (stage.label for stage in list(Stage)[1:])
STAGES = {stage.label: stage for stage in Stage}


def with_stage(method: str, stage: str | None) -> str:
    """A served method as people are shown it."""
    return f"{method} ({stage})" if stage else method


def advance(
    stage: ArrayLike, *, reached: ArrayLike, log_surplus: ArrayLike, behind: ArrayLike, whole_cycle: ArrayLike
) -> NDArray[np.int_]:
    """The stages after a look.

    `reached` says whether the evidence is at the threshold, and `log_surplus` how far above. `behind` is of the record
    since the promotion, and `whole_cycle` of the time that the evidence spans.
    """
    conclusive = np.logical_and(whole_cycle, np.greater_equal(log_surplus, np.log(PROOF_MARGIN)))
    at_threshold = np.where(behind, Stage.SET_BACK, np.where(conclusive, Stage.PROVED, Stage.ON_TRIAL))
    below = np.where(np.equal(stage, Stage.ON_TRIAL) & np.logical_not(behind), Stage.ON_TRIAL, Stage.NONE)
    return np.where(np.equal(stage, Stage.PROVED), Stage.PROVED, np.where(reached, at_threshold, below))
