"""The arguments that `track` and `Tracker` share, checked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from trax_ring._files import PathLike
from trax_ring.models.ring import check_parents
from trax_ring.motion import features
from trax_ring.motion.tracking import _rotations as rot

_RATES = 1.0, 20_000.0


class Setup(NamedTuple):
    """What is to be tracked, and with what."""

    parents: tuple[int, ...]
    rate: float
    axes: np.ndarray  # [N, 3], unit vectors or zeros
    method: str
    weights: PathLike


def checked(
    parents: Sequence[int],
    n_bodies: int | None,
    rate: float,
    joint_axes: ArrayLike | None,
    method: str,
    weights: PathLike | None,
) -> Setup:
    """The arguments in their plain form, with the defaults filled in."""
    parents = check_parents(parents, n_bodies)
    if not _RATES[0] <= rate <= _RATES[1]:
        raise ValueError(
            f"rate={rate} must be the samples per second, from {_RATES[0]:g} to {_RATES[1]:g}."
        )
    if method not in ("fused", "ring"):
        raise ValueError(f"method={method!r} must be 'fused' or 'ring'.")
    shape = (len(parents), 3)
    axes = np.zeros(shape) if joint_axes is None else np.array(joint_axes, float)
    if axes.shape != shape or not np.isfinite(axes).all():
        raise ValueError(
            f"joint_axes must be {len(parents)} rows of 3 finite numbers, one row for each body, "
            "with zeros for a root and for an unknown axis."
        )
    axes[np.less(parents, 0)] = 0
    if weights is None:
        # Bare, the network is chosen as its authors do; the fusion is better off with "rate".
        weights = "100hz" if method == "ring" and rate == features.FIXED_RATE else "rate"
    return Setup(parents, float(rate), rot.unit(axes), method, weights)
