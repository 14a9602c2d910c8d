"""What is estimated about two linked sensors, and how it moves on from one block to the next.

Errors are vectors of `SIZE` numbers, `WIDTH` for each sensor. An orientation's error is a small
rotation in the world frame.
"""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking._blocks import Block
from trax_ring.motion.tracking._samples import GRAVITY

TURN = slice(0, 3)  # rad; held in `State.orientation`, so its values stay zero
VELOCITY = slice(3, 6)  # m/s, world frame
POSITION = slice(6, 9)  # m, world frame
GYR_BIAS = slice(9, 12)  # rad/s
ACC_BIAS = slice(12, 15)  # m/s²
ARM = slice(15, 18)  # m, from the sensor to the joint's centre
AXIS = slice(18, 21)  # the joint's dominant axis, a unit vector
GAIN = slice(21, 30)  # the gyroscope's errors of scale and alignment, a 3 × 3 matrix
DELAY = slice(30, 31)  # s by which the second sensor's samples lag the first's
CALIBRATION = slice(GYR_BIAS.start, None)
WIDTH = 31
SIZE = 2 * WIDTH

# How far from zero each part is expected to be at the start, in its own unit.
_SPREAD = np.zeros((2, WIDTH))
_SPREAD[:, TURN] = 0.3, 0.3, 1e-3  # The first sensor's heading defines the world's.
_SPREAD[1, TURN] = 0.3, 0.3, 0.8
_SPREAD[:, VELOCITY] = 1.0
_SPREAD[:, POSITION] = 0.5
_SPREAD[:, GYR_BIAS] = 0.03
_SPREAD[:, ACC_BIAS] = 0.2
_SPREAD[:, ARM] = 0.2
_SPREAD[:, AXIS] = 1.0
_SPREAD[:, GAIN] = 0.01
_SPREAD[1, DELAY] = 0.005
INITIAL_VARIANCE = _SPREAD.ravel() ** 2

# How far each part wanders in a second, whatever the motion.
_WALK = np.zeros((2, WIDTH))
_WALK[:, TURN] = 1e-3
_WALK[:, VELOCITY] = 0.02
_WALK[:, GYR_BIAS] = 1e-4
_WALK[:, ACC_BIAS] = 2e-3
_WALK[:, ARM] = 1e-4
_WALK[1, DELAY] = 1e-4

# And what is added to that per unit of each cause.
_TURN_PER_SPEED = 0.003
_TURN_PER_BLINDNESS = 1.0
_TURN_PER_GAP = 1.0
_VELOCITY_PER_SHOCK = 0.08
_VELOCITY_PER_BLINDNESS = 4.0
_VELOCITY_PER_GAP = 5.0
_AXIS_PER_WOBBLE = 0.05


class State(NamedTuple):
    """Two sensors, with any leading axes for time or hypotheses."""

    orientation: np.ndarray  # [..., 2, 4], body to world
    values: np.ndarray  # [..., 2, WIDTH]

    def at(self, index: int | slice | tuple) -> "State":
        """The states at an index of the leading axes."""
        return State(self.orientation[index], self.values[index])

    def moved(self, error: np.ndarray) -> "State":
        """This state corrected by an error [..., SIZE]."""
        error = error.reshape(self.values.shape)
        values = self.values + error
        values[..., TURN] = 0
        values[..., AXIS] = rot.unit(values[..., AXIS])
        return State(rot.unit(rot.multiply(rot.exp(error[..., TURN]), self.orientation)), values)

    def minus(self, other: "State") -> np.ndarray:
        """The error [..., SIZE] that moves `other` here."""
        error = self.values - other.values
        error[..., TURN] = rot.log(rot.multiply(self.orientation, rot.inverse(other.orientation)))
        return error.reshape(*error.shape[:-2], SIZE)

    def calibrated(self, gyr: np.ndarray) -> np.ndarray:
        """Angular velocities [..., 2, 3] without the gyroscopes' errors."""
        gain = self.values[..., GAIN].reshape(*self.values.shape[:-1], 3, 3)
        return gyr - self.values[..., GYR_BIAS] - rot.apply(gain, gyr)


def half_drift(state: State, block: Block) -> np.ndarray:
    """Half the rotation [..., 2, 4] that undoes the gyroscopes' errors during a block."""
    by_bias = rot.apply(block.mean_turn, state.values[..., GYR_BIAS]) * block.seconds
    return rot.exp(-(by_bias + rot.apply(block.turn_by_gain, state.values[..., GAIN])) / 2)


def advance(state: State, block: Block) -> tuple[State, np.ndarray]:
    """The state at the block's end, and its derivative [..., SIZE, SIZE] by that at the start."""
    seconds, values = block.seconds, state.values.copy()
    drift = half_drift(state, block)
    orientation = rot.multiply(state.orientation, drift)
    frame = rot.matrix(orientation)
    swept = frame @ block.mean_turn * seconds[..., None]
    by_bias = rot.apply(swept, values[..., ACC_BIAS])
    velocity = rot.apply(frame, block.velocity) - by_bias
    position = rot.apply(frame, block.position) - by_bias * seconds / 2
    fall = GRAVITY * rot.UP * seconds
    values[..., POSITION] += position + (values[..., VELOCITY] - fall / 2) * seconds
    values[..., VELOCITY] += velocity - fall

    own = np.zeros((*values.shape, WIDTH))
    own[..., TURN, GYR_BIAS] = -swept
    own[..., TURN, GAIN] = -frame @ block.turn_by_gain
    for part, change in ((VELOCITY, velocity), (POSITION, position)):
        own[..., part, TURN] = -rot.skew(change)
        own[..., part, :] += own[..., part, TURN] @ own[..., TURN, :] / 2
    own[..., VELOCITY, ACC_BIAS] = -swept
    own[..., POSITION, ACC_BIAS] = -swept * seconds[..., None] / 2
    own[..., POSITION, VELOCITY] = np.eye(3) * seconds[..., None]
    own += np.eye(WIDTH)
    jacobian = np.zeros((*values.shape[:-2], SIZE, SIZE))
    jacobian[..., :WIDTH, :WIDTH] = own[..., 0, :, :]
    jacobian[..., WIDTH:, WIDTH:] = own[..., 1, :, :]
    return State(rot.multiply(orientation, rot.multiply(drift, block.turn)), values), jacobian


def process_variance(block: Block, gap: np.ndarray, wobble: np.ndarray) -> np.ndarray:
    """The variances [..., SIZE] that a block adds.

    Args:
      block: The block.
      gap: [...] in m², how far apart the two sensors have lately put the joint's centre. A gap
        shows that the integration has gone wrong, so it is trusted less until the gap closes.
      wobble: [...] in rad², how far apart they have lately put its axis.
    """
    gap, wobble = gap[..., None, None], wobble[..., None, None]
    variance = _WALK**2 + np.zeros_like(gap)
    variance[..., TURN] += (
        (_TURN_PER_SPEED * rot.length(block.mean_gyr)) ** 2
        + (_TURN_PER_BLINDNESS * block.blind) ** 2
        + _TURN_PER_GAP**2 * gap
    )
    variance[..., VELOCITY] += (
        (_VELOCITY_PER_SHOCK * block.shock) ** 2
        + (_VELOCITY_PER_BLINDNESS * block.blind) ** 2
        + _VELOCITY_PER_GAP**2 * gap
    )
    variance[..., POSITION] = variance[..., VELOCITY] * block.seconds**2 / 12
    variance[..., AXIS] = _AXIS_PER_WOBBLE**2 * wobble
    return (variance * block.seconds).reshape(*variance.shape[:-2], SIZE)


def angle_variances(covariance: np.ndarray) -> np.ndarray:
    """Mean squared angles [..., 2] in rad²: of the first sensor's tilt, and between the two."""
    first, second = TURN, slice(WIDTH, WIDTH + 3)
    across = covariance[..., first, first] + covariance[..., second, second]
    across = np.trace(across - 2 * covariance[..., first, second], axis1=-2, axis2=-1)
    return np.stack([covariance[..., 0, 0] + covariance[..., 1, 1], across], -1).clip(0)
