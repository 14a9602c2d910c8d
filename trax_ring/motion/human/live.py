"""Tracking a person as the samples arrive."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.motion import tracking
from trax_ring.motion.human import anatomy
from trax_ring.motion.human.calibration import Calibration, loaded
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.orienting import Samples, at_start, steadied
from trax_ring.motion.human.thighs import inferring
from trax_ring.motion.tracking import rotations as rot
from trax_ring.storage.files import PathLike


class Tracker:
    """Gives a person's joint angles live. They are those of `track(..., online=True)`.

    Args:
      segments: What each of the N sensors is on, as for `track`.
      rate: Samples per second.
      calibration: `Result.calibration` of an earlier trial, or its file.
      weights: As for `track`.

    Attributes:
      orientations: Segment → [4], segment to world, at the latest sample.
      inferred: The name of each angle that a thigh without a sensor goes into → its 95% bound.
      findings: What the calibration leaves open.
      warnings: The same in sentences.
    """

    def __init__(
        self,
        segments: Sequence[str],
        rate: float,
        calibration: Calibration | PathLike,
        weights: PathLike | None = None,
    ) -> None:
        names = anatomy.checked_segments(segments)
        self._segments = tuple(segment for segment in anatomy.SEGMENTS if segment in names)
        self._order = [names.index(segment) for segment in self._segments]
        self._calibration = loaded(calibration)
        self._matrices = rot.matrix(self._calibration.rotations(self._segments))
        self._tracker = tracking.Tracker(anatomy.parents_of(self._segments), rate)
        lacks_a_thigh = anatomy.missing_thighs(self._segments)
        self._rate = rate
        self._inference = inferring.Inference(rate, weights) if lacks_a_thigh else None
        self.inferred: dict[str, float] = {}
        self.orientations: dict[str, np.ndarray] = {}
        self.findings: tuple[Finding, ...] = tuple(self._calibration.findings(self._segments))
        self.warnings = tuple(map(str, self.findings))

    def step(
        self, acc: ArrayLike, gyr: ArrayLike, mag: ArrayLike | None = None
    ) -> dict[str, float]:
        """Takes one sample [N, 3] of each instrument, NaN if dropped, and gives angles in rad."""
        field = None if mag is None else np.asarray(mag)[None]
        angles = self.steps(np.asarray(acc)[None], np.asarray(gyr)[None], field)
        return {name: angle.item() for name, angle in angles.items()}

    def steps(
        self, acc: ArrayLike, gyr: ArrayLike, mag: ArrayLike | None = None
    ) -> dict[str, np.ndarray]:
        """Takes a packet [T, N, 3] and gives angles [T]. It costs hardly more than one sample."""
        readings = [np.asarray(values, float) for values in (acc, gyr, mag) if values is not None]
        wanted = (*readings[0].shape[:1], len(self._order), 3)
        if not readings[0].size or any(values.shape != wanted for values in readings):
            shapes = " and ".join(str(list(values.shape[1:])) for values in readings)
            raise ValueError(
                f"Give one or more samples of shape [{wanted[-2]}, 3] each, not {shapes}."
            )
        turned = [rot.apply(self._matrices, values[:, self._order]) for values in readings]
        samples = Samples(self._segments, turned[0], turned[1], self._rate)
        if not self.orientations:
            turned[0] = at_start(samples.acc, samples.gyr, self._segments)
        quaternions = self._tracker.steps(*turned)
        uncertainty = self._tracker.uncertainties
        orientations = steadied(quaternions, uncertainty, self._segments)
        if self._inference:
            guess = self._inference.live(samples, orientations)
            bounds = inferring.bounds(self._segments, uncertainty, guess)
            self.inferred = {name: float(bound[-1]) for name, bound in bounds.items()}
            orientations = inferring.completed(orientations, guess)
        self.orientations = {segment: q[-1] for segment, q in orientations.items()}
        return self._calibration.angles(orientations, self._segments)
