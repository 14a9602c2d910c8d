"""Which steps are gait. Standing about, exercises and vehicles shake a trunk too."""

import numpy as np
import pandas as pd

from trax_ring.motion.human.trunk.signals import Signals, at, averaged, smoothed
from trax_ring.motion.human.trunk.steps import LONGEST_STEP

_FIRM = 0.5  # m/s², the impact of a step that no fidgeting gives.
_CLEAR, _VERY_CLEAR = 0.45, 0.7  # The mean clarity of a few firm steps, and of many faint ones.
_UNEVEN, _EVEN = 0.4, 0.12  # By what share a stride's duration differs from the last, likewise.
_HIGHEST_HEAVE = 0.2  # m, which is more than a stair.
_LEAST_TWIST = 0.04  # rad/s RMS. Legs twist the pelvis to and fro, and a seat does not.
_LONGEST_PAUSE = 3.0  # s
_SETTLING = 0.2  # s after standing up, in which the trunk sinks back as if in a step.
_WEIGHT_SHIFT = 0.4  # The share of the next steps' impact below which a first one is no step yet.
_PEDAL_STROKE = 0.45, 0.01  # s and m. Nobody keeps up steps that are both quicker and flatter.


def among(steps: pd.DataFrame, signals: Signals, transitions: pd.DataFrame) -> pd.DataFrame:
    """Those of the steps that are part of a walk or a run."""
    twist = smoothed(signals.yaw_rate, 0.04) - averaged(signals.yaw_rate, 1.0)
    is_possible = at(averaged(twist**2, 1.0), steps.contact_s) > _LEAST_TWIST**2
    is_possible &= ~_is_pedalling(steps)
    for kind, start, end in transitions[["kind", "start_s", "end_s"]].to_numpy():
        is_possible &= ~steps.low_s.between(start, end + _SETTLING * (kind == "sit_to_stand"))
    steps = steps[is_possible]

    # A walk has some steps that are beyond doubt, and reaches as far as firm ones follow.
    is_sure = _is_sure(steps)
    is_firm = is_sure | ((steps.impact > _FIRM) & (steps.heave_m < _HIGHEST_HEAVE))
    is_kept = np.zeros(len(steps), bool)
    firm = steps[is_firm].assign(is_sure=is_sure[is_firm])
    firm["is_start"] = firm.impact > _WEIGHT_SHIFT * firm.impact[::-1].rolling(4, 1).median()[::-1]
    for _, walk in firm.groupby((firm.contact_s.diff() > _LONGEST_PAUSE).cumsum()):
        if walk.is_sure.any():
            first, last = walk.contact_s[walk.is_start].iloc[[0, -1]]
            # The closing step is soft, and comes in the rhythm of the others.
            is_kept |= steps.contact_s.between(first, last + 1.3 * walk.contact_s.diff().median())
    return steps[is_kept].reset_index(drop=True)


def _is_sure(steps: pd.DataFrame) -> pd.Series:
    """Whether each is among four firm steps or eight regular ones, of left and right in turn."""
    follows = (steps.contact_s.diff() < LONGEST_STEP) & (steps.sign.diff() != 0)
    follows &= steps.heave_m < _HIGHEST_HEAVE
    durations = steps.contact_s.diff(2)
    change = durations.diff().abs() / durations

    def among_so_many(n: int, impact: float, clarity: float, unevenness: float) -> pd.Series:
        is_last = (
            (follows.rolling(n - 1).sum() == n - 1)
            & (steps.impact.rolling(n).median() > impact)
            & (steps.clarity.rolling(n).mean() > clarity)
            & (change.rolling(n - 3).mean() < unevenness)
        )
        return is_last[::-1].rolling(n, 1).sum()[::-1] > 0

    return among_so_many(4, _FIRM, _CLEAR, _UNEVEN) | among_so_many(8, 0, _VERY_CLEAR, _EVEN)


def _is_pedalling(steps: pd.DataFrame) -> pd.Series:
    strokes = pd.DataFrame({"s": steps.contact_s.diff(2) / 2, "m": steps.vault_m})
    return (strokes.rolling(61, 30, center=True).median() < _PEDAL_STROKE).all(axis=1)
