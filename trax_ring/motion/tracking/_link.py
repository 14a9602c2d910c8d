"""From the estimated orientations of a link's two sensors to its joints and their uncertainty."""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import _hidden
from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking._skeleton import Link, LinkPoses

LARGEST_LEAN = 0.45  # rad; a given axis further than this from the one found is taken to be wrong
_LARGEST_WOBBLE = 0.1  # rad in each direction; a joint whose axis moves more is no hinge

# The rest come from comparing with optical references.
_MODEL_SHARE = 0.5  # of the model's own variances, whose noises are set on the safe side
_MOUNTING = 0.009  # rad between a sensor's axes and those marked on its housing
_TIMING = 0.005  # s between a sample's stamp and its moment
_LOOSE = 0.07  # rad by which loose sensors sag
_LOOSE_RATTLE = 1.8  # (rad/s)², from which on a pair of sensors counts as loose
_PER_LEAN = 0.3  # what remains of a sensor's lean after `Realignment`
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
        lean /= 1 + (np.linalg.norm(lean) / LARGEST_LEAN) ** 8 + (wobble / _LARGEST_WOBBLE**2) ** 2
        return cls(rot.exp(-rot.rotate(pose, lean)), rot.exp(lean), float(np.linalg.norm(lean)))


class SensorPoses(NamedTuple):
    """A link's two sensors over T samples. All but the first two fields may be constant."""

    orientation: np.ndarray  # [T, 2, 4], each on its own clock
    gyr: np.ndarray  # [T, 2, 3]
    delay: np.ndarray  # [T, 1], the second's in s
    variances: np.ndarray  # [T, 2], from `steady_variances`

    def relative(self) -> np.ndarray:
        """The second sensor seen from the first [T, 4], on the first's clock."""
        second = rot.multiply(self.orientation[:, 1], rot.exp(self.gyr[:, 1] * self.delay))
        return rot.between(self.orientation[:, 0], second)


def steady_variances(modelled: np.ndarray, rattle: np.ndarray) -> np.ndarray:
    """`_state.angle_variances` [..., 2] with the slow errors that no reading shows.

    `rattle` [..., 2] is the mean of `Block.rattle` over some seconds.
    """
    # The tilt depends on the first sensor alone, and the joint on both.
    looseness = (rattle[..., :1] + rattle) / _LOOSE_RATTLE
    return _MODEL_SHARE * modelled + _MOUNTING**2 + (_LOOSE - _LOOSE / (1 + looseness**4)) ** 2


def joint_poses(link: Link, sensors: SensorPoses, realignment: Realignment) -> LinkPoses:
    """The poses of a link with one joint or none."""
    relative = sensors.relative()
    variance = _variance(sensors, relative) + (_PER_LEAN * realignment.lean) ** 2
    if realignment.lean:
        relative = rot.multiply(rot.multiply(realignment.before, relative), realignment.after)
    joints = slice(len(link.axes))
    return _poses(sensors, relative[:, None][:, joints], variance[:, None][:, joints])


def chain_poses(sensors: SensorPoses, network: np.ndarray, axes: np.ndarray) -> LinkPoses:
    """The poses of a link with hidden bodies, from the network's joint rotations [T, J, 4]."""
    relative = sensors.relative()
    steps, variance = _hidden.distribute(network, axes, relative)
    variance += _variance(sensors, relative)[:, None] / len(axes)
    variance += (_PER_DISAGREEMENT * rot.angle(rot.between(network, steps))) ** 2
    return _poses(sensors, steps, variance)


def _variance(sensors: SensorPoses, relative: np.ndarray) -> np.ndarray:
    bending = rot.rotate(relative, sensors.gyr[:, 1]) - sensors.gyr[:, 0]
    return sensors.variances[..., 1] + _TIMING**2 * np.vecdot(bending, bending)


def _poses(sensors: SensorPoses, steps: np.ndarray, variance: np.ndarray) -> LinkPoses:
    turning = sensors.gyr[:, 0]
    tilt = sensors.variances[..., 0] + _TIMING**2 * np.vecdot(turning, turning)
    return LinkPoses(sensors.orientation[:, 0], steps, np.sqrt(tilt), np.sqrt(variance))
