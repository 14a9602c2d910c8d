"""Tracking error and coverage on simulated slow and planar motion, beside VQF with qmt.

    python -m benchmarks.tracking_simulated [--online]

The rigs are those of the tests: a minute at 100 Hz, with gyroscope biases of 0.6°/s, gain errors,
noise, and sensors that sit 0.3° askew in their housings. The peer is offline VQF with qmt's heading
correction. It is told each hinge's axis, and its best constraint for each row is shown. We are told
nothing. For the coverage, each recording is also tracked with its sensors turned at random.
"""

import argparse
import functools
from collections.abc import Callable

import numpy as np
import qmt
import vqf

from tests.motion.tracking import rigs
from tests.motion.tracking.rigs import X, Y, Z
from trax_ring.motion import tracking

Axes = tuple[np.ndarray | None, ...]


def robot(*axes: np.ndarray | None) -> tuple[Callable[..., rigs.Rig], Axes]:
    return functools.partial(rigs.robot, axes), axes[1:]


ROWS = {
    "robot arm": robot(Z, Y, Y, X),
    "slow hinge, free base": robot(None, Y),
    "slow hinge in a plane": robot(Y, Y),
    "pendulum": (functools.partial(rigs.pendulum, 60), (Y,)),
    "slow ball joint": robot(None, None),
    "vertical hinges": robot(Z, Z, Z),
}


def peer_error(rig: rigs.Rig, axes: Axes, constraint: str) -> float:
    acc, gyr = (np.ascontiguousarray(x.swapaxes(0, 1)) for x in rig[:2])
    time = np.arange(len(rig.acc)) / rig.rate
    own = [
        vqf.offlineVQF(*pair, None, 1 / rig.rate)["quat6D"] for pair in zip(gyr, acc, strict=True)
    ]
    errors = []
    for i, axis in enumerate(axes):
        arguments = gyr[i], gyr[i + 1], own[i], own[i + 1], time, axis, {}
        second = qmt.headingCorrection(*arguments, estSettings={"constraint": constraint})[0]
        errors.append(rigs.errors(np.stack([own[i], second], 1), rig.truth[:, i : i + 2]).mean())
    return float(np.mean(errors))


def errors_and_stated(rig: rigs.Rig, online: bool) -> np.ndarray:
    motion = tracking.track(*rig[:3], online=online)
    return np.stack(
        [rigs.errors(motion.quaternions, rig.truth), np.degrees(motion.uncertainty[:, 1:])]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--online", action="store_true", help="score our causal mode")
    parser.add_argument("--seeds", type=int, default=8, help="recordings for each row")
    args = parser.parse_args()
    print(f"{'':24}{'VQF+qmt':>9}{'ours':>9}{'turned':>9}{'stated':>9}{'covered':>9}")
    for name, (make, axes) in ROWS.items():
        recordings = [make(seed=seed).askew(seed) for seed in range(args.seeds)]
        peer = "-"
        if not args.online and all(axis is not None for axis in axes):
            errors = [
                np.mean([peer_error(rig, axes, constraint) for rig in recordings])
                for constraint in ("proj", "1d_corr", "euler_1d")
            ]
            peer = f"{np.nanmin(errors):.2f}"
        turned = [rig.remounted(seed) for seed, rig in enumerate(recordings)]
        scores = np.array(
            [
                [errors_and_stated(rig, args.online) for rig in group]
                for group in (recordings, turned)
            ]
        )
        true, stated = scores[:, :, 0], scores[:, :, 1]
        ours = true[0].mean(), true[1].mean(), np.median(stated), np.mean(true < 2 * stated)
        print(f"{name:24}{peer:>9}" + "".join(f"{x:9.3f}" for x in ours), flush=True)


if __name__ == "__main__":
    main()
