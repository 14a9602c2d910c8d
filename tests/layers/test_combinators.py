"""Combinators and shape checks: what the comparison with Trax does not cover."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.layers.table import KEY, ROWS, SEQUENCE
from trax_ring import layers as tl
from trax_ring import shapes


class Counter(tl.Layer):
    def forward(self, inputs):
        self.state += 1
        return inputs

    def init_weights_and_state(self, input_signature):
        self.state = np.int32(0)


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=4), min_size=1, max_size=4))
def test_serial_moves_items_like_a_list(selections):
    layer = tl.Serial([tl.Select(indices) for indices in selections])
    stack = list(range(20))
    for indices in selections:
        stack[: max(indices) + 1] = [stack[i] for i in indices]
    assert list(layer(tuple(range(20)))) == stack
    assert layer.n_out - layer.n_in == len(stack) - 20


@pytest.mark.parametrize("is_initialized", [False, True])
def test_bidirectional_starts_each_direction_with_its_own_weights(is_initialized):
    forward = tl.Serial(tl.Dense(4))
    if is_initialized:
        forward.init(shapes.signature(SEQUENCE), KEY)
    weights, _ = tl.Bidirectional(forward).init(shapes.signature(SEQUENCE))
    forward_kernel, _, backward_kernel, _ = jax.tree.leaves(weights)
    assert not np.allclose(forward_kernel, backward_kernel)


def test_cond_advances_the_state_of_the_branch_that_ran():
    in_true, in_false, in_both = Counter(), Counter(), Counter()
    layer = tl.Cond(tl.Serial(), tl.Serial(in_true, in_both), tl.Serial(in_false, in_both))
    layer.init(shapes.signature((True, ROWS)))
    for holds in (True, True, False):
        layer((holds, ROWS))
    assert (in_true.state, in_false.state, in_both.state) == (2, 1, 3)


def test_cond_without_false_passes_all_items_through():
    layer = tl.Cond(tl.Serial(), tl.Swap())
    assert tl.to_list(layer((False, 1, 2))) == [1, 2]
    assert tl.to_list(layer((True, 1, 2))) == [2, 1]


def test_cache_replays_until_the_next_init():
    layer = tl.Cache(Counter())
    layer.init(shapes.signature(ROWS))
    layer(ROWS)
    np.testing.assert_array_equal(layer(-ROWS), ROWS)
    assert layer.sublayer.state == 1
    layer.init(shapes.signature(ROWS))
    np.testing.assert_array_equal(layer(-ROWS), -ROWS)


def test_chunk_shows_the_layer_one_chunk_at_a_time():
    centred = tl.Fn("Centre", lambda x: x - x.mean())
    x = np.float32([1, 3, 10, 20])
    assert tl.to_list(tl.Chunk(centred, 2)(x)) == [-1, 1, -5, 5]
    assert tl.Chunk(centred, 0) is centred
    with pytest.raises(tl.LayerError, match="must divide"):
        tl.Chunk(centred, 3, pass_unchunkable=False)(x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tl.Serial(tl.Relu), "Call it to build"),
        (lambda: tl.Parallel(tl.Relu()), "at least two"),
        (lambda: tl.Cond(tl.Dup(), tl.Relu()), "one output"),
        (lambda: tl.Cond(tl.Mean(), tl.Dup()), "same n_in and n_out"),
        (lambda: tl.BatchLeadingAxes(tl.Dup()), "one output"),
        (lambda: tl.SerialWithSideOutputs([tl.Dup()], [1, 1]), "for 1 layers"),
        (lambda: tl.assert_shape("ab"), "inputs and outputs"),
    ],
)
def test_bad_settings_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("spec", "given_shapes", "problem"),
    [
        ("ab,b,", [(2, 3), (3,), ()], None),
        ("a...b,...", [(2, 4, 5, 3), (4, 5)], None),
        ("a...b", [(2, 3)], None),
        ("a..b", [(2, 3)], "only letters, digits and one '...'"),
        ("aa", [(2, 3)], "'a' should be 2 but is 3"),
        ("a3", [(2, 4)], "'3' should be 3 but is 4"),
        ("ab", [(2, 3, 4)], "needs 2 axes"),
        ("a...b", [(2,)], "needs at least 2 axes"),
        ("...a,...a", [(2, 3), (1, 3)], r"should be \(2,\) but is \(1,\)"),
    ],
)
def test_assert_shape(spec, given_shapes, problem):
    layer, arrays = tl.AssertShape(spec, "A hint."), [np.zeros(shape) for shape in given_shapes]
    if problem is None:
        assert layer(arrays) is arrays
    else:
        with pytest.raises(tl.LayerError, match=f"{problem}. A hint."):
            layer(arrays)


def test_the_decorator_compares_inputs_with_outputs():
    @tl.assert_shape("...d->...d")
    def Block(n_units):
        return tl.Dense(n_units)

    @tl.assert_shape("...d->...d")
    class Checked(tl.Dense):
        pass

    signature = shapes.signature(ROWS)
    for build, n_entries in ((Block, 3), (Checked, 2)):
        assert len(build(4).init(signature)[0]) == n_entries
        with pytest.raises(tl.LayerError, match="'d' should be 4 but is 3"):
            tl.Serial(build(3)).init(signature)
