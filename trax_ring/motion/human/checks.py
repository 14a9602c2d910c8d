"""Quality checks: for sensors that were swapped or have slipped, and a person who sits."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares

from trax_ring.motion.human import anatomy, angles, figures
from trax_ring.motion.human.calibration import Calibration
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.orienting import Poses, Samples
from trax_ring.motion.tracking import rotations as rot

_CLEARLY = 0.06  # m, by which lever arms must be the wrong way round
_BETTER = 0.6  # How much less the other side's sensor must misfit at a joint.
_FASTEST_TRUNK = 4.0  # rad/s, that a back does not tilt by for a tenth of the time
_N_FITTED = 600  # Samples.
_SETTLED = 3.0  # s of motion that show a joint's usual pose
# By the child's kind, in degrees: the most that a joint's usual adduction or rotation changes.
_STEADY = {"thigh": 35, "shank": 20, "foot": 25}
_OVERSTRETCHED, _SEATED = np.radians([25, 30])
_WRONG_UNITS = ("acc unit", "gyr unit")


def find(samples: Samples, poses: Poses, calibration: Calibration) -> list[Finding]:
    """What is wrong with the sensors, given samples and poses in the segments' frames."""
    swaps = [*_upside_down(samples, poses, calibration), *_crossed(samples)]
    swaps = swaps or list(_mirrored(samples, poses, calibration))
    swaps += _on_a_limb(samples)
    found = [
        dataclasses.replace(each, figures=figures.depending_on(each.subjects, samples.segments))
        for each in (*swaps, *poses.findings)
    ]
    if calibration.has_standing and not swaps:
        found += _slips(samples, poses, calibration)
    return found


def seated(curves: Mapping[str, np.ndarray], standing: slice) -> list[Finding]:
    """Still shanks look alike in sitting and standing. A measured knee is zero there."""
    knees = [curve[standing] for name, curve in curves.items() if name.startswith("knee")]
    sits = any(np.mean(knee > _SEATED) > 0.5 for knee in knees)
    given = [name for name, curve in curves.items() if np.isfinite(curve).any()]
    return [Finding("seated", figures=figures.changed_by_sitting(given))] if sits else []


def relevant(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Each once, less the warnings that touch no figure. A wrong unit spoils even orientations."""
    kept = (f for f in findings if f.figures or f.is_assumption or f.kind in _WRONG_UNITS)
    return tuple(dict.fromkeys(kept))


def _on_a_limb(samples: Samples) -> Iterator[Finding]:
    """A back turns quickly only about the vertical."""
    if base := angles.base_of(samples.segments):
        tilting = np.hypot(*samples.gyr[:, samples.segments.index(base), :2].T)
        if np.nanquantile(tilting, 0.9) > _FASTEST_TRUNK:
            yield Finding("no trunk", (base,))


def _upside_down(samples: Samples, poses: Poses, calibration: Calibration) -> Iterator[Finding]:
    """In a limb, the sensor further out is the lower one when standing."""
    segments = samples.segments
    for child, parent in enumerate(anatomy.parents_of(segments)):
        is_in_limb = parent >= 0 and anatomy.side_of(segments[parent])
        height = poses.lever_arms[child, 1, 2] - poses.lever_arms[child, 0, 2]
        if calibration.has_standing and is_in_limb and height < -_CLEARLY:
            yield Finding("swapped in limb", (segments[parent], segments[child]))


def _mirrored(samples: Samples, poses: Poses, calibration: Calibration) -> Iterator[Finding]:
    """The left hip and shoulder lie to the left of the right ones."""
    segments, parents = samples.segments, anatomy.parents_of(samples.segments)
    for limb in (anatomy.LEG, anatomy.ARM):
        pair = [i for i, segment in enumerate(segments) if anatomy.kind_of(segment) == limb[0]]
        if len(pair) == 2 and parents[pair[0]] >= 0:
            left, right = poses.lever_arms[pair, 0, 1]
            trunk = calibration.mountings[segments[parents[pair[0]]]]
            if left - right < -_CLEARLY and trunk.is_sure:
                limbs = tuple(s for s in segments if anatomy.kind_of(s) in limb)
                yield Finding("swapped limbs", limbs)


def _crossed(samples: Samples) -> Iterator[Finding]:
    """Neighbours share a joint, which a sensor on the other side does not."""
    segments, parents = samples.segments, anatomy.parents_of(samples.segments)
    for child, segment in enumerate(segments):
        other = f"{anatomy.kind_of(segment)}_r"
        if anatomy.side_of(segment) != "l" or other not in segments:
            continue
        children = child, segments.index(other)
        above = [parents[i] for i in children]
        if min(above) >= 0 and above[0] != above[1]:
            named, crossed = (
                sum(_misfit(samples, *pair) for pair in zip(above, order, strict=True))
                for order in (children, children[::-1])
            )
            if crossed < _BETTER * named:
                pairs = segment, segments[above[1]], other, segments[above[0]]
                yield Finding("swapped sides", pairs)


def _misfit(samples: Samples, *pair: int) -> float:
    """How far two sensors disagree, in m/s², on the acceleration of the likeliest joint."""
    acc, gyr = (
        gaussian_filter1d(values[:, pair], 0.02 * samples.rate, axis=0)
        for values in (samples.acc, samples.gyr)
    )
    change = np.diff(gyr, axis=0, prepend=gyr[:1], append=gyr[-1:]) * samples.rate
    change = (change[1:] + change[:-1]) / 2
    moving = np.flatnonzero(np.linalg.norm(gyr + 0 * change, axis=2).sum(1) > 1)
    if len(moving) < samples.rate:
        return np.nan
    picked = moving[:: -(-len(moving) // _N_FITTED)]
    carrier = rot.skew(change[picked]) + rot.skew(gyr[picked]) @ rot.skew(gyr[picked])

    def disagreement(arms: np.ndarray) -> np.ndarray:
        sizes = np.linalg.norm(acc[picked] + rot.apply(carrier, arms.reshape(2, 3)), axis=2)
        return sizes[:, 0] - sizes[:, 1]

    fit = least_squares(disagreement, [0, 0, -0.15, 0, 0, 0.15], loss="soft_l1", max_nfev=20)
    return float(np.abs(fit.fun).mean()) + 0.05


def _slips(samples: Samples, poses: Poses, calibration: Calibration) -> Iterator[Finding]:
    """A sensor that has moved leaves a leg's joint in a pose that it cannot keep."""
    orientations = dict(zip(samples.segments, poses.quaternions.swapaxes(0, 1), strict=True))
    n_least = round(_SETTLED * samples.rate)
    for joint in angles.joints_of(samples.segments):
        kind, child = anatomy.kind_of(joint.child), samples.segments.index(joint.child)
        if kind not in _STEADY or not calibration.mountings[joint.parent].is_sure:
            continue
        split = rot.wrapped(joint.split(orientations) - calibration.zeros.get(joint.name, 0))
        speed = np.linalg.norm(samples.gyr[:, child] + 0 * split, axis=1)
        if len(moving := np.flatnonzero(speed > 0.3)) < n_least:
            continue
        split, suspects = split[moving], (joint.parent, joint.child)
        touched = figures.angles_from(suspects, samples.segments)
        cut, step = _largest_step(split[:, 1:], n_least)
        off = np.abs(np.median(split[:, 1:], axis=0)).max()
        if np.degrees(step) > _STEADY[kind]:
            numbers = {"degrees": float(np.degrees(step)), "time": int(moving[cut]) / samples.rate}
            yield Finding("slip", suspects, numbers, touched)
        elif np.degrees(off) > _STEADY[kind] or (
            kind == "shank" and np.quantile(split[:, 0], 0.1) < -_OVERSTRETCHED
        ):
            yield Finding("impossible pose", suspects, figures=touched)


def _largest_step(curves: np.ndarray, n_least: int) -> tuple[int, float]:
    """Where the mean of [T, D] changes most surely, and by how much."""
    n_before = np.arange(n_least, len(curves) - n_least)
    if not len(n_before):
        return 0, 0.0
    sums = np.cumsum(curves - curves.mean(0), axis=0)[n_before - 1]
    cut = n_before[np.argmax(np.vecdot(sums, sums) / (n_before * (len(curves) - n_before)))]
    step = np.median(curves[cut:], axis=0) - np.median(curves[:cut], axis=0)
    return int(cut), float(np.linalg.norm(step))
