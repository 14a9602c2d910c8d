import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from tests import processes
from trax_ring import data, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.supervised import rules, trainer_lib
from trax_ring.train import optimizing

KEY = np.array([0, 1], np.uint32)
X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
BATCH = X, (X[:, 0] > X[:, 1]).astype(np.int32), np.arange(8, dtype=np.float32)
SETTINGS = {
    "whole_batch": {"population_size": 7, "rank_shaping": True},
    "dealt_evenly": {"population_size": 4, "examples_per_pair": 2},
    "starting_over": {"population_size": 10, "examples_per_pair": 3},
}


def Dense(n_units):
    def numpy_normal(shape, _):
        return np.random.default_rng(n_units).normal(size=shape).astype(np.float32)

    return tl.Dense(n_units, numpy_normal, numpy_normal)


def estimator(model, loss, **settings):
    """`weights, key -> gradient, metrics`, from a step of plain descent at rate 1; and more."""
    layer = tl.Serial(model, loss)
    weights, state = layer.init(shapes.signature(BATCH))
    objective = rules.Objective(layer, optimizing.adapt(optax.sgd(1.0)))
    rule = rules.EvolutionStrategies(**settings)

    @jax.jit
    def estimate(weights, key=KEY):
        variables = rule.init(objective, weights, state, BATCH, key)
        new, metrics = rule.update(objective, variables, BATCH, rules.Step(0, key, key, {}))
        return jax.tree.map(jnp.subtract, weights, new.weights), metrics

    return estimate, weights, lambda weights: objective.loss(weights, state, BATCH, KEY)[0]


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize("rank_shaping", [False, True])
def test_a_large_population_finds_the_true_gradient(rank_shaping):
    estimate, weights, loss = estimator(
        tl.Serial(Dense(8), tl.Tanh(), Dense(2)),
        tl.WeightedCategoryCrossEntropy(),
        noise_std=0.01,
        population_size=3001,
        chunk_size=500,
        rank_shaping=rank_shaping,
    )
    gradient, metrics = estimate(weights)
    true_loss, true_gradient = jax.jit(jax.value_and_grad(loss))(weights)
    found, true = flat(gradient), flat(true_gradient)
    assert found @ true / np.linalg.norm(found) / np.linalg.norm(true) > 0.97
    assert float(metrics["loss"]) == pytest.approx(float(true_loss), rel=0.01)
    if not rank_shaping:
        assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(true), rel=0.1)


def test_a_pair_shares_its_examples_and_key_and_frozen_weights_stay():
    # The loss varies with examples, key and the frozen layer, but not with the free weights.
    model = tl.Serial(tl.freeze(Dense(4)), tl.Dropout(0.5, mode="train"), tl.Dup(), Dense(2))
    loss = tl.Fn("Unrelated", lambda _, hidden: jnp.mean(hidden**2))
    estimate, weights, _ = estimator(model, loss, examples_per_pair=1, rank_shaping=True)
    assert not flat(estimate(weights)[0]).any()


def test_pairs_take_the_examples_in_turn():
    loss = tl.Fn("Row", lambda _, __, row: jnp.mean(row))
    estimate, weights, _ = estimator(Dense(2), loss, population_size=4, examples_per_pair=3)
    assert float(estimate(weights)[1]["loss"]) == pytest.approx(np.mean(np.arange(12) % 8))


def test_it_learns_from_a_loss_without_a_gradient():
    mistakes = tl.Fn("Mistakes", lambda logits, labels: jnp.mean(logits.argmax(-1) != labels))
    estimate, weights, loss = estimator(Dense(2), mistakes, noise_std=0.5)
    assert loss(weights) >= 0.25
    for i in range(100):
        weights = jax.tree.map(np.subtract, weights, estimate(weights, np.uint32([0, i]))[0])
    assert loss(weights) == 0


def test_memory_follows_the_chunk_and_not_the_population():
    estimate, weights, _ = estimator(
        Dense(1000), tl.Mean(axis=None), population_size=2000, chunk_size=4
    )
    all_the_noise = 2000 * ravel_pytree(weights)[0].nbytes
    needed = estimate.lower(weights).compile().memory_analysis().temp_size_in_bytes
    assert needed < all_the_noise / 10


@functools.cache
def trained(setting, n_devices=None, chunk_size=2):
    """Weights and state after two steps. Dropout, BatchNorm and the loss all notice devices."""
    trainer = trainer_lib.Trainer(
        tl.Serial(Dense(4), tl.Dropout(0.2, mode="train"), tl.BatchNorm(axis=(0,)), Dense(2)),
        tl.WeightedCategoryCrossEntropy(),
        optimizers.SGD(0.1),
        None,
        data.Inputs(lambda _: itertools.repeat(BATCH)),
        random_seed=0,
        n_devices=n_devices,
        update_rule=rules.EvolutionStrategies(chunk_size=chunk_size, **SETTINGS[setting]),
        loggers=[],
    )
    before = flat(trainer.model_weights), flat(trainer.model_state)
    for _ in range(2):
        trainer.train_step()
    assert np.abs(flat(trainer.model_weights) - before[0]).max() > 0.01
    assert np.abs(flat(trainer.model_state) - before[1]).max() > 0
    return flat(trainer.model_weights)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.four_devices
def test_four_devices_take_the_same_steps_as_one(setting):
    np.testing.assert_allclose(trained(setting, 4), trained(setting, 1, 3), atol=2e-5)


def test_two_processes_take_the_same_steps_as_one(tmp_path):
    code = (
        "import sys, jax, numpy\n"
        "from tests.train.rules.test_evolution import trained\n"
        "numpy.save(f'{sys.argv[1]}/{jax.process_index()}.npy', trained('starting_over'))"
    )
    processes.run_group(code, tmp_path)
    first, second = (np.load(tmp_path / f"{i}.npy") for i in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, trained("starting_over", 1, 3), atol=2e-5)


@pytest.mark.parametrize(
    "name", ["noise_std", "population_size", "examples_per_pair", "chunk_size"]
)
def test_settings_must_be_positive(name):
    wanted = "positive" if name == "noise_std" else "a whole number, at least 1"
    with pytest.raises(ValueError, match=f"{name} must be {wanted}"):
        rules.EvolutionStrategies(**{name: 0})


def test_a_pair_cannot_take_more_than_the_batch():
    estimate, weights, _ = estimator(Dense(2), tl.Mean(axis=None), examples_per_pair=9)
    with pytest.raises(ValueError, match="only 8 examples"):
        estimate(weights)
