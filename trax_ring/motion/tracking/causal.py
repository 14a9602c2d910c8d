"""Causal tracking: each sample is integrated as it comes, and each block corrects the result."""

from itertools import pairwise

import numpy as np

from trax_ring.motion.tracking import beliefs, blocks, compass, hidden, noise, north
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.beliefs import AXIS, ORIENTATION, Belief
from trax_ring.motion.tracking.blocks import Path
from trax_ring.motion.tracking.calibration import Learned
from trax_ring.motion.tracking.hypotheses import MultiHypothesisFilter
from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels import constraints as cs
from trax_ring.motion.tracking.link import Realignment, chain_poses, joint_poses, steady_variances
from trax_ring.motion.tracking.network_prior import NetworkPrior
from trax_ring.motion.tracking.samples import Samples, joined, with_lookahead
from trax_ring.motion.tracking.setup import Report, Setup, silent
from trax_ring.motion.tracking.skeleton import Link, LinkPoses, Poses, Skeleton

_POSE_SECONDS = 30.0  # How long a joint's mean pose and a hidden joint's axis remember.
_RATTLE_SECONDS = 3.0
_SETTLING_SECONDS = 1.0  # Of motion, before which the network's answers are wild.
_PIECE = 2000  # Samples between two reports.


class Causal:
    """The fused estimate of a forest, from the samples so far."""

    def __init__(self, setup: Setup, skeleton: Skeleton) -> None:
        self._setup, self._skeleton = setup, skeleton
        self._network_prior = NetworkPrior(setup, skeleton.links)
        self._links = [_LinkTracker(setup, link) for link in skeleton.links]
        self._compasses: dict[int, tuple[_LinkTracker, compass.Live]] = {}

    @property
    def learned(self) -> Learned:
        """As they stand."""
        trackers = [*(alone for alone, _ in self._compasses.values()), *self._links]
        return Learned(
            {tracker.link.path: tracker.belief for tracker in trackers},
            {body: live.iron for body, (_, live) in self._compasses.items() if live.iron},
            list(self._network_prior.findings),
        )

    def push(
        self,
        samples: Samples,
        mag: np.ndarray | None,
        is_last: bool = False,
        report: Report = silent,
    ) -> Poses:
        """The poses at the next samples and magnetometer readings, the last of all if `is_last`."""
        n_samples, pieces = len(samples.age), []
        for start in range(0, n_samples, _PIECE):
            span = slice(start, start + _PIECE)
            field = None if mag is None else mag[span]
            pieces.append(self._follow(samples.at(span), field, is_last and span.stop >= n_samples))
            report(len(pieces[-1].quaternions) / n_samples)
        return joined(pieces)

    def _follow(self, samples: Samples, mag: np.ndarray | None, is_last: bool) -> Poses:
        predictions = self._network_prior(samples.readings[:, None], is_last)
        links = []
        for link, steps in zip(self._links, predictions, strict=True):
            pieces = link.push(samples, None if steps is None else steps[:, 0])
            links.append(joined([poses for poses, _, _ in pieces]))
        poses = self._skeleton.assemble(links, len(samples.age))
        if mag is None and not self._compasses:
            return poses

        if mag is None:
            mag = np.full((*samples.age.shape, 3), np.nan)
        bearings = {}
        for body in map(int, np.flatnonzero(self._skeleton.has_sensor)):
            if body not in self._compasses:
                live = compass.Live(self._setup.rate, self._setup.iron(body))
                self._compasses[body] = _LinkTracker(self._setup, Link.alone(body)), live
            alone, live = self._compasses[body]
            _, paths, variances = zip(*alone.push(samples, None), strict=True)
            own = compass.Readings.of(joined(paths), np.concatenate(variances), samples, mag, body)
            bearings[body] = live.push(own)
        return north.oriented(self._skeleton, poses, bearings)


class _LinkTracker:
    """One link. It integrates the gyroscopes from the best hypothesis's last state."""

    # Set by `_take_over`, from the first sample on.
    _filter: MultiHypothesisFilter
    _state: np.ndarray
    _variances: np.ndarray
    _hidden_axes: np.ndarray

    def __init__(self, setup: Setup, link: Link) -> None:
        self.link, self._rate = link, setup.rate
        self._prior = setup.prior(link)
        self._sensors = np.s_[:, np.array(link.sensors)]
        self._length = blocks.block_length(setup.rate)
        self._block: list[Samples] = []  # From the present block's first sample on.
        self._network: list[np.ndarray] = []  # The network's output for the same samples.
        self._n_intervals = 0
        self._was_lost = np.ones(len(link.sensors), bool)
        self._seconds = self._seconds_moved = 0.0
        self._rattle = np.zeros((1, len(link.sensors)))
        self._pose_moments = np.zeros((4, 4))
        self._axis_moments = np.zeros((len(link.axes), 3, 3))
        self._realignment = Realignment()

    @property
    def belief(self) -> Belief:
        """At the end of the last block."""
        return self._filter.conclusion() if self._block else self._prior

    def push(
        self, samples: Samples, network: np.ndarray | None
    ) -> list[tuple[LinkPoses, Path, np.ndarray]]:
        """The poses, path and `steady_variances`, in pieces, for the next samples of all bodies."""
        samples = samples.at(self._sensors)
        is_lost = samples.is_lost
        is_new = blocks.returns(is_lost, self._was_lost)
        is_new[0] |= not self._block
        self._was_lost = is_lost[-1]
        restarts = np.flatnonzero(is_new.any(1)) if is_new.any() else ()
        pieces = []
        for start, end in pairwise(sorted({0, *restarts, len(is_new)})):
            while start < end:
                is_restart = start in restarts
                stop = min(end, start + (1 if is_restart else self._length - self._n_intervals))
                piece = samples if stop - start == len(is_new) else samples.at(slice(start, stop))
                steps = None if network is None else network[start:stop]
                if is_restart:
                    self._restart(piece, steps, is_new[start])
                pieces.append(self._follow(piece, steps, is_restart))
                start = stop
        return pieces

    def _follow(
        self, samples: Samples, network: np.ndarray | None, is_restart: bool
    ) -> tuple[LinkPoses, Path, np.ndarray]:
        """For samples that do not go past the block's end."""
        n_new = len(samples.age)
        span = samples if is_restart else joined([self._block[-1], samples])
        edges = len(span.age) - 1 - np.array([0 if is_restart else n_new, 0])
        path = blocks.follow(self._state[None], edges, span, self._rate)
        path = Path(*(field[-n_new:] for field in path))
        self._state[ORIENTATION] = path.orientations[-1]
        variances = self._variances.repeat(n_new, 0)
        turn_errors = samples.error_scale[:, [0, -1], 1] * blocks.BLOCK_SECONDS / 2
        variances[:, :2] += (turn_errors**2).cumsum(1)
        if network is not None and self.link.has_hidden:
            poses = chain_poses(self.link, path, variances, network, self._hidden_axes)
        else:
            poses = joint_poses(self.link, path, variances, self._realignment)
        if not is_restart:
            self._gather(samples, network)
            if self._n_intervals == self._length:
                self._update()
        return poses, path, variances

    def _gather(self, samples: Samples, network: np.ndarray | None) -> None:
        self._block.append(samples)
        self._network += [] if network is None else [network]
        self._n_intervals += len(samples.age)

    def _restart(self, first: Samples, network: np.ndarray | None, is_new: np.ndarray) -> None:
        """Starts new hypotheses at a sample in which sensors first report or come back."""
        if self._block:
            self._gather(first, network)
            self._update()
        starts = beliefs.starts(self.link, self.belief, is_new, first.readings[0, :, :3])
        self._filter = MultiHypothesisFilter(self.link, starts)
        self._take_over(first, network)

    def _update(self) -> None:
        samples, edges = joined(self._block), np.array([0, self._n_intervals])
        bridged = with_lookahead(samples, self._rate)
        block = blocks.preintegrate(bridged, edges, self._rate)
        seconds = self._n_intervals / self._rate
        self._seconds += seconds
        share = min(1, seconds / min(self._seconds, _RATTLE_SECONDS))
        self._rattle += (block[..., bl.RATTLE] - self._rattle) * share
        network = np.concatenate(self._network) if self._network else None
        if network is not None:
            blocks.add_network_prior(block, bridged, edges, self._rate, hidden.product(network))
            self._seconds_moved += seconds * noise.activity(block).item()
            block[:, 0, bl.TRUST] = min(1, self._seconds_moved / _SETTLING_SECONDS) ** 4
        self._filter.extend(block, n_steps=1)
        self._filter.forget()
        self._take_over(samples.at(slice(-1, None)), None if network is None else network[-1:])

    def _take_over(self, first: Samples, network: np.ndarray | None) -> None:
        """Takes over the best hypothesis's estimate for the block that starts with a sample."""
        self._block, self._n_intervals = [first], 0
        self._network = [] if network is None else [network]
        best = self._filter.best
        self._state = best.states[-1].copy()
        drift = beliefs.drift_variance(best.states[-1:], best.covariance)
        spread = self._filter.spread(slice(-1, None))
        self._variances = steady_variances(best.variances[-1:], self._rattle, spread, drift)
        kept = 1 - blocks.BLOCK_SECONDS / _POSE_SECONDS
        if network is not None and self.link.has_hidden:
            self._axis_moments = kept * self._axis_moments + hidden.moments(network)
            self._hidden_axes = hidden.axes(self.link.axes, self._axis_moments)
        elif self.link.axes.any():
            pose = beliefs.relative(self._state)
            self._pose_moments = kept * self._pose_moments + np.outer(pose, pose)
            mean_pose, wobble = rot.principal(self._pose_moments), best.scatter[-1, cs.HINGE]
            self._realignment = Realignment.of(self.link, self._state[1][AXIS], mean_pose, wobble)
