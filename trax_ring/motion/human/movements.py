"""Made-up movements whose truth is known exactly: any joint angles, and a walk."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d, minimum_filter1d
from scipy.spatial.transform import Rotation

from trax_ring.motion.human import anatomy, angles
from trax_ring.motion.human.clips import Clip
from trax_ring.motion.tracking import rotations as rot

SEGMENTS = tuple(segment for segment in anatomy.SEGMENTS if segment != "lumbar")
_THIGH, _SHANK, _HIP_WIDTH = 0.43, 0.43, 0.18  # m
_HEEL, _BALL = np.array([-0.05, 0, -0.08]), np.array([0.14, 0, -0.08])  # m from the ankle
# Each joint's place in m from the one above: forward, outward and up.
_BONES = {
    "torso": (0, 0, 0.12),
    "head": (0, 0, 0.42),
    "thigh": (0, _HIP_WIDTH / 2, 0),
    "shank": (0, 0, -_THIGH),
    "foot": (0, 0, -_SHANK),
    "upperarm": (0, 0.19, 0.38),
    "forearm": (0, 0, -0.3),
    "hand": (0, 0, -0.26),
}
_STANDING = 2.0  # s before and after a walk


def bone(segment: str) -> np.ndarray:
    """Where an average adult's segment is joined on, in m in its parent's frame."""
    return anatomy.points_of(segment, _BONES)


def posed(curves: Mapping[str, ArrayLike], rate: float = 100.0, fixed: str = "pelvis") -> Clip:
    """A body whose joints follow the curves, and stay at zero otherwise.

    Args:
      curves: The name of an angle → [T] in rad.
      rate: Samples per second.
      fixed: The segment that stays still, such as `foot_l` in a squat.
    """
    joints = list(angles.joints_of(SEGMENTS))
    if unknown := set(curves).difference(*(joint.angles for joint in joints)):
        raise ValueError(f"{', '.join(sorted(unknown))}: no joint has such an angle.")
    n_samples = np.broadcast(*curves.values()).size
    orientations = {"pelvis": np.tile(rot.IDENTITY, (n_samples, 1))}
    positions = {"pelvis": np.zeros((n_samples, 3))}
    for joint in joints:
        split = np.zeros((n_samples, 3))
        for name, i in joint.angles.items():
            split[:, i] = curves.get(name, 0.0)
        turn = Rotation.from_euler("YXZ", split * joint.signs).as_quat(scalar_first=True)
        palm = rot.about_up(angles.PALMS_IN.get(joint.name, 0) * anatomy.inward(joint.child))
        turn, above = rot.multiply(rot.multiply(palm, turn), rot.inverse(palm)), joint.parent
        orientations[joint.child] = rot.multiply(orientations[above], turn)
        offset = rot.rotate(orientations[above], bone(joint.child))
        positions[joint.child] = positions[above] + offset

    back = rot.inverse(orientations[fixed])[:, None]
    quaternions = rot.multiply(back, np.stack([orientations[s] for s in SEGMENTS], 1))
    places = rot.rotate(back, np.stack([positions[s] - positions[fixed] for s in SEGMENTS], 1))
    return Clip(SEGMENTS, quaternions, places, rate)


def walk(
    n_strides: int = 8,
    length: float = 1.3,
    duration: float = 1.1,
    stance: tuple[float, float] = (0.61, 0.61),
    roll: tuple[float, float] = (1.0, 1.0),
    rate: float = 100.0,
) -> Clip:
    """A person who stands for two seconds, walks straight ahead, and stands again.

    Args:
      n_strides: Of each foot, besides the right one's half strides to start and to stop.
      length: Of a stride, in m.
      duration: Of a stride, in s.
      stance: The shares of the cycle for which the left and the right foot are on the ground.
      roll: How far each rolls over heel and toes: 1 as usual, 0 for a foot that stays flat.
      rate: Samples per second.
    """
    return steps([length / 2] * 2 * n_strides, [duration / 2] * 2 * n_strides, stance, roll, rate)


def steps(
    lengths: ArrayLike,
    durations: ArrayLike,
    stance: tuple[float, float] = (0.61, 0.61),
    roll: tuple[float, float] = (1.0, 1.0),
    rate: float = 100.0,
    rise: float = 0.0,
) -> Clip:
    """A `walk` whose steps may all differ. The right foot begins, and a last step closes up.

    Args:
      lengths: For each step, how far in m the foot lands ahead of the other.
      durations: For each step, how many seconds it lands after the other.
      stance: As for `walk`.
      roll: Likewise.
      rate: Samples per second.
      rise: How much higher in m each step lands, as on stairs.
    """
    lengths, durations = np.broadcast_arrays(lengths, durations)
    ways = np.outer(lengths, [1, 0, 0]) + rise * rot.UP
    places = np.cumsum(np.pad(ways, [(2, 1), (0, 0)]), axis=0)
    duration, length = 2 * durations.mean(), 2 * lengths.mean()
    # Each foot also has a landing before it starts and one after it stops, which set its pace.
    half = duration / 2
    landings = _STANDING + np.cumsum(np.r_[-half, half, durations, half, half, half])
    time = np.arange(0, landings[-2] + _STANDING, 1 / rate)
    feet = {}
    for side, first, share, amount in zip("lr", (1, 0), stance, roll, strict=True):
        own = landings[first::2]
        phase = np.interp(time, own, np.arange(len(own)))
        feet[side] = _foot(phase, places[first::2], share, amount * length / 1.3)
    ankles = {side: place + bone(f"thigh_{side}") for side, (place, _) in feet.items()}
    lead = (ankles["l"] - ankles["r"])[:, 0] / 0.65
    sway = gaussian_filter1d(np.gradient(lead) * rate * duration / (2 * np.pi), 0.08 * rate)
    pelvis = rot.exp(np.stack([-0.06 * sway, 0.03 * lead**2, -0.1 * lead], 1))
    ahead = gaussian_filter1d((ankles["l"] + ankles["r"])[:, 0] / 2, duration / 5 * rate)
    middle = np.stack([ahead, -0.02 * sway, 0 * ahead], 1)
    hips = {side: middle + rot.rotate(pelvis, bone(f"thigh_{side}")) for side in "lr"}
    # The pelvis is as high as lets both legs reach their ankles.
    gaps = np.stack([ankles[side] - hips[side] for side in "lr"])
    reach = np.sqrt((_THIGH + _SHANK) ** 2 - np.sum(gaps[..., :2] ** 2, -1)) + gaps[..., 2]
    lowest = minimum_filter1d(reach.min(0), 2 * round(0.04 * rate) + 1)
    height = np.outer(gaussian_filter1d(lowest, 0.04 * rate) - 1e-4, rot.UP)

    swings = {"trunk_rotation": 0.15 * lead, "trunk_bending": 0.05 * sway}
    for side, sign in (("l", -1), ("r", 1)):
        swings[f"shoulder_flexion_{side}"] = 0.35 * sign * lead
        swings[f"elbow_flexion_{side}"] = 0.25 * sign * lead + 0.3 * (lead**2 + sway**2)
    upper = posed(swings, rate)
    quaternions = rot.multiply(pelvis[:, None], upper.quaternions)
    positions = (middle + height)[:, None] + rot.rotate(pelvis[:, None], upper.positions)
    for side in "lr":
        thigh, shank = _leg(ankles[side] - hips[side] - height)
        knee = hips[side] + height + rot.rotate(thigh, bone(f"shank_{side}"))
        first = SEGMENTS.index(f"thigh_{side}")
        quaternions[:, first : first + 3] = np.stack([thigh, shank, feet[side][1]], 1)
        positions[:, first + 1] = knee
        positions[:, first + 2] = knee + rot.rotate(shank, bone(f"foot_{side}"))
    return Clip(SEGMENTS, quaternions, positions, rate)


def _foot(
    phase: np.ndarray, goals: np.ndarray, stance: float, roll: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ankle's places and the foot's orientations, if it lands on goal k at phase k."""
    place, pitch = np.zeros((len(phase), 3)), np.zeros(len(phase))
    ways = np.diff(goals, axis=0)
    for k, way in enumerate(ways, 1):
        share = np.clip((phase - k + 1 - stance) / (1 - stance), 0, 1)
        place += np.outer(_eased(share), way)
        place[:, 2] += 0.06 * np.sin(np.pi * share) ** 2
        size = roll * way[0] / ways[:, 0].max()
        rising = _eased((phase - k + 1.25 - stance) / 0.3)
        falling = _eased((phase - k + 0.95 - stance) / (0.95 - stance))
        pitch += size * (1.1 * rising - 1.4 * falling + 0.3 * _eased((phase - k) / 0.12))
    orientations = rot.exp(np.outer(pitch, [0, 1, 0]))
    toes_down = _eased(0.5 + pitch / 0.1)[:, None]
    pivot = toes_down * _BALL + (1 - toes_down) * _HEEL
    return place + pivot - rot.rotate(orientations, pivot), orientations


def _leg(span: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The orientations of a thigh and a shank of equal length that lead from hip to ankle."""
    half_bend = np.arccos(np.minimum(np.linalg.norm(span, axis=1) / (_THIGH + _SHANK), 1))
    half_bend = gaussian_filter1d(half_bend, 2.0)  # A knee does not snap straight.
    straight, bend = rot.shortest_arc(-rot.UP, span), np.outer(half_bend, [0, 1, 0])
    return rot.multiply(straight, rot.exp(-bend)), rot.multiply(straight, rot.exp(bend))


def _eased(share: np.ndarray) -> np.ndarray:
    return (1 - np.cos(np.pi * np.clip(share, 0, 1))) / 2
