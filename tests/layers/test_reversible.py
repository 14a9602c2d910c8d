"""Reversible layers give the plain gradients, in memory that does not grow with their number."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.layers.table import KEY, SECOND, SEQUENCE, TOKENS, assert_trees_close
from tests.layers.table import run_and_differentiate as differentiated
from trax_ring import layers as tl
from trax_ring import shapes
from trax_ring.core import products

Half, Swap = tl.ReversibleHalfResidual, tl.ReversibleSwap
PAIR = SEQUENCE, SECOND


def ready(layer, inputs=PAIR):
    layer.init(shapes.signature(inputs), KEY)
    return layer


def results(layer, inputs=PAIR):
    return jax.jit(functools.partial(differentiated, layer))(inputs, layer.weights, layer.state)


def assert_plain_gradients(layers, inputs=PAIR):
    reversible = ready(tl.ReversibleSerial(layers), inputs)
    assert_trees_close(results(reversible, inputs), results(tl.Serial(layers), inputs))


def shared_layers():
    dense, half = tl.Dense(4), Half(tl.BatchNorm((0, 1)), tl.Tanh())
    return [Half(dense), Swap(), half, Swap(), Half(tl.Tanh(), dense), Swap(), half]


class Doubling(tl.ReversibleLayer):
    def forward(self, x):
        return x * self.weights

    def init_weights_and_state(self, input_signature):
        self.weights = jnp.float32(2)

    def reverse(self, output, weights=(), state=(), new_state=(), rng=None):
        return output / weights


STACKS = {
    "dropout": lambda: [Half(tl.Dense(4), tl.Dropout(0.5)), Swap(), Half(tl.Dropout(0.3))],
    "shared, with state": shared_layers,
    "nested": lambda: [Half(tl.Dense(4)), tl.ReversibleSerial(Swap(), Half(tl.Dropout(0.5)))],
    "within a residual": lambda: [Half(tl.Dup(), tl.ReversibleSerial(Half(tl.Dense(4))))],
    "frozen": lambda: [Half(tl.freeze(tl.Serial(tl.Dense(4), tl.Dropout(0.5)))), Swap()],
    "broadcast": lambda: [Half(tl.Dense(1)), Swap(), Half(tl.Remat(tl.Dense(4)))],
    "a user's": lambda: [Doubling(), Half(tl.Dense(4)), Doubling()],
    "other shapes": lambda: [
        tl.ReversibleConcatenatePair(),
        Half(tl.Dense(8)),
        tl.ReversibleReshape((2, 5), (10,), 2),
        tl.ReversibleSelect([1, 0, 1]),
        Half(tl.Multiply(), tl.Tanh()),
    ],
}


@pytest.mark.parametrize("name", STACKS)
def test_outputs_state_and_gradients_are_the_plain_ones(name):
    assert_plain_gradients(STACKS[name]())


def test_integers_pass_through_and_narrow_inputs_keep_their_type():
    masked = Half(tl.Dense(4), tl.Fn("Masked", lambda x, mask: x * mask[..., None]))
    assert_plain_gradients([masked, Swap(), masked], (np.int32(3 * SEQUENCE), SECOND, TOKENS))
    x = jnp.bfloat16(SEQUENCE), jnp.bfloat16(SECOND)
    *_, gradients = results(ready(tl.ReversibleSerial(Half(tl.Dense(4)), Swap()), x), x)
    assert [g.dtype for g in gradients] == ["float32"] * 2 + ["bfloat16"] * 2


@settings(max_examples=5)
@given(st.lists(st.permutations([0, 1, 2]), min_size=1, max_size=3))
def test_reverse_undoes_any_stack(orders):
    x = (*PAIR, SEQUENCE * SECOND)
    steps = [[tl.ReversibleSelect(o), Half(tl.Dense(4), tl.Dropout(0.5))] for o in orders]
    layer = ready(tl.ReversibleSerial(steps), x)
    assert_trees_close(layer.reverse(layer(x)), x)
    assert_trees_close(layer.reverse(layer(x, rng=KEY + 1), layer.weights, rng=KEY + 1), x)


def test_reverse_and_grad_gives_the_inputs_and_a_tree_like_the_weights():
    layer = ready(tl.ReversibleSerial(shared_layers()))
    plain = tl.Serial(layer.sublayers)

    @jax.jit
    def both(weights, state):
        run = functools.partial(plain.pure_fn, state=state, rng=KEY)
        y, pull_back, new_state = jax.vjp(run, PAIR, weights, has_aux=True)
        return layer.reverse_and_grad(y, y, weights, state, new_state, KEY), (PAIR, pull_back(y))

    assert_trees_close(*both(layer.weights, layer.state), 1e-4)


def test_the_gradient_has_the_mode_and_precision_of_its_call():
    layers = [Half(tl.Dense(4), tl.Dropout(0.5)), Swap(), Half(tl.Dense(4))]
    reversible = ready(tl.ReversibleSerial(layers))

    def gradient(layer, mixed=True):
        def total(weights):
            with products.mixed_precision(mixed):
                return sum(layer.pure_fn(PAIR, weights, layer.state, KEY, mode="eval")[0]).sum()

        return jax.jit(jax.grad(total))(layer.weights)

    assert_trees_close(gradient(reversible), gradient(tl.Serial(layers)))
    with pytest.raises(AssertionError):
        assert_trees_close(gradient(reversible), gradient(reversible, mixed=False))


@pytest.mark.slow
def test_gradients_of_gradients_of_each_example_and_for_a_closure():
    dense = tl.Dense(4)

    def derivatives(combinator):
        def total(scale, x):
            scaled = Half(tl.Fn("Scaled", lambda x: scale * jnp.sin(x)))
            layer = combinator(Half(dense, tl.Tanh()), Swap(), scaled)
            return jnp.sin(sum(layer((x, x)))).sum()

        penalty = jax.grad(lambda x: (jax.grad(total, 1)(2.0, x) ** 2).sum())
        return jax.vmap(penalty)(jnp.asarray(SEQUENCE)), jax.grad(total)(2.0, SEQUENCE)

    ready(dense, SEQUENCE)
    assert_trees_close(
        *jax.jit(lambda: [*map(derivatives, (tl.ReversibleSerial, tl.Serial))])(), 1e-4
    )


WRAPPERS = {"bare": lambda x: x, "remat": tl.Remat, "chunk": lambda x: tl.Chunk(x, 1)}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_gradient_uses_the_buckets_of_the_forward_pass(wrapper):
    # Adding and subtracting a far larger number rounds the input to zeros: all in one bucket.
    attention = tl.LSHSelfAttention(1, 4, 4, chunk_len=1, n_buckets=4)
    layers = [
        Half(attention_layer=WRAPPERS[wrapper](attention)),
        Swap(),
        Half(tl.Exp()),
    ]
    assert_plain_gradients(layers, (SEQUENCE, 1e-9 * SECOND))


@pytest.mark.slow
def test_a_shared_hashing_layer_repeats_the_buckets_of_each_use():
    half = Half(attention_layer=tl.LSHSelfAttention(1, 4, 4, chunk_len=1, n_buckets=4))
    assert_plain_gradients([half, Swap(), tl.ReversibleSerial(half)])


def test_inner_layers_can_be_summarized_probed_and_differentiated():
    layers = [Half(tl.Named("inner", tl.Dense(4))), Swap(), Half(tl.Tanh())]
    layer = ready(tl.ReversibleSerial(layers))
    (row,) = (row for row in tl.summary(layer, PAIR).rows if row.path == "inner")
    assert (row.n_weights, "2, 5, 4" in row.outputs) == (20, True)
    dense = tl.find(layer, "inner")
    np.testing.assert_allclose(tl.probe(layer, PAIR, "inner")["inner"], dense(SECOND))
    probed = jax.jit(jax.grad(lambda x: tl.probe(layer, (x, x), "inner")["inner"].sum()))
    assert_trees_close(probed(SECOND), jax.grad(lambda x: dense(x).sum())(SECOND))


def temporary_bytes(combinator, n_layers):
    x = (jax.ShapeDtypeStruct((4096, 16), np.float32),) * 2
    halves = [Half(tl.Dense(64), tl.Tanh(), tl.Dropout(0.1), tl.Dense(16)) for _ in range(n_layers)]
    layer = combinator([[half, Swap()] for half in halves])
    weights, state = jax.eval_shape(lambda: layer.init(shapes.signature(x)))
    gradient = jax.grad(lambda w, s, x, key: (sum(layer.pure_fn(x, w, s, key)[0]) ** 2).sum())
    compiled = jax.jit(gradient).lower(weights, state, x, KEY).compile()
    return compiled.memory_analysis().temp_size_in_bytes


@pytest.mark.slow
def test_memory_is_flat_from_2_to_16_layers():
    assert temporary_bytes(tl.ReversibleSerial, 16) < 1.15 * temporary_bytes(tl.ReversibleSerial, 2)
    assert temporary_bytes(tl.Serial, 16) > 4 * temporary_bytes(tl.Serial, 2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tl.ReversibleSerial(tl.Dense(4)), "Dense_4 is not reversible"),
        (lambda: tl.ReversibleSelect([0, 2]), "all of 0 to 2"),
        (lambda: ready(Half(tl.Dense(3)))(PAIR), r"residual has shape \(2, 5, 3\)"),
        (lambda: tl.ReversibleReshape((5, 2), (10,))(SEQUENCE), r"starts with \(5, 2\)"),
        (lambda: tl.ReversibleConcatenatePair()((SEQUENCE, SECOND[..., :2])), "one shape"),
    ],
)
def test_what_cannot_be_undone_is_refused(build, message):
    with pytest.raises((ValueError, tl.LayerError), match=message):
        build()


@pytest.mark.slow
def test_reverse_and_grad_is_traxs(trax):
    def undone(tl, signature):
        first = tl.ReversibleHalfResidual(tl.Dense(4), tl.Dropout(0.5))
        second = tl.ReversibleHalfResidual(
            tl.LayerNorm(), attention_layer=tl.SelfAttention(2, 3, 3)
        )
        layer = tl.ReversibleSerial(first, tl.ReversibleSwap(), second)
        weights, state = layer.init(signature(PAIR), KEY)
        y, new_state = layer.pure_fn(PAIR, weights, state, KEY)
        return jax.tree.leaves(layer.reverse_and_grad(y, PAIR, weights, state, new_state, KEY))

    assert_trees_close(undone(tl, shapes.signature), undone(trax.layers, trax.shapes.signature))
