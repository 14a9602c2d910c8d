"""Other weights by path, and `probe`'s replaced outputs and gradients."""

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st

from tests.layers.table import KEY, ROWS, TOKENS, assert_trees_close, floats
from trax_ring import layers as tl
from trax_ring import shapes


def initialised(*layers, x=ROWS):
    model = tl.Serial(*layers)
    model.init(shapes.signature(x), KEY)
    return model


@pytest.fixture
def model():
    return initialised(tl.Dense(3, name="trunk"), tl.Tanh(name="act"), tl.Dense(2, name="head"))


def test_a_dict_replaces_some_weights_for_one_call(model):
    (before := model.weights), (kernel := floats(3, 2))
    hidden = np.tanh(ROWS @ before[0][0] + before[0][1])
    assert_trees_close(model(ROWS, weights={"head/kernel": kernel}), hidden @ kernel + before[2][1])
    assert_trees_close(model.weights, before, 0)
    head = tl.find(model, "head")
    assert_trees_close(head(hidden, weights={"bias": [1.0, 1.0]}), hidden @ before[2][0] + 1)


def test_a_dict_can_be_differentiated_and_mapped(model):
    def total(weights):
        return model(ROWS, weights=weights).sum()

    by_path, whole = (
        jax.jit(jax.grad(total))(tl.named_weights(model, "head")),
        jax.grad(total)(model.weights),
    )
    assert_trees_close((by_path["head/kernel"], by_path["head/bias"]), whole[2])
    totals = jax.vmap(total)({"head/bias": np.float32([[0, 0], [1, 2]])})
    assert float(totals[1] - totals[0]) == pytest.approx(3 * len(ROWS))


def test_a_shared_array_is_replaced_in_all_its_uses():
    dense = tl.Dense(4, use_bias=False)
    doubling = {"1/kernel": 2 * np.eye(4, dtype=np.float32)}
    assert_trees_close(initialised(dense, dense)(ROWS, weights=doubling), 4 * ROWS)


def test_a_layer_whose_own_tree_is_a_dict_takes_all_of_it_or_a_part():
    class Line(tl.Layer):
        def forward(self, x):
            return self.weights["slope"] * x + self.weights["shift"]["by"]

    line = Line()
    assert line(1.0, weights={"slope": 2.0, "shift": {"by": 1.0}}) == 3
    assert line(1.0, weights={"slope": 4.0, "shift": {"by": 2.0}}) == 6
    assert line(1.0, weights={"shift/by": 5.0}) == 7


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"head/kernl": floats(3, 2)}, "nearest paths are: head/kernel"),
        ({"head/bias": floats(1)}, r"head/bias has the shape \(2,\)"),
    ],
)
def test_a_wrong_path_or_shape_is_refused(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model(ROWS, weights=weights)


def test_probe_replaces_outputs_with_values_or_by_a_function(model):
    head, hidden, before = tl.find(model, "head"), floats(2, 3), model(ROWS)
    assert_trees_close(tl.probe(model, ROWS, replace={"act": hidden}), {"": head(hidden)})
    found = tl.probe(model, ROWS, ["act", "head"], replace={"trunk": lambda y: 0 * y + 1})
    ones = np.tanh(np.ones((2, 3), np.float32))
    assert_trees_close(found, {"act": ones, "head": head(ones)})
    assert_trees_close(model(ROWS), before, 0)
    with pytest.raises(ValueError, match=r"act gives float32\[2, 3\], so float32\[3\] cannot"):
        tl.probe(model, ROWS, replace={"act": floats(3)})


def test_only_the_named_use_of_a_shared_layer_is_replaced():
    dense = tl.Dense(4)
    model, other = initialised(dense, tl.Tanh(), dense), floats(2, 4)
    assert_trees_close(tl.probe(model, ROWS, replace={"0": other})[""], dense(np.tanh(other)))
    assert_trees_close(tl.probe(model, ROWS, replace={"2": other})[""], other)


@hypothesis.settings(max_examples=6)
@hypothesis.given(st.integers(0, 3), st.booleans())
def test_the_gradient_at_a_path_is_that_of_the_rest_of_the_model(place, remat):
    layers = [tl.Dense(4), tl.Tanh(), tl.Dense(3), tl.Sigmoid()]
    model = initialised(tl.Remat(tl.Serial(layers)) if remat else tl.Serial(layers))
    first, rest = tl.Serial(layers[: place + 1]), tl.Serial(layers[place + 1 :])
    expected = jax.grad(lambda y: (rest(y) ** 2).sum())(first(ROWS))
    found = tl.probe(model, ROWS, f"0/{place}", gradient_of=lambda y: (y**2).sum())
    assert_trees_close(found, {f"0/{place}": expected})


def test_a_replacement_inside_reversible_layers_reaches_the_gradient():
    half = tl.ReversibleHalfResidual(tl.Dense(4, name="inner"), tl.Tanh())
    model = initialised(tl.Dense(4), tl.Dup(), tl.ReversibleSerial(half), tl.Add())
    off = {"inner": lambda y: 0 * y}
    found = tl.probe(model, ROWS, "0", replace=off, gradient_of=jax.numpy.sum)
    assert_trees_close(found, {"0": np.full((2, 4), 2.0)})


def test_a_named_layer_is_replaced_in_all_its_uses():
    critic = tl.Dense(1, name="critic")
    outputs = tl.probe(
        initialised(tl.Branch(critic, critic)), ROWS, replace={"critic": np.negative}
    )
    assert_trees_close(outputs[""], (-critic(ROWS),) * 2)


def test_gradients_pass_a_replacement_and_whole_numbers_have_none():
    model = initialised(tl.Dup(), tl.Embedding(4, 2), tl.Exp(), tl.Select([0], n_in=2), x=TOKENS)
    zeros = np.zeros((*TOKENS.shape, 2), np.float32)
    found = tl.probe(model, TOKENS, ["0", "1"], replace={"1": zeros}, gradient_of=jax.numpy.sum)
    assert_trees_close(found, {"0": (None, None), "1": zeros + 1})
