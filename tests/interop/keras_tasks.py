"""Four models with something to learn, for processes under either back end of Keras."""

import keras
import numpy as np

import trax_ring
from trax_ring import layers as tl
from trax_ring import models

_RNG = np.random.default_rng(0)


def mlp():
    x = _RNG.normal(3, 2, (40, 4)).astype(np.float32)
    layer = tl.Serial(
        tl.Dense(16), tl.BatchNorm(axis=0, momentum=0.8), tl.Relu(), tl.Dropout(0.05), tl.Dense(1)
    )
    inputs = keras.Input((4,))
    return keras.Model(inputs, trax_ring.AsKeras(layer)(inputs)), "mse", [x], x[:, :1] - x[:, 1:2]


def gru():
    x = _RNG.normal(size=(40, 6, 2)).astype(np.float32)
    model = keras.Sequential(
        [keras.Input((None, 2)), trax_ring.AsKeras(tl.Serial(tl.GRU(8), tl.Dense(2)))]
    )
    return model, "mse", [x], x.cumsum(1)


def transformer():
    source = _RNG.integers(1, 4, (40, 5), np.int32)
    target = np.repeat(source[:, :1], 3, axis=1)
    layer = models.Transformer(4, None, 16, 16, 1, 1, n_heads=2, max_len=16, dropout=0.0)
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    logits, _ = trax_ring.AsKeras(layer)(inputs)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return keras.Model(inputs, logits), loss, [source, target], target


def ring():
    x = _RNG.normal(size=(40, 6, 2, 9)).astype(np.float32)
    turns = np.concatenate([np.ones_like(x[..., :1]), x[..., :3]], -1)
    inputs = keras.Input((None, 2, 9))
    model = keras.Model(inputs, trax_ring.AsKeras(models.RING([-1, 0], 16, 4))(inputs))
    return model, "mse", [x], turns / np.linalg.norm(turns, axis=-1, keepdims=True)


def train_and_save(folder):
    """Writes NAME.keras, and NAME.npz with inputs, outputs and the losses before and after."""
    for task in (mlp, gru, transformer, ring):
        keras.utils.set_random_seed(0)
        model, loss, inputs, targets = task()
        x = inputs[0] if len(inputs) == 1 else inputs
        model.compile(keras.optimizers.Adam(0.02), loss)
        losses = model.fit(x, targets, batch_size=20, epochs=30, verbose=0).history["loss"]
        model.save(f"{folder}/{task.__name__}.keras")
        np.savez(
            f"{folder}/{task.__name__}.npz",
            *inputs,
            outputs=model.predict_on_batch(x),
            losses=[losses[0], losses[-1]],
        )
