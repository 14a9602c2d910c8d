import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.supervised import toys
from trax_ring import data
from trax_ring import layers as tl
from trax_ring.supervised import rules

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 10, 1)).astype(np.float32)
TARGET = RNG.normal(size=(4, 10, 1)).astype(np.float32)


class Leak(tl.Layer):
    """`h' = w h + x`"""

    def __init__(self):
        super().__init__(n_in=2, n_out=2)

    def init_weights_and_state(self, input_signature):
        self.weights = jnp.float32(0.5)

    def forward(self, inputs):
        x, h = inputs
        return (self.weights * h + x,) * 2


def recurrent(mode):
    start = tl.Fn("Start", lambda x: jnp.ones_like(x[:, 0]))
    return tl.Serial(tl.Branch([], start), tl.Scan(Leak(), axis=1), tl.Select([0], n_in=2))


def trainer(rule, n_devices=1):
    inputs = data.Inputs(lambda n: itertools.repeat((X, TARGET)))
    return toys.trainer(
        model=recurrent, loss_fn=tl.L2Loss(), inputs=inputs, update_rule=rule, n_devices=n_devices
    )


def by_hand(w, length, skip_first):
    """One batch with forward-mode derivatives in NumPy. Returns the weight and the mean loss."""
    h, errors = np.ones((4, 1)), []
    for start in range(0, 10, length):
        slope, terms = np.zeros_like(h), []
        for t in range(start, min(start + length, 10)):
            h, slope = w * h + X[:, t], h + w * slope
            terms.append((h - TARGET[:, t], slope))
        if start or not skip_first:
            errors += [error for error, _ in terms]
            w -= 0.1 * np.mean([2 * error * slope for error, slope in terms])
    return w, np.mean(np.square(errors))


@pytest.mark.parametrize(
    ("length", "skip_first", "n_devices"),
    [
        (5, False, 1),
        (4, False, 1),
        pytest.param(4, False, 4, marks=pytest.mark.four_devices),
        (3, True, 1),
        (25, False, 1),
    ],
)
def test_truncation_matches_a_calculation_by_hand(length, skip_first, n_devices):
    truncated = trainer(rules.TruncatedBackprop(length, skip_first), n_devices)
    w = 0.5
    for _ in range(2):
        w, loss = by_hand(w, length, skip_first)
        assert truncated.train_step()["loss"] == pytest.approx(loss, rel=1e-5)
    assert jax.tree.leaves(truncated.model_weights) == [pytest.approx(w, abs=1e-5)]
    assert not jax.tree.leaves(truncated.model_state)


@pytest.mark.four_devices
def test_plain_backprop_is_one_chunk():
    whole = trainer(rules.Backprop(), n_devices=4)
    whole.train_step()
    assert jax.tree.leaves(whole.model_weights) == [pytest.approx(by_hand(0.5, 10, False)[0], 1e-5)]


def test_a_length_below_one_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        rules.TruncatedBackprop(0)
