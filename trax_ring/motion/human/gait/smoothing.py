"""A foot's velocity without drift: a zero-velocity-aided smoother."""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import solveh_banded

_VELOCITY_WALK = 0.003  # m/s per √s
_IMPACT = 0.0015  # m/s for each m/s² between two samples, which are too coarse for an impact
_TILT_WALK = 0.001  # rad per √s
_TILT_SHARE = 0.002  # Likewise, for each rad/s of turning.
_LOST = 0.3  # m/s and rad by which each sample that is not to be trusted may be off
_TILT = 1.0  # rad. This weak prior keeps the equations solvable for a foot with a single rest.


def without_drift(
    velocity: np.ndarray,
    force: np.ndarray,
    gyr: np.ndarray,
    stillness: np.ndarray,
    is_unsure: np.ndarray,
    rate: float,
) -> np.ndarray:
    """The likeliest velocity [T, 3], given that it is zero at the rests.

    The errors of velocity and of tilt are random walks, and a tilt lets gravity leak into the
    velocity. That makes a banded least-squares problem, whose solution is a Kalman smoother's.

    Args:
      velocity: [T, 3], integrated in the world's frame.
      force: [T, 3], the accelerometer's reading in that frame.
      gyr: [T, 3], the gyroscope's.
      stillness: [T], the inverse variance of the velocity about zero. It is 0 but at rests.
      is_unsure: [T], whether a sample is lost or clipped.
      rate: Samples per second.
    """
    unsure = _LOST**2 * (is_unsure[1:] | is_unsure[:-1])
    impacts = np.square(_IMPACT * np.diff(force, axis=0)).sum(1)
    turning = _TILT_SHARE**2 * np.vecdot(gyr, gyr)[1:]
    keeps_velocity = 1 / (_VELOCITY_WALK**2 / rate + impacts + unsure)
    keeps_tilt = 1 / ((_TILT_WALK**2 + turning) / rate + unsure)
    leak = (force[1:, 2] + force[:-1, 2]) / (2 * rate)

    # The normal equations' lower bands, over each sample's error of velocity and then of tilt.
    bands = np.zeros((3, len(force), 2))
    bands[0] = np.c_[stillness, np.full(len(force), _TILT**-2 / len(force))]
    bands[0, 1:] += np.c_[keeps_velocity, keeps_tilt]
    bands[0, :-1] += np.c_[keeps_velocity, keeps_tilt + keeps_velocity * leak**2]
    bands[1, :-1] = np.outer(keeps_velocity * leak, [1, -1])
    bands[2, :-1] = -np.c_[keeps_velocity, keeps_tilt]
    seen = np.zeros((len(force), 2, 2))
    seen[:, 0] = stillness[:, None] * velocity[:, :2]
    errors = solveh_banded(bands.reshape(3, -1), seen.reshape(-1, 2), lower=True)
    level, tilt = velocity[:, :2] - errors[::2], errors[1::2]

    leaked = cumulative_trapezoid(np.vecdot(tilt, force[:, :2]), dx=1 / rate, initial=0)
    upward = velocity[:, 2] + leaked
    return np.c_[level, upward - solveh_banded(bands[::2, :, 0], stillness * upward, lower=True)]
