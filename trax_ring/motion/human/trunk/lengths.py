"""How far a walker goes: an inverted pendulum, corrected by the level acceleration."""

import numpy as np
import pandas as pd

from trax_ring.motion.human.orienting import GRAVITY
from trax_ring.motion.human.trunk.sides import Sway
from trax_ring.motion.human.trunk.signals import (
    RATE,
    Signals,
    averaged,
    integral,
    smoothed,
    velocity,
)
from trax_ring.motion.human.trunk.steps import LONGEST_STEP
from trax_ring.motion.tracking import rotations as rot

_PENDULUM = 0.59  # The share of a person's height at which the lower back is.
_ROLLING = 1.25  # Feet roll, so steps are longer than a pendulum's (Zijlstra and Hof, 2003).
_HIGHEST_VAULT = 0.15  # m
_SPREAD = 0.04  # m/s, the pendulum's error from step to step on a straight way.
_LEVER = 2.0  # m/s of further error for each rad/s of turning or bending.
_LAG = 1.0  # s by which it may be late or early when the speed changes.
_BIAS_SPAN = 30.0  # s to either side, over which the gyroscope's bias is constant.
_WANDER = 0.25  # m/s² in a second, of the gravity that an error of tilt lets into the level.


def path(signals: Signals, sway: Sway, steps: pd.DataFrame, height: float) -> np.ndarray:
    """[T] in m, the trunk's places on the map, which are good over a few seconds.

    The pendulum takes every bob of the trunk for a step ahead, also in a turn on the spot. The
    acceleration knows better, but drifts. So the first gives the lasting speed, and the second its
    changes.
    """
    radius = _PENDULUM * height
    # Nobody knows from where a first step came, and a deep dip is no arc of a leg.
    is_arc = (steps.contact_s.diff() < LONGEST_STEP) & (steps.vault_m < _HIGHEST_VAULT)
    vault = steps.vault_m.where(is_arc, 0.0)
    gone = np.cumsum(_ROLLING * 2 * np.sqrt(vault * (2 * radius - vault)))
    time = np.arange(len(signals.lift)) / RATE
    speed = smoothed(np.interp(time, steps.contact_s, gone), 0.2, order=1)
    guess = speed * signals.on_map(sway.ahead)
    turning = rot.length(smoothed(np.c_[signals.yaw_rate, signals.tilt_rate], 0.2))[:, 0]
    spread = _SPREAD + _LEVER * averaged(turning, 1.0) + _LAG * abs(smoothed(speed, 0.5, order=1))
    wander = _WANDER * np.where(signals.is_lost, 100, 1)
    return integral(velocity(_level_acceleration(signals), guess, spread, wander))


def _level_acceleration(signals: Signals) -> np.ndarray:
    """[T] on the map, against the vertical that the gyroscope alone keeps.

    A tracker takes lasting acceleration for tilt, and may correct its tilt all at once.
    """
    correction = np.gradient(signals.up, axis=0) * RATE + np.cross(signals.tilt_rate, signals.up)
    correction[signals.is_lost] = 0
    correction -= averaged(correction, _BIAS_SPAN)
    return signals.on_map(signals.surge) + GRAVITY * integral(signals.on_map(correction))
