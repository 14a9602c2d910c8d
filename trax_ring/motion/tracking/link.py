"""From the estimated orientations of a link's two sensors to its joints and their uncertainty."""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import hidden
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.blocks import Path
from trax_ring.motion.tracking.noise import LARGEST_WOBBLE
from trax_ring.motion.tracking.skeleton import Link, LinkPoses

LARGEST_LEAN = 0.45  # rad; a given axis further than this from the one found is taken to be wrong

# The rest come from comparing with optical references.
_MODEL_SHARE = 0.4  # of the model's own variances, whose noises are set on the safe side
_NONLINEAR = 0.15  # rad of uncertainty, at which the linear model understates its variance by half
_MOUNTING = 0.009  # rad between a sensor's axes and those marked on its housing
_TIMING = 0.0065  # s between a sample's stamp and its moment
_LOOSE = 0.09  # rad by which loose sensors sag
_LOOSE_RATTLE = 1.6  # (rad/s)², from which on a pair of sensors counts as loose
_PER_LEAN = 0.3  # what remains of a sensor's lean after `Realignment`
_FOUND_AXIS = 0.05  # rad by which a hidden joint's axis is off, unless it is given
_PER_DISAGREEMENT = 0.3  # of a hidden joint, for each rad by which the network was corrected


class Realignment(NamedTuple):
    """Makes a hinge turn about the given axis, though its sensor sits a little askew.

    Only the child's lean is known. The parent's is chosen so that the mean pose stays as it is,
    which changes the result least and does not depend on how the sensors are mounted.
    """

    before: np.ndarray = rot.IDENTITY
    after: np.ndarray = rot.IDENTITY
    lean: float = 0.0

    @classmethod
    def of(cls, link: Link, axis: np.ndarray, pose: np.ndarray, wobble: float) -> "Realignment":
        """From the axis [3] found in the child, the mean pose [4] and the hinge's scatter."""
        if not (link.is_joint and link.axes.any()):
            return cls()
        given = link.axes[0]
        lean = rot.log(rot.shortest_arc(given, np.copysign(1, axis @ given) * axis))
        lean /= 1 + (np.linalg.norm(lean) / LARGEST_LEAN) ** 8 + (wobble / LARGEST_WOBBLE**2) ** 2
        return cls(rot.exp(-rot.rotate(pose, lean)), rot.exp(lean), float(np.linalg.norm(lean)))


def steady_variances(
    modelled: np.ndarray, rattle: np.ndarray, spread: np.ndarray, drift: np.ndarray
) -> np.ndarray:
    """The mean squares [n, 3] of the first sensor's tilt, the angle between the two, and `drift`.

    Args:
      modelled: [n, 2], those of the best hypothesis, to which this adds what no reading shows.
      rattle: [n, S], the mean of the blocks' over some seconds.
      spread: [n], from `MultiHypothesisFilter.spread`.
      drift: [n], from `beliefs.drift_variance`.
    """
    # The tilt depends on the first sensor alone, and the joint on both.
    looseness = (rattle[:, :1] + rattle[:, [0, -1]]) / _LOOSE_RATTLE
    result = _MODEL_SHARE * modelled * (1 + np.sqrt(modelled) / _NONLINEAR)
    result += _MOUNTING**2 + (_LOOSE - _LOOSE / (1 + looseness**4)) ** 2
    result[:, 1] = (np.sqrt(result[:, 1]) + spread) ** 2
    return np.column_stack([result, drift])


def _timed(path: Path, variances: np.ndarray) -> np.ndarray:
    """[T, 2] with what a sample that is early or late does to the tilt, and to the joint."""
    return variances[:, :2] + _TIMING**2 * path.speeds.cumsum(1)


def joint_poses(
    link: Link, path: Path, variances: np.ndarray, realignment: Realignment
) -> LinkPoses:
    """The poses of a link with one joint or none, given its `steady_variances`."""
    relative, variances = path.relative, _timed(path, variances)
    if realignment.lean:
        relative = rot.multiply(rot.multiply(realignment.before, relative), realignment.after)
        variances[:, 1] += (_PER_LEAN * realignment.lean) ** 2
    n_joints, spread = len(link.axes), np.sqrt(variances)
    steps = relative[:, None][:, :n_joints]
    return LinkPoses(path.first, steps, spread[:, 0], spread[:, 1 : 1 + n_joints])


def chain_poses(
    link: Link, path: Path, variances: np.ndarray, network: np.ndarray, axes: np.ndarray
) -> LinkPoses:
    """The poses of a link with hidden bodies, from the network's joint rotations [T, J, 4]."""
    tilt, ends = _timed(path, variances).T
    steps, variance = hidden.distribute(network, axes, path.relative)
    variance += ends[:, None] / len(axes)
    variance += (_FOUND_AXIS * ~link.axes.any(-1) * rot.angle(steps)) ** 2
    variance += (_PER_DISAGREEMENT * rot.angle(rot.between(network, steps))) ** 2
    return LinkPoses(path.first, steps, np.sqrt(tilt), np.sqrt(variance))
