import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trax_ring import optimizers
from trax_ring.optimizers import base, sm3

RATES = {"SGD": 0.1, "Momentum": 0.02, "RMSProp": 0.05, "Adam": 0.1, "Adafactor": 0.05, "SM3": 0.5}


@pytest.mark.parametrize("name", RATES)
def test_learns_under_scan_and_keeps_dtypes(name):
    """A scan refuses a carry whose structure, shapes or dtypes change."""
    optimizer = getattr(optimizers, name)(RATES[name])
    weights = {"z": jnp.full((2, 3), 2.0, jnp.bfloat16), "scalar": jnp.float32(2), "empty": ()}
    first_slots, opt_params = optimizer.tree_init(weights)

    def loss(weights):
        return sum(jnp.sum((jnp.float32(w) - 1) ** 2) for w in jax.tree.leaves(weights))

    @jax.jit
    def fit(opt_params):
        def step(carry, count):
            grads = jax.grad(loss)(carry[0])
            return optimizer.tree_update(count, grads, *carry, opt_params, False)[:2], None

        return loss(jax.lax.scan(step, (weights, first_slots), jnp.arange(100))[0][0])

    assert fit(opt_params) < 0.01 * loss(weights)
    assert optimizer.slots is first_slots


def test_a_subclass_needs_only_init_and_update():
    class Sign(optimizers.Optimizer):
        def init(self, weights):
            return 0

        def update(self, step, grads, weights, slots, opt_params):
            return weights - opt_params["size"] * jnp.sign(grads), slots + 1

    optimizer = Sign(size=2.0)
    weights = (np.float32([3, 4]),)
    new, _, norms = optimizer.tree_update(0, weights, weights, *optimizer.tree_init(weights))
    np.testing.assert_array_equal(new[0], [1, 2])
    assert optimizer.slots == (1,)
    assert norms == {"gradients_l2": 5, "weights_l2": 5}


def test_a_model_without_weights_can_be_updated():
    optimizer = optimizers.Adam(clip_grad_norm=1.0)
    new, slots, norms = optimizer.tree_update(0, ((),), ((),), *optimizer.tree_init(((),)))
    assert (new, slots, norms["weights_l2"]) == (((),), (), 0)


@given(st.lists(st.integers(-50, 50), min_size=3, max_size=3), st.floats(0.1, 100))
def test_clipping_bounds_the_norm_and_keeps_the_direction(values, max_norm):
    grads = np.float32(values)
    norm = np.linalg.norm(grads)
    clipped = np.concatenate(base.clip_grads([grads[:1], grads[1:]], max_norm))
    np.testing.assert_allclose(clipped, grads * max_norm / max(norm, max_norm), rtol=1e-5)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="clip_grad_norm must be positive"):
        optimizers.SGD(clip_grad_norm=0)
    with pytest.raises(ValueError, match=r"1 arrays of weights.* 0 slots"):
        optimizers.SGD().tree_update(0, (np.ones(1),), (np.ones(1),), (), {})


def test_gin_sets_hyperparameters():
    gin.parse_config(
        "Adam.b1 = 0.5\nSGD.learning_rate = 0.25\nSM3.momentum_type = %MomentumType.NESTEROV"
    )
    assert optimizers.Adam().opt_params["b1"] == 0.5
    assert optimizers.SGD().opt_params["learning_rate"] == 0.25
    assert optimizers.SM3()._momentum_type is sm3.MomentumType.NESTEROV
