"""Tracking with the whole recording at hand."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import beliefs, blocks, compass, hidden, north
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.beliefs import Belief
from trax_ring.motion.tracking.blocks import Path
from trax_ring.motion.tracking.calibration import Learned
from trax_ring.motion.tracking.hypotheses import MAX_STEPS, OPEN_BLOCKS, MultiHypothesisFilter
from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels import constraints as cs
from trax_ring.motion.tracking.kernels import state as st
from trax_ring.motion.tracking.link import Realignment, chain_poses, joint_poses, steady_variances
from trax_ring.motion.tracking.network_prior import NetworkPrior
from trax_ring.motion.tracking.samples import Samples, joined
from trax_ring.motion.tracking.setup import Report, Setup, silent
from trax_ring.motion.tracking.skeleton import Link, LinkPoses, Poses, Skeleton

_WARM_UP_SECONDS = 10.0
_N_AXIS_ROUNDS = 4
_LONGEST_STRETCH = 9000  # Blocks whose matrices are in memory at a time.
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 5, 12  # Blocks by which the first path grows,
_MOST_ALONE = 100  # and that of a lone sensor, whose model is nearly linear.
_RATTLE_BLOCKS = 50


class _Smoothed(NamedTuple):
    """A link, or a stretch of it, over T samples."""

    path: Path
    variances: np.ndarray  # [T, 3], from `steady_variances`
    wobble: np.ndarray  # [T], the hinge's scatter
    belief: Belief  # At the end.


def estimate(
    setup: Setup, skeleton: Skeleton, samples: Samples, mag: np.ndarray | None, report: Report
) -> tuple[Poses, Learned]:
    """The poses for samples `with_lookahead` and magnetometer readings [T, N, 3]."""
    learned, rate = Learned({}, {}, []), setup.rate
    network_prior = NetworkPrior(setup, skeleton.links, batch_size=2)
    learned.findings.extend(network_prior.findings)
    network_share = 0.9 * network_prior.is_needed
    predictions = _both_ways(
        network_prior, samples, rate, lambda share: report(share * network_share)
    )

    def report_link(share: float) -> None:
        report(share * (1 - network_share) / len(skeleton.links))

    poses = []
    for link, steps in zip(skeleton.links, predictions, strict=True):
        smoothed = _smooth(setup, link, samples, steps, report_link)
        learned.links[link.path] = smoothed.belief
        poses.append(_link_poses(link, smoothed, steps))
    assembled = skeleton.assemble(poses, len(samples.age))
    if mag is None:
        return assembled, learned

    bearings = {}
    for body in map(int, np.flatnonzero(skeleton.has_sensor & np.isfinite(mag).any((0, 2)))):
        alone = _smooth(setup, Link.alone(body), samples, None, silent)
        own = compass.Readings.of(alone.path, alone.variances, samples, mag, body)
        learned.links[body,] = alone.belief
        bearings[body], iron = compass.smooth(own, rate, setup.iron(body))
        learned.irons.update({body: iron} if iron else {})
    return north.oriented(skeleton, assembled, bearings), learned


def _both_ways(
    network_prior: NetworkPrior, samples: Samples, rate: float, report: Report
) -> list[np.ndarray | None]:
    """Each link's joint rotations [T, J, 4]: the mean of the network run forwards and backwards.

    A motion played backwards is a motion too. Each run settles on the mirror image of its start.
    """
    n_samples = len(samples.age)
    n_warm = min(round(_WARM_UP_SECONDS * rate), n_samples - 1)
    signed = np.arange(-n_warm, n_samples if network_prior.is_needed else -n_warm)
    runs = samples.readings[np.stack([np.abs(signed), n_samples - 1 - np.abs(signed)], 1)]
    runs[:n_warm, 0, :, 3:] *= -1
    runs[n_warm:, 1, :, 3:] *= -1
    return [
        None if steps is None else rot.blend(steps[n_warm:, 0], steps[n_warm:][::-1, 1], 0.5)
        for steps in network_prior(runs, True, report)
    ]


def _smooth(
    setup: Setup, link: Link, samples: Samples, steps: np.ndarray | None, report: Report
) -> _Smoothed:
    """Smooths a link in stretches, of which a new one starts wherever a lost sensor comes back."""
    n_samples = len(samples.age)
    rows = np.minimum(np.arange(n_samples + 1), n_samples - 1)  # One more ends the last block.
    samples = samples.at(np.s_[rows[:, None], link.sensors])
    network = None if steps is None else hidden.product(steps)[rows]
    returns = blocks.returns(samples.is_lost, np.ones(len(link.sensors), bool))
    longest = _LONGEST_STRETCH * blocks.block_length(setup.rate)
    cuts = sorted({*np.flatnonzero(returns.any(1)), *range(0, n_samples, longest), n_samples})

    def solve(start: int, stop: int, belief: Belief, is_new: np.ndarray) -> tuple[_Smoothed, bool]:
        span = slice(start, stop + 1)
        predicted = None if network is None else network[span]
        share = (stop - start) / n_samples / MAX_STEPS
        return _stretch(
            link, samples.at(span), predicted, setup.rate, belief, is_new, lambda: report(share)
        )

    belief, is_decided = setup.prior(link), True
    stretches: list[_Smoothed] = []
    undecided = []
    for start, stop in pairwise(cuts):
        is_new = returns[start] | (start == 0)
        is_new[-1] |= not (is_decided or is_new.any())
        before = belief
        stretch, is_decided = solve(start, stop, belief, is_new)
        if not (is_decided or before.knows_axis):
            undecided.append((len(stretches), start, stop, before, is_new))
        belief = stretch.belief
        stretches.append(stretch)
    # What later stretches have shown of the joint may settle the earlier ones.
    calibration = beliefs.parts(len(link.sensors), st.MOVING)
    for index, start, stop, before, is_new in undecided if belief.knows_axis else ():
        stretches[index] = solve(start, stop, before.taking(belief, calibration), is_new)[0]

    paths, variances, wobbles, _ = zip(*stretches, strict=True)
    return _Smoothed(joined(paths), np.concatenate(variances), np.concatenate(wobbles), belief)


def _stretch(
    link: Link,
    samples: Samples,
    network: np.ndarray | None,
    rate: float,
    belief: Belief,
    is_new: np.ndarray,
    on_step: Callable[[], object],
) -> tuple[_Smoothed, bool]:
    """All samples but the last, and whether the hypotheses have been decided."""
    n_samples = len(samples.age) - 1
    edges = np.append(np.arange(0, n_samples, blocks.block_length(rate)), n_samples)
    integrated = blocks.preintegrate(samples, edges, rate)
    if network is not None:
        blocks.add_network_prior(integrated, samples, edges, rate, network)
    force = blocks.mean_force(integrated[:_FEWEST_AT_ONCE])
    starts = beliefs.starts(link, belief, is_new, force) if is_new.any() else [belief]
    solver = MultiHypothesisFilter(link, starts)

    done, most = 0, _MOST_AT_ONCE if len(link.sensors) > 1 else _MOST_ALONE
    while done < len(integrated):
        size = min(max(_FEWEST_AT_ONCE, done // 2), most)
        n_open = OPEN_BLOCKS if done < OPEN_BLOCKS else 0
        solver.extend(integrated[done : done + size], n_steps=2, n_open=n_open)
        done += size
    on_step()
    solver.finish(integrated, on_step)

    best, spread = solver.best, solver.spread()
    modelled = np.maximum(best.variances[:-1], best.variances[1:])  # At either end of a block.
    rattle = _local_mean(integrated[..., bl.RATTLE], _RATTLE_BLOCKS)
    drift = beliefs.drift_variance(best.states[:-1], best.covariance)
    variances = steady_variances(modelled, rattle, spread[:-1], drift)
    path = Path(*(field[:-1] for field in blocks.follow(best.states, edges, samples, rate)))
    variances = variances.repeat(np.diff(edges), 0)
    wobble = best.scatter[:, cs.HINGE].repeat(np.diff(edges))
    return _Smoothed(path, variances, wobble, solver.conclusion()), solver.is_decided


def _local_mean(values: np.ndarray, width: int) -> np.ndarray:
    sums = np.concatenate([0 * values[:1], np.cumsum(values, 0)])
    low, high = np.add.outer([-width // 2, width // 2], np.arange(len(values))).clip(0, len(values))
    return (sums[high] - sums[low]) / (high - low)[:, None]


def _link_poses(link: Link, smoothed: _Smoothed, network: np.ndarray | None) -> LinkPoses:
    path, variances, wobble, _ = smoothed
    if network is None or not link.has_hidden:
        realignment = Realignment()
        if link.is_joint and link.axes.any():
            axis = rot.steadiest_axes(rot.mean_matrix(path.relative))[1]
            realignment = Realignment.of(link, axis, rot.mean(path.relative), wobble.mean())
        return joint_poses(link, path, variances, realignment)
    steps = network
    for _ in range(1 if link.axes.any(-1).all() else _N_AXIS_ROUNDS):
        axes = hidden.axes(link.axes, hidden.moments(steps))
        poses = chain_poses(link, path, variances, network, axes)
        steps = poses.steps
    return poses
