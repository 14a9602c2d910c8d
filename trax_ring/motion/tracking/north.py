"""Turns tracked trees to face as their magnetometers say."""

import numpy as np

from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.compass import Bearing
from trax_ring.motion.tracking.skeleton import UNKNOWN, Poses, Skeleton

# rad by which the field may bend between two sensors with no sign of it in its size or dip.
_UNSEEN_BEND = 0.1


def oriented(skeleton: Skeleton, poses: Poses, bearings: dict[int, Bearing]) -> Poses:
    """The poses with y north, given the bearings of the bodies that have a magnetometer.

    A joint is changed only where its motion tells the heading worse than the two compasses do, so
    a disturbed field cannot spoil a joint that is known without them.
    """
    quaternions, uncertainty, heading = (field.copy() for field in poses)
    offsets, turns, variances = np.zeros((3, *uncertainty.shape))
    variances += np.inf
    for body, bearing in bearings.items():
        offset = rot.multiply(bearing.orientation, rot.inverse(quaternions[:, body]))
        offsets[:, body], variances[:, body] = rot.twist(offset, rot.UP), bearing.variance

    joints = np.zeros_like(turns)  # The variance of each body's heading within its tree.
    for near, far, row in skeleton.edges:
        own = uncertainty[:, row] ** 2
        magnetic = variances[:, near] + variances[:, far] + _UNSEEN_BEND**2
        share = np.maximum(0, 1 - (magnetic / own) ** 2)
        apart = np.angle(np.exp(1j * (offsets[:, far] - offsets[:, near])))
        turns[:, far] = turns[:, near] + share * apart
        uncertainty[:, row] = np.sqrt(np.minimum(own, magnetic))
        joints[:, far] = joints[:, near] + uncertainty[:, row] ** 2

    for tree in skeleton.trees:
        weights = 1 / (variances + joints)[:, tree]
        votes = weights * np.exp(1j * (offsets - turns)[:, tree])
        turns[:, tree] += np.angle(votes.sum(1, keepdims=True))
        # The compasses stand in one room, so their errors do not average out.
        through_tree = (variances + joints)[:, tree].min(1, keepdims=True) + joints[:, tree]
        heading[:, tree] = np.sqrt(np.minimum(through_tree, UNKNOWN**2))
    return Poses(rot.multiply(rot.about_up(turns), quaternions), uncertainty, heading)
