"""All that one sensor on the trunk tells of a recording."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from trax_ring.motion.human.gait.strides import MEASURED
from trax_ring.motion.human.trunk import strides, transitions, turns
from trax_ring.motion.human.trunk.sides import Sway
from trax_ring.motion.human.trunk.signals import Signals, at

_SHORTEST = 0.5  # s of samples, in less than which nothing can happen.


class Mobility(NamedTuple):
    """Tables whose times are in s from the first sample, and whose angles are to the left.

    Attributes:
      strides: A row for each contact of a foot, with the stride that it ends.
      turns: Those of 45° or more.
      transitions: Each `sit_to_stand` and `stand_to_sit`.
    """

    strides: pd.DataFrame
    turns: pd.DataFrame
    transitions: pd.DataFrame


NOTHING = Mobility(
    *(
        pd.DataFrame(columns=list(types)).astype(types)
        for types in (MEASURED, turns.COLUMNS, transitions.COLUMNS)
    )
)


def analyse(
    acc: np.ndarray, gyr: np.ndarray, quaternions: np.ndarray, rate: float, height: float | None
) -> Mobility:
    """Finds strides, turns and transitions, however the sensor is mounted.

    Args:
      acc: [T, 3] in m/s², NaN in gaps.
      gyr: [T, 3] in rad/s, likewise.
      quaternions: [T, 4], sensor to a world whose z is up, wxyz, likewise.
      rate: Samples per second.
      height: The person's in m. Without it, strides have no length.
    """
    if np.isfinite(np.c_[acc, gyr, quaternions]).all(1).sum() < _SHORTEST * rate:
        return NOTHING
    signals = Signals.of(acc, gyr, quaternions, rate)
    changes = transitions.find(signals)
    return Mobility(strides.find(signals, changes, height), turns.find(signals), changes)


def aheads(acc: np.ndarray, gyr: np.ndarray, quaternions: np.ndarray, rate: float) -> np.ndarray:
    """[steps, 3], the level direction in the sensor's frame in which the person takes each step."""
    contacts = analyse(acc, gyr, quaternions, rate, None).strides.contact_s.to_numpy()
    if not len(contacts):
        return np.empty((0, 3))
    ahead = Sway.of(Signals.of(acc, gyr, quaternions, rate)).ahead
    return np.transpose([at(axis, contacts) for axis in ahead.T])
