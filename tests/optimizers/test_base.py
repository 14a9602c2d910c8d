import inspect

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
RATES["AdamW"] = 0.1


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


ALL = [getattr(optimizers, name) for name in optimizers.__all__ if name != "Optimizer"]


def three_steps(optimizer, dtype=np.float32, slots=None):
    """Gradients whose squares overflow float16. Every value is exact in each type."""
    weights = (jnp.asarray([[0.5, -0.25], [1, 2]], dtype),)
    slots = slots or tuple(map(optimizer.init, weights))
    for step in range(3):
        grads = (jnp.asarray([[512, -0.5], [2 - step, 4 * step]], dtype),)
        weights, slots, _ = optimizer.tree_update(step, grads, weights, slots, optimizer.opt_params)
    return weights[0], slots


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("build", ALL)
def test_slots_and_arithmetic_are_float32_for_narrow_weights(build, dtype):
    narrow = jnp.ones((2, 2), dtype)
    first = build().init(narrow), build().tree_init([narrow], store_slots=False)[0]
    assert all(slot.dtype == np.float32 for slot in jax.tree.leaves(first))
    expected, expected_slots = three_steps(build())
    for start in None, jax.tree.map(lambda slot: slot.astype(dtype), first[1]):
        weights, slots = three_steps(build(), dtype, start)
        assert weights.dtype == dtype
        np.testing.assert_allclose(np.float32(weights), expected, rtol=0.02)
        for slot, exact in zip(*map(jax.tree.leaves, (slots, expected_slots)), strict=True):
            np.testing.assert_allclose(slot, exact, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("build", "name"), [(each, name) for each in ALL for name in inspect.signature(each).parameters]
)
def test_every_argument_applies_or_is_refused(build, name):
    default = inspect.signature(build).parameters[name].default
    special = {"momentum_type": sm3.MomentumType.NESTEROV, "weight_decay_n_steps": 1, "epsilon2": 9}
    options = {name: not default if isinstance(default, bool) else special.get(name, 0.3)}
    if name in ("beta1", "momentum_in_bfloat16"):
        with pytest.raises(ValueError, match=f"{name}=.* no effect without do_momentum"):
            build(**options)
    if name in ("beta1", "momentum_in_bfloat16", "do_momentum"):
        options = {"do_momentum": True, "beta1": 0.5} | options
    usual = {key: value for key, value in options.items() if key not in (name, "beta1")}
    if name == "momentum_in_bfloat16":
        usual["beta1"] = 0.5
    assert (three_steps(build(**options))[0] != three_steps(build(**usual))[0]).any()


@pytest.mark.parametrize(
    "build",
    [
        lambda: optimizers.SGD(momentum=0.9),
        lambda: optimizers.Adafactor(do_clipping=False, clipping_threshold=2),
        lambda: optimizers.Adafactor(multiply_by_parameter_scale=False, epsilon2=1),
        lambda: optimizers.SM3(momentum=0, momentum_type=sm3.MomentumType.NESTEROV),
    ],
)
def test_an_argument_that_would_do_nothing_is_refused(build):
    with pytest.raises((TypeError, ValueError), match=r"no effect|unexpected keyword"):
        build()


def test_clipping_float16_does_not_overflow():
    (clipped,) = base.clip_grads([np.float16([300, 400])], 5)
    np.testing.assert_array_equal(clipped, np.float16([3, 4]), strict=True)


def test_adamw_decays_by_the_rate_of_each_step():
    optimizer, random = optimizers.AdamW(weight_decay=0.5), np.random.default_rng(0)
    exact, m, v = random.normal(size=4), 0, 0
    weights = (np.float32(exact),)
    slots, opt_params = optimizer.tree_init(weights)
    for step, rate in enumerate([0.1, 0.3, 0.0, 0.02]):
        g = random.normal(size=4)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        direction = m / (1 - 0.9 ** (step + 1)) / (np.sqrt(v / (1 - 0.999 ** (step + 1))) + 1e-8)
        exact = exact * (1 - rate * 0.5) - rate * direction
        scheduled = opt_params | {"learning_rate": rate}
        weights, slots, _ = optimizer.tree_update(step, (np.float32(g),), weights, slots, scheduled)
    np.testing.assert_allclose(weights[0], exact, atol=1e-5)
