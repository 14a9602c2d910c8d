"""What is known about two linked sensors besides their readings.

Each constraint is a 3-vector that should be near zero. None is switched on by the kind of joint or
motion: its variance is the mean square that it really has at about that time, so a constraint that
the data contradict loses its say, and one that holds becomes tight.
"""

import numpy as np

from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking import _state as st
from trax_ring.motion.tracking._blocks import Block
from trax_ring.motion.tracking._skeleton import Link

CALM = slice(0, 2)  # Each sensor's velocity stays bounded: this finds the vertical.
STILL = slice(2, 4)  # Each gyroscope, when at rest, reads its bias.
CENTRE = 4  # Both sensors agree on where the joint's centre is.
HINGE = 5  # They agree on where its axis points.
PARALLEL = 6  # The axis has the same coordinates in both.
GIVEN = 7  # It is the one that the user gave.
NETWORK = 8  # The relative rotation is the network's.
COUNT = 9

# For each: the least error believed, the error expected at first, and for how long in s one lasts.
_FLOOR, _AT_FIRST, _LASTS = np.array(
    [
        *[(0.5, 0.0, 0.5)] * 2,  # m/s
        *[(0.002, 0.03, 0.5)] * 2,  # rad/s
        (0.002, 0.01, 0.2),  # m
        (0.01, 0.2, 1.0),  # rad, as are the rest
        (0.05, 0.5, 30.0),
        (0.03, 0.0, 30.0),
        (0.05, 0.3, 5.0),
    ]
).T
INITIAL_SCATTER = _AT_FIRST**2

_OWN_SHARE = 0.2  # A block's own error counts this much in its variance, which tames outliers.
_REST_SPEED = 0.015  # rad/s beyond its bias, at which a gyroscope no longer counts as at rest
_FULL_SPEED = 0.3  # rad/s, above which each second brings fresh evidence about the joint

_EYE = np.eye(3)


def residuals(state: st.State, block: Block, link: Link) -> tuple[np.ndarray, np.ndarray]:
    """The constraints' means [..., COUNT, 3] over a block, and derivatives [..., 3 COUNT, SIZE].

    `state` is that at the block's start. What does not apply to the link is zero.
    """
    values, seconds = state.values, block.seconds
    errors = np.zeros((*values.shape[:-2], COUNT, 3))
    jacobian = np.zeros((*errors.shape, 2, st.WIDTH))

    def differ(row: int, terms: np.ndarray, *derivatives: tuple[slice, np.ndarray]) -> None:
        """Sets a row to the first sensor's term less the second's."""
        errors[..., row, :] = terms[..., 0, :] - terms[..., 1, :]
        for part, derivative in derivatives:
            jacobian[..., row, :, 0, part] = derivative[..., 0, :, :]
            jacobian[..., row, :, 1, part] = -derivative[..., 1, :, :]

    errors[..., CALM, :] = values[..., st.VELOCITY]
    errors[..., STILL, :] = values[..., st.GYR_BIAS] - block.mean_gyr
    for sensor in range(2):
        jacobian[..., CALM.start + sensor, :, sensor, st.VELOCITY] = _EYE
        jacobian[..., STILL.start + sensor, :, sensor, st.GYR_BIAS] = _EYE

    eyes = np.stack([_EYE, _EYE])
    if len(link.path) > 1:
        first, second = state.orientation[..., 0, :], state.orientation[..., 1, :]
        disagreement = rot.multiply(rot.multiply(first, block.network), rot.inverse(second))
        errors[..., NETWORK, :] = rot.log(disagreement)
        jacobian[..., NETWORK, :, :, st.TURN] = np.stack([_EYE, -_EYE], 1)

    if link.is_joint:
        frame = rot.matrix(rot.multiply(state.orientation, st.half_drift(state, block)))
        mean_frame = frame @ block.mean_turn
        frame_rate = frame @ (rot.matrix(block.turn) - _EYE) / seconds[..., None]
        delay = values[..., st.DELAY]
        carrier = mean_frame + frame_rate * delay[..., None]

        arm, velocity = values[..., st.ARM], values[..., st.VELOCITY]
        speeding = rot.apply(frame, block.position) / seconds - st.GRAVITY * rot.UP * seconds / 2
        centre_velocity = velocity + speeding + rot.apply(frame_rate, arm)
        by_acc_bias = -mean_frame * seconds[..., None] ** 2 / 6
        reach = rot.apply(frame, block.mean_position) + rot.apply(mean_frame, arm)
        reach += rot.apply(by_acc_bias, values[..., st.ACC_BIAS])
        differ(
            CENTRE,
            values[..., st.POSITION] + velocity * seconds / 2 + reach + centre_velocity * delay,
            (st.TURN, -rot.skew(reach)),
            (st.VELOCITY, eyes * (seconds / 2 + delay)[..., None]),
            (st.POSITION, eyes),
            (st.ACC_BIAS, by_acc_bias),
            (st.ARM, carrier),
            (st.DELAY, centre_velocity[..., None]),
        )

        axes = values[..., st.AXIS]
        tangent = _EYE - axes[..., :, None] * axes[..., None, :]
        pointing = rot.apply(carrier, axes)
        # One direction for both, lest a turn of the whole pair seem to change their distance.
        midway = (pointing + pointing[..., ::-1, :]) / 2
        differ(
            HINGE,
            pointing,
            (st.TURN, -rot.skew(midway)),
            (st.AXIS, carrier @ tangent),
            (st.DELAY, frame_rate @ axes[..., None]),
        )
        differ(PARALLEL, axes, (st.AXIS, tangent))
        if link.axes.any():
            errors[..., GIVEN, :] = axes[..., 1, :] - link.axes[0]
            jacobian[..., GIVEN, :, 1, st.AXIS] = tangent[..., 1, :, :]
    return errors, jacobian.reshape(*errors.shape[:-2], 3 * COUNT, st.SIZE)


def squares(errors: np.ndarray) -> np.ndarray:
    """Each constraint's mean square [..., COUNT]; its average over some seconds is the scatter."""
    result = (errors * errors).mean(-1)
    # Capped, so that a rest is recognised soon after however fast a motion.
    result[..., STILL] = np.minimum(result[..., STILL], (3 * _REST_SPEED) ** 2)
    return result


def activity(block: Block) -> np.ndarray:
    """[...], from almost 0 at rest to 1 in brisk motion."""
    speed = (block.mean_gyr**2).sum((-2, -1)) + 1e-4
    return speed / (speed + _FULL_SPEED**2)


def evidence(block: Block) -> np.ndarray:
    """How much of an independent observation of each constraint [..., COUNT] a block is."""
    shares = np.minimum(1, block.seconds[..., 0] / (2 * _LASTS))
    shares[..., STILL] *= (1 - block.blind[..., 0]) ** 8 + 1e-9
    # A joint at rest repeats the same error, and says nothing new about axes or the network.
    shares[..., HINGE:] *= activity(block)[..., None]
    return shares


def variances(own: np.ndarray, scatter: np.ndarray, block: Block) -> np.ndarray:
    """The variances [..., 3 COUNT] of a block's residuals, from its squares and the scatter."""
    level = scatter + _OWN_SHARE * (own - scatter)
    result = (_FLOOR**2 + level) / evidence(block)
    result[..., STILL] *= 1 + (level[..., STILL] / _REST_SPEED**2) ** 4
    return np.repeat(result, 3, axis=-1)


def misfit(own: np.ndarray, excused: np.ndarray, block: Block) -> np.ndarray:
    """The joint's negative log-likelihood [...] in a block, each variance being fitted to it.

    `own` are the block's squares, of which `excused` [COUNT] are due to the state's own errors.
    """
    return 1.5 * (evidence(block) * np.log1p(own / (_FLOOR**2 + excused)))[..., CENTRE:].sum(-1)
