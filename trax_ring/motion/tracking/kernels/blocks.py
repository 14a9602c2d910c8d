"""Pre-integrates samples into blocks, the estimator's unit of time.

A block's samples are integrated once, in the frame that the sensor had at the block's start, so
the result holds whatever the orientation turns out to be (pre-integration). A sensor's block is a
row of `LENGTH` numbers, whose parts start at the places below. Matrices lie column by column.
"""

import math

import numpy as np

from trax_ring.motion.tracking.kernels.algebra import (
    IDENTITY,
    UNITS,
    ZERO,
    Quaternion,
    Vector,
    cross,
    dot,
    exp,
    multiply,
    plus,
    put,
    rotate,
    times,
    vector,
)
from trax_ring.motion.tracking.kernels.compiling import kernel, part

TURN = 0  # The quaternion from the frame at the end to the frame at the start.
MEAN_TURN = 4  # The mean of that rotation's matrix during the block,
TURN_BY_GAIN = 13  # and its derivative [3, 9] by the gyroscope's gain matrix.
VELOCITY = 40  # The specific force integrated once,
POSITION = 43  # and twice;
MEAN_POSITION = 46  # the mean of the double integral during the block;
VELOCITY_BY_LAG = 49  # and the single one's derivative by the accelerometer's lag.
MEAN_ACC = 52
MEAN_GYR = 55
SHOCK = 58  # The squared part of the force that is too quick for the rate, times the interval.
RATTLE = 59  # (rad/s)², how far the angular velocity is from changing steadily
ACC_ERROR = 60  # The means of `Samples.error_scale`.
GYR_ERROR = 61
SEEN = 62  # 0 if the sensor is lost at any time in the block, else 1
SECONDS = 63
QUIET_FORCE = 64  # The mean specific force, each sample weighted by its precision as a vertical,
QUIETNESS = 67  # and the mean of those weights, in 1/rad².
NETWORK = 68  # The network's second-to-first quaternion, carried to the block's start,
TRUST = 72  # and how far it counts. Both are left to the caller, in the first sensor's row.
LENGTH = 73

GRAVITY = 9.81

# How far motion may lean the specific force from the vertical.
_LEAN_AT_REST = 0.01  # rad
_LEAN_PER_SPEED = 0.2  # rad for each rad/s
_TRAVEL_SPEED = 5.0  # m/s, at which a turn about the vertical may be a bend in the way
_LARGEST_GAIN = 0.05  # A force's size that differs from gravity by a greater share is motion.
_QUIET_SECONDS = 0.04  # A sample is only as quiet as those this long before and after it.


@part
def turned(q: Quaternion, before: Vector, after: Vector, interval: float) -> Quaternion:
    """`q` after an interval in which the angular velocity changes steadily."""
    coning = times(cross(before, after), interval**2 / 12)
    return multiply(q, exp(plus(coning, plus(before, after, 1.0), interval / 2)))


@kernel
def preintegrate(
    readings: np.ndarray,
    error_scale: np.ndarray,
    is_lost: np.ndarray,
    edges: np.ndarray,
    rate: float,
    blocks: np.ndarray,
) -> None:
    """Fills zeros [n, S, LENGTH] from the `Samples` of S sensors and n + 1 sample numbers.

    Each block's last sample is also the next one's first.
    """
    for k in range(len(blocks)):
        for sensor in range(blocks.shape[1]):
            block, first, last = blocks[k, sensor], edges[k], edges[k + 1]
            _integrate(readings, sensor, first, last, 1 / rate, block)
            block[SEEN] = 1.0
            for t in range(first, last + 1):
                block[SEEN] *= 0.0 if is_lost[t, sensor] else 1.0
                for i in range(2):
                    block[ACC_ERROR + i] += _weight(t, first, last) * error_scale[t, sensor, i]


@part
def _weight(t: int, first: int, last: int) -> float:
    """A sample's share in a mean by the trapezoid rule."""
    return (1.0 if first < t < last else 0.5) / (last - first)


@part
def _lean_variance(reading: np.ndarray) -> float:
    """In rad², how far one sample's specific force may be from the vertical."""
    acc, gyr = times(vector(reading, 0), 1 / GRAVITY), vector(reading, 3)
    excess = max(0.0, abs(math.sqrt(dot(acc, acc)) - 1) - _LARGEST_GAIN)
    centripetal = _TRAVEL_SPEED * dot(gyr, acc) / GRAVITY
    return _LEAN_AT_REST**2 + _LEAN_PER_SPEED**2 * dot(gyr, gyr) + centripetal**2 + excess**2


@part
def _accumulate(block: np.ndarray, at: int, v: Vector, factor: float) -> None:
    for i in range(3):
        block[at + i] += factor * v[i]


@part
def _integrate(
    readings: np.ndarray, sensor: int, first: int, last: int, interval: float, block: np.ndarray
) -> None:
    seconds = (last - first) * interval
    q, velocity, position, trend = IDENTITY, ZERO, ZERO, ZERO
    forces = ZERO, ZERO, ZERO, ZERO  # The latest first.
    ramp_square, reach = 0.0, math.ceil(_QUIET_SECONDS / interval)
    for t in range(first, last + 1):
        weight = _weight(t, first, last)
        acc, gyr = vector(readings[t, sensor], 0), vector(readings[t, sensor], 3)
        if t > first:
            q = turned(q, vector(readings[t - 1, sensor], 3), gyr, interval)
        force = rotate(q, acc)
        if t > first:
            change = times(plus(force, forces[0], 1.0), interval / 2)
            position = plus(position, plus(velocity, change, 0.5), interval)
            velocity = plus(velocity, change, 1.0)
        if t > first + 3:
            curvature = times(plus(plus(force, forces[3], 1.0), forces[1], -2.0), 0.25)
            block[SHOCK] += dot(curvature, curvature) * interval / (last - first - 3)
        forces = force, forces[0], forces[1], forces[2]

        for i in range(3):
            column = rotate(q, UNITS[i])
            _accumulate(block, MEAN_TURN + 3 * i, column, weight)
            for j in range(3):
                _accumulate(block, TURN_BY_GAIN + 9 * j + 3 * i, column, weight * seconds * gyr[j])
        _accumulate(block, MEAN_POSITION, position, weight)
        _accumulate(block, VELOCITY_BY_LAG, rotate(q, cross(acc, gyr)), weight * seconds)
        _accumulate(block, MEAN_ACC, acc, weight)
        _accumulate(block, MEAN_GYR, gyr, weight)
        variance = 0.0
        for near in (max(first, t - reach), t, min(last, t + reach)):
            variance += _lean_variance(readings[near, sensor]) / 3
        _accumulate(block, QUIET_FORCE, force, weight / variance)
        block[QUIETNESS] += weight / variance
        ramp = t - (first + last) / 2
        trend = plus(trend, gyr, weight * ramp)
        ramp_square += weight * ramp**2
        block[RATTLE] += weight * dot(gyr, gyr)

    mean = vector(block, MEAN_GYR)
    block[RATTLE] = abs(block[RATTLE] - dot(mean, mean) - dot(trend, trend) / ramp_square)
    put(block, QUIET_FORCE, times(vector(block, QUIET_FORCE), 1 / block[QUIETNESS]))
    put(block, TURN, q)
    put(block, VELOCITY, velocity)
    put(block, POSITION, position)
    block[SECONDS] = seconds
