"""How far the sensors and the constraints are trusted.

No constraint is switched on by the kind of joint or motion. Its variance is the mean square that it
really has at about that time, its *scatter*, so one that the data contradict loses its say, and one
that holds becomes tight. Gravity is the exception: where a quiet sensor contradicts it, the
integration loses its say instead.
"""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels import constraints as cs
from trax_ring.motion.tracking.kernels import state as st

# For each part of the state: where it starts and its size, how far from the first guess it is
# expected to be, and how far it wanders in a second whatever the motion. They suit consumer MEMS.
_PARTS = [
    (st.TURN, 3, 0.3, 7e-4),
    (st.VELOCITY, 3, 1.0, 0.01),
    (st.POSITION, 3, 0.5, 0.0),
    (st.GYR_BIAS, 3, 0.03, 2e-4),
    (st.ACC_BIAS, 3, 0.1, 2e-3),
    (st.GAIN, 9, 0.01, 0.0),
    (st.LAG, 1, 0.003, 0.0),
    (st.ACC_GAIN, 1, 0.02, 0.0),
    (st.DELAY, 1, 0.005, 1e-4),
    (st.ARM, 3, 0.2, 1e-4),
    (st.AXIS, 3, 1.0, 0.0),
]
SPREAD, _WALK = np.repeat([row[2:] for row in _PARTS], [row[1] for row in _PARTS], 0).T

# What is added to that wandering per unit of each cause.
_TURN_PER_SPEED = 0.003
_TURN_PER_GAP = 1.0
_VELOCITY_PER_SHOCK = 0.85
_VELOCITY_PER_GAP = 5.0
_TURN_PER_SLIP = 4.0
_VELOCITY_PER_SLIP = 3.0
_AXIS_PER_WOBBLE = 0.05
_RUNAWAY = 3.0  # m/s in each direction, past which a velocity is forgotten ever faster

# For each constraint: the least error believed, and that expected at first; for how many seconds an
# error lasts, and over how many the scatter is measured.
_FLOOR, _AT_FIRST, _LASTS, _MEMORY = np.array(
    [
        *[(0.5, 0.5, 1.0, 3.0)] * 2,  # CALM, m/s
        *[(0.002, 0.0, 0.5, 3.0)] * 2,  # STILL, rad/s
        *[(0.015, 0.0, 1.0, 3.0)] * 2,  # LEVEL, rad
        (0.002, 0.01, 0.2, 3.0),  # CENTRE, m
        (0.01, 0.1, 1.0, 6.0),  # HINGE, rad
        (0.05, 0.3, 5.0, 3.0),  # NETWORK, rad
    ]
).T

_OWN_SHARE = 0.2  # A block's own error counts this much in its variance, which tames outliers.
_FULL_SPEED = 0.2  # rad/s, above which each second brings fresh evidence about the joint
LARGEST_WOBBLE = 0.1  # rad in each direction; a joint whose axis moves more is no hinge
_ANY_WOBBLE = 0.25  # rad; past this, a steadier axis does not make a solution likelier

# A sensor rests if its angular velocity varies by less than so many rad/s over so many blocks, and
# is small enough to be a bias.
_REST_SPEED, _REST_BLOCKS, _LARGEST_BIAS = 0.01, 5, 0.06

_LARGEST_LEAN = 0.15  # rad; a force that may lean further is not worth taking as a vertical

_IDLE = 0.04  # m/s²; a joint's centre that seems to accelerate by less may be standing still


def first_memory(n_blocks: float) -> np.ndarray:
    """The sums [2 COUNT] of squares and of their weights, if the first guess counts as n blocks."""
    return n_blocks * np.concatenate([_AT_FIRST**2, np.ones(cs.COUNT)])


class Weights(NamedTuple):
    """The noise of n blocks, given a path through them."""

    noise: np.ndarray  # [n, COUNT], the constraints' variances; infinite where one does not apply
    walk: np.ndarray  # [n, S WIDTH], the variances that each block adds to the error
    idle: np.ndarray  # [n, 3], as in `kalman.forward`
    costs: np.ndarray  # [n], the negative log-likelihood that is due to the noise's size
    scatter: np.ndarray  # [n, COUNT]
    memory: np.ndarray  # [n + 1, 2 COUNT], what the scatter takes from the blocks before each


class Evidence:
    """What blocks [n, S, LENGTH] say about their own noise, whatever the path through them."""

    def __init__(self, blocks: np.ndarray, is_joint: bool) -> None:
        n_sensors = blocks.shape[1]
        self._seconds = blocks[:, :1, bl.SECONDS]
        seen, error_scale = blocks[..., bl.SEEN], blocks[..., bl.ACC_ERROR : bl.GYR_ERROR + 1]
        self._gyr = gyr = blocks[..., bl.MEAN_GYR : bl.MEAN_GYR + 3]
        speed = np.vecdot(gyr, gyr)

        # A joint at rest repeats the same error, and says nothing new about axes or the network.
        moving, both = activity(blocks), seen.prod(1)
        self._freshness = np.zeros((len(blocks), cs.COUNT))
        self._freshness[:, cs.CALM : cs.CALM + n_sensors] = seen
        self._lean = 1 / blocks[..., bl.QUIETNESS]
        self._freshness[:, cs.LEVEL : cs.LEVEL + n_sensors] = seen * (self._lean < _LARGEST_LEAN**2)
        self._freshness[:, cs.CENTRE] = both * is_joint
        self._freshness[:, cs.HINGE] = both * is_joint * moving
        self._freshness[:, cs.NETWORK] = both * blocks[:, 0, bl.TRUST] * moving
        self._kept = np.exp(-self._freshness * self._seconds / _MEMORY)

        # How much of an independent observation each block is.
        self._motion_energy = motion_energy = _motion_energy(blocks)
        rests = seen / (1 + (motion_energy / _REST_SPEED**2) ** 4 + (speed / _LARGEST_BIAS**2) ** 8)
        shares = self._freshness.copy()
        shares[:, cs.STILL : cs.STILL + n_sensors] = rests * (rests > 1e-3)
        self._shares = shares * np.minimum(1, self._seconds / (2 * _LASTS))

        self._walk = np.full((len(blocks), n_sensors, st.WIDTH), _WALK**2)
        error_density = error_scale**2 * self._seconds[..., None]
        turn = _TURN_PER_SPEED**2 * speed + error_density[..., 1]
        velocity = _VELOCITY_PER_SHOCK**2 * blocks[..., bl.SHOCK] + error_density[..., 0]
        # An error in the turn carries gravity into the velocity before the block is over.
        velocity += error_density[..., 1] * (st.GRAVITY * self._seconds / 2) ** 2
        self._walk[..., st.TURN : st.TURN + 3] += turn[..., None]
        self._walk[..., st.VELOCITY : st.VELOCITY + 3] += velocity[..., None]
        self._blur = np.zeros(shares.shape)  # And it spoils the block's own means.
        self._blur[:, cs.HINGE] = (error_density[..., 1] * self._seconds).sum(1) / 4
        self._blur[:, cs.CENTRE] = self._blur[:, cs.HINGE] * SPREAD[st.ARM] ** 2

    def weights(
        self,
        states: np.ndarray,
        centres: np.ndarray,
        slips: np.ndarray,
        fitted: np.ndarray,
        memory: np.ndarray,
    ) -> Weights:
        """The noise for a path.

        Args:
          states: [n + 1, S, LENGTH], the path.
          centres: [n, 3], where it puts the joint's centre.
          slips: [n, S], as in `slips.detect`.
          fitted: The constraints' mean squares [m, COUNT] in the first m blocks. The rest of the
            path is only dead reckoning, whose errors say nothing.
          memory: A row of `Weights.memory`, for the first block.
        """
        n_fitted, squares = len(fitted), np.zeros(self._shares.shape)
        squares[:n_fitted] = fitted
        counts = self._freshness / (1 + self._blur / _FLOOR**2)
        counts[n_fitted:] = 0
        values = np.concatenate([counts * squares, counts], 1)
        kept = np.concatenate([np.where(counts > 0, self._kept, 1.0)] * 2, 1)
        before = _fading_sums(values, kept, memory)
        after = _fading_sums(values[::-1].copy(), kept[::-1].copy(), 0 * memory)
        sums = before[:-1] + after[:0:-1]
        scatter = sums[:, : cs.COUNT] / sums[:, cs.COUNT :]

        level = scatter.copy()
        level[:n_fitted] += _OWN_SHARE * (squares - scatter)[:n_fitted]
        unexplained = states[:-1, :, st.GYR_BIAS : st.GYR_BIAS + 3] - self._gyr
        unexplained = np.vecdot(unexplained, unexplained) / 3
        level[:, cs.STILL : cs.STILL + states.shape[1]] = self._motion_energy + unexplained
        level[:, cs.LEVEL : cs.LEVEL + states.shape[1]] += self._lean
        level += _FLOOR**2 + self._blur
        # The axis of a joint that is no hinge says nothing, however well it can be made to fit.
        looseness = 1 + level[:, cs.HINGE] / LARGEST_WOBBLE**2
        noise = np.divide(level, self._shares, np.full(level.shape, np.inf), where=self._shares > 0)
        noise[:, cs.HINGE] *= looseness
        level[:, cs.HINGE] /= 1 + level[:, cs.HINGE] / _ANY_WOBBLE**2
        # The filter has paid in full for the centre's freedom, so its noise counts in full too.
        counted = self._shares.copy()
        counted[:, cs.CENTRE] = self._freshness[:, cs.CENTRE]
        counted[:, cs.LEVEL : cs.CENTRE] *= 2 / 3  # A lean has only two directions.
        costs = 1.5 * np.vecdot(counted, np.log(level / _FLOOR**2))

        # A gap between the two sensors' centres shows that the integration has gone wrong, so it
        # is trusted less until the gap closes. So do a slip, and a velocity that has run away.
        gap = (scatter[:, cs.CENTRE] * (self._shares[:, cs.CENTRE] > 0))[:, None, None]
        slip = slips[..., None]
        runaway = scatter[:, cs.CALM : cs.CALM + states.shape[1], None] / _RUNAWAY**2
        walk = self._walk.copy()
        walk[..., st.TURN : st.TURN + 3] += _TURN_PER_GAP**2 * gap
        walk[..., st.TURN : st.TURN + 2] += _TURN_PER_SLIP**2 * slip  # It shows only in the tilt.
        velocity = walk[..., st.VELOCITY : st.VELOCITY + 3]
        velocity += _VELOCITY_PER_GAP**2 * gap + _VELOCITY_PER_SLIP**2 * slip + runaway**2
        walk[..., st.POSITION : st.POSITION + 3] = velocity * self._seconds[..., None] ** 2 / 12
        wobble = scatter[:, cs.HINGE] * self._freshness[:, cs.HINGE]
        walk[..., st.AXIS : st.AXIS + 3] = _AXIS_PER_WOBBLE**2 * wobble[:, None, None]
        walk = walk.reshape(len(walk), -1) * self._seconds
        return Weights(noise, walk, self._idle(centres), costs, scatter, before)

    def _idle(self, centres: np.ndarray) -> np.ndarray:
        """Finds where the centre's sideways acceleration is within the noise of its estimate.

        A heading would otherwise seem known from how well the two sensors agree on that noise.
        """
        idle = np.zeros(centres.shape)
        if len(centres) > 2 and self._shares[:, cs.CENTRE].any():
            moves = centres[1:, :2] - centres[:-1, :2]
            velocities = moves / (self._seconds[1:] + self._seconds[:-1])
            idle[1:-1, :2] = 2 * (velocities[1:] - velocities[:-1]) / self._seconds[1:-1]
            idle[0], idle[-1] = idle[1], idle[-2]
            squares = np.convolve(np.vecdot(idle, idle), np.ones(5) / 5)[2:-2]
            idle[:, 2] = (self._shares[:, cs.CENTRE] > 0) / (1 + (squares / _IDLE**2) ** 4)
        return idle


def activity(blocks: np.ndarray) -> np.ndarray:
    """[n], from almost 0 at rest to 1 in brisk motion."""
    speed = (blocks[..., bl.MEAN_GYR : bl.MEAN_GYR + 3] ** 2).sum((1, 2)) + 1e-4
    return speed / (speed + _FULL_SPEED**2)


def _motion_energy(blocks: np.ndarray) -> np.ndarray:
    """[n, S] in (rad/s)², how far each sensor is from lying still around each block."""
    if len(blocks) < _REST_BLOCKS:
        return np.ones(blocks.shape[:2])
    # Turning at a steady rate would tilt gravity this far, as a standard deviation.
    tilt_per_speed = _REST_BLOCKS * blocks[0, 0, bl.SECONDS] / np.sqrt(12)
    signs = blocks[..., bl.MEAN_ACC : bl.MEAN_GYR + 3].copy()
    signs[..., :3] = rot.unit(signs[..., :3]) / tilt_per_speed
    windows = signs[np.add.outer(np.arange(_REST_BLOCKS), np.arange(len(signs) - _REST_BLOCKS + 1))]
    windows -= windows.sum(0) / _REST_BLOCKS
    spans = np.vecdot(windows, windows).sum(0) / _REST_BLOCKS
    nearest = (np.arange(len(blocks)) - _REST_BLOCKS // 2).clip(0, len(spans) - 1)
    return spans[nearest] + blocks[..., bl.GYR_ERROR] ** 2


def _fading_sums(values: np.ndarray, kept: np.ndarray, first: np.ndarray) -> np.ndarray:
    sums = np.empty((len(values) + 1, len(first)))
    sums[0] = first
    cs.accumulate_fading(values, kept, sums)
    return sums
