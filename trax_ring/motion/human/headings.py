"""The heading of each segment in its sensor, which is the direction of forward.

Standing shows where up is in a sensor, which leaves one angle open: its *heading*, the direction of
forward about the long axis. Here a direction in a levelled frame is a complex number, x + iy. Each
cue is a log-likelihood over all headings, of one segment or of two neighbours, and the tree of
segments joins them exactly. So sign and axis come from one sum, with the chance of being wrong.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from trax_ring.motion.human import anatomy, angles, trunk
from trax_ring.motion.human.anatomy import Reach
from trax_ring.motion.human.gait import trajectories
from trax_ring.motion.human.orienting import Poses, Samples
from trax_ring.motion.human.thighs.frames import LEGS
from trax_ring.motion.human.thighs.inferring import Inference
from trax_ring.motion.tracking import rotations as rot

_FACINGS = np.radians(np.arange(360.0))
_N_PICKED = 400  # Poses that stand for a recording,
_N_POSES = 6.0  # which count as so many independent ones.
_STEPS = 3.0  # A trunk has no other cue than its steps, which join several, so they count more.
_ODDS = 6.0  # The most log-odds that a cue may give which is now and then plain wrong.
_MAIN_AXIS = np.radians(2)  # How well a leg's segment that turns about one axis shows it.
_NEARLY_STRAIGHT = np.radians(20)
_N_TRIED = 8  # Headings of the pelvis that the network judges.
_HINGED = ("shank", "forearm")
_HINT = np.radians(17)  # How well a user's axis points forward.
_STANDING_TWIST = 10.0  # degrees
_PALM, _PALM_SPREAD = np.radians([70, 40])  # Inward from forward, for palms that face the thighs.
_WRIST = Reach(35, 35, 15, 15)


class Headings(NamedTuple):
    """Each [N]."""

    angles: np.ndarray  # rad, about z from x to forward
    spreads: np.ndarray  # rad, how well that is fixed, its sign aside
    flip_probabilities: np.ndarray  # the chance that forward is more than a quarter turn from there


def find(
    samples: Samples,
    poses: Poses,
    standing: slice | None,
    hints: Mapping[str, complex],
    inference: Inference | None,
) -> Headings:
    """The headings in levelled frames.

    Args:
      samples: In those frames.
      poses: Likewise.
      standing: The samples in which the person stands, if there are any.
      hints: Segment → the direction that the user says is forward.
      inference: If a thigh is missing.
    """
    segments, parents = samples.segments, anatomy.parents_of(samples.segments)
    own = np.stack([_alone(samples, poses, i) for i in range(len(segments))])
    pairs, roots = {}, list(range(len(segments)))
    witnessed = set()  # The roots of the trees in which more than habit shows the forward plane.
    for child, (segment, parent) in enumerate(zip(segments, parents, strict=True)):
        roots[child] = child if parent < 0 else roots[parent]
        travel = _travel(samples, poses, child)
        own[child] += _ODDS / 2 * np.real(travel * np.exp(-1j * _FACINGS))
        if segment in hints or abs(travel) > 0.5:
            witnessed.add(roots[child])
        if segment in hints:
            agreement = np.cos(_FACINGS - np.angle(hints[segment]))
            own[child] += agreement / _HINT**2 - 1e4 * np.minimum(agreement - 0.5, 0) ** 2
        if parent >= 0:
            relative = rot.between(poses.quaternions[:, parent], poses.quaternions[:, child])
            kind, picked = anatomy.KINDS[anatomy.kind_of(segment)], _picked(relative)
            swings = _swing(relative[picked], segment)
            own[parent] += _within(swings, kind.reach, segment)
            if anatomy.kind_of(segment) in _HINGED and np.any(np.abs(swings) > _NEARLY_STRAIGHT):
                witnessed.add(roots[child])
            twist, usual = kind.twist, picked
            if anatomy.kind_of(segment) in anatomy.LEG:
                seen_from_child = -_swing(rot.inverse(relative[picked]), segment)
                own[child] += _within(seen_from_child, kind.reach, segment)
            elif standing:  # Others turn too freely about their length for the motion to tell much.
                twist, usual = _STANDING_TWIST, np.r_[standing]
            pairs[child] = _untwisted(relative[usual], poses.uncertainty[usual, child], twist)

    if inference:
        for i, cue in _judged(samples, poses, _joined(own, pairs, parents), inference).items():
            own[i] += cue
            if np.ptp(cue) > _ODDS / 2:
                witnessed.add(roots[i])

    chances = softmax(_joined(own, pairs, parents), axis=1)
    offsets = np.angle(np.exp(1j * (_FACINGS - _FACINGS[chances.argmax(1), None])))
    near = chances * (np.abs(offsets) < np.pi / 2 - 1e-6)
    mean = near @ np.exp(1j * _FACINGS) / near.sum(1)
    spreads = np.sqrt(-2 * np.log(np.minimum(np.abs(mean), 1)))
    # A straight leg that is lifted sideways moves just as one that is lifted forward.
    spreads = np.where(np.isin(roots, list(witnessed)), spreads, np.maximum(spreads, np.pi / 4))
    return Headings(np.angle(mean), spreads, (1 - near.sum(1)).clip(0))


def palm(forearm: np.ndarray, hand: np.ndarray, segment: str) -> float:
    """By how much the palm is turned inward when standing. A wrist bends mostly towards it."""
    relative = rot.between(forearm, hand)
    inward = anatomy.inward(segment) * _FACINGS
    bending = _within(_swing(relative[_picked(relative)], segment), _WRIST, segment)
    best = np.argmax(bending + np.cos(inward - _PALM) / _PALM_SPREAD**2)
    return float(np.angle(np.exp(1j * inward[best])))


def mean_twist(relative: np.ndarray) -> float:
    """The mean turn about z of rotations [T, 4], of which those that hardly swing count most."""
    twists = (relative @ [1, 0, 0, 1j]) ** 2
    swings = 2 * np.arccos(np.sqrt(np.minimum(np.abs(twists), 1)))
    return float(np.angle(np.nansum(twists / (1 + (swings / _NEARLY_STRAIGHT) ** 4))))


def _judged(
    samples: Samples, poses: Poses, beliefs: np.ndarray, inference: Inference
) -> dict[int, np.ndarray]:
    """Cues for the pelvis and for the shanks that no thigh joins to it.

    The network judges the whole body with each such leg either way round, and the pelvis turned in
    steps. Each of them gets those judgements, weighed by what is known of the others.
    """
    segments, best = samples.segments, _FACINGS[beliefs.argmax(1)]
    sides = [anatomy.side_of(thigh) for thigh in anatomy.missing_thighs(segments)]
    parts = {segments.index(f"shank_{s}"): [anatomy.side_of(x) == s for x in LEGS] for s in sides}
    steps = [[0, np.pi]] * len(parts)
    if base := angles.base_of(segments):
        parts[segments.index(base)] = [segment == "pelvis" for segment in LEGS]
        steps.append(list(2 * np.pi * np.arange(_N_TRIED) / _N_TRIED))
    turns = rot.about_up(-best)
    facing_best = samples.turned(turns), rot.multiply(poses.quaternions, rot.inverse(turns))
    tried = np.array(list(itertools.product(*steps))) @ np.array(list(parts.values()))
    scores = inference.plausibility(*facing_best, tried).reshape(list(map(len, steps)))
    scores = _fallible(scores - scores.max(), 2 * _ODDS)

    # [heading, step]: how near each of a part's headings is to each of its steps.
    nearness = [
        softmax(len(own) * 2 * np.cos(_FACINGS[:, None] - best[i] - own), axis=1)
        for i, own in zip(parts, steps, strict=True)
    ]
    priors = np.ix_(
        *(softmax(beliefs[i]) @ near + 1e-9 for i, near in zip(parts, nearness, strict=True))
    )
    joint, cues = scores + sum(map(np.log, priors)), {}
    for axis, i in enumerate(parts):
        others = tuple(np.delete(range(len(parts)), axis))
        cues[i] = nearness[axis] @ logsumexp(joint - np.log(priors[axis]), axis=others)
    return cues


def _alone(samples: Samples, poses: Poses, i: int) -> np.ndarray:
    """What a segment's motion against the ground tells."""
    segment, quaternions = samples.segments[i], poses.quaternions[:, i]
    kind, total = anatomy.kind_of(segment), np.zeros(len(_FACINGS))
    if lean := anatomy.KINDS[kind].lean:
        ups = rot.matrix(quaternions)[:, 2]
        total += _within(-anatomy.far_end(segment) * _from_z(ups[_picked(ups)]), lean, segment)
    if kind in anatomy.LEG:
        total += _main_axis(samples.gyr[:, i], samples.rate)
    return total


def _travel(samples: Samples, poses: Poses, i: int) -> complex:
    """The mean direction in which a foot or a lone pelvis travels, shorter the less sure."""
    if samples.segments[i] == angles.base_of(samples.segments) and not _has_thigh(samples):
        acc, gyr, quaternions = (x[:, i] for x in (samples.acc, samples.gyr, poses.quaternions))
        aheads = trunk.aheads(acc, gyr, quaternions, samples.rate) @ [1, 1j, 0]
        return _STEPS * aheads.sum() / (len(aheads) + 4)
    if i not in trajectories.walkers(samples.segments).values():
        return 0
    ways = trajectories.own_displacements(samples, poses.quaternions, i)[1] @ [1, 1j, 0]
    return np.nansum(ways) / (np.nansum(np.abs(ways)) + 1)


def _has_thigh(samples: Samples) -> bool:
    """Whether there is a hip, measured or inferred, which shows the pelvis's heading better."""
    return any(anatomy.kind_of(segment) in ("thigh", "shank") for segment in samples.segments)


def _main_axis(gyr: np.ndarray, rate: float) -> np.ndarray:
    """A leg's segments turn mostly about their side axis."""
    turning = np.nan_to_num(gyr @ [1, 1j, 0])
    turning /= np.sqrt(1 + np.abs(turning))  # Impacts shake a sensor about any axis.
    mean = np.sum(turning**2) / (np.sum(np.abs(turning) ** 2) + 0.1 * rate)
    spread = _MAIN_AXIS / (np.abs(mean) ** 2 + 1e-6)
    return _fallible((-np.cos(2 * _FACINGS - np.angle(mean)) - 1) / (2 * spread) ** 2)


def _untwisted(relative: np.ndarray, uncertainty: np.ndarray, degrees: float) -> np.ndarray:
    """[parent's heading, child's]: on average, neighbours face the same way."""
    if not len(relative):
        return np.zeros((len(_FACINGS),) * 2)
    twist = mean_twist(relative)
    variance = np.radians(degrees) ** 2 + np.median(np.nan_to_num(uncertainty, nan=np.pi)) ** 2
    return _fallible((np.cos(twist + _FACINGS - _FACINGS[:, None]) - 1) / variance, 2 * _ODDS)


def _fallible(log_likelihood: np.ndarray, odds: float = _ODDS) -> np.ndarray:
    return np.logaddexp(log_likelihood, -odds)


def _within(swings: np.ndarray, reach: Reach, segment: str) -> np.ndarray:
    """How well the swings of a segment's far end fit its reach, for each heading."""
    seen = np.degrees(1) * np.outer(np.exp(-1j * _FACINGS), swings)
    ahead, inward = seen.real, seen.imag * anatomy.inward(segment)
    squares = (ahead / np.where(ahead > 0, reach.forward, reach.backward)) ** 2
    squares += (inward / np.where(inward > 0, reach.inward, reach.outward)) ** 2
    return -_N_POSES * 4 * np.log1p(squares / 8).sum(1) / max(len(swings), 1)  # Heavy tails.


def _swing(relative: np.ndarray, segment: str) -> np.ndarray:
    """Where rotations [T, 4] take a segment's far end: the direction times the angle."""
    return anatomy.far_end(segment) * _from_z(rot.matrix(relative)[..., 2])


def _from_z(directions: np.ndarray) -> np.ndarray:
    return np.exp(1j * np.angle(directions @ [1, 1j, 0])) * np.arccos(directions[:, 2].clip(-1, 1))


def _picked(path: np.ndarray) -> np.ndarray:
    """Samples evenly spaced along a path of unit vectors [T, D], so that pauses do not count."""
    known = np.flatnonzero(np.isfinite(path[:, 0]))
    if len(known) < 2:
        return known
    steps = np.sqrt((1 - np.vecdot(path[known[1:]], path[known[:-1]]) ** 2).clip(0))
    way = np.cumsum(steps)
    return known[np.searchsorted(way, (np.arange(_N_PICKED) + 0.5) / _N_PICKED * way[-1])]


def _joined(own: np.ndarray, pairs: Mapping[int, np.ndarray], parents: list[int]) -> np.ndarray:
    """Each segment's log-probabilities given all cues, by belief propagation."""
    beliefs, upward = own.copy(), {}
    for child in sorted(pairs, reverse=True):
        upward[child] = logsumexp(pairs[child] + beliefs[child], axis=1)
        beliefs[parents[child]] += upward[child]
    for child in sorted(pairs):
        rest = beliefs[parents[child]] - upward[child]
        beliefs[child] += logsumexp(pairs[child] + rest[:, None], axis=0)
    return beliefs
