"""What is estimated about a sensor, and how it moves on from one block to the next.

A sensor's state is a row of `LENGTH` numbers, whose parts start at the places below. A link's state
has a row for each of its S sensors, and its error is a vector of S × `WIDTH` numbers.
"""

import math

import numpy as np

from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels.algebra import (
    UNITS,
    UP,
    ZERO,
    Quaternion,
    Vector,
    combined,
    cross,
    dot,
    exp,
    inverse,
    log,
    multiply,
    plus,
    put,
    put_column,
    quaternion,
    rotate,
    times,
    vector,
)
from trax_ring.motion.tracking.kernels.blocks import GRAVITY
from trax_ring.motion.tracking.kernels.compiling import kernel, part

TURN = 0  # Only in errors: a small rotation in the world frame, in rad.
VELOCITY = 3  # m/s, world frame
POSITION = 6  # m, world frame
GYR_BIAS = 9  # rad/s
ACC_BIAS = 12  # m/s²
GAIN = 15  # the gyroscope's errors of scale and alignment, a 3 × 3 matrix column by column
LAG = 24  # s by which the accelerometer lags the gyroscope
ACC_GAIN = 25  # the share by which the accelerometer reads too much
DELAY = 26  # s by which the second sensor's samples lag the first's
ARM = 27  # m, from the sensor to the joint's centre
AXIS = 30  # the joint's dominant axis, a unit vector
WIDTH = 33
ORIENTATION = WIDTH  # The quaternion from body to world.
LENGTH = ORIENTATION + 4

MOVING = GYR_BIAS  # The parts before this follow the motion. The others are the calibration.


@part
def move(state: np.ndarray, error: np.ndarray, result: np.ndarray) -> None:
    """Writes a link's state, corrected by an error, to `result`, which may be the same array.

    The heading of the whole link is free, so its correction can be large. That part is applied as
    a true rotation, which keeps the sensors together.
    """
    heading = error[TURN + 2]
    common = exp(times(UP, heading))
    origin = vector(state[0], POSITION)
    shift = vector(error, POSITION)
    for sensor in range(len(state)):
        old, new, at = state[sensor], result[sensor], sensor * WIDTH
        velocity, place = vector(old, VELOCITY), plus(vector(old, POSITION), origin, -1.0)
        for i in range(VELOCITY, WIDTH):
            new[i] = old[i] + error[at + i]
        velocity = plus(vector(new, VELOCITY), cross(UP, velocity), -heading)
        place = plus(plus(place, cross(UP, place), -heading), vector(error, at + POSITION), 1.0)
        place = rotate(common, plus(place, shift, -1.0))
        put(new, VELOCITY, rotate(common, velocity))
        put(new, POSITION, plus(plus(origin, shift, 1.0), place, 1.0))
        turn = multiply(common, exp(plus(vector(error, at + TURN), UP, -heading)))
        put(new, ORIENTATION, multiply(turn, quaternion(old, ORIENTATION)))
        axis = vector(new, AXIS)
        put(new, AXIS, times(axis, 1 / math.sqrt(dot(axis, axis) + 1e-60)))


@part
def add_difference(state: np.ndarray, other: np.ndarray, error: np.ndarray) -> None:
    """Adds to `error` the error that moves `other` to `state`."""
    for sensor in range(len(state)):
        here, there = quaternion(state[sensor], ORIENTATION), quaternion(other[sensor], ORIENTATION)
        turn = log(multiply(here, inverse(there)))
        for i in range(WIDTH):
            error[sensor * WIDTH + i] += turn[i] if i < 3 else state[sensor, i] - other[sensor, i]


@part
def carry(old: np.ndarray, new: np.ndarray, error: np.ndarray, change: np.ndarray) -> None:
    """Adapts one sensor's error about an old state to a new one, before their difference is added.

    What is known tightly is the tilt in the sensor's own frame and the place of the joint's centre,
    so those are kept. Otherwise the same knowledge, linearised twice, would seem to fix the
    heading. `change` is as in `advance`.
    """
    before, after = quaternion(old, ORIENTATION), quaternion(new, ORIENTATION)
    shift = log(multiply(after, inverse(before)))
    heading = exp(times(UP, shift[2]))
    old_reach, new_reach = rotate(before, vector(old, ARM)), rotate(after, vector(new, ARM))
    change.fill(0.0)
    position, arm = vector(error, POSITION), plus(vector(old, ARM), vector(error, ARM), 1.0)
    for i in range(3):
        turned = rotate(heading, UNITS[i])
        by_turn = plus(cross(UNITS[i], old_reach), cross(turned, new_reach), -1.0)
        by_arm = plus(rotate(before, UNITS[i]), rotate(after, UNITS[i]), -1.0)
        put_column(change, TURN, TURN + i, plus(turned, UNITS[i], -1.0), 1.0)
        put_column(change, POSITION, TURN + i, by_turn, 1.0)
        put_column(change, POSITION, ARM + i, by_arm, 1.0)
        position = plus(plus(position, by_turn, error[TURN + i]), by_arm, arm[i])
    put(error, POSITION, plus(position, cross(shift, new_reach), 1.0))
    put(error, TURN, rotate(heading, vector(error, TURN)))


@part
def half_drift(state: np.ndarray, block: np.ndarray) -> Quaternion:
    """Half the rotation that undoes one gyroscope's errors during a block."""
    drift = times(combined(block, bl.MEAN_TURN, vector(state, GYR_BIAS)), block[bl.SECONDS])
    for i in range(9):
        drift = plus(drift, vector(block, bl.TURN_BY_GAIN + 3 * i), state[GAIN + i])
    return exp(times(drift, -0.5))


@part
def advance(state: np.ndarray, block: np.ndarray, result: np.ndarray, change: np.ndarray) -> None:
    """Takes one sensor to the block's end. A lost sensor stays as it is.

    `change` [MOVING, WIDTH] gets the derivative of the result by the state, less the identity.
    """
    for i in range(LENGTH):
        result[i] = state[i]
    change.fill(0.0)
    if not block[bl.SEEN]:
        return
    seconds, drift = block[bl.SECONDS], half_drift(state, block)
    frame = multiply(quaternion(state, ORIENTATION), drift)
    by_lag = rotate(frame, vector(block, bl.VELOCITY_BY_LAG))
    by_bias = rotate(frame, combined(block, bl.MEAN_TURN, vector(state, ACC_BIAS)))
    mended = plus(times(by_lag, state[LAG]), by_bias, -seconds)
    read_velocity = rotate(frame, vector(block, bl.VELOCITY))
    read_position = rotate(frame, vector(block, bl.POSITION))
    velocity = plus(mended, read_velocity, 1 - state[ACC_GAIN])
    position = plus(times(mended, seconds / 2), read_position, 1 - state[ACC_GAIN])
    coasting = plus(vector(state, VELOCITY), UP, -GRAVITY * seconds / 2)
    put(result, POSITION, plus(plus(vector(state, POSITION), position, 1.0), coasting, seconds))
    put(result, VELOCITY, plus(plus(coasting, velocity, 1.0), UP, -GRAVITY * seconds / 2))
    put(result, ORIENTATION, multiply(multiply(frame, drift), quaternion(block, bl.TURN)))

    for i in range(3):
        put_column(change, VELOCITY, TURN + i, cross(UNITS[i], velocity), 1.0)
        put_column(change, POSITION, TURN + i, cross(UNITS[i], position), 1.0)
        change[POSITION + i, VELOCITY + i] = seconds
        swept = times(rotate(frame, vector(block, bl.MEAN_TURN + 3 * i)), -seconds)
        _by_turning(change, GYR_BIAS + i, swept, velocity, position)
        put_column(change, VELOCITY, ACC_BIAS + i, swept, 1.0)
        put_column(change, POSITION, ACC_BIAS + i, swept, seconds / 2)
    for i in range(9):
        swept = times(rotate(frame, vector(block, bl.TURN_BY_GAIN + 3 * i)), -1.0)
        _by_turning(change, GAIN + i, swept, velocity, position)
    put_column(change, VELOCITY, LAG, by_lag, 1.0)
    put_column(change, POSITION, LAG, by_lag, seconds / 2)
    put_column(change, VELOCITY, ACC_GAIN, read_velocity, -1.0)
    put_column(change, POSITION, ACC_GAIN, read_position, -1.0)


@part
def _by_turning(
    change: np.ndarray, column: int, turn: Vector, velocity: Vector, position: Vector
) -> None:
    """Fills the column of what turns the sensor in the course of a block."""
    put_column(change, TURN, column, turn, 1.0)
    put_column(change, VELOCITY, column, cross(turn, velocity), 0.5)
    put_column(change, POSITION, column, cross(turn, position), 0.5)


@kernel
def predict(states: np.ndarray, blocks: np.ndarray, change: np.ndarray) -> None:
    """Fills states [n + 1, S, LENGTH] from the first on. `change` is workspace for `advance`."""
    for k in range(len(blocks)):
        for sensor in range(blocks.shape[1]):
            advance(states[k, sensor], blocks[k, sensor], states[k + 1, sensor], change)


@part
def _calibrated(state: np.ndarray, reading: np.ndarray, is_lost: bool) -> Vector:
    gyr = vector(reading, 3)
    gyr = plus(plus(gyr, vector(state, GYR_BIAS), -1.0), combined(state, GAIN, gyr), -1.0)
    return ZERO if is_lost else gyr


@kernel
def follow(
    states: np.ndarray,
    edges: np.ndarray,
    readings: np.ndarray,
    is_lost: np.ndarray,
    rate: float,
    latency: float,
    orientations: np.ndarray,
    speeds: np.ndarray,
) -> None:
    """Integrates the gyroscopes sample by sample, from each of n states to the next.

    Args:
      states: [n + 1, S, LENGTH]. With only n, the last block has no end to arrive at.
      edges: [n + 1], their sample numbers.
      readings: [T, S, 6].
      is_lost: [T, S].
      rate: Samples per second.
      latency: The seconds by which the samples are late.
      orientations: [T, S + 2, 4]. Gets each sensor's as its samples have it, and then at the true
        time the first sensor's, and the last one's seen from the first.
      speeds: [T, 2]. Gets the squared angular velocity of the first sensor, and between the two.
    """
    last = states.shape[1] - 1
    for k in range(len(edges) - 1):
        start, end = edges[k], edges[k + 1]
        for sensor in range(last + 1):
            state, missing = states[k, sensor], ZERO
            q, before = quaternion(state, ORIENTATION), ZERO
            for t in range(start, end + 1):
                gyr = _calibrated(state, readings[t, sensor], is_lost[t, sensor])
                if t > start:
                    q = bl.turned(q, before, gyr, 1 / rate)
                put(orientations[t, sensor], 0, q)
                before = gyr
            if k + 1 < len(states):
                missing = log(multiply(quaternion(states[k + 1, sensor], ORIENTATION), inverse(q)))
            for t in range(start + 1, end + 1):
                share = exp(times(missing, (t - start) / (end - start)))
                row = orientations[t, sensor]
                put(row, 0, multiply(share, quaternion(row, 0)))
        for t in range(start, end + 1):
            turning = _calibrated(states[k, 0], readings[t, 0], is_lost[t, 0])
            other = _calibrated(states[k, last], readings[t, last], is_lost[t, last])
            first = multiply(quaternion(orientations[t, 0], 0), exp(times(turning, latency)))
            late = exp(times(other, latency + states[k, last, DELAY]))
            second = multiply(quaternion(orientations[t, last], 0), late)
            relative = multiply(inverse(first), second)
            put(orientations[t, last + 1], 0, first)
            put(orientations[t, last + 2], 0, relative)
            bending = plus(rotate(relative, other), turning, -1.0)
            speeds[t, 0], speeds[t, 1] = dot(turning, turning), dot(bending, bending)
