"""Finds north from one sensor's magnetometer, given the orientations that its IMU alone tells.

Turned into that IMU's world, the readings are the Earth's field plus terms that are linear in the
magnetometer's errors, so a small Kalman filter follows both. The field turns slowly as the IMU's
heading drifts. Two hypotheses run side by side: one takes the magnetometer as calibrated, and the
other does not.
"""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import blocks
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.beliefs import Belief
from trax_ring.motion.tracking.hypotheses import CREDIBLE
from trax_ring.motion.tracking.samples import Samples, joined
from trax_ring.motion.tracking.skeleton import UNKNOWN

# The state. Soft iron is a symmetric matrix without trace, since the field's size is free.
_FIELD, _DRIFT, _HARD, _SOFT, _LAG, _SIZE = slice(3), 3, slice(4, 7), slice(7, 12), 12, 13
_IRON = slice(_HARD.start, _SIZE)
_SOFT_BASIS = np.zeros((5, 3, 3))
_SOFT_BASIS[[0, 1, 2], [0, 0, 1], [1, 2, 2]] = _SOFT_BASIS[[0, 1, 2], [1, 2, 2], [0, 0, 1]] = 1
_SOFT_BASIS[3:] = np.diag([1.0, -1, 0]), np.diag([1.0, 1, -2]) / np.sqrt(3)

# For each hypothesis, the spreads of hard iron as a share of the first reading, and of soft iron.
_IRON_SPREADS = np.array([[0.003, 0.003], [1.0, 0.1]])
_LAG_SPREAD = 0.02  # s
_UNCALIBRATED_COST = 3.0  # The log-likelihood by which the second hypothesis starts behind.
_TEMPERATURE = 6.0  # Divides its lag in the uncertainty, since it pays early for its freedom.

# Shares of the field: how uneven even a good room is, and from where on it counts as disturbed.
_UNEVEN, _DISTURBED = 0.01, 0.03
_ERROR_SECONDS = 3.0  # How long such an error lasts.
_FRESH_SECONDS = 1.0  # After which its size says something new about the hypotheses.
_NEW_FIELD_SECONDS = 100.0  # Of motion, in which a lasting disturbance becomes the field.

_HEADING_WALK, _WALK_PER_SPEED = 1e-3, 1e-3  # rad in a second, and more per rad/s of turning
_DRIFT_SECONDS = 30.0  # How long a rate of drift lasts.
_LEVELLED = 0.1  # rad; a vertical that is more uncertain, as at the start, blurs the readings
_NORTH = 0.015  # rad between the field and north that no reading shows
_TILT = 0.01  # rad by which the vertical is off, which turns a steep field sideways


class Readings(NamedTuple):
    """One sensor over T samples."""

    orientation: np.ndarray  # [T, 4], with a heading of its own
    gyr: np.ndarray  # [T, 3]
    mag: np.ndarray  # [T, 3], NaN where missing
    drift: np.ndarray  # [T], the variance of the rate at which that heading drifts
    tilt: np.ndarray  # [T], the variance of its vertical
    gyr_error: np.ndarray  # [T] in rad/s, infinite while the sensor is lost

    @classmethod
    def of(
        cls, path: blocks.Path, variances: np.ndarray, samples: Samples, mag: np.ndarray, body: int
    ) -> "Readings":
        """From a body's path and variances as a link of its own, and all bodies' readings."""
        is_lost = samples.is_lost[:, body]
        return cls(
            path.first,
            samples.readings[:, body, 3:],
            np.where(is_lost[:, None], np.nan, mag[:, body]),
            variances[:, 2],
            variances[:, 0],
            np.where(is_lost, np.inf, samples.error_scale[:, body, 1]),
        )


class Bearing(NamedTuple):
    """One sensor over T samples."""

    orientation: np.ndarray  # [T, 4], with y north
    variance: np.ndarray  # [T] in rad², of its heading


class _Observations(NamedTuple):
    """The readings in n blocks."""

    field: np.ndarray  # [n, 3], their mean in the IMU's world
    model: np.ndarray  # [n, 3, _SIZE], its derivative by the state
    is_seen: np.ndarray  # [n]
    drift: np.ndarray  # [n]
    tilt: np.ndarray  # [n]
    speed: np.ndarray  # [n] in (rad/s)²
    gyr_error: np.ndarray  # [n]

    @classmethod
    def of(cls, readings: Readings, length: int) -> "_Observations":
        starts = np.arange(0, len(readings.mag), length)
        is_seen = ~np.isnan(readings.mag[:, 0])
        counts = np.add.reduceat(is_seen, starts, dtype=int)
        mag = np.nan_to_num(readings.mag)
        frames = rot.matrix(readings.orientation) * is_seen[:, None, None]

        def mean(values: np.ndarray) -> np.ndarray:
            return (np.add.reduceat(values, starts).T / counts.clip(1)).T

        model = np.zeros((len(starts), 3, _SIZE))
        model[..., _FIELD], model[..., _HARD] = np.eye(3), mean(frames)
        model[..., _SOFT] = mean(frames @ np.einsum("bij,tj->tib", _SOFT_BASIS, mag))
        model[..., _LAG] = mean(rot.apply(frames, rot.apply(rot.skew(readings.gyr), mag)))
        speed = np.add.reduceat(np.vecdot(readings.gyr, readings.gyr), starts) / length
        drift, tilt, gyr_error = (
            np.maximum.reduceat(values, starts)
            for values in (readings.drift, readings.tilt, readings.gyr_error)
        )
        return cls(mean(rot.apply(frames, mag)), model, counts > 0, drift, tilt, speed, gyr_error)

    def at(self, index: int) -> "_Observations":
        return _Observations(*(field[index] for field in self))


class _Filter:
    """The R hypotheses' states [R, _SIZE] and covariances, from a first observation on."""

    def __init__(self, first: _Observations, seconds: float, iron: Belief | None) -> None:
        self._seconds, size = seconds, np.linalg.norm(first.field)
        spreads = np.empty((len(_IRON_SPREADS), _SIZE))
        spreads[:, _FIELD], spreads[:, _DRIFT] = 2 * size, np.sqrt(first.drift)
        spreads[:, _HARD], spreads[:, _SOFT] = size * _IRON_SPREADS[:, :1], _IRON_SPREADS[:, 1:]
        spreads[:, _LAG] = _LAG_SPREAD
        self.states = np.zeros_like(spreads)
        self.covariances = spreads[..., None] ** 2 * np.eye(_SIZE)
        if iron is not None:
            self.states[0, _IRON] = iron.state
            self.covariances[0, _IRON, _IRON] += iron.covariance
        self.states[:, _FIELD] = first.field - rot.apply(first.model, self.states)
        self.costs = np.array([0.0, _UNCALIBRATED_COST])
        self._scatter = np.zeros(len(spreads))

    @property
    def iron(self) -> Belief:
        best = self.costs.argmin()
        return Belief(self.states[best, _IRON].copy(), self.covariances[best, _IRON, _IRON].copy())

    def predict(self, observation: _Observations) -> np.ndarray:
        """Moves on by a block, and gives the transition matrices."""
        seconds, field = self._seconds, self.states[:, _FIELD]
        sideways = field @ rot.skew(rot.UP).T
        transition = np.tile(np.eye(_SIZE), (len(field), 1, 1))
        transition[:, _FIELD, _FIELD] = rot.matrix(rot.about_up(self.states[:, _DRIFT] * seconds))
        self.states = rot.apply(transition, self.states)
        transition[:, _FIELD, _DRIFT] = sideways * seconds
        self.covariances = transition @ self.covariances @ transition.mT

        walk = _HEADING_WALK**2 + _WALK_PER_SPEED**2 * observation.speed
        walk += observation.drift * _ERROR_SECONDS
        walk = walk * seconds + min(1, observation.gyr_error * seconds) ** 2
        self.covariances[:, _FIELD, _FIELD] += walk * sideways[:, :, None] * sideways[:, None]
        changing = self._scatter * np.minimum(1, observation.speed) * seconds / _NEW_FIELD_SECONDS
        if np.isinf(observation.gyr_error):  # The IMU's heading may come back as anything.
            changing = np.vecdot(sideways, sideways)
        self.covariances[:, _FIELD, _FIELD] += changing[:, None, None] * np.eye(3)

        # The rate of drift wanders, but stays within what the IMU allows.
        share, rates = seconds / _DRIFT_SECONDS, self.covariances[:, _DRIFT, _DRIFT]
        kept = np.minimum(1 - share, np.sqrt(observation.drift / rates))
        transition[:, _DRIFT, _DRIFT] = kept
        self.states[:, _DRIFT] *= kept
        self.covariances[:, _DRIFT] *= kept[:, None]
        self.covariances[:, :, _DRIFT] *= kept[:, None]
        self.covariances[:, _DRIFT, _DRIFT] += 2 * share * observation.drift
        return transition

    def observe(self, observation: _Observations, known_scatter: float = 0.0) -> None:
        """Takes in a block, trusting it the less the more the field has lately been off."""
        if not observation.is_seen:
            return
        innovations = observation.field - self.states @ observation.model.T
        shared = observation.model @ self.covariances
        expected = shared @ observation.model.T
        size = np.vecdot(self.states[:, _FIELD], self.states[:, _FIELD])
        floor = (_UNEVEN**2 + max(0.0, observation.tilt.item() - _LEVELLED**2)) * size
        uneven = floor[:, None, None] * np.eye(3)
        unexplained = rot.apply(uneven @ np.linalg.inv(expected + uneven), innovations)
        squares = np.maximum(np.vecdot(unexplained, innovations) / 3, known_scatter)
        self._scatter = np.maximum(squares, self._scatter * (1 - self._seconds / _ERROR_SECONDS))

        level, share = floor + self._scatter, self._seconds / _ERROR_SECONDS
        noise = level / share * (1 + (self._scatter / (_DISTURBED**2 * size)) ** 2)
        total = expected + noise[:, None, None] * np.eye(3)
        gains = np.linalg.solve(total, shared)
        self.states = self.states + (innovations[:, None] @ gains)[:, 0]
        self.covariances = self.covariances - shared.mT @ gains
        self.covariances = (self.covariances + self.covariances.mT) / 2
        excused = (floor + _DISTURBED**2 * size).min()
        # The price of a large scatter, and that of the freedom which has kept it small.
        self.costs += 1.5 * self._seconds / _FRESH_SECONDS * np.log(excused + self._scatter)
        self.costs += (np.linalg.slogdet(total)[1] - 3 * np.log(noise)) / 2


def _heading(
    states: np.ndarray, covariances: np.ndarray, costs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The turn [...] about the vertical that puts north on y, and its variance, over hypotheses."""
    x, y = states[..., 0], states[..., 1]
    angles, across = np.arctan2(x, y), np.stack([y, -x], -1) / (x * x + y * y + 1e-60)[..., None]
    variances = np.vecdot(across, rot.apply(covariances[..., :2, :2], across))
    best = costs.argmin()
    chances = np.exp((costs[best] - costs) / _TEMPERATURE)
    off = np.angle(np.exp(1j * (angles - angles[..., [best]])))
    shares = np.minimum(1, chances / chances.sum() / CREDIBLE)
    variance = (shares**2 * np.minimum(variances + off**2 / 4, UNKNOWN**2)).max(-1)
    steepness = states[..., best, 2] ** 2 * np.vecdot(across, across)[..., best]
    return angles[..., best], variance + _NORTH**2 + _TILT**2 * steepness


def _bearing(readings: Readings, angles: np.ndarray, variances: np.ndarray) -> Bearing:
    turned = rot.multiply(rot.about_up(angles), readings.orientation)
    return Bearing(turned, np.where(np.isinf(readings.gyr_error), np.inf, variances))


def smooth(readings: Readings, rate: float, iron: Belief | None) -> tuple[Bearing, Belief | None]:
    """The bearing for a whole recording, and the magnetometer's errors."""
    length, times = blocks.block_length(rate), np.arange(len(readings.mag))
    observations = _Observations.of(readings, length)
    seen = observations.is_seen
    if not seen.any():
        return _bearing(readings, 0.0 * times, np.inf + times), iron
    scatter = np.zeros(len(seen))
    for _ in range(2):
        bank, states, covariances = _smoothed(observations, scatter, length / rate, iron)
        # The second round knows the usual field, even if the recording starts in another.
        best = states[-1, bank.costs.argmin(), _IRON]
        field = observations.field - observations.model[..., _IRON] @ best
        shape = np.stack([np.hypot(field[:, 0], field[:, 1]), field[:, 2]], 1)
        scatter = ((shape - np.median(shape[seen], 0)) ** 2).mean(1)
    angles, variances = _heading(states, covariances, bank.costs)
    middles = length * (np.arange(len(seen)) + 0.5)
    by_sample = (np.interp(times, middles, x) for x in (np.unwrap(angles), variances))
    return _bearing(readings, *by_sample), bank.iron


def _smoothed(
    observations: _Observations, scatter: np.ndarray, seconds: float, iron: Belief | None
) -> tuple[_Filter, np.ndarray, np.ndarray]:
    """Rauch, Tung and Striebel's states [n, R, _SIZE], and covariances of the field."""
    usual = observations.is_seen & (scatter <= np.median(scatter[observations.is_seen]))
    bank, stages = _Filter(observations.at(int(usual.argmax())), seconds, iron), []
    for k, known in enumerate(scatter):
        observation, before = observations.at(k), (bank.states, bank.covariances)
        transition = bank.predict(observation)
        gain = np.linalg.solve(bank.covariances, transition @ before[1]).mT
        rest = before[1] - gain @ bank.covariances @ gain.mT
        stages.append((gain, before[0] - rot.apply(gain, bank.states), rest))
        bank.observe(observation, known)
    state, covariance = bank.states, bank.covariances
    states, covariances = [], []
    while stages:
        states.append(state)
        covariances.append(covariance[:, _FIELD, _FIELD].copy())
        gain, offset, rest = stages.pop()
        state, covariance = offset + rot.apply(gain, state), rest + gain @ covariance @ gain.mT
    return bank, np.array(states[::-1]), np.array(covariances[::-1])


class Live:
    """The bearing from the readings so far."""

    def __init__(self, rate: float, iron: Belief | None) -> None:
        self._length = blocks.block_length(rate)
        self._seconds, self._iron = self._length / rate, iron
        self._bank: _Filter | None = None
        self._block: list[Readings] = []
        self._n_wanted = 1  # The first sample is a block of its own.
        self._heading = np.array([0.0, np.inf])

    @property
    def iron(self) -> Belief | None:
        """The magnetometer's errors."""
        return self._iron if self._bank is None else self._bank.iron

    def push(self, readings: Readings) -> Bearing:
        """For the next readings."""
        headings, start = np.empty((len(readings.mag), 2)), 0
        while start < len(headings):
            stop = min(len(headings), start + self._n_wanted)
            headings[start:stop] = self._heading
            self._block.append(Readings(*(field[start:stop] for field in readings)))
            self._n_wanted -= stop - start
            if not self._n_wanted:
                self._update(_Observations.of(joined(self._block), self._length).at(0))
                self._block, self._n_wanted = [], self._length
                headings[stop - 1] = self._heading
            start = stop
        return _bearing(readings, *headings.T)

    def _update(self, observation: _Observations) -> None:
        if self._bank is None and observation.is_seen:
            self._bank = _Filter(observation, self._seconds, self._iron)
        if bank := self._bank:
            bank.predict(observation)
            bank.observe(observation)
            self._heading = np.array(_heading(bank.states, bank.covariances, bank.costs))
