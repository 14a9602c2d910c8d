"""Results that must not depend on padding, on devices, or on how a sequence is cut."""

import jax
import numpy as np
import pytest

from trax_ring import fastmath, models
from trax_ring import layers as tl
from trax_ring.shapes import signature

X = np.random.default_rng(0).normal(size=(8, 6, 3)).astype(np.float32)


@pytest.mark.parametrize("kaiming", [tl.KaimingNormalInitializer, tl.KaimingUniformInitializer])
def test_kaiming_keeps_the_power_through_a_leaky_relu(kaiming):
    kernel = kaiming(param=0.5)((300, 300), fastmath.random.get_prng(0))
    y = np.random.default_rng(0).normal(size=(300, 300)) @ kernel
    assert np.mean(np.where(y > 0, y, 0.5 * y) ** 2) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("causal", [tl.CausalConv, tl.CausalDepthwiseConv])
def test_a_causal_convolution_goes_on_from_call_to_call(causal):
    whole, stepped = causal(3), causal(3, mode="predict")
    weights, _ = whole.init(signature(X))
    for _ in range(2):
        stepped.init(signature(X[:, :1]))
        pieces = [stepped(piece, weights=weights) for piece in np.split(X, [1, 2, 5], axis=1)]
        np.testing.assert_allclose(np.concatenate(pieces, 1), whole(X), atol=1e-5)
    with pytest.raises(ValueError, match="Give it mode='predict'"):
        tl.Serial(tl.ShiftRight(mode="predict"), causal(3)).init(signature(X))


@pytest.mark.four_devices
def test_batch_norm_on_four_devices_has_the_outputs_state_and_gradients_of_one():
    model = tl.Serial(tl.Dense(2), tl.BatchNorm((0, 1)))
    weights, state = model.init(signature(X))

    def step(x):
        def loss(weights):
            y, new_state = model.pure_fn(x, weights, state, model.rng)
            return (y**3).mean(), new_state

        return fastmath.mean_over_devices(jax.value_and_grad(loss, has_aux=True)(weights))

    split = jax.pmap(step, fastmath.DEVICE_AXIS)(X.reshape(4, 2, 6, 3))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a[0], b, atol=1e-5), split, jax.jit(step)(X)
    )


def test_a_sentences_class_does_not_depend_on_its_padding():
    model = models.TransformerEncoder(5, 3, 4, 4, 1, 1, 8, mode="eval")
    tokens = np.array([[1, 4, 2, 0, 0, 0], [0] * 6])
    weights, state = model.init(signature(tokens))
    run = jax.jit(lambda x: model.pure_fn(x, weights, state, model.rng)[0])
    np.testing.assert_allclose(run(tokens)[0], run(tokens[:, :3])[0], atol=1e-5)
    assert np.isfinite(run(tokens)).all()
