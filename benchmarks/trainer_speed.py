"""A trainer step against a bare `jit` loop and Trax's Loop, and the time that imports take.

    python benchmarks/trainer_speed.py [--trax-python /path/to/env/bin/python]

The model is an MLP 784-256-256-10, with batches of 64 from the host and Adam. The bare loop is
plain JAX and optax, with donated buffers, and keeps no metrics. Ours and the bare loop take turns,
and each figure is the median of the turns.
"""

import argparse
import compileall
import importlib
import importlib.util
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

WIDTHS = (784, 256, 256, 10)
N_STEPS, N_TURNS = 300, 9


def batches(n_devices: int = 1) -> Iterator[tuple[np.ndarray, ...]]:
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(50, 64, WIDTHS[0])).astype(np.float32)
    labels = rng.integers(WIDTHS[-1], size=(50, 64), dtype=np.int32)
    return itertools.cycle(zip(inputs, labels, np.ones((50, 64), np.float32), strict=True))


def bare_loop() -> Callable[[], Any]:
    rng, adam, stream = np.random.default_rng(0), optax.adam(1e-4), batches()
    weights = [
        (np.float32(rng.normal(size=(n_in, n_out)) / n_in**0.5), np.zeros(n_out, np.float32))
        for n_in, n_out in itertools.pairwise(WIDTHS)
    ]
    variables = jax.device_put((weights, adam.init(weights)))

    def loss(weights: Any, x: Any, labels: Any, shares: Any) -> jax.Array:
        for kernel, bias in weights[:-1]:
            x = jax.nn.relu(x @ kernel + bias)
        logits = x @ weights[-1][0] + weights[-1][1]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return (losses * shares).sum() / shares.sum()

    def update(variables: Any, batch: Any) -> Any:
        weights, slots = variables
        changes, slots = adam.update(jax.grad(loss)(weights, *batch), slots)
        return optax.apply_updates(weights, changes), slots

    step = jax.jit(update, donate_argnums=0)

    def turn() -> Any:
        nonlocal variables
        for batch in itertools.islice(stream, N_STEPS):
            variables = step(variables, batch)
        return variables

    return turn


def loop_of(package: str) -> Callable[[], Any]:
    """`Loop` of trax_ring or of Trax, through the same calls."""
    modules = ("layers", "models", "optimizers", "supervised.training")
    tl, models, optimizers, training = (importlib.import_module(f"{package}.{m}") for m in modules)
    task = training.TrainTask(
        batches(),
        tl.WeightedCategoryCrossEntropy(),
        optimizers.Adam(),
        n_steps_per_checkpoint=10**9,
    )
    model = models.MLP(WIDTHS[1:], flatten=False)
    loop = training.Loop(model, task, eval_at=lambda step: False, n_devices=1)
    return lambda: (loop.run(N_STEPS), loop.model.weights)


def milliseconds_per_step(*turns: Callable[[], Any]) -> list[float]:
    times: list[list[float]] = [[] for _ in turns]
    for _ in range(1 + N_TURNS):
        for turn, own in zip(turns, times, strict=True):
            start = time.perf_counter()
            jax.block_until_ready(turn())
            own.append(time.perf_counter() - start)
    return [1e3 * statistics.median(own[1:]) / N_STEPS for own in times]


def import_seconds(python: str, module: str) -> float:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return last_number(python, "-c", code)


def last_number(*command: str) -> float:
    return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trax-python", help="the Python that has Trax 1.4.1; default: only ours")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        print(*milliseconds_per_step(loop_of("trax")))
        return

    ours, bare = milliseconds_per_step(loop_of("trax_ring"), bare_loop())
    print(f"MLP step: ours {ours:.3f} ms; bare jit loop {bare:.3f} ms; ratio {ours / bare:.2f}")
    if args.trax_python:
        theirs = last_number(args.trax_python, __file__, "--as-peer")
        print(f"MLP step: Trax {theirs:.3f} ms; speed-up {theirs / ours:.2f}")

    compileall.compile_dir(Path(importlib.util.find_spec("trax_ring").origin).parent, quiet=1)
    turns = [
        [import_seconds(sys.executable, m) for m in ("trax_ring.layers", "jax")] for _ in range(7)
    ]
    ours, bare = np.median(turns, axis=0)
    print(f"Import: trax_ring.layers {ours:.2f} s; jax {bare:.2f} s; ratio {ours / bare:.2f}")
    if args.trax_python:
        theirs = import_seconds(args.trax_python, "trax")
        print(f"Import: Trax {theirs:.1f} s; speed-up {theirs / ours:.0f}")


if __name__ == "__main__":
    main()
