"""The time of a training step on an accelerator, in float32, TF32 and mixed precision.

python benchmarks/gpu.py [GPT2] [RING] [SmallResNet]
"""

import sys
import time

import jax
import numpy as np
from text_sizes import DECODING

from trax_ring import data, models, optimizers
from trax_ring import layers as tl
from trax_ring.motion import metrics
from trax_ring.supervised import trainer_lib

Job = tuple[tl.Layer, tl.Layer, tuple[np.ndarray, ...]]
N_STEPS, N_TURNS = 5, 7
PRECISIONS = {"float32": (None, False), "TF32": ("tensorfloat32", False), "mixed": (None, True)}


def gpt2(rng: np.random.Generator) -> Job:
    tokens = rng.integers(DECODING["vocab_size"], size=(8, 513), dtype=np.int32)
    batch = tokens[:, :-1], tokens[:, 1:]
    return models.GPT2(**DECODING), tl.WeightedCategoryCrossEntropy(), batch


def ring(rng: np.random.Generator) -> Job:
    parents, shape = [-1, 0, 1, 2], (256, 200, 4)
    x, y = (rng.standard_normal((*shape, n), np.float32) for n in (10, 4))
    batch = x, y / np.linalg.norm(y, axis=-1, keepdims=True), np.ones(shape, np.float32)
    return models.RING(parents), metrics.AngleLoss(parents), batch


def resnet(rng: np.random.Generator) -> Job:
    batch = rng.random((256, 32, 32, 3), np.float32), rng.integers(10, size=256, dtype=np.int32)
    return models.SmallResNet(10), tl.WeightedCategoryCrossEntropy(), batch


JOBS = {"GPT2": gpt2, "RING": ring, "SmallResNet": resnet}


def trainer_of(name: str, mixed: bool) -> trainer_lib.Trainer:
    model, loss, batch = JOBS[name](np.random.default_rng(0))
    options = {"random_seed": 0, "n_devices": 1, "loggers": [], "mixed_precision": mixed}
    inputs = data.Inputs(lambda _: [batch])
    return trainer_lib.Trainer(model, loss, optimizers.Adam(1e-4), None, inputs, **options)


def seconds_per_step(trainer: trainer_lib.Trainer) -> float:
    start = time.perf_counter()
    for _ in range(N_STEPS):
        trainer.train_step()
    jax.block_until_ready(trainer.run.train_state.current())
    return (time.perf_counter() - start) / N_STEPS


def main(*names: str) -> None:
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    for name in names or JOBS:
        for label, (precision, mixed) in PRECISIONS.items():
            with jax.default_matmul_precision(precision):
                trainer = trainer_of(name, mixed)
                _, *times = (seconds_per_step(trainer) for _ in range(1 + N_TURNS))
                loss = trainer.train_step()["loss"]
            low, median, high = 1e3 * np.quantile(times, [0, 0.5, 1])
            print(
                f"{name}, {label}: {median:.1f} ms ({low:.1f} to {high:.1f}); loss {loss:.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
