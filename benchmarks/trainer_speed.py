"""A trainer step against a bare `jit` loop and Trax's Loop, and the time that imports take.

    python benchmarks/trainer_speed.py [--trax-python /path/to/env/bin/python]

The model is an MLP 784-256-256-10, with batches of 64 from the host and Adam. The bare loop is
plain JAX and optax, with donated buffers, and keeps no metrics.
"""

import argparse
import importlib
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
import turns

WIDTHS = (784, 256, 256, 10)
N_STEPS, N_TURNS = 300, 31
# Three products a layer, but none for the gradient of the input.
FLOP_PER_STEP = 2 * 64 * (3 * np.dot(WIDTHS[1:], WIDTHS[:-1]) - WIDTHS[0] * WIDTHS[1])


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


def import_seconds(python: str, modules: str) -> float:
    code = f"import time; t = time.perf_counter(); import {modules}; print(time.perf_counter() - t)"
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # the first turn leaves bytecode
    run = subprocess.run([python, "-c", code], env=environment, capture_output=True, check=True)
    return float(run.stdout.split()[-1])


def time_imports(trax_python: str | None) -> None:
    modules = ("trax_ring.layers", "jax", "jax, optax, gin")
    times = np.array([[import_seconds(sys.executable, m) for m in modules] for _ in range(12)]).T
    print(f"importing trax_ring.layers: {turns.typical(times[0]):.2f} s")
    for module, theirs in zip(modules[1:], times[1:], strict=True):
        ratio = turns.typical(times[0] / theirs)
        print(f"    {ratio:.2f} times as long as {module} ({turns.typical(theirs):.2f} s)")
    if trax_python:
        trax = min(import_seconds(trax_python, "trax") for _ in range(2))
        print(f"    {turns.typical(times[0]) / trax:.2f} times as long as trax ({trax:.1f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trax-python", help="the Python that has Trax; default: leave it out")
    parser.add_argument("--compete", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.compete:
        turns.compete(bare_loop() if args.compete == "bare" else loop_of(args.compete))
        return

    commands = {
        "ours": [sys.executable, __file__, "--compete", "trax_ring"],
        "a bare jit loop": [sys.executable, __file__, "--compete", "bare"],
    }
    if args.trax_python:
        commands["Trax"] = [args.trax_python, __file__, "--compete", "trax"]
    turns.print_row(
        "a step of the MLP", turns.take_turns(commands, N_TURNS), N_STEPS, FLOP_PER_STEP
    )
    time_imports(args.trax_python)


if __name__ == "__main__":
    main()
