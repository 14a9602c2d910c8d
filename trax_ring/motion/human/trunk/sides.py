"""Which way is forward, and which foot lands, from how a trunk moves in gait."""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.human.trunk.signals import RATE, Signals, averaged, band, smoothed, swing
from trax_ring.motion.tracking import rotations as rot

_MEMORY = 30.0  # s to either side, within which a sensor is taken to stay as it is mounted.
_NEARBY = 2.0  # s to either side, over which a signal's size is taken.
_LOADING = 0.08  # s after a contact, when the pelvis drops fastest on the other side.
_STIRRING = 0.3  # m/s² RMS of vertical acceleration, at which a moment has half a vote.
_BOUNCING = 4.5  # m/s² RMS likewise, from which a person runs. The fastest walks have 4.


class Sway(NamedTuple):
    """What the trunk's motion says over T samples, if the person is walking or running."""

    ahead: np.ndarray  # [T, 3], the level direction that the person faces, in the sensor's frame.
    leftness: np.ndarray  # [T], about 1 as the left foot lands, and -1 as the right does.
    is_running: np.ndarray  # [T]

    @classmethod
    def of(cls, signals: Signals) -> "Sway":
        """Lets several cues vote, since each of them fails in some people."""
        bounce = averaged(band(signals.lift, 0.04, 1.0) ** 2, 0.7).clip(0)
        is_running = bounce > _BOUNCING**2
        # As the left foot lands, the left hip leads, the trunk drifts left, and that hip rises.
        lead = _relative(smoothed(swing(-signals.yaw_rate, 1.0), 0.1), noise=0.01)
        drift = smoothed(swing(signals.surge, 1.0), 0.1)
        roll = _relative(band(signals.tilt_rate, 0.08, 1.25), noise=0.03)
        twist = lead[:, None] * (np.cross(_relative(drift, noise=0.01), signals.up) + roll / 4)
        # A runner bounces on the leg, and the hips may swing either way.
        exchange = _exchange(signals)
        votes = np.where(is_running[:, None], -exchange, exchange + twist)
        votes += _steering(signals, bounce)
        tally = averaged(votes * (bounce / (bounce + _STIRRING**2))[:, None], _MEMORY)
        left = rot.unit(np.cross(signals.up, tally))
        ahead = np.cross(left, signals.up)

        rising = np.roll(np.vecdot(roll, ahead), -round(_LOADING * RATE))
        walking = (4 * _relative(np.vecdot(drift, left), noise=0.02) + rising + lead) / 6
        return cls(ahead, np.where(is_running, rising, walking), is_running)


def _exchange(signals: Signals) -> np.ndarray:
    """[T, 3], votes for forward. A walker vaults over the leg, and gains speed while falling."""
    fall = _relative(swing(-signals.lift, 0.6), noise=0.01)
    return fall[:, None] * _relative(band(signals.surge, 0.05, 0.75), noise=0.1)


def _steering(signals: Signals, bounce: np.ndarray) -> np.ndarray:
    """[T, 3], votes for forward. One speeds up as the steps grow, and is pulled into a curve."""
    speed = bounce**0.25  # In m/s, roughly.
    expected = averaged(np.c_[np.gradient(speed) * RATE, speed * signals.yaw_rate], 1.0)
    faster, leftward = _relative(expected, noise=0.2).T[..., None]
    pull = _relative(averaged(signals.surge, 1.0) - averaged(signals.surge, 4.0), noise=0.2)
    return faster * pull + leftward * np.cross(pull, signals.up)


def _relative(values: np.ndarray, noise: float) -> np.ndarray:
    """The values against their size nearby, so that faint gait counts as much as brisk gait."""
    power = values**2 if values.ndim == 1 else np.vecdot(values, values)[:, None]
    return values / np.sqrt(averaged(power, _NEARBY) + noise**2)
