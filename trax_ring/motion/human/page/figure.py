"""The moving figure: an average adult's bones, turned as the segments were."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from trax_ring.motion.human import anatomy, movements
from trax_ring.motion.human.angles import base_of
from trax_ring.motion.human.result import Result
from trax_ring.motion.tracking import rotations as rot

_RATE, _LONGEST = 25.0, 120.0  # Frames per second, and seconds.
_FOLLOWING = 0.7  # s over which the view follows the person's turns
# The outline of each segment from its joint, in m: forward, outward and up.
_OUTLINES: dict[str, list[tuple[float, float, float]]] = {
    "pelvis": [(0, 0.09, 0), (0, 0, 0.12), (0, -0.09, 0), (0, 0.09, 0)],
    "torso": [(0, 0, 0), (0, 0, 0.38), (0, 0.19, 0.38), (0, -0.19, 0.38)],
    "head": [
        (0, 0, 0),
        (-0.03, 0.06, 0.14),
        (0, 0, 0.22),
        (-0.03, -0.06, 0.14),
        (0, 0, 0),
        (0.1, 0, 0.1),
        (0, 0, 0.22),
    ],
    "thigh": [(0, 0, 0), (0, 0, -0.43)],
    "shank": [(0, 0, 0), (0, 0, -0.43)],
    "foot": [(0, 0, 0), (-0.05, 0, -0.08), (0.19, 0, -0.08), (0, 0, 0)],
    "upperarm": [(0, 0, 0), (0, 0, -0.3)],
    "forearm": [(0, 0, 0), (0, 0, -0.26)],
    "hand": [(0, 0, 0), (0, 0, -0.15)],
}


def frames(result: Result) -> dict[str, object]:
    """What the page's script draws: each outline's points [frames, points, 3] in cm."""
    starts = [*result.strides.start_s, *result.repetitions.start_s]
    spare = max(0.0, result.time[-1] - _LONGEST)
    first = round(np.clip(min(starts, default=0) - 2, 0, spare) * result.rate)
    stride = max(1, round(result.rate / _RATE))
    shown = slice(first, first + round(_LONGEST * result.rate), stride)
    step = stride / result.rate
    turned = _facing_ahead({s: q[shown] for s, q in result.orientations.items()}, step)
    if base := base_of(turned):
        turned["pelvis"] = turned[base]

    upright = np.tile(rot.IDENTITY, (len(result.time[shown]), 1))
    places, outlines = {}, {}
    parents = anatomy.parents_of(movements.SEGMENTS)
    for segment, parent in zip(movements.SEGMENTS, parents, strict=True):
        above = movements.SEGMENTS[parent]
        places[segment] = 0 * upright[:, 1:]
        if parent >= 0:
            bone = rot.rotate(turned.get(above, upright), movements.bone(segment))
            places[segment] = places[above] + bone
        if segment in turned:
            outline = rot.rotate(turned[segment][:, None], anatomy.points_of(segment, _OUTLINES))
            outlines[segment] = places[segment][:, None] + outline
    points = np.concatenate(list(outlines.values()), 1)
    if any(anatomy.kind_of(segment) in anatomy.LEG for segment in outlines):
        points[..., 2] -= np.fmin.reduce(points[..., 2], axis=1, keepdims=True)  # On the ground.
    is_known = np.isfinite(points).all((1, 2))
    centimetres = np.nan_to_num(100 * points).round().astype(int).reshape(len(points), -1)
    return {
        "start": first / result.rate,
        # Until it is played, it shows the pose that is furthest from the first.
        "first": int(np.nan_to_num(np.abs(points - points[0]).sum((1, 2))).argmax()),
        "step": step,
        "outlines": [(anatomy.side_of(s) or "c", shape.shape[1]) for s, shape in outlines.items()],
        "frames": [
            row.tolist() if known else [] for row, known in zip(centimetres, is_known, strict=True)
        ],
    }


def _facing_ahead(orientations: dict[str, np.ndarray], step: float) -> dict[str, np.ndarray]:
    """Takes the slow turning out of each chain of sensors, whose heading is its own."""
    segments = list(orientations)
    turns: dict[str, np.ndarray] = {}
    for segment, parent in zip(segments, anatomy.parents_of(segments), strict=True):
        if parent >= 0:
            turns[segment] = turns[segments[parent]]
        else:
            left = np.nan_to_num(rot.matrix(orientations[segment])[:, :2, 1] @ [1, 1j])
            heading = np.angle(gaussian_filter1d(left / 1j, _FOLLOWING / step, mode="nearest"))
            turns[segment] = rot.about_up(-heading)
    return {segment: rot.multiply(turns[segment], orientations[segment]) for segment in segments}
