"""Speed and memory of tracking two sensors at 100 Hz.

Each figure comes from a process of its own. imt-ring needs an old JAX, so it runs under the Python
that --imt-python names.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import turns

RATE = 100.0
N_STEPS, N_TURNS = 400, 21

Step = Callable[[np.ndarray, np.ndarray], object]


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


def compete(step: Step) -> None:
    samples = zip(*knee((1 + N_TURNS) * N_STEPS / RATE), strict=True)
    for _ in turns.my_turns():
        for sample in itertools.islice(samples, N_STEPS):
            step(*sample)


def our_step() -> Step:
    from trax_ring.motion.tracking import Tracker

    return Tracker([-1, 0], RATE).step


def imt_step() -> Step:
    import jax
    import ring

    network = ring.RING([-1, 0], 1 / RATE, use_lpf=False)
    _, state = network.init(X=np.zeros((1, 2, 9)))
    apply = jax.jit(lambda x, state: network.apply(x, state=state))

    def step(acc: np.ndarray, gyr: np.ndarray) -> np.ndarray:
        nonlocal state
        output, state = apply(np.hstack([acc, gyr, 0 * acc], dtype=np.float32)[None], state)
        return np.asarray(output)

    return step


STEPS = {"ours": our_step, "imt-ring": imt_step}


def live(imt_python: str | None) -> None:
    pythons = {"ours": sys.executable, "imt-ring": imt_python}
    commands = {side: [path, __file__, "--compete", side] for side, path in pythons.items() if path}
    turns.print_row("Tracker.step, per sample", turns.race(commands, N_TURNS), N_STEPS, 0)

    step, times = our_step(), []
    for sample in zip(*knee(30), strict=True):
        start = time.perf_counter()
        step(*sample)
        times.append(1e3 * (time.perf_counter() - start))
    usual, slow = np.quantile(times[N_STEPS:], [0.5, 0.99])
    print(f"    single steps: median {usual:.2f} ms, 99th percentile {slow:.1f} ms", flush=True)


def offline(minutes: float) -> None:
    from trax_ring.motion.tracking import track

    start = time.perf_counter()
    track(*knee(1), RATE)
    recording, warm = knee(60 * minutes), time.perf_counter()
    track(*recording, RATE)
    seconds, peak = time.perf_counter() - warm, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"offline, {minutes:g} min: {seconds:.1f} s after {warm - start:.1f} s to load and "
        f"compile, {60 * minutes / seconds:.0f} × real time, "
        f"{peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024):.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imt-python", help="a Python with imt-ring 1.7.1, to compare with")
    parser.add_argument("--minutes", type=float, nargs="*", default=[1, 6, 60])
    parser.add_argument("--compete", choices=STEPS, help=argparse.SUPPRESS)
    parser.add_argument("--offline", type=float, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.compete:
        compete(STEPS[args.compete]())
    elif args.offline:
        offline(args.offline)
    else:
        # First, while this process is small: on Linux a child's peak memory starts at its parent's.
        for minutes in args.minutes:
            subprocess.run([sys.executable, __file__, "--offline", str(minutes)], check=True)
        live(args.imt_python)


if __name__ == "__main__":
    main()
