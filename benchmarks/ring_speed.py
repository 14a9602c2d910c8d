"""RING and its simulator against imt-ring, a plain scan and peak matrix throughput.

    python benchmarks/ring_speed.py --imt-python /path/to/env/bin/python [--only forward training]

imt-ring 1.7.1 needs an environment of its own, with jax 0.4.35; this file runs there too, and
calls only its public API. We and imt-ring train through our own trainers, with the paper's
optimizer, on one fixed batch that is a single chunk. The plain scan only takes the gradient.
"""

import argparse
import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import plain_ring
import turns

FLOP_PER_BODY_SAMPLE = 4.67e6  # forward; three times this to train


class Row(NamedTuple):
    kind: str
    batch_size: int
    length: int
    n_bodies: int
    n_turns: int


ROWS = {
    "forward, 2 bodies, per sample": Row("forward", 1, 2000, 2, 21),
    "forward, 4 bodies, per sample": Row("forward", 1, 2000, 4, 21),
    "one sample a call, 2 bodies": Row("stepping", 1, 500, 2, 21),
    "training, 4 bodies, batch 2, per sample": Row("training", 2, 1000, 4, 5),
    "training, 4 bodies, batch 8, per sample": Row("training", 8, 400, 4, 7),
    "training, 4 bodies, batch 32, per sample": Row("training", 32, 128, 4, 7),
    "simulating 32 × 60 s of three segments": Row("simulator", 32, 6000, 3, 5),
}

THREE_SEGMENTS = """<x_xy><worldbody>
  <body name="seg1" joint="free"><body name="imu1" joint="frozen" pos="0.1 0 0"/>
    <body name="seg2" joint="rr_imp" pos="0.2 0 0"><body name="imu2" joint="frozen" pos="0.1 0 0"/>
      <body name="seg3" joint="rr_imp" pos="0.2 0 0">
        <body name="imu3" joint="frozen" pos="0.1 0 0"/>
</body></body></body></worldbody></x_xy>"""


def chain(n_bodies: int) -> list[int]:
    return list(range(-1, n_bodies - 1))


def noise(*shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).normal(size=shape), jnp.float32)


def features(row: Row, n_features: int = 9) -> jax.Array:
    return noise(row.batch_size, row.length, row.n_bodies, n_features)


def training_batch(row: Row) -> tuple[jax.Array, jax.Array]:
    targets = features(row, 4)
    return features(row, 10), targets / jnp.linalg.norm(targets, axis=-1, keepdims=True)


def step_through(row: Row, step: Callable[[Any, Any], Any], state: Any) -> None:
    """Waits for each sample's output, as a live application must."""
    sample = noise(1, 1, row.n_bodies, 9)
    for _ in turns.my_turns():
        for _ in range(row.length):
            output, state = step(sample, state)
            output.block_until_ready()


class Ours:
    def forward(self, row: Row) -> None:
        from trax_ring import motion

        layer, x = motion.published_ring(chain(row.n_bodies)), features(row)
        run, weights, key = jax.jit(layer.pure_fn), layer.weights, jax.random.PRNGKey(0)
        turns.compete(lambda: run(x, weights, layer.state, key))

    def stepping(self, row: Row) -> None:
        from trax_ring import layers as tl
        from trax_ring import motion, shapes

        layer = motion.published_ring(chain(row.n_bodies))
        state = tl.carry_state(layer, shapes.signature(features(row)[:, :1]))
        run, weights, key = jax.jit(layer.pure_fn), layer.weights, jax.random.PRNGKey(0)
        step_through(row, lambda x, state: run(x, weights, state, key), state)

    def training(self, row: Row) -> None:
        from trax_ring import data, models
        from trax_ring.motion import metrics, recipe
        from trax_ring.supervised import rules, trainer_lib

        batch = (*training_batch(row), jnp.ones(features(row).shape[:3]))
        trainer = trainer_lib.Trainer(
            models.RING(chain(row.n_bodies)),
            metrics.AngleLoss(chain(row.n_bodies)),
            recipe.make_optimizer(1e-3, 100),
            None,
            data.Inputs(lambda _: itertools.repeat(batch)),
            None,
            update_rule=rules.TruncatedBackprop(row.length),
            n_devices=1,
            loggers=[],
        )
        turns.compete(lambda: trainer.train_step(batch)["loss"])

    def simulator(self, row: Row) -> None:
        from trax_ring.motion.simulator import Mechanism, MotionConfig, Simulator

        simulate = Simulator(Mechanism(chain(3), ["free", "rr_imp", "rr_imp"]), MotionConfig())
        batch = jax.jit(jax.vmap(simulate))
        turns.compete(lambda: batch(jax.random.split(jax.random.PRNGKey(0), row.batch_size)))


class ImtRing:
    def __init__(self) -> None:
        import ring

        self.ring = ring

    def compiled(self, row: Row) -> Callable[[Any, Any], Any]:
        network = self.ring.RING(chain(row.n_bodies), 0.01, use_lpf=False)
        return jax.jit(lambda x, state: network.apply(x, state=state))

    def forward(self, row: Row) -> None:
        run, x = self.compiled(row), features(row)
        turns.compete(lambda: run(x, None))

    def stepping(self, row: Row) -> None:
        run = self.compiled(row)
        step_through(row, run, run(features(row)[:, :1], None)[1])

    def training(self, row: Row) -> None:
        ml, batch, my_turns = self.ring.ml, training_batch(row), turns.my_turns()

        class EndTurn(ml.training_loop.TrainingLoopCallback):
            def after_training_step(self, _: int, metrics: Any, params: Any, *__: Any) -> None:
                jax.block_until_ready(params)
                next(my_turns)

        next(my_turns)
        ml.train_fn(
            lambda _: batch,
            100,
            ml.RING(lam=tuple(chain(row.n_bodies))),
            ml.make_optimizer(1e-3, 100),
            tbp=row.length,
            callbacks=[EndTurn()],
            metrices=None,
            callback_create_checkpoint=False,
        )

    def simulator(self, row: Row) -> None:
        flags = ("add_X_imus", "add_X_jointaxes", "add_y_relpose", "add_y_rootincl")
        generator = self.ring.RCMG(
            self.ring.System.create(THREE_SEGMENTS),
            randomize_joint_params=True,
            disable_tqdm=True,
            **dict.fromkeys(flags, True),
        ).to_lazy_gen(row.batch_size)
        turns.compete(lambda: generator(jax.random.PRNGKey(0)))


class PlainScan:
    def forward(self, row: Row) -> None:
        run, weights, x = (
            jax.jit(plain_ring.plain_ring),
            plain_ring.random_weights(9),
            features(row),
        )
        turns.compete(lambda: run(weights, x))

    def training(self, row: Row) -> None:
        run = jax.jit(jax.grad(lambda *arguments: (plain_ring.plain_ring(*arguments) ** 2).mean()))
        weights, x = plain_ring.random_weights(10), features(row, 10)
        turns.compete(lambda: run(weights, x))


SIDES = {"ours": Ours, "imt-ring": ImtRing, "the plain scan": PlainScan}


def measure(name: str, row: Row, imt_python: str | None) -> None:
    pythons = dict.fromkeys(SIDES, sys.executable) | {"imt-ring": imt_python}
    commands = {
        side: [python, __file__, "--compete", side, name]
        for side, python in pythons.items()
        if python and hasattr(SIDES[side], row.kind)
    }
    times = turns.take_turns(commands, row.n_turns)
    if row.kind != "simulator":
        flop = FLOP_PER_BODY_SAMPLE * row.n_bodies * (3 if row.kind == "training" else 1)
        turns.print_row(name, times, row.batch_size * row.length, flop)
        return
    turns.print_row(name, times, 1, 0)
    firsts = (f"{side} {times[side][0]:.1f} s" for side in commands)
    print(f"    the first batch, which compiles: {', '.join(firsts)}", flush=True)


def main() -> None:
    kinds = list(dict.fromkeys(row.kind for row in ROWS.values()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imt-python", help="the Python that has imt-ring; default: leave it out")
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--compete", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.compete:
        side, row = SIDES[args.compete[0]](), ROWS[args.compete[1]]
        getattr(side, row.kind)(row)
        return
    for name, row in ROWS.items():
        if row.kind in args.only:
            measure(name, row, args.imt_python)


if __name__ == "__main__":
    main()
