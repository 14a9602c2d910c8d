"""Speed and memory of tracking two sensors at 100 Hz.

Each figure comes from a process of its own. imt-ring needs an old JAX, so it runs under the Python
that --imt-python names.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

RATE = 100.0
N_WARM_UP, N_TIMED = 100, 3000


def knee(seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """Noisy readings of a thigh and shank that swing about y from a swaying hip."""
    rng = np.random.default_rng(0)
    t = np.arange(round(seconds * RATE))[:, None] / RATE
    angle = np.cumsum([0.5, 0.6] * np.sin([2.1, 3.3] * t + np.sin([0.3, 0.4] * t)), 1)
    along = np.exp(1j * angle)  # In the x-z plane, as x + iz.
    position = 0.1 * np.sin(1.7 * t) + 0.4 * np.cumsum(along, 1) - 0.2 * along
    force = (np.gradient(np.gradient(position, axis=0), axis=0) * RATE**2 + 9.81j) / along
    acc = np.stack([force.real, 0 * angle, force.imag], -1)
    gyr = np.gradient(angle, axis=0)[..., None] * RATE * np.array([0, -1, 0])
    return acc + rng.normal(0, 0.03, acc.shape), gyr + rng.normal(0.005, 0.005, gyr.shape)


def per_sample(step: Callable[[np.ndarray, np.ndarray], object]) -> dict[str, float]:
    times = []
    for count, sample in enumerate(zip(*knee((N_WARM_UP + N_TIMED) / RATE), strict=True)):
        if count == N_WARM_UP:
            cpu = time.process_time()
        start = time.perf_counter()
        step(*sample)
        times.append(1e6 * (time.perf_counter() - start))
    timed, cpu = times[N_WARM_UP:], 1e6 * (time.process_time() - cpu) / N_TIMED
    return {"mean": np.mean(timed), "slow": np.quantile(timed, 0.99), "cpu": cpu}


def our_step() -> dict[str, float]:
    from trax_ring.motion.tracking import Tracker

    return per_sample(Tracker([-1, 0], RATE).step)


def imt_step() -> dict[str, float]:
    import jax
    import ring

    network = ring.RING([-1, 0], 1 / RATE, use_lpf=False)
    _, state = network.init(X=np.zeros((1, 2, 9)))
    apply = jax.jit(lambda x, state: network.apply(x, state=state))

    def step(acc: np.ndarray, gyr: np.ndarray) -> np.ndarray:
        nonlocal state
        output, state = apply(np.hstack([acc, gyr, 0 * acc], dtype=np.float32)[None], state)
        return np.asarray(output)

    return per_sample(step)


def offline(minutes: float) -> dict[str, float]:
    from trax_ring.motion.tracking import track

    start = time.perf_counter()
    track(*knee(1), RATE)
    recording, warm = knee(60 * minutes), time.perf_counter()
    track(*recording, RATE)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "start": warm - start,
        "seconds": time.perf_counter() - warm,
        "gigabytes": peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024),
    }


def in_process(job: str, python: str = sys.executable) -> dict[str, float]:
    environment = os.environ | {"WANDB_MODE": "disabled"}
    output = subprocess.check_output([python, __file__, "--job", job], env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imt-python", help="a Python with imt-ring 1.7.1, to compare with")
    parser.add_argument("--minutes", type=float, nargs="*", default=[1, 6, 60])
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        job = {"ours": our_step, "imt": imt_step}.get(args.job, lambda: offline(float(args.job)))
        print(json.dumps(job()))
        return

    steps = {"Tracker.step": in_process("ours")}
    if args.imt_python:
        steps["imt-ring"] = in_process("imt", args.imt_python)
    for name, step in steps.items():
        print(
            f"{name}: {step['mean']:.0f} µs a sample ({step['cpu']:.0f} µs of CPU), "
            f"99th percentile {step['slow']:.0f} µs"
        )
    if args.imt_python:
        print(f"ratio: {steps['Tracker.step']['mean'] / steps['imt-ring']['mean']:.2f}")
    for minutes in args.minutes:
        run = in_process(str(minutes))
        print(
            f"offline, {minutes:g} min: {run['seconds']:.1f} s after {run['start']:.1f} s to load "
            f"and compile, {60 * minutes / run['seconds']:.0f} × real time, "
            f"{run['gigabytes']:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
