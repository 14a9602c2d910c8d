"""Tracking live."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.motion.tracking import joints, samples
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.bare import NetworkOnly
from trax_ring.motion.tracking.calibration import Calibration
from trax_ring.motion.tracking.causal import Causal
from trax_ring.motion.tracking.setup import checked_setup
from trax_ring.motion.tracking.skeleton import UNKNOWN, Poses, Skeleton
from trax_ring.storage.files import PathLike


class Tracker:
    """Tracks bodies live, one sample or one chunk at a time.

    The orientations are those of `track(..., online=True)`, however the samples are cut up. Give
    NaN for a dropped sample. It is bridged for up to 0.25 s, after which the results that depend
    on that sensor are NaN until it comes back. A body that has been silent from the start for so
    long counts as having no sensor until it reports, unless the calibration says that it has one.

    Args:
      parents: Each of the N bodies' parent, or -1 for a root.
      rate: Samples per second.
      joint_axes: As for `track`.
      method: As for `track`.
      weights: As for `track`.
      calibration: As for `track`. Without one, the joints' axes are learned on the way.

    Attributes:
      joint_angles: [N] in rad, `Motion.joint_angles` at the latest sample.
      uncertainty: [N] in rad, `Motion.uncertainty` at the latest sample.
      heading_uncertainty: [N] in rad, `Motion.heading_uncertainty` at the latest sample.
      uncertainties: [T, N], `uncertainty` at each sample of the latest call.
    """

    def __init__(
        self,
        parents: Sequence[int],
        rate: float,
        joint_axes: ArrayLike | None = None,
        *,
        method: str = "fused",
        weights: PathLike | None = None,
        calibration: Calibration | PathLike | None = None,
    ) -> None:
        self._setup = checked_setup(parents, None, rate, joint_axes, method, weights, calibration)
        self.reset()

    def reset(self) -> None:
        """Forgets all samples so far."""
        setup, n_bodies = self._setup, len(self._setup.parents)
        self._preprocess = samples.Preprocessor(n_bodies, setup.rate)
        self._n_samples = 0
        known = setup.calibration
        self._has_reported = np.zeros(n_bodies, bool) if known is None else known.has_sensor.copy()
        self._start(np.ones(n_bodies, bool) if known is None else known.has_sensor)
        self._joints = joints.Live(
            setup.parents, setup.axes, setup.rate, known.joints if known else None
        )
        self.joint_angles, self.heading_uncertainty = np.full((2, n_bodies), np.nan)
        self.uncertainty = np.full(n_bodies, UNKNOWN)
        self.uncertainties = np.empty((0, n_bodies))

    @property
    def calibration(self) -> Calibration:
        """What has been learned so far, for a later `Tracker` or `track` to start from."""
        has_sensor, learned = self._skeleton.has_sensor, self._estimator.learned
        return Calibration.of(self._setup.parents, has_sensor, self._joints.frames, learned)

    def zero(self) -> None:
        """Makes the present pose the one in which all joint angles are zero."""
        self._joints.zero()
        self.joint_angles = 0 * self.joint_angles

    def step(self, acc: ArrayLike, gyr: ArrayLike, mag: ArrayLike | None = None) -> np.ndarray:
        """Takes one sample [N, 3] in m/s² and rad/s, and gives the orientations [N, 4].

        It also updates `joint_angles` and `uncertainty`. `mag` is as for `track`.
        """
        shape = (len(self._setup.parents), 3)
        if np.shape(acc) != shape or np.shape(gyr) != shape:
            raise ValueError(
                f"step takes acc and gyr of shape {list(shape)}, not {list(np.shape(acc))} and "
                f"{list(np.shape(gyr))}. For several samples use steps."
            )
        field = None if mag is None else np.asarray(mag)[None]
        return self.steps(np.asarray(acc)[None], np.asarray(gyr)[None], field)[0]

    def steps(self, acc: ArrayLike, gyr: ArrayLike, mag: ArrayLike | None = None) -> np.ndarray:
        """Takes T samples [T, N, 3] in m/s² and rad/s, and gives the orientations [T, N, 4]."""
        setup = self._setup
        readings = samples.checked(acc, gyr, len(setup.parents))
        field = samples.checked_field(mag, readings, setup.method)
        if not len(readings):
            return np.empty((*readings.shape[:2], 4))
        cleaned = self._preprocess(readings)
        reported = self._has_reported | np.isfinite(cleaned.age)
        poses = samples.joined(self._follow(cleaned, field, reported))
        self._has_reported = reported[-1]
        self._n_samples += len(readings)

        quaternions, uncertainty, heading = poses
        relative = rot.joint_rotations(quaternions, setup.parents)
        uncertainty[~reported.any(1)] = UNKNOWN
        is_missing = cleaned.is_lost & reported
        if is_missing.any():
            bodies, rows = self._skeleton.blanks(is_missing)
            quaternions[bodies] = heading[bodies] = uncertainty[rows] = np.nan
        self.joint_angles = self._joints.push(relative, uncertainty)
        self.uncertainties = uncertainty
        self.uncertainty, self.heading_uncertainty = uncertainty[-1], heading[-1]
        return quaternions

    def _follow(
        self, cleaned: samples.Samples, mag: np.ndarray | None, reported: np.ndarray
    ) -> list[Poses]:
        """Starts afresh wherever the set of bodies with a sensor changes."""
        is_unchanged = (reported[0] == self._skeleton.has_sensor) & (reported[-1] == reported[0])
        if self._setup.method == "ring" or is_unchanged.all():
            return [self._estimator.push(cleaned, mag)]
        seconds = (self._n_samples + np.arange(len(reported))[:, None]) / self._setup.rate
        is_awaited = (seconds <= samples.LONGEST_GAP) & (self._setup.calibration is None)
        has_sensor = reported | is_awaited
        changes = 1 + np.flatnonzero((has_sensor[1:] != has_sensor[:-1]).any(1))
        pieces = []
        for start, stop in pairwise([0, *changes, len(reported)]):
            if (has_sensor[start] != self._skeleton.has_sensor).any():
                self._start(has_sensor[start])
            span = slice(start, stop)
            field = None if mag is None else mag[span]
            pieces.append(self._estimator.push(cleaned.at(span), field))
        return pieces

    def _start(self, has_sensor: np.ndarray) -> None:
        setup = self._setup
        self._skeleton = Skeleton(setup.parents, setup.axes, has_sensor)
        self._estimator = (
            NetworkOnly(setup) if setup.method == "ring" else Causal(setup, self._skeleton)
        )
