"""Corrects a guess of the knee by the geometry of a leg, in the plane of its hinge.

The accelerometers on the pelvis and the shank tell how the way from one to the other changes. That
way also leads along the shank and the thigh, whose lengths are constant. A Kalman filter finds the
error of the guess that makes the two agree. Without a pelvis sensor it knows only that a pelvis
accelerates little. A vector in the plane is a complex number here, forward + i up.
"""

import numpy as np

from trax_ring.motion.human.thighs import frames

# The state. The guess's error is in units of its spread, and the lengths lead from the shank's
# sensor to the knee and from there to the hip.
_WAY, _VELOCITY, _BIAS, _ERROR, _LENGTHS = slice(0, 2), slice(2, 4), slice(4, 6), 6, slice(7, 9)
_START = np.array([0, 0, 0, 0, 0, 0, 0, 0.22, 0.41])
_START_SPREAD = np.array([1, 1, 3, 3, 0.3, 0.1, 1, 0.05, 0.04])
_TO_PELVIS = -0.12 + 0.08j  # m from the hip to that sensor
_SLACK = 0.025  # m, by which a leg is not such a chain
_STEP = 1 / frames.RATE
_LASTING = np.exp(-_STEP / np.array([2.0, 2.0, 1.0]))  # The biases last 2 s, and the error 1 s.
# In m/s²: what the plane misses of the acceleration, the share of it that it misses besides, and
# the acceleration of a pelvis without a sensor.
_MISSED, _MISSED_SHARE, _UNSEEN = 0.3, 0.2, 6.0

_PUSH = np.kron([[_STEP**2 / 2], [_STEP]], np.eye(2))
_TRANSITION = np.diag([1, 1, 1, 1, *_LASTING, 1, 1])
_TRANSITION[_WAY, _VELOCITY] = _STEP * np.eye(2)
_TRANSITION[:4, _BIAS] = _PUSH
_WANDERING = np.diag((1 - np.diag(_TRANSITION) ** 2) * _START_SPREAD**2)


class Estimator:
    """Follows L legs side by side, frame after frame."""

    def __init__(self, n_legs: int) -> None:
        self._mean = np.tile(_START, (n_legs, 1))
        self._covariance = np.tile(np.diag(_START_SPREAD**2), (n_legs, 1, 1))
        self._earlier = np.zeros(n_legs, complex)

    def correct(
        self, seen: np.ndarray, knees: np.ndarray, spreads: np.ndarray, smooths: bool
    ) -> np.ndarray:
        """The knee angles [L, K], given the frames [L, K, 6, 10], their guess and its spread.

        If it `smooths`, each angle also draws on the later ones of these frames.
        """
        pelvis, shank = seen[:, :, frames.PELVIS], seen[:, :, frames.SHANK]
        has_pelvis, has_shank = (x[..., frames.PRESENT] > 0.99 for x in (pelvis, shank))
        tilts, swings = (frames.swings(x[..., frames.UP]) for x in (pelvis, shank))
        pushes = (pelvis - shank)[..., frames.ACCELERATION] @ [1, 0, 1j]
        push_errors = _MISSED + _MISSED_SHARE * np.abs(pushes) + _UNSEEN * ~(has_pelvis & has_shank)
        slacks = np.where(has_shank, _SLACK, 1e3)
        to_pelvis = _TO_PELVIS * np.exp(1j * tilts)
        errors, steps = np.empty(knees.shape), []
        for k in range(knees.shape[1]):
            self._predict(pushes[:, k], push_errors[:, k])
            guess = swings[:, k] + knees[:, k]
            step = self._update(swings[:, k], guess, spreads[:, k], to_pelvis[:, k], slacks[:, k])
            errors[:, k] = self._mean[:, _ERROR]
            steps += [step] * smooths
        pull = np.zeros(self._mean.shape)  # Of later frames, as in Bryson and Frazier's smoother.
        for k, (row, own_pull, kept) in reversed(list(enumerate(steps))):
            errors[:, k] += np.vecdot(row, pull)
            pull = (own_pull + np.vecdot(kept.mT, pull[:, None])) @ _TRANSITION
        return knees + spreads * errors

    def _predict(self, push: np.ndarray, push_error: np.ndarray) -> None:
        self._mean = self._mean @ _TRANSITION.T
        self._mean[:, :4] += _real((push + self._earlier) / 2) @ _PUSH.T
        self._earlier = push
        self._covariance = _TRANSITION @ self._covariance @ _TRANSITION.T + _WANDERING
        self._covariance[:, :4, :4] += np.multiply.outer(push_error**2, _PUSH @ _PUSH.T)

    def _update(
        self,
        swing: np.ndarray,
        guess: np.ndarray,
        spread: np.ndarray,
        to_pelvis: np.ndarray,
        slack: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Takes in that the chain closes, and returns what smoothing needs."""
        mean, covariance = self._mean, self._covariance
        along = 1j * np.exp(1j * np.stack([swing, guess + spread * mean[:, _ERROR]], 1))
        bones = mean[:, _LENGTHS] * along
        misfit = _real(mean[:, _WAY] @ [1, 1j] - bones.sum(1) - to_pelvis)
        slopes = np.zeros(mean.shape, complex)
        slopes[:, _WAY], slopes[:, _LENGTHS] = (-1, -1j), along
        slopes[:, _ERROR] = 1j * bones[:, 1] * spread
        columns = _real(slopes)
        noise = np.multiply.outer(slack**2, np.eye(2))
        weighed = columns @ np.linalg.inv(columns.mT @ covariance @ columns + noise)
        pull = (weighed @ misfit[..., None])[..., 0]
        kept = np.eye(len(_START)) - covariance @ weighed @ columns.mT
        self._mean = mean + np.vecdot(covariance, pull[:, None])
        self._covariance = kept @ covariance
        self._covariance = (self._covariance + self._covariance.mT) / 2
        return self._covariance[:, _ERROR].copy(), pull, kept


def _real(vectors: np.ndarray) -> np.ndarray:
    return np.stack([vectors.real, vectors.imag], -1)
