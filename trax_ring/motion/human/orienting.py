"""From the sensors' samples to the segments' orientations."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.motion import tracking
from trax_ring.motion.human import anatomy
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.tracking import rotations as rot

GRAVITY = 9.81
_MIRROR = np.array([1, -1, 1])
_BENT = np.radians(20)  # How far a hip or an ankle is usually bent.
_BRISK = 6.0  # rad/s, at which a segment's acceleration is about as large as gravity
_SPLAY = np.radians(5)  # How far the side axes of neighbours in a leg usually point apart.


class Samples(NamedTuple):
    """What the N sensors of a person read over T samples, in the order of `anatomy.SEGMENTS`."""

    segments: tuple[str, ...]
    acc: np.ndarray  # [T, N, 3]
    gyr: np.ndarray  # [T, N, 3]
    rate: float
    mag: np.ndarray | None = None

    @classmethod
    def checked(
        cls,
        acc: ArrayLike,
        gyr: ArrayLike,
        rate: float,
        segments: Sequence[str],
        mag: ArrayLike | None = None,
    ) -> "Samples":
        """Puts users' arrays in order, and leaves out the segments that have no sample."""
        names = anatomy.checked_segments(segments)
        given = {"acc": acc, "gyr": gyr} | ({} if mag is None else {"mag": mag})
        arrays = {key: np.asarray(values, float) for key, values in given.items()}
        for key, values in arrays.items():
            if values.shape != (*arrays["acc"].shape[:1], len(names), 3):
                raise ValueError(
                    f"{key} has shape {list(values.shape)}. For {len(names)} segments, each array "
                    f"must have shape [T, {len(names)}, 3] with the same T."
                )
        if not 0 < rate < np.inf:
            raise ValueError(f"rate must be a positive number of samples per second, not {rate}.")
        is_known = np.isfinite(arrays["acc"] + arrays["gyr"]).all(-1) & arrays["acc"].any(-1)
        present = tuple(
            s for s in anatomy.SEGMENTS if s in names and is_known[:, names.index(s)].any()
        )
        order = [names.index(segment) for segment in present]
        kept = {k: np.where(is_known[..., None], v, np.nan)[:, order] for k, v in arrays.items()}
        return cls(present, kept["acc"], kept["gyr"], float(rate), kept.get("mag"))

    def of(self, segments: tuple[str, ...], span: slice = slice(None)) -> "Samples":
        """Those of some of the segments, without the magnetic field."""
        kept = np.isin(self.segments, segments)
        return Samples(segments, self.acc[span, kept], self.gyr[span, kept], self.rate)

    def turned(self, rotations: np.ndarray) -> "Samples":
        """In other frames, given the rotations [N, 4] from the present ones to those."""
        matrices = rot.matrix(rotations)
        return self._replace(
            acc=rot.apply(matrices, self.acc),
            gyr=rot.apply(matrices, self.gyr),
            mag=None if self.mag is None else rot.apply(matrices, self.mag),
        )


class Poses(NamedTuple):
    """The frames of some `Samples` over time."""

    quaternions: np.ndarray  # [T, N, 4], frame to world
    uncertainty: np.ndarray  # [T, N], as in `Motion`
    lever_arms: np.ndarray  # [N, 2, 3], likewise
    findings: tuple[Finding, ...]  # The tracker's, as yet without their figures.

    def turned(self, rotations: np.ndarray, parents: Sequence[int]) -> "Poses":
        """Those of the samples that `Samples.turned` gives."""
        ends = np.stack([rotations[list(parents)], rotations], 1)
        return self._replace(
            quaternions=rot.multiply(self.quaternions, rot.inverse(rotations)),
            lever_arms=rot.rotate(ends, self.lever_arms),
        )

    @property
    def ups(self) -> np.ndarray:
        """[T, N, 3], the vertical in each frame."""
        return rot.matrix(self.quaternions)[..., 2, :]


def orient(samples: Samples, online: bool = False, progress: bool = False) -> Poses:
    """Tracks the frames that the samples are in.

    Where the motion says little, the tracker takes neighbours to be parallel. That is right for
    samples in the segments' frames, so turn them into those first.
    """
    if online:
        acc = at_start(samples.acc, samples.gyr, samples.segments)
        return _tracked(samples._replace(acc=acc), True, progress)
    # The tracker treats left and right a little differently, as it starts with the first limb. So
    # of a recording and its mirror image, it is always the same one that is tracked.
    if np.nansum(samples.acc[..., 1] ** 3) >= 0:
        return _tracked(samples, False, progress)
    image = [anatomy.opposite(segment) for segment in samples.segments]
    names = sorted(image, key=anatomy.SEGMENTS.index)
    there, back = [image.index(s) for s in names], [names.index(s) for s in image]
    acc, gyr = samples.acc[:, there] * _MIRROR, samples.gyr[:, there] * -_MIRROR
    mag = None if samples.mag is None else samples.mag[:, there] * _MIRROR
    mirrored = Samples(tuple(names), acc, gyr, samples.rate, mag)
    poses = _tracked(mirrored, False, progress)
    quaternions = poses.quaternions[:, back] * np.append(1, -_MIRROR)
    return Poses(
        rot.multiply(rot.about_up(np.pi), quaternions),  # North is y again.
        poses.uncertainty[:, back],
        poses.lever_arms[back] * _MIRROR,
        tuple(
            dataclasses.replace(finding, subjects=tuple(map(anatomy.opposite, finding.subjects)))
            for finding in poses.findings
        ),
    )


def at_start(acc: np.ndarray, gyr: np.ndarray, segments: Sequence[str]) -> np.ndarray:
    """`acc` [T, N, 3] in the segments' frames, with a first sample that shows the likeliest tilts.

    A live tracker starts from that sample. A swinging leg's is far from gravity, and then it is a
    better guess that hip and ankle are as they are when standing. What hangs from them turns along.
    """
    first, turns = acc[0].copy(), np.tile(rot.IDENTITY, (len(segments), 1))
    for i, parent in enumerate(anatomy.parents_of(segments)):
        if parent >= 0 and np.isfinite(first[[i, parent]] + gyr[0, i]).all():
            turns[i] = turns[parent]
            if anatomy.kind_of(segments[i]) in ("thigh", "foot"):
                turning = gyr[0, i] @ gyr[0, i] / _BRISK**2
                variance = (rot.length(first[i]) / GRAVITY - 1) ** 2 + turning
                straight = rot.shortest_arc(first[i], first[parent])
                turns[i] = rot.blend(turns[i], straight, variance / (variance + _BENT**2))
            first[i] = rot.rotate(turns[i], first[i])
    return np.concatenate([first[None], acc[1:]])


def _tracked(samples: Samples, online: bool, progress: bool) -> Poses:
    segments, acc, gyr, rate, mag = samples
    parents = anatomy.parents_of(segments)
    motion = tracking.track(acc, gyr, rate, parents, online=online, mag=mag, progress=progress)
    findings = tuple(
        Finding(finding.kind, tuple(segments[body] for body in finding.subjects), finding.numbers)
        for finding in motion.findings
        if finding.kind != "axis sign"  # The tracker's own joint angles are not used.
    )
    return Poses(motion.quaternions, motion.uncertainty, motion.lever_arms, findings)


def steadied(
    quaternions: np.ndarray, uncertainty: np.ndarray, segments: Sequence[str]
) -> dict[str, np.ndarray]:
    """Segment → its orientations [..., 4], from the tracker's [..., N, 4] in the segments' frames.

    Slow motion leaves open how two sensors are turned against each other about the vertical. As
    far as it does, a leg's side axes are taken to point the same way.
    """
    parents, is_below = _legs(tuple(segments))
    sides = rot.matrix(quaternions)[..., :2, 1] @ [1, 1j]
    apart = sides[..., parents] * np.conj(sides)
    variance = (np.abs(apart) * uncertainty) ** 2
    turns = np.angle(apart) * variance / (variance + _SPLAY**2)
    turns = np.where(np.isfinite(turns), turns, 0) @ is_below
    turned = rot.multiply(rot.about_up(turns), quaternions)
    return {segment: turned[..., i, :] for i, segment in enumerate(segments)}


@functools.cache
def _legs(segments: tuple[str, ...]) -> tuple[list[int], np.ndarray]:
    """The parents, and [i, j] whether segment j is a leg's segment i or hangs from it."""
    parents, is_below = anatomy.parents_of(segments), np.zeros((len(segments),) * 2)
    for i, parent in enumerate(parents):
        if parent >= 0 and anatomy.kind_of(segments[i]) in anatomy.LEG:
            is_below[:, i] = is_below[:, parent]
            is_below[i, i] = 1
    return parents, is_below
