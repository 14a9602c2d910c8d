"""Small models and data for the trainer's tests, also imported by the processes they start."""

import itertools

import jax
import numpy as np

from trax_ring import data, optimizers
from trax_ring import layers as tl
from trax_ring.supervised import trainer_lib


def classifier(mode="train", dropout=0.2, width=8):
    return tl.Serial(
        tl.Dense(width),
        tl.BatchNorm(axis=(0,), mode=mode),
        tl.Relu(),
        tl.Dropout(dropout, mode=mode),
        tl.Dense(3),
    )


def linear(mode="train"):
    return tl.Dense(3)


def batches(n_devices=1, seed=0, size=8):
    """Pairs whose class is the largest of the first three inputs."""
    rng = np.random.default_rng(seed)
    for _ in itertools.count():
        x = rng.normal(size=(size, 4)).astype(np.float32)
        yield x, x[:, :3].argmax(axis=1).astype(np.int32)


def endless(seed):
    return lambda n_devices: data.Endless(batches(seed=seed))


def streamed():
    return data.Inputs(endless(0), endless(1))


def example(key):
    x = jax.random.normal(key, (4,))
    return x, x[:3].argmax()


def keyed(**options):
    return data.KeyedInputs(example, 8, **options)


def trainer(output_dir=None, **options):
    """A quiet Trainer of the linear model on one device, unless `options` say otherwise."""
    defaults = {
        "model": linear,
        "loss_fn": tl.WeightedCategoryCrossEntropy(),
        "optimizer": optimizers.SGD,
        "lr_schedule": 0.1,
        "inputs": streamed,
        "random_seed": 0,
        "n_devices": 1,
        "metrics": {"loss": tl.WeightedCategoryCrossEntropy()},
        "should_write_summaries": False,
    }
    return trainer_lib.Trainer(output_dir=output_dir, **(defaults | options))


def assert_close(a, b, tolerance=0.0):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance)


def files_in(folder):
    """What a run has written, by name."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".lock" not in path.name)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
