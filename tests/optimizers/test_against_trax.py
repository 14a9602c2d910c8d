"""Every optimizer and its options against real Trax: weights, slots, norms and hyperparameters."""

import functools

import jax
import numpy as np
import pytest

from trax_ring import optimizers

CASES = [
    ("SGD", {}),
    ("SGD", {"learning_rate": 0.3, "clip_grad_norm": 0.5}),
    ("Momentum", {}),
    ("Momentum", {"mass": 0.5, "weight_decay_rate": 0.1, "nesterov": False}),
    ("RMSProp", {}),
    ("RMSProp", {"learning_rate": 0.1, "gamma": 0.5, "eps": 0.1, "clip_grad_norm": 100.0}),
    ("Adam", {}),
    ("Adam", {"learning_rate": 0.1, "weight_decay_rate": 0.1, "b1": 0.5, "b2": 0.9, "eps": 0.1}),
    ("Adam", {"learning_rate": 0.1, "clip_grad_norm": 1e-3}),
    ("Adafactor", {}),
    ("Adafactor", {"factored": False, "multiply_by_parameter_scale": False, "epsilon1": 0.1}),
    ("Adafactor", {"do_clipping": False, "decay_rate": 0.5, "epsilon1": 0.1, "epsilon2": 1.0}),
    ("Adafactor", {"do_momentum": True, "beta1": 0.7, "clipping_threshold": 0.5}),
    ("Adafactor", {"do_momentum": True, "beta1": 0.5, "momentum_in_bfloat16": True}),
    ("Adafactor", {"weight_decay_rate": 0.1, "weight_decay_n_steps": 3}),
    ("SM3", {}),
    ("SM3", {"momentum": 0.0, "weight_decay": 0.1}),
    ("SM3", {"momentum": 0.5, "second_moment_averaging": 0.9, "weight_decay": 0.1}),
    ("SM3", {"momentum_type": "HEAVY_BALL"}),
    ("SM3", {"momentum_type": "NESTEROV"}),
]


def random_tree(seed):
    rng = np.random.default_rng(seed)
    w, b, kernel = (rng.normal(size=s).astype(np.float32) for s in [(3, 4), (4,), (2, 3, 4)])
    return ((w, b), (), (kernel,))


def five_steps(package, name, options):
    if "momentum_type" in options:
        options = {"momentum_type": package.sm3.MomentumType[options["momentum_type"]]}
    optimizer = getattr(package, name)(**options)
    weights = random_tree(0)
    slots, opt_params = optimizer.tree_init(weights)
    update = jax.jit(functools.partial(optimizer.tree_update, store_slots=False))
    for step in range(5):
        weights, slots, norms = update(step, random_tree(1 + step), weights, slots, opt_params)
    return weights, tuple(slots), norms, opt_params


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_five_steps_agree(trax, name, options):
    ours = five_steps(optimizers, name, options)
    theirs = five_steps(trax.optimizers, name, options)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for mine, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (mine.shape, mine.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(np.float32(mine), np.float32(expected), rtol=1e-5, atol=1e-6)
