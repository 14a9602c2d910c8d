"""From the segments' orientations to clinical joint angles."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trax_ring.motion.human import anatomy
from trax_ring.motion.tracking import rotations as rot

Orientations = Mapping[str, np.ndarray]
"""Segment → [..., 4], segment to world. A segment's x is forward, y left and z up when standing."""

# By the child's kind: the joint, its flexion's sign about y, and its three angles if reported.
_JOINTS = {
    "torso": ("trunk", 1, ("flexion", "bending", "rotation")),
    "head": ("neck", 1, ("flexion", "bending", "rotation")),
    "thigh": ("hip", -1, ("flexion", "adduction", "rotation")),
    "shank": ("knee", 1, ("flexion", "", "")),
    "foot": ("ankle", -1, ("dorsiflexion", "inversion", "")),
    "upperarm": ("shoulder", -1, ("flexion", "adduction", "rotation")),
    "forearm": ("elbow", -1, ("flexion", "", "pronation")),
    "hand": ("wrist", -1, ("flexion", "", "")),
}
PELVIS = ("pelvis_tilt", "pelvis_obliquity")
PALMS_IN = {"wrist_l": np.pi / 2, "wrist_r": np.pi / 2}
_MID_RANGE = np.array([0.7, 0.0, 0.0])  # An arm can be raised past 180°.


class Joint(NamedTuple):
    """Two segments whose rotation against each other has a clinical name."""

    name: str
    parent: str
    child: str
    angles: Mapping[str, int]  # The names of its angles, and their places in the result of `split`.
    signs: tuple[int, int, int]  # These make the turns about y, x and z clinical.

    def split(self, orientations: Orientations, palm: float = 0.0) -> np.ndarray:
        """[..., 3] flexion, adduction and rotation, with both frames turned inward by `palm`."""
        return _splits([self], orientations, {self.name: palm})[0]


def _splits(
    joints: Sequence[Joint], orientations: Orientations, palms: Mapping[str, float]
) -> np.ndarray:
    """[J, ..., 3]. All joints go together, since live tracking pays for each call."""
    frames = np.array([[orientations[j.parent], orientations[j.child]] for j in joints])
    for pair, joint in zip(frames, joints, strict=True):
        if palm := palms.get(joint.name):
            pair[:] = rot.multiply(pair, rot.about_up(palm * anatomy.inward(joint.child)))
    m = rot.matrix(rot.between(frames[:, 0], frames[:, 1]))
    about_y = np.arctan2(m[..., 0, 2], m[..., 2, 2])
    about_x = np.arctan2(-m[..., 1, 2], np.hypot(m[..., 1, 0], m[..., 1, 1]))
    about_z = np.arctan2(m[..., 1, 0], m[..., 1, 1])
    signs = np.reshape([joint.signs for joint in joints], (-1, *[1] * (about_x.ndim - 1), 3))
    splits = np.stack([about_y, about_x, about_z], -1) * signs
    splits = rot.wrapped(splits - _MID_RANGE) + _MID_RANGE
    for first, joint in zip(splits, joints, strict=True):
        if anatomy.kind_of(joint.child) == "upperarm":
            # The same rotation has a second split, which is plainer for an arm raised sideways.
            second = rot.wrapped(first * [1, -1, 1] + np.pi - _MID_RANGE) + _MID_RANGE
            is_plainer = np.vecdot(second, second) < np.vecdot(first, first)
            first[:] = np.where(is_plainer[..., None], second, first)
    return splits


def base_of(segments: Collection[str]) -> str | None:
    """The segment that stands for the pelvis."""
    return next((name for name in ("pelvis", "lumbar") if name in segments), None)


def joints_of(segments: Collection[str]) -> tuple[Joint, ...]:
    """The joints that have both their segments among these."""
    return _joints_of(frozenset(segments))


@functools.cache
def _joints_of(segments: frozenset[str]) -> tuple[Joint, ...]:
    present, joints = [segment for segment in anatomy.SEGMENTS if segment in segments], []
    for child, place in zip(present, anatomy.parents_of(present), strict=True):
        if place >= 0 and (kind := anatomy.kind_of(child)) in _JOINTS:
            (name, sign, motions), side = _JOINTS[kind], child.removeprefix(kind)
            parent = (child == "torso" and base_of(present)) or present[place]
            places = {f"{name}_{motion}{side}": i for i, motion in enumerate(motions) if motion}
            inward = anatomy.inward(child)
            joints.append(Joint(name + side, parent, child, places, (sign, inward, inward)))
    return tuple(joints)


def joint_angles(
    orientations: Orientations,
    zeros: Mapping[str, np.ndarray] | None = None,
    palms: Mapping[str, float] | None = None,
) -> dict[str, np.ndarray]:
    """All clinical angles [...] in rad that the segments' orientations give.

    Args:
      orientations: Segment → [..., 4], segment to world.
      zeros: Joint → its three angles when standing, which are taken off.
      palms: Wrist → by how much the palm is turned inward from forward when standing.
    """
    angles = {}
    if base := base_of(orientations):
        matrices = rot.matrix(orientations[base])
        x, y, z = (matrices[..., 2, axis] for axis in range(3))
        angles = dict(zip(PELVIS, (np.arctan2(-x, z), np.arctan2(y, np.hypot(x, z))), strict=True))
    joints = joints_of(orientations)
    splits = _splits(joints, orientations, palms or {}) if joints else ()
    for joint, split in zip(joints, splits, strict=True):
        split = split - (zeros or {}).get(joint.name, 0.0)
        angles |= {name: split[..., i] for name, i in joint.angles.items()}
    return angles
