"""Times processes against each other in turns, so that a machine's changing load hits all alike.

The peers' environments import this file too, so it needs only NumPy.
"""

import collections
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

PRODUCT = "matrix product"
_SIZE, _N_PRODUCTS = 2048, 3
_MARK = "seconds of this turn: "


def my_turns() -> Iterator[None]:
    """In a competing process: waits for each turn, and reports the time until the next `next`."""
    while sys.stdin.readline():
        start = time.perf_counter()
        yield
        print(f"\n{_MARK}{time.perf_counter() - start}", flush=True)


def compete(work: Callable[[], Any]) -> None:
    """In a competing process: does `work` in each turn."""
    import jax

    for _ in my_turns():
        jax.block_until_ready(work())


def take_turns(commands: Mapping[str, Sequence[str]], n_turns: int) -> dict[str, np.ndarray]:
    """The seconds of each command's turns. The first compiles, and `n_turns` more follow.

    A large matrix product competes too, under the name `PRODUCT`.
    """
    with contextlib.ExitStack() as stack:
        turns, times = {}, {}
        for name, command in {**commands, PRODUCT: [sys.executable, __file__]}.items():
            turns[name] = stack.enter_context(_competitor(name, command))
            times[name] = [turns[name]()]
        order = collections.deque(commands)
        for _ in range(n_turns):
            for name in (*order, PRODUCT):
                times[name].append(turns[name]())
            order.rotate()  # Whoever follows the large product is up to 5% slower.
    return {name: np.array(seconds) for name, seconds in times.items()}


def typical(values: np.ndarray) -> float:
    """The median over the turns after the first. A ratio is taken turn by turn, before this."""
    return float(np.median(values[1:]))


def peak_throughput(times: Mapping[str, np.ndarray]) -> np.ndarray:
    """The peak matrix throughput in each turn: the FLOP/s of the large product."""
    return _N_PRODUCTS * 2 * _SIZE**3 / times[PRODUCT]


def print_row(row: str, times: Mapping[str, np.ndarray], n_units: int, flop: float) -> None:
    """Prints our time for one of a turn's `n_units` of `flop` each, and the others' against it."""
    ours, peak = times["ours"], peak_throughput(times)
    print(f"{row}: {_duration(typical(ours) / n_units)}")
    for name in (name for name in times if name not in ("ours", PRODUCT)):
        low, high = np.quantile((times[name] / ours)[1:], [0.25, 0.75])
        print(
            f"    {typical(times[name] / ours):.2f} times as fast as {name} "
            f"({_duration(typical(times[name]) / n_units)}); quartiles {low:.2f} to {high:.2f}"
        )
    if flop:
        rate = n_units * flop / ours
        print(
            f"    {typical(rate) / 1e9:.0f} GFLOP/s, {typical(rate / peak):.0%} of the {PRODUCT}'s "
            f"{typical(peak) / 1e9:.0f}"
        )
    sys.stdout.flush()


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{scale * seconds:.3g} {unit}"


@contextlib.contextmanager
def _competitor(name: str, command: Sequence[str]) -> Iterator[Callable[[], float]]:
    environment = os.environ | {"WANDB_MODE": "disabled", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the competitors share a GPU
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, env=environment, stderr=errors, **pipes) as process,
    ):

        def take_turn() -> float:
            print(file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith(_MARK):
                    return float(line.removeprefix(_MARK))
            errors.seek(0)
            sys.exit(f"{name} failed:\n{errors.read()}")

        yield take_turn
        process.kill()


if __name__ == "__main__":
    import jax

    square, multiply = jax.numpy.ones((_SIZE, _SIZE)), jax.jit(jax.numpy.matmul)
    compete(lambda: [multiply(square, square) for _ in range(_N_PRODUCTS)])
