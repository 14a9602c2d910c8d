"""Tracking with the whole recording at hand."""

import numpy as np

from trax_ring.motion.tracking import _blocks, _hidden, _samples
from trax_ring.motion.tracking import _constraints as cs
from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking import _state as st
from trax_ring.motion.tracking._link import (
    Realignment,
    SensorPoses,
    chain_poses,
    joint_poses,
    steady_variances,
)
from trax_ring.motion.tracking._network import LinkNetwork, Report
from trax_ring.motion.tracking._samples import Samples
from trax_ring.motion.tracking._setup import Setup
from trax_ring.motion.tracking._skeleton import Link, LinkPoses, Poses, Skeleton
from trax_ring.motion.tracking._smoother import Smoothed, smooth

_WARM_UP_SECONDS = 10.0
_N_AXIS_ROUNDS = 4


def estimate(
    setup: Setup, readings: np.ndarray, report: Report
) -> tuple[Poses, np.ndarray, list[str]]:
    """The poses, lever arms and warnings for `_samples.checked` readings."""
    samples = _samples.interpolated(readings, setup.rate)
    skeleton = Skeleton(setup.parents, setup.axes, np.asarray(_samples.is_present(readings).any(0)))
    network = LinkNetwork(skeleton.links, setup.rate, setup.weights, batch_size=2)
    advice = _both_ways(network, samples, setup.rate, lambda share: report(share / 2))

    def report_link(share: float) -> None:
        report(share / 2 / len(skeleton.links))

    poses, arms = [], []
    for link, steps in zip(skeleton.links, advice, strict=True):
        ends = samples.at(np.s_[:, link.sensors])
        smoothed, sensors = _sensor_poses(
            link, ends, _hidden.product(steps), setup.rate, report_link
        )
        poses.append(_link_poses(link, smoothed, sensors, steps))
        arms.append(smoothed.states.values[..., st.ARM].mean(0))
    warnings = network.warnings + skeleton.warnings()
    return skeleton.assemble(poses, len(readings)), skeleton.lever_arms(arms), warnings


def _both_ways(
    network: LinkNetwork, samples: Samples, rate: float, report: Report
) -> list[np.ndarray]:
    """Each link's joint rotations [T, J, 4]: the mean of the network run forwards and backwards.

    A motion played backwards is a motion too. Each run settles on the mirror image of its start.
    """
    n_samples = len(samples.acc)
    n_warm = min(round(_WARM_UP_SECONDS * rate), n_samples - 1)
    signed = np.arange(-n_warm, n_samples)
    runs = samples.at(np.stack([np.abs(signed), n_samples - 1 - np.abs(signed)], 1))
    runs.gyr[:n_warm, 0] *= -1
    runs.gyr[n_warm:, 1] *= -1
    outputs = [output[n_warm:] for output in network(runs, True, report)]
    return [rot.blend(output[:, 0], output[::-1, 1], 0.5) for output in outputs]


def _sensor_poses(
    link: Link, samples: Samples, network: np.ndarray, rate: float, report: Report
) -> tuple[Smoothed, SensorPoses]:
    """Smooths a link block by block, and fills in the samples within the blocks."""
    n_samples, length = len(network), _blocks.block_length(rate)
    n_blocks = -(-n_samples // length)
    # [K + 1, n]. The last block is filled up by going on at the same speed, as a blind guess.
    times = np.arange(length + 1)[:, None] + length * np.arange(n_blocks)
    index = np.minimum(times, n_samples - 1)
    cut = samples.at(index)
    cut.blind[times > index] = 1
    smoothed = smooth(link, _blocks.condense(cut, network[index], rate), samples.acc[0], report)

    starts, ends = smoothed.states.at(slice(-1)), smoothed.states.orientation[1:]
    gyr = starts.calibrated(cut.gyr)
    orientation = rot.multiply(starts.orientation, _blocks.integrate_from_start(gyr, rate))
    missing = rot.log(rot.multiply(ends, rot.inverse(orientation[-1])))
    shares = np.linspace(0, 1, length + 1)[:, None, None, None]
    orientation = rot.multiply(rot.exp(shares * missing), orientation)

    block, offset = np.divmod(np.arange(n_samples), length)
    variances = smoothed.angle_variances
    variances = np.maximum(variances, np.concatenate([variances[1:], variances[-1:]]))  # Both ends.
    by_block = starts.values[:, 1, st.DELAY], steady_variances(variances, smoothed.rattle)
    by_sample = orientation[offset, block], gyr[offset, block], *(x[block] for x in by_block)
    return smoothed, SensorPoses(*by_sample)


def _link_poses(
    link: Link, smoothed: Smoothed, sensors: SensorPoses, network: np.ndarray
) -> LinkPoses:
    if not link.has_hidden:
        axis = rot.unit(smoothed.states.values[:, 1, st.AXIS].mean(0))
        wobble = smoothed.scatter[:, cs.HINGE].mean()
        return joint_poses(
            link, sensors, Realignment.of(link, axis, rot.mean(sensors.relative()), wobble)
        )
    steps = network
    for _ in range(1 if link.axes.any(-1).all() else _N_AXIS_ROUNDS):
        poses = chain_poses(sensors, network, _hidden.axes(link.axes, _hidden.moments(steps)))
        steps = poses.steps
    return poses
