"""Recurrent models, one time step at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_ring import interop, models, shapes
from trax_ring import layers as tl

X = np.random.default_rng(0).normal(size=(2, 6, 3)).astype(np.float32)


def initialized(model, x=X):
    model.init(shapes.signature(x))
    return model


def streamed(model, x):
    step, signature = interop.single_step(model, shapes.signature(x))
    states = [np.zeros(item.shape, item.dtype) for item in signature[1:]]
    run = jax.jit(lambda inputs: step.pure_fn(inputs, step.weights, step.state, step.rng)[0])
    outputs = []
    for t in range(x.shape[1]):
        y, *states = run((x[:, t], *states))
        outputs.append(y)
    return np.stack(outputs, 1), states


def test_steps_from_zeros_give_the_whole_sequence():
    model = initialized(tl.Serial(tl.GRU(3), tl.Dropout(0.5, mode="eval"), tl.LSTM(4)))
    outputs, states = streamed(model, X)
    np.testing.assert_allclose(outputs, model(X), atol=1e-6)
    assert [state.shape for state in states] == [(2, 3), (2, 8)]


def test_a_carry_that_does_not_start_at_zero_gets_a_flag():
    model = tl.Serial(
        tl.Fn("WithOnes", lambda x: (x, jnp.ones_like(x[:, 0])), n_out=2),
        tl.Scan(tl.Fn("Sum", lambda x, total: (x + total,) * 2, n_out=2), axis=1),
        tl.Select([0], n_in=2),
    )
    outputs, (_, started) = streamed(initialized(model), X)
    np.testing.assert_allclose(outputs, 1 + X.cumsum(1), atol=1e-6)
    np.testing.assert_array_equal(started, [1, 1])


def test_a_language_model_is_fed_the_token_before():
    tokens = np.array([[3, 1, 4, 2]], np.int32)
    model = initialized(models.GRULM(5, 4, mode="eval"), tokens)
    outputs, _ = streamed(model, np.array([[0, 3, 1, 4]], np.int32))
    np.testing.assert_allclose(outputs, model(tokens), atol=1e-6)


def test_an_output_without_time_is_that_of_the_sequence_so_far():
    model = initialized(tl.Serial(tl.GRU(3), tl.Fn("Last", lambda x: x[:, -1])))
    np.testing.assert_allclose(streamed(model, X)[0][:, 3], model(X[:, :4]), atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tl.Dense(3), "not recurrent"),
        (lambda: tl.Serial(tl.GRU(3), tl.Mean(axis=1)), "step by step"),
        (lambda: tl.Serial(tl.CausalAttention(3), tl.GRU(3)), "step by step"),
        (lambda: tl.Serial(tl.PositionalEncoding(8), tl.GRU(3)), "step by step"),
    ],
)
def test_a_model_that_remembers_in_other_ways_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        interop.single_step(initialized(build()), shapes.signature(X))
