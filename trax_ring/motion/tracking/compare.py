"""Comparing an estimate with a reference whose heading is another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.motion.tracking import rotations as rot
from trax_ring.support.graphs import check_parents


def orientation_errors(
    found: ArrayLike, true: ArrayLike, parents: Sequence[int] | None = None
) -> np.ndarray:
    """The errors [T, N] in rad that `Motion.uncertainty` predicts. None depends on heading.

    A body with a parent gets the angle between the two child-to-parent rotations, and a root the
    angle between the two verticals. NaN gives NaN.

    Args:
      found: [T, N, 4], body to world.
      true: [T, N, 4], likewise.
      parents: Each body's parent, or -1 for a root. The default is a chain.
    """
    found, true, parents = _checked(found, true, parents)
    joints = rot.between(rot.joint_rotations(true, parents), rot.joint_rotations(found, parents))
    chord = rot.length(rot.matrix(found)[..., 2, :] - rot.matrix(true)[..., 2, :])[..., 0]
    return np.where(np.less(parents, 0), 2 * np.arcsin(np.minimum(chord / 2, 1)), rot.angle(joints))


def align_heading(
    found: ArrayLike, true: ArrayLike, parents: Sequence[int] | None = None
) -> np.ndarray:
    """`found` [T, N, 4] with each tree turned about the vertical to face as it does in `true`.

    The angle is one for the whole recording, and fits the tree's root best where neither is NaN.
    The arguments are as for `orientation_errors`.
    """
    found, true, parents = _checked(found, true, parents)
    offsets = rot.multiply(true, rot.inverse(found))
    headings = np.angle(np.nansum((offsets[..., 0] + 1j * offsets[..., 3]) ** 2, 0))
    roots = np.arange(len(parents))
    while (np.take(parents, roots) >= 0).any():
        roots = np.where(np.take(parents, roots) < 0, roots, np.take(parents, roots))
    return rot.multiply(rot.about_up(headings[roots]), found)


def _checked(
    found: ArrayLike, true: ArrayLike, parents: Sequence[int] | None
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    found, true = np.asarray(found, float), np.asarray(true, float)
    if found.shape != true.shape or found.ndim != 3 or found.shape[2] != 4:
        raise ValueError(
            "Both orientations must have one shape [samples, bodies, 4], "
            f"not {list(found.shape)} and {list(true.shape)}."
        )
    n_bodies = found.shape[1]
    parents = check_parents(range(-1, n_bodies - 1) if parents is None else parents, n_bodies)
    return rot.unit(found), rot.unit(true), parents
