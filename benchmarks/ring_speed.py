"""RING and its simulator against imt-ring, side by side, and against the matrix-product rate.

    python benchmarks/ring_speed.py --imt-python /path/to/env/bin/python [--only forward training]

imt-ring 1.7.1 needs an environment of its own, with jax 0.4.35; this file runs there too, and
calls only its public API. Each figure is the best of a few calls. Both sides train through their
own trainer, with the paper's optimizer, on one fixed batch that is a single chunk.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

FLOP_PER_BODY_SAMPLE = 4.67e6  # forward; three times this to train
N_FORWARD_SAMPLES = 2000
TRAINING_LENGTHS = {2: 1000, 8: 400, 32: 128}  # by batch size, so that each step takes seconds
N_TRAINING_STEPS = 4
PARTS = ("forward", "training", "simulator")

THREE_SEGMENTS = """<x_xy><worldbody>
  <body name="seg1" joint="free"><body name="imu1" joint="frozen" pos="0.1 0 0"/>
    <body name="seg2" joint="rr_imp" pos="0.2 0 0"><body name="imu2" joint="frozen" pos="0.1 0 0"/>
      <body name="seg3" joint="rr_imp" pos="0.2 0 0">
        <body name="imu3" joint="frozen" pos="0.1 0 0"/>
</body></body></body></worldbody></x_xy>"""

Figures = dict[str, float]


def seconds(call: Callable[[], Any], repeats: int = 5) -> tuple[float, float]:
    """The time of the first call, and the best of the later ones."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return times[0], min(times[1:])


def chain(n_bodies: int) -> list[int]:
    return list(range(-1, n_bodies - 1))


def noise(*shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).normal(size=shape), jnp.float32)


def training_batch(batch_size: int) -> tuple[jax.Array, jax.Array]:
    shape = batch_size, TRAINING_LENGTHS[batch_size], 4
    targets = noise(*shape, 4)
    return noise(*shape, 10), targets / jnp.linalg.norm(targets, axis=-1, keepdims=True)


class Ours:
    def forward(self, x: jax.Array, one_sample: bool) -> Callable[[], Any]:
        from trax_ring import layers as tl
        from trax_ring import shapes
        from trax_ring.motion.published import published_ring

        layer = published_ring(chain(x.shape[2]))
        state = tl.carry_state(layer, shapes.signature(x)) if one_sample else layer.state
        run, weights, key = jax.jit(layer.pure_fn), layer.weights, jax.random.PRNGKey(0)
        return lambda: run(x, weights, state, key)

    def training(self, batch: tuple[jax.Array, jax.Array]) -> float:
        import itertools

        from trax_ring import data, models
        from trax_ring.motion import metrics, recipe
        from trax_ring.supervised import rules, trainer_lib

        batch = (*batch, jnp.ones(batch[0].shape[:3]))
        trainer = trainer_lib.Trainer(
            models.RING(chain(4)),
            metrics.AngleLoss(chain(4)),
            recipe.make_optimizer(1e-3, 100),
            None,
            data.Inputs(lambda _: itertools.repeat(batch)),
            None,
            update_rule=rules.TruncatedBackprop(batch[0].shape[1]),
            n_devices=1,
            loggers=[],
        )

        def step() -> Any:
            trainer.train_step(batch)
            return trainer.model_weights

        return seconds(step, N_TRAINING_STEPS - 1)[1]

    def simulator(self) -> Callable[[], Any]:
        from trax_ring.motion.simulator import Mechanism, MotionConfig, Simulator

        simulate = Simulator(Mechanism(chain(3), ["free", "rr_imp", "rr_imp"]), MotionConfig())
        batch = jax.jit(jax.vmap(simulate))
        return lambda: batch(jax.random.split(jax.random.PRNGKey(0), 32))


class Theirs:
    def __init__(self) -> None:
        import ring

        self.ring = ring

    def forward(self, x: jax.Array, one_sample: bool) -> Callable[[], Any]:
        network = self.ring.RING(chain(x.shape[2]), 0.01, use_lpf=False)
        run = jax.jit(lambda x, state: network.apply(x, state=state))
        state = run(x, None)[1] if one_sample else None
        return lambda: run(x, state)

    def training(self, batch: tuple[jax.Array, jax.Array]) -> float:
        ml, ends = self.ring.ml, []

        class Clock(ml.training_loop.TrainingLoopCallback):
            def after_training_step(self, _: int, metrics: Any, params: Any, *__: Any) -> None:
                jax.block_until_ready(params)
                ends.append(time.perf_counter())

        ml.train_fn(
            lambda _: batch,
            N_TRAINING_STEPS,
            ml.RING(lam=tuple(chain(4))),
            ml.make_optimizer(1e-3, 100),
            tbp=batch[0].shape[1],
            callbacks=[Clock()],
            metrices=None,
            callback_create_checkpoint=False,
        )
        return float(np.diff(ends).min())

    def simulator(self) -> Callable[[], Any]:
        flags = ("add_X_imus", "add_X_jointaxes", "add_y_relpose", "add_y_rootincl")
        generator = self.ring.RCMG(
            self.ring.System.create(THREE_SEGMENTS),
            randomize_joint_params=True,
            disable_tqdm=True,
            **dict.fromkeys(flags, True),
        ).to_lazy_gen(32)
        return lambda: generator(jax.random.PRNGKey(0))


def measure(side: Ours | Theirs, part: str) -> Figures:
    """Seconds for each row of a part."""
    if part == "simulator":
        first, later = seconds(side.simulator(), 3)
        return {"simulator, first batch": first, "simulator, later batches": later}
    if part == "training":
        return {f"training, batch {n}": side.training(training_batch(n)) for n in TRAINING_LENGTHS}
    figures = {
        f"forward, {n} bodies": seconds(side.forward(noise(1, N_FORWARD_SAMPLES, n, 9), False), 3)[
            1
        ]
        for n in (2, 4)
    }
    return figures | {"one sample a call": seconds(side.forward(noise(1, 1, 2, 9), True), 200)[1]}


def flop_counts() -> Figures:
    samples = {f"forward, {n} bodies": n * N_FORWARD_SAMPLES for n in (2, 4)}
    samples |= {f"training, batch {n}": 3 * 4 * n * t for n, t in TRAINING_LENGTHS.items()}
    return {
        row: n * FLOP_PER_BODY_SAMPLE for row, n in (samples | {"one sample a call": 2}).items()
    }


def ask(python: str, part: str) -> Figures:
    command = [python, __file__, "--as-peer", "--only", part]
    environment = os.environ | {"WANDB_MODE": "disabled", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    peer = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if peer.returncode:
        sys.exit(f"imt-ring failed:\n{peer.stderr}")
    return json.loads(peer.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imt-python", help="the Python that has imt-ring; default: only ours")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    if args.as_peer:
        print(json.dumps(measure(Theirs(), args.only[0])))
        return

    square, multiply = noise(2048, 2048), jax.jit(jnp.matmul)
    peak = 2 * 2048**3 / seconds(lambda: multiply(square, square), 8)[1]
    print(f"A 2048³ matrix product runs at {peak / 1e9:.0f} GFLOP/s.")
    print(f"{'':26}{'ours, s':>10}{'imt-ring, s':>13}{'speed-up':>10}{'GFLOP/s':>9}{'of peak':>9}")
    for part in args.only:
        theirs = ask(args.imt_python, part) if args.imt_python else {}
        for row, ours in measure(Ours(), part).items():
            peer, rate = theirs.get(row, np.nan), flop_counts().get(row, np.nan) / ours
            line = f"{row:26}{ours:10.4g}{peer:13.4g}{peer / ours:10.2f}{rate / 1e9:9.0f}"
            print(
                f"{line}{rate / peak:9.0%}".replace("nan%", "   -").replace("nan", "  -"),
                flush=True,
            )


if __name__ == "__main__":
    main()
