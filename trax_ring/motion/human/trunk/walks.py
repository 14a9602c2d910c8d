"""Which steps are gait. Standing about, exercises and vehicles shake a trunk too."""

import numpy as np
import pandas as pd

from trax_ring.motion.human.trunk.signals import Signals, at, averaged, band
from trax_ring.motion.human.trunk.steps import LONGEST_STEP

_FIRM, _HARD = 0.4, 3.0  # m/s², an impact that no fidgeting gives, and that of a brisk step.
_CLEAR, _VERY_CLEAR = 0.45, 0.7  # The mean clarity of a few firm steps, and of many faint ones.
_UNEVEN, _EVEN = 0.4, 0.12  # By what share a stride's duration differs from the last, likewise.
_HIGHEST_HEAVE = 0.2  # m, which is more than a stair.
_LEAST_TWIST, _TWIST_BY_IMPACT = 0.03, 0.01  # rad/s RMS, and more for each m/s² of impact.
_LONGEST_PAUSE = 3.0  # s
_SETTLING = 0.2  # s after a transition, in which the trunk sinks back as if in a step.
_WEIGHT_SHIFT = 0.3  # The share of the coming impacts below which a first one is no step.
_CLOSING = 1.3  # Step times after the last firm step, within which a soft one closes up.
_STROKE, _FLAT = 0.45, 0.01  # s and m. Nobody keeps up steps that are both quicker and flatter.


def among(steps: pd.DataFrame, signals: Signals, transitions: pd.DataFrame) -> pd.DataFrame:
    """Those of the steps that are part of a walk or a run."""
    is_transition = _within(steps.contact_s, transitions.start_s, transitions.end_s + _SETTLING)
    steps = steps[~(is_transition | _is_carried(steps, signals) | _is_pedalling(steps))]

    # A walk has some steps that are certain, and reaches as far as firm ones follow.
    is_sure = _is_sure(steps)
    is_firm = is_sure | ((steps.impact > _FIRM) & (steps.heave_m < _HIGHEST_HEAVE))
    contacts, impacts = steps.contact_s[is_firm], steps.impact[is_firm]
    walk = (contacts.diff() > _LONGEST_PAUSE).cumsum()
    # Setting off begins with a shift of weight, which is soft against the steps that follow.
    coming = pd.concat([impacts.groupby(walk).shift(-i) for i in range(4)], axis=1).max(axis=1)
    is_step = impacts > _WEIGHT_SHIFT * coming
    bounds = contacts[is_step].groupby(walk).agg(["first", "last"])
    bounds["last"] += _CLOSING * contacts.groupby(walk).diff().groupby(walk).median()
    bounds = bounds[is_sure[is_firm].groupby(walk).any()]
    return steps[_within(steps.contact_s, bounds["first"], bounds["last"])].reset_index(drop=True)


def _within(times: pd.Series, starts: pd.Series, ends: pd.Series) -> np.ndarray:
    """Whether each time lies in any of the spans."""
    return np.sort(starts).searchsorted(times, "right") > np.sort(ends).searchsorted(times)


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


def _is_carried(steps: pd.DataFrame, signals: Signals) -> pd.Series:
    """Legs twist the pelvis to and fro as they shake it, and a seat only shakes it."""
    # One pass of the filter would leave too much of a road's bends.
    twist = band(band(signals.yaw_rate, 0.02, 1.0), 0.02, 1.0)
    sizes = np.sqrt(at(averaged(twist**2, 1.5), steps.contact_s).clip(0))
    return sizes < _LEAST_TWIST + _TWIST_BY_IMPACT * steps.impact.clip(upper=_HARD)


def _is_pedalling(steps: pd.DataFrame) -> pd.Series:
    pace, vault = (
        values.rolling(61, 30, center=True).median()
        for values in (steps.contact_s.diff(2) / 2, steps.vault_m)
    )
    return (pace < _STROKE) & (vault < _FLAT)
