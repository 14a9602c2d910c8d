"""What is known about a link besides its readings: vectors that should be near zero."""

import math

import numpy as np

from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels import state as st
from trax_ring.motion.tracking.kernels.algebra import (
    UNITS,
    UP,
    ZERO,
    Vector,
    combined,
    cross,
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
from trax_ring.motion.tracking.kernels.compiling import kernel, part

CALM = 0  # and 1. Each sensor's velocity stays bounded: this finds the vertical.
STILL = 2  # and 3. Each gyroscope, when at rest, reads its bias.
LEVEL = 4  # and 5. Each sensor's specific force, when quiet, points up.
CENTRE = 6  # Both sensors agree on where the joint's centre is.
HINGE = 7  # They agree on where its axis points.
NETWORK = 8  # The relative rotation is the network's.
COUNT = 9


@part
def linearise(state: np.ndarray, block: np.ndarray, rows: np.ndarray) -> Vector:
    """Fills [3 COUNT, S WIDTH + 1] with derivatives by the error, and last the values themselves.

    The values are means over a block, and `state` is that at its start. `rows` was made as zeros.
    It returns where the joint's centre is.
    """
    value = rows.shape[1] - 1
    for sensor in range(len(state)):
        at, calm, still = sensor * st.WIDTH, 3 * (CALM + sensor), 3 * (STILL + sensor)
        for i in range(3):
            rows[calm + i, value] = state[sensor, st.VELOCITY + i]
            rows[still + i, value] = state[sensor, st.GYR_BIAS + i] - block[sensor, bl.MEAN_GYR + i]
            rows[calm + i, at + st.VELOCITY + i] = rows[still + i, at + st.GYR_BIAS + i] = 1.0
        _level(state[sensor], block[sensor], rows, 3 * (LEVEL + sensor), at)
    if len(state) == 1:
        return ZERO

    centre, pointing = _joint(state[0], block[0], rows, 0, 1.0)
    other_centre, other_pointing = _joint(state[1], block[1], rows, st.WIDTH, -1.0)
    put_column(rows, 3 * CENTRE, value, plus(centre, other_centre, -1.0), 1.0)
    put_column(rows, 3 * HINGE, value, plus(pointing, other_pointing, -1.0), 1.0)
    predicted = multiply(quaternion(state[0], st.ORIENTATION), quaternion(block[0], bl.NETWORK))
    disagreement = multiply(predicted, inverse(quaternion(state[1], st.ORIENTATION)))
    put_column(rows, 3 * NETWORK, value, log(disagreement), 1.0)
    for i in range(3):
        # One direction for both, lest a turn of the whole pair seem to change their distance.
        midway = cross(UNITS[i], plus(pointing, other_pointing, 1.0))
        for sensor in range(2):
            column, sign = sensor * st.WIDTH + st.TURN + i, 1.0 - 2 * sensor
            put_column(rows, 3 * HINGE, column, midway, sign / 2)
            rows[3 * NETWORK + i, column] = sign
    return times(plus(centre, other_centre, 1.0), 0.5)


@part
def lean(state: np.ndarray, block: np.ndarray) -> Vector:
    """The rotation vector from the vertical to one sensor's quiet force, in the world frame.

    As an angle it is linear in the error of the tilt, up to half a turn.
    """
    bias = combined(block, bl.MEAN_TURN, vector(state, st.ACC_BIAS))
    force = plus(vector(block, bl.QUIET_FORCE), bias, -1.0)
    x, y, z = rotate(quaternion(state, st.ORIENTATION), force)
    sideways = math.sqrt(x * x + y * y) + 1e-30
    return times((-y, x, 0.0), math.atan2(sideways, z) / sideways)


@part
def _level(state: np.ndarray, block: np.ndarray, rows: np.ndarray, row: int, at: int) -> None:
    """Fills in one sensor's `lean`, and its derivatives where it is small."""
    put_column(rows, row, rows.shape[1] - 1, lean(state, block), 1.0)
    rows[row, at + st.TURN] = rows[row + 1, at + st.TURN + 1] = 1.0
    for i in range(3):
        mean = rotate(quaternion(state, st.ORIENTATION), vector(block, bl.MEAN_TURN + 3 * i))
        put_column(rows, row, at + st.ACC_BIAS + i, cross(mean, UP), 1 / st.GRAVITY)


@part
def _joint(
    state: np.ndarray, block: np.ndarray, rows: np.ndarray, at: int, sign: float
) -> tuple[Vector, Vector]:
    """Where one sensor puts the joint's centre and axis. It fills in their derivatives."""
    seconds, delay = block[bl.SECONDS], state[st.DELAY]
    frame = multiply(quaternion(state, st.ORIENTATION), st.half_drift(state, block))
    turn = quaternion(block, bl.TURN)
    end = multiply(frame, turn)
    arm, axis, velocity = vector(state, st.ARM), vector(state, st.AXIS), vector(state, st.VELOCITY)

    swing = times(plus(rotate(end, axis), rotate(frame, axis), -1.0), 1 / seconds)
    pointing = plus(rotate(frame, combined(block, bl.MEAN_TURN, axis)), swing, delay)
    scale = 1 - state[st.ACC_GAIN]
    moved = plus(plus(rotate(turn, arm), arm, -1.0), vector(block, bl.POSITION), scale)
    speed = plus(plus(velocity, UP, -st.GRAVITY * seconds / 2), rotate(frame, moved), 1 / seconds)
    lever = plus(arm, vector(state, st.ACC_BIAS), -(seconds**2) / 6)
    read = rotate(frame, vector(block, bl.MEAN_POSITION))
    reach = plus(rotate(frame, combined(block, bl.MEAN_TURN, lever)), read, scale)
    centre = plus(plus(vector(state, st.POSITION), velocity, seconds / 2), reach, 1.0)

    for i in range(3):
        mean = rotate(frame, vector(block, bl.MEAN_TURN + 3 * i))
        turning = plus(rotate(end, UNITS[i]), rotate(frame, UNITS[i]), -1.0)
        carrier = plus(mean, turning, delay / seconds)
        put_column(rows, 3 * CENTRE, at + st.TURN + i, cross(UNITS[i], reach), sign)
        put_column(rows, 3 * CENTRE, at + st.VELOCITY + i, UNITS[i], sign * (seconds / 2 + delay))
        put_column(rows, 3 * CENTRE, at + st.POSITION + i, UNITS[i], sign)
        put_column(rows, 3 * CENTRE, at + st.ACC_BIAS + i, mean, -sign * seconds**2 / 6)
        put_column(rows, 3 * CENTRE, at + st.ARM + i, carrier, sign)
        put_column(rows, 3 * HINGE, at + st.AXIS + i, plus(carrier, pointing, -axis[i]), sign)
    put_column(rows, 3 * CENTRE, at + st.ACC_GAIN, read, -sign)
    put_column(rows, 3 * CENTRE, at + st.DELAY, speed, sign)
    put_column(rows, 3 * HINGE, at + st.DELAY, swing, sign)
    return plus(centre, speed, delay), pointing


@kernel
def locate(states: np.ndarray, blocks: np.ndarray, rows: np.ndarray, centres: np.ndarray) -> None:
    """Fills in the joint's centre [n, 3] in each block. `rows` is workspace for `linearise`."""
    for k in range(len(blocks)):
        put(centres[k], 0, linearise(states[k], blocks[k], rows))


@kernel
def accumulate_fading(values: np.ndarray, kept: np.ndarray, sums: np.ndarray) -> None:
    """Given the first of the sums [n + 1, D], makes each next: `kept` of it, plus `values`."""
    for k in range(len(values)):
        for i in range(values.shape[1]):
            sums[k + 1, i] = kept[k, i] * sums[k, i] + values[k, i]
