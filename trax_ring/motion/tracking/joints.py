"""Axes and signed angles from a joint's relative rotations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import blocks
from trax_ring.motion.tracking import rotations as rot

# A hinge swings at least this far in rad (standard deviation), and strays from its axis by no more
# than a share of its swing, counted up to a limit.
_LEAST_SWING, _STRAY_SHARE, _SWING_LIMIT = 0.02, 0.25, 0.6
_GIVEN_WEIGHT = 1e-4  # In rad²: a given axis decides only if the joint hardly moves.
NEAR_TIE = 0.1  # An axis's sign is ambiguous if its largest components differ by less.


class Frames(NamedTuple):
    """What turns the rotations of N joints into angles."""

    axes: np.ndarray  # [N, 3], as `Motion.hinge_axes`
    zeros: np.ndarray  # [N, 4], the child-to-parent rotations at which the angles are zero

    def angles(self, relative: np.ndarray) -> np.ndarray:
        """The angles [..., N] of rotations [..., N, 4], up to whole turns."""
        return rot.twist(rot.between(self.zeros, relative), self.axes)

    def zeroed(self, angles: np.ndarray) -> "Frames":
        """With zero where these angles [N] were."""
        return self._replace(zeros=rot.multiply(self.zeros, rot.exp(angles[..., None] * self.axes)))


def fitted(mean: np.ndarray, given: np.ndarray, favoured: np.ndarray | float = 0.0) -> Frames:
    """The frames of joints whose rotations have the mean matrices [..., 3, 3].

    An axis points the way of the given one [..., 3], or else has its largest component positive,
    so that its sign depends on the mounting alone. A near tie goes the way of `favoured`.
    """
    nudge = _GIVEN_WEIGHT * rot.apply(mean, given)[..., None] * given[..., None, :]
    in_parent, axes = rot.steadiest_axes(mean + nudge)
    lead = axes.max(-1) + axes.min(-1) + NEAR_TIE * (axes * favoured).sum(-1)
    signs = np.copysign(1, np.where(given.any(-1), (axes * given).sum(-1), lead))[..., None]
    # Measured from the pose that lines the axis up, the angle is well defined however the sensors
    # are mounted.
    return Frames(signs * axes, rot.shortest_arc(axes, in_parent))


class Joint(NamedTuple):
    """As in `Motion`."""

    frames: Frames
    is_hinge: bool
    angles: np.ndarray  # [T]


def describe(
    relative: np.ndarray,
    uncertainty: np.ndarray,
    given: np.ndarray,
    zero: slice | None,
    frames: Frames | None = None,
) -> Joint:
    """Finds the dominant axis of child-to-parent rotations [T, 4], and the angles about it.

    Args:
      relative: The rotations.
      uncertainty: [T] in rad; uncertain samples have less say in the axis. Where it is NaN, so is
        the angle, and that must not be everywhere or throughout `zero`.
      given: [3], the user's axis or zeros.
      zero: The samples of the zero pose, if there is one.
      frames: This joint's, if they are known already.
    """
    angles, is_known = np.full(len(relative), np.nan), ~np.isnan(uncertainty)
    relative, uncertainty = relative[is_known], uncertainty[is_known]
    weights = 1 / (uncertainty**2 + np.quantile(uncertainty, 0.1) ** 2)
    mean = rot.mean_matrix(relative, weights)
    frames = frames or fitted(mean, given)
    angles[is_known] = turns = _unwrapped(frames.angles(relative), uncertainty)
    if zero is None:
        angles -= 2 * np.pi * np.round(np.median(turns[: len(turns) // 10 + 1]) / (2 * np.pi))
    else:
        offset = np.nanmean(angles[zero])
        angles, frames = angles - offset, frames.zeroed(offset)

    pointing = rot.rotate(relative, frames.axes)
    stray = np.average(rot.length(pointing - rot.unit(mean @ frames.axes))[:, 0], weights=weights)
    swing = min(turns.std(), _SWING_LIMIT)
    return Joint(frames, bool(swing > _LEAST_SWING and stray < _STRAY_SHARE * swing), angles)


def _unwrapped(angles: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
    """Continuous angles, in which no whole turn is due to a stretch of uncertain ones."""
    is_sure = uncertainty <= max(_SWING_LIMIT, np.median(uncertainty))
    times = np.arange(len(angles))
    guide = np.interp(times, times[is_sure], np.unwrap(angles[is_sure]))
    return guide + rot.wrapped(angles - guide)


class Live:
    """The angles of all joints from the rotations so far.

    Attributes:
      frames: Those given, or else the ones that fit best, renewed once in each block.
    """

    def __init__(
        self, parents: Sequence[int], given: np.ndarray, rate: float, frames: Frames | None
    ) -> None:
        self._given, self._is_root = given, np.less(parents, 0)
        self._is_learning = frames is None
        self._sums = np.tile(1e-9 * np.eye(3), (len(parents), 1, 1))
        self.frames = frames or fitted(self._sums, given)
        self._length, self._n_samples = blocks.block_length(rate), 0
        self._latest = np.tile(rot.IDENTITY, (len(parents), 1))
        self._zero_pose: np.ndarray | None = None
        self._guide = np.zeros(len(parents))  # The last angles that were reliable.

    def zero(self) -> None:
        """Makes the latest rotations the zero pose."""
        self._zero_pose, self._guide = self._latest, 0 * self._guide
        self.frames = self.frames.zeroed(self.frames.angles(self._latest))

    def push(self, relative: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
        """The angles [N] at the last of the next rotations [T, N, 4]."""
        ends = range(-self._n_samples % self._length, len(relative), self._length)
        self._n_samples += len(relative)
        for end in ends:
            if self._is_learning:
                self._learn(relative[end], uncertainty[end])
            is_sure = uncertainty[end] < _SWING_LIMIT
            self._guide = np.where(is_sure, self._angles(relative[end]), self._guide)
        self._latest = relative[-1]
        has_no_angle = self._is_root | np.isnan(uncertainty[-1])
        return np.where(has_no_angle, np.nan, self._angles(self._latest))

    def _angles(self, relative: np.ndarray) -> np.ndarray:
        return self._guide + rot.wrapped(self.frames.angles(relative) - self._guide)

    def _learn(self, relative: np.ndarray, uncertainty: np.ndarray) -> None:
        # Steep, so that the first sure samples outweigh a long run of uncertain ones.
        weights = np.nan_to_num(1 / (uncertainty**4 + _LEAST_SWING**3))
        self._sums += weights[:, None, None] * rot.matrix(relative)
        mean = self._sums / np.abs(self._sums).max((1, 2), keepdims=True)
        frames = fitted(mean, self._given, self.frames.axes)
        self._guide *= np.copysign(1, np.vecdot(frames.axes, self.frames.axes))
        if self._zero_pose is not None:
            frames = frames.zeroed(frames.angles(self._zero_pose))
        self.frames = frames._replace(axes=frames.axes * ~self._is_root[:, None])
