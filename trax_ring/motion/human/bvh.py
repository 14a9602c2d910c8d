"""The pelvis and legs of a BVH motion-capture file, whatever its units, axes and rest pose.

A rest pose need not be a person's: many skeletons run every bone along one axis, and put the
standing pose into the rotations. So the anatomy is read from the motion, and the skeleton's own
axes are used where they agree with it.
"""

import re
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from trax_ring.motion.human import anatomy
from trax_ring.motion.tracking.rotations import unit

_HEADER = re.compile(r"\bMOTION\s+Frames:?\s*(\d+)\s+Frame\s+Time:?\s*(\S+)", re.I)
_CHANNEL = re.compile("[xyz](position|rotation)")
_JOINT = re.compile(r"(?:ROOT|JOINT)\s+([^{]+?)\s*\{|End\s+Site\s*\{|\}", re.I)

_FORWARD, _LEFT, _UP = np.eye(3)
_LEG = 0.84  # m from hip to ankle, since the format has no unit
_ON_BONE = 0.03  # A joint within this share of a bone's length from its line only subdivides it.
_LARGEST_RATIO = 1.5  # between the lengths of thigh and shank
_BENT = 0.1  # rad of mean flexion, from which on a knee shows its axis
_PLANTED = 0.05  # The share of frames, those in which an ankle is lowest, that show its foot flat.
# Angles in rad within which two directions are the same, roughly the same, and not contradictory.
_SAME, _ROUGHLY, _PLAUSIBLE = np.radians([20, 35, 60])


class _Joint(NamedTuple):
    name: str
    parent: "_Joint | None"
    rest: np.ndarray  # [3], its place with no joint turned
    turns: Rotation  # [T], to the world
    places: np.ndarray  # [T, 3]

    def local(self, vectors: np.ndarray) -> np.ndarray:
        """The mean [3] of the world's vectors [T, 3], in this joint's frame."""
        return self.turns.apply(vectors, inverse=True).mean(0)


_Bones = list[_Joint]  # Joints, each the parent of the next.


def read(path: Path) -> tuple[tuple[str, ...], np.ndarray, np.ndarray, float]:
    """The fields of a `Clip`."""
    text = path.read_text(encoding="utf-8", errors="replace")
    try:
        if not (header := _HEADER.search(text)):
            raise ValueError("it has no MOTION part")
        values = np.array(text[header.end() :].split(), float)
        if not int(header[1]) or not float(header[2]) > 0 or not np.isfinite(values).all():
            raise ValueError("its frames are empty or not numbers")
        quaternions, positions = _segments(_joints(text[: header.start()], values, int(header[1])))
    except (ValueError, IndexError) as error:
        raise ValueError(f"{path} cannot be read as a BVH file of a person: {error}.") from None
    names = ("pelvis", *(f"{kind}_{side}" for side in anatomy.SIDES for kind in anatomy.LEG))
    return names, quaternions, positions, 1 / float(header[2])


def _joints(hierarchy: str, values: np.ndarray, n_frames: int) -> list[_Joint]:
    n_channels = sum(map(int, re.findall(r"CHANNELS\s+(\d+)", hierarchy, re.I)))
    if len(values) != n_frames * n_channels:
        raise ValueError(f"it has {len(values)} numbers for {n_frames} frames of {n_channels}")
    columns, joints = iter(values.reshape(n_frames, n_channels).T), []
    opened: list[_Joint | None] = [None]
    for match in _JOINT.finditer(hierarchy):
        if match[0] == "}":
            opened.pop()
            continue
        parent = opened[-1]
        words = _JOINT.split(hierarchy[match.end() :], maxsplit=1)[0].lower().split()
        offset = np.array(words[words.index("offset") + 1 :][:3], float)
        count, *channels = words[words.index("channels") + 1 :] if "channels" in words else ["0"]
        turns, places = Rotation.identity(n_frames), np.tile(offset, (n_frames, 1))
        channels = list(filter(_CHANNEL.fullmatch, channels))
        if len(channels) != int(count):
            raise ValueError(f"{match[1]} does not have {count} channels of position or rotation")
        for word in channels:
            if word.endswith("position"):
                places[:, "xyz".index(word[0])] = next(columns)
            else:
                turns *= Rotation.from_euler(word[0], next(columns)[:, None], degrees=True)
        if parent:
            offset, places = parent.rest + offset, parent.places + parent.turns.apply(places)
            turns = parent.turns * turns
        joints.append(_Joint(match[1] or "", parent, offset, turns, places))
        opened.append(joints[-1])
    return joints


def _segments(joints: list[_Joint]) -> tuple[np.ndarray, np.ndarray]:
    """The quaternions [T, 7, 4] and positions [T, 7, 3] of the pelvis and both legs."""
    chains = [_chain(_ankle(joints, side)) for side in anatomy.SIDES]
    n_shared = sum(left is right for left, right in zip(*chains, strict=False))
    legs = [_leg(chain[n_shared:]) for chain in chains]
    (left_hip, left_ankle), (right_hip, right_ankle) = ((a[0], b[-1]) for a, b in legs)
    hips = (left_hip.places + right_hip.places) / 2
    rising = hips - (left_ankle.places + right_ankle.places) / 2
    length = sum(_length(bones) for bones in legs[0])

    base = chains[0][n_shared - 1]
    leg_tops = [chain[n_shared] for chain in chains]
    trunk = [j.places for j in joints if not _is_among(j, chains[0]) and not _below(j, leg_tops)]
    spine = base.local(np.mean(trunk, 0) - hips if trunk else rising)
    left = _snapped(base.local(left_hip.places - right_hip.places))
    at_rest = left_hip.rest + right_hip.rest - left_ankle.rest - right_ankle.rest
    pelvis = _frame(left, _pelvis_up(left, spine, at_rest))
    turns, places = [base.turns * pelvis], [hips]
    up = _clear_axis((rising / length + turns[0].apply(_UP)).mean(0), "the world")
    for thigh, shank in legs:
        hinge = np.cross(unit(_span(thigh)), unit(_span(shank)))
        upper, lower = (_long_bone(b, hinge, turns[0].apply(_LEFT)) for b in (thigh, shank))
        shank_turns = _carrier(shank).turns * lower
        toes = [joint.places for joint in joints if _below(joint, shank[-1:])][1:]
        foot = _foot(shank[-1], toes, shank_turns, [lower, pelvis], up)
        turns += [_carrier(thigh).turns * upper, shank_turns, shank[-1].turns * foot]
        places += [thigh[0].places, shank[0].places, shank[-1].places]

    world = _frame(np.roll(up, 1), up).inv()
    quaternions = np.stack([(world * turn).as_quat(scalar_first=True) for turn in turns], 1)
    return quaternions, _LEG / length * np.stack(list(map(world.apply, places)), 1)


def _ankle(joints: list[_Joint], side: str) -> _Joint:
    """The only joint of a leg on whose name skeletons agree."""
    for joint in joints:
        named = anatomy.segment_named(re.sub("ankle", "Foot", joint.name, flags=re.I))
        if named == f"foot_{side}" and len(_chain(joint)) > 3:
            return joint
    raise ValueError(f"no leg ends in a joint named as the {anatomy.SIDES[side]} foot or ankle")


def _leg(chain: _Bones) -> tuple[_Bones, _Bones]:
    """Thigh and shank: the highest two straight runs of like length that end at the ankle."""
    found = []
    for hip, knee in combinations(range(len(chain) - 1), 2):
        thigh, shank = chain[hip : knee + 1], chain[knee:]
        shorter, longer = sorted(map(_length, (thigh, shank)))
        if longer < _LARGEST_RATIO * shorter and _is_straight(thigh) and _is_straight(shank):
            found.append((hip, longer / shorter, knee))
    if not found:
        raise ValueError(f"the bones above {chain[-1].name} make no thigh and shank of like length")
    hip, _, knee = min(found)
    return chain[hip : knee + 1], chain[knee:]


def _pelvis_up(left: np.ndarray, spine: np.ndarray, at_rest: np.ndarray) -> np.ndarray:
    """In the pelvis's frame: as the legs run at rest, unless the motion shows another way."""
    spine, at_rest = (x - left * (x @ left) for x in (spine, at_rest))
    if _angle(at_rest, spine) < _PLAUSIBLE:
        return _snapped(at_rest)
    return _clear_axis(spine, "the pelvis")


def _long_bone(bones: _Bones, hinge: np.ndarray, pelvis_left: np.ndarray) -> Rotation:
    """From a thigh or shank to its `_carrier`, given the knee's axis [T, 3] times its sine."""
    joint = _carrier(bones)
    up, left = unit(-joint.local(_span(bones))), joint.local(hinge)
    if not (is_bent := np.linalg.norm(left) > _BENT):
        left = joint.local(pelvis_left)
    measured, aligned = _frame(left, up), _frame(_nearest_axis(left - up * (left @ up)), up)
    return measured if is_bent and (measured.inv() * aligned).magnitude() > _SAME else aligned


def _foot(
    ankle: _Joint, toes: list[np.ndarray], shank: Rotation, at_rest: list[Rotation], up: np.ndarray
) -> Rotation:
    """From the foot to its joint. One of the frames `at_rest` serves if the foot is flat there."""
    usual = (ankle.turns.inv() * shank).mean()
    frame = min(at_rest, key=lambda own: (usual.inv() * own).magnitude())
    ahead = ankle.local(np.mean(toes, 0) - ankle.places) if toes else np.zeros(3)
    points_ahead = not ahead.any() or _angle(frame.apply(_FORWARD), ahead) < _PLAUSIBLE
    if points_ahead and (usual.inv() * frame).magnitude() < _PLAUSIBLE:
        return frame
    heights = ankle.places @ up
    is_planted = heights <= np.quantile(heights, _PLANTED)
    if not ahead.any() or _angle(shank[is_planted].apply(_UP).mean(0), up) > _ROUGHLY:
        raise ValueError(
            f"neither the rest pose nor the motion shows {ankle.name} flat on the ground. Export "
            "it with a T-pose as the rest pose"
        )
    sole = ankle.turns[is_planted].apply(up, inverse=True).mean(0)
    return _frame(np.cross(sole, ahead), sole)


def _chain(joint: _Joint) -> _Bones:
    """From the root to a joint."""
    return [*_chain(joint.parent), joint] if joint.parent else [joint]


def _is_among(joint: _Joint, others: list[_Joint]) -> bool:
    return any(joint is other for other in others)


def _below(joint: _Joint, tops: list[_Joint]) -> bool:
    """Whether a joint is one of the others or hangs from one."""
    return any(_is_among(top, _chain(joint)) for top in tops)


def _span(bones: _Bones) -> np.ndarray:
    return bones[-1].places - bones[0].places


def _length(bones: _Bones) -> float:
    return np.linalg.norm(_span(bones), axis=1).mean()


def _is_straight(bones: _Bones) -> bool:
    offsets = np.array([joint.places - bones[0].places for joint in bones])
    distances = np.linalg.norm(np.cross(offsets, unit(_span(bones))), axis=-1)
    return distances.mean(1).max() < _ON_BONE * _length(bones)


def _carrier(bones: _Bones) -> _Joint:
    """The joint that turns a segment's far end, after any twist bones."""
    return next(j for j in bones[::-1] if _length([j, bones[-1]]) > _ON_BONE * _length(bones))


def _angle(first: np.ndarray, second: np.ndarray) -> float:
    return np.arccos(np.clip(unit(first) @ unit(second), -1, 1))


def _nearest_axis(vector: np.ndarray) -> np.ndarray:
    return np.copysign(1, vector) * (np.arange(3) == np.abs(vector).argmax())


def _snapped(vector: np.ndarray) -> np.ndarray:
    axis = _nearest_axis(vector)
    return axis if _angle(axis, vector) < _SAME else unit(vector)


def _clear_axis(up: np.ndarray, whose: str) -> np.ndarray:
    if _angle(axis := _nearest_axis(up), up) > _ROUGHLY:
        raise ValueError(
            f"it does not show which way is up for {whose}. Include frames of upright standing"
        )
    return axis


def _frame(left: np.ndarray, up: np.ndarray) -> Rotation:
    return Rotation.align_vectors([up, left], [_UP, _LEFT], [np.inf, 1])[0]
