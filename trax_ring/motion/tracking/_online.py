"""Causal tracking: each sample is integrated as it comes, and each block corrects the result."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from trax_ring._files import PathLike
from trax_ring.motion.tracking import _blocks, _hidden, _samples, _setup
from trax_ring.motion.tracking import _constraints as cs
from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking import _state as st
from trax_ring.motion.tracking._bare import Bare
from trax_ring.motion.tracking._filter import Filter
from trax_ring.motion.tracking._link import (
    Realignment,
    SensorPoses,
    chain_poses,
    joint_poses,
    steady_variances,
)
from trax_ring.motion.tracking._network import LinkNetwork, Report, silent
from trax_ring.motion.tracking._samples import Samples
from trax_ring.motion.tracking._skeleton import UNKNOWN, Link, LinkPoses, Poses, Skeleton

_POSE_SECONDS = 30.0  # How long a joint's mean pose and a hidden joint's axis remember.


class Tracker:
    """Tracks bodies live, one sample or one chunk at a time.

    The results are those of `track(..., online=True)`, however the samples are cut up. A body
    counts as having no sensor until its first sample that is not NaN.

    Args:
      parents: Each of the N bodies' parent, or -1 for a root.
      rate: Samples per second.
      joint_axes: As for `track`.
      method: As for `track`.
      weights: As for `track`.

    Attributes:
      uncertainty: [N] in rad, `Motion.uncertainty` at the latest sample.
    """

    def __init__(
        self,
        parents: Sequence[int],
        rate: float,
        joint_axes: ArrayLike | None = None,
        *,
        method: str = "fused",
        weights: PathLike | None = None,
    ) -> None:
        self._setup = _setup.checked(parents, None, rate, joint_axes, method, weights)
        self.reset()

    def reset(self) -> None:
        """Forgets all samples so far."""
        self._estimator = Bare(self._setup) if self._setup.method == "ring" else Causal(self._setup)
        self.uncertainty = np.full(len(self._setup.parents), UNKNOWN)

    def step(self, acc: ArrayLike, gyr: ArrayLike) -> np.ndarray:
        """Takes one sample [N, 3] in m/s² and rad/s, and gives the orientations [N, 4]."""
        shape = (len(self._setup.parents), 3)
        if np.shape(acc) != shape or np.shape(gyr) != shape:
            raise ValueError(
                f"step takes acc and gyr of shape {list(shape)}, not {list(np.shape(acc))} and "
                f"{list(np.shape(gyr))}. For several samples use steps."
            )
        return self.steps(np.asarray(acc)[None], np.asarray(gyr)[None])[0]

    def steps(self, acc: ArrayLike, gyr: ArrayLike) -> np.ndarray:
        """Takes T samples [T, N, 3] in m/s² and rad/s, and gives the orientations [T, N, 4]."""
        readings = _samples.checked(acc, gyr, len(self._setup.parents))
        if not len(readings):
            return np.empty((*readings.shape[:2], 4))
        poses = self._estimator.push(readings)
        self.uncertainty = poses.uncertainty[-1]
        return poses.quaternions


class Causal:
    """The fused estimate of a forest. It starts afresh when a further sensor first reports."""

    def __init__(self, setup: _setup.Setup) -> None:
        self._setup = setup
        self._holder = _samples.Holder(len(setup.parents), setup.rate)
        self._has_sensor = np.zeros(len(setup.parents), bool)
        self._start()

    @property
    def warnings(self) -> list[str]:
        """About the network and the graph."""
        return self._network.warnings + self._skeleton.warnings()

    @property
    def lever_arms(self) -> np.ndarray:
        """The latest `Motion.lever_arms`."""
        return self._skeleton.lever_arms([link.arms for link in self._links])

    def push(self, readings: np.ndarray, is_last: bool = False, report: Report = silent) -> Poses:
        """The poses at the next `_samples.checked` readings, the last of all if `is_last`."""
        samples = self._holder(readings)
        if self._has_sensor.all():
            return self._follow(samples, is_last, report)
        present = _samples.is_present(readings)
        newcomers = present.any(0) & ~self._has_sensor
        parts = []
        for start, stop in pairwise(sorted({0, *present.argmax(0)[newcomers], len(readings)})):
            if (present[start] & ~self._has_sensor).any():
                self._has_sensor |= present[start]
                self._start()
            is_end = stop == len(readings)
            piece = samples.at(slice(start, stop))
            parts.append(self._follow(piece, is_last or not is_end, report if is_end else silent))
        return _samples.joined(parts)

    def _start(self) -> None:
        setup = self._setup
        self._skeleton = Skeleton(setup.parents, setup.axes, self._has_sensor)
        self._network = LinkNetwork(self._skeleton.links, setup.rate, setup.weights)
        self._links = [_Follower(link, setup.rate) for link in self._skeleton.links]
        self._has_hidden = any(link.has_hidden for link in self._skeleton.links)
        self._waiting: list[Samples] = []
        self._n_samples = 0

    def _follow(self, samples: Samples, is_last: bool, report: Report) -> Poses:
        n_new, block = len(samples.acc), _blocks.block_length(self._setup.rate)
        ends = range(-self._n_samples % block + 1, n_new + 1, block)  # After samples 0, K, 2K...
        self._n_samples += n_new

        # Unless a body is hidden the network is needed only as a block ends, and it is much
        # quicker on a block than on each of its samples.
        self._waiting.append(samples)
        if ends or self._has_hidden:
            waiting = _samples.joined(self._waiting).at(np.s_[:, None])
            outputs = self._network(waiting, is_last, lambda share: report(share / 2))
            self._waiting = []
            for link, output in zip(self._links, outputs, strict=True):
                link.advise(output[:, 0])

        parts = []
        for start, stop in pairwise(sorted({0, *ends, n_new})):
            piece = samples.at(slice(start, stop))
            poses = [link.follow(piece, stop in ends) for link in self._links]
            parts.append(self._skeleton.assemble(poses, stop - start))
            report((stop - start) / n_new / 2)
        return _samples.joined(parts)


class _Follower:
    """One link between the updates of its filter."""

    # Set by `_restart`, from the first sample on.
    _orientation: np.ndarray
    _hidden_axes: np.ndarray

    def __init__(self, link: Link, rate: float) -> None:
        self._link, self._rate = link, rate
        self._sensors = np.s_[:, np.array(link.sensors)]
        self._block: list[Samples] = []  # From the present block's first sample on,
        self._network = np.empty((0, len(link.axes), 4))  # as is this.
        self._pose_moments = np.zeros((4, 4))
        self._axis_moments = np.zeros((len(link.axes), 3, 3))
        self._realignment = Realignment()

    @property
    def arms(self) -> np.ndarray:
        """The lever arms [2, 3]."""
        return self._state.values[:, st.ARM]

    def advise(self, network: np.ndarray) -> None:
        """Takes the network's next joint rotations [T, J, 4]."""
        self._network = np.concatenate([self._network, network])

    def follow(self, samples: Samples, ends_block: bool) -> LinkPoses:
        """The poses at the next samples of all bodies, which do not go past a block's end."""
        samples = samples.at(self._sensors)
        is_first = not self._block
        if is_first:
            self._filter = Filter(self._link, samples.acc[0])
            self._restart(samples)
            gyr, orientation = samples.gyr, self._orientation[None]
        else:
            gyr = self._state.calibrated(np.concatenate([self._block[-1].gyr[-1:], samples.gyr]))
            orientation = rot.multiply(self._orientation, _blocks.integrate(gyr, self._rate))
            gyr, self._orientation = gyr[1:], orientation[-1]
            self._block.append(samples)

        delay = self._state.values[1, st.DELAY]
        sensors = SensorPoses(orientation, gyr, delay, self._variances)
        if self._link.has_hidden:
            n_so_far = sum(len(piece.acc) for piece in self._block)
            network = self._network[n_so_far - len(gyr) : n_so_far]
            poses = chain_poses(sensors, network, self._hidden_axes)
        else:
            poses = joint_poses(self._link, sensors, self._realignment)
        if ends_block and not is_first:
            self._update()
        return poses

    def _update(self) -> None:
        samples = _samples.joined(self._block)
        last = len(samples.acc) - 1
        network = _hidden.product(self._network[: last + 1])
        self._filter.update(_blocks.condense(samples, network, self._rate))
        self._network = self._network[last:]
        self._restart(samples.at(slice(last, None)))

    def _restart(self, first: Samples) -> None:
        """Takes over the filter's estimate for the block that starts with a sample."""
        self._block = [first]
        self._state = self._filter.state
        self._variances = steady_variances(self._filter.angle_variances, self._filter.rattle)
        self._orientation = self._state.orientation
        kept = 1 - _blocks.BLOCK_SECONDS / _POSE_SECONDS
        if self._link.has_hidden:
            self._axis_moments = kept * self._axis_moments + _hidden.moments(self._network[:1])
            self._hidden_axes = _hidden.axes(self._link.axes, self._axis_moments)
        elif self._link.axes.any():
            pose = rot.between(*self._orientation)
            self._pose_moments = kept * self._pose_moments + np.outer(pose, pose)
            axis, wobble = self._state.values[1, st.AXIS], self._filter.scatter[cs.HINGE]
            mean_pose = rot.principal(self._pose_moments)
            self._realignment = Realignment.of(self._link, axis, mean_pose, wobble)
