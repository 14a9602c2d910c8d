"""Reformer's attention, next to attention written out in NumPy and next to Trax's."""

import functools

import gin
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.layers import table
from tests.layers.table import KEY, assert_trees_close, on
from trax_ring import layers as tl
from trax_ring import shapes
from trax_ring.layers import _chunks

X, SOURCE = np.random.default_rng(0).normal(size=(2, 2, 8, 4)).astype(np.float32)
IS_TOKEN = np.arange(8) < np.array([[5], [8]])
DROPOUT = "attention_dropout=0.3, output_dropout=0.2"


def ready(layer, inputs=X):
    layer.init(shapes.signature(inputs), KEY)
    return layer


def compiled(layer):
    return jax.jit(lambda x: layer.pure_fn(x, layer.weights, layer.state, KEY)[0])


def written_out(layer, x, source, counts):
    """Attention in which each query sees each key `counts [B, H, M, L]` times."""
    w = {name: np.float64(array) for name, array in tl.named_weights(layer).items()}
    q, v = np.einsum("bld,hde->bhle", x, w["query"]), np.einsum("bld,hde->bhle", source, w["value"])
    if "key" in w:
        k = np.einsum("bld,hde->bhle", source, w["key"])
    else:
        k = q / np.sqrt((q**2).mean(-1, keepdims=True) + 1e-6)
        counts = counts * np.where(np.eye(x.shape[1]), 1e-30, 1)
    odds = counts * np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1]))
    mixed = odds / np.maximum(odds.sum(-1, keepdims=True), 1e-300) @ v
    return np.einsum("bhle,hed->bld", mixed, w["output"])


@settings(max_examples=10)
@given(st.integers(1, 8), st.sampled_from([None, 1, 3]), st.booleans(), st.booleans())
def test_self_attention_for_any_length_chunks_and_padding(length, chunk_len, causal, share_qk):
    x, is_token = X[:, :length], IS_TOKEN[:, ::-1][:, :length]
    n_before = 2 if chunk_len and causal else 0
    layer = tl.SelfAttention(2, 3, 5, share_qk, causal, True, chunk_len, n_before)
    own, other = np.indices((length, length))
    back = own // (chunk_len or 8) - other // (chunk_len or 8)
    seen = (back >= 0) & (back <= n_before) & (other <= own if causal else True)
    found = compiled(ready(layer, (x, is_token)))((x, is_token))
    assert_trees_close(found, written_out(layer, x, x, seen & is_token[:, None, None]))


def test_attention_to_a_source_weighs_its_tokens_and_ignores_its_padding():
    inputs = X[:, :3], SOURCE[..., :2], np.int32(IS_TOKEN)
    layer = ready(tl.EncDecAttention(2, 3, 5), inputs)
    expected = written_out(layer, *inputs[:2], IS_TOKEN[:, None, None])
    assert_trees_close(compiled(layer)(inputs), expected)


@pytest.mark.parametrize(("length", "causal"), [(8, False), (7, True)])
def test_hashing_attends_within_chunks_of_the_sorted_tokens(length, causal):
    x = X[:, :length]
    layer = tl.LSHSelfAttention(2, 3, 5, True, causal, False, 3, 0, n_hashes=2, n_buckets=4)
    queries = np.einsum("bld,hde->bhle", x, ready(layer).weights[0]).reshape(4, length, 3)
    counts = np.zeros((4, length, length))
    for row, key in enumerate(jax.random.split(KEY, 4)):
        directions = np.asarray(jax.random.normal(jax.random.split(key)[1], (3, 2, 2)))
        for along in queries[row] @ directions.swapaxes(0, 1):
            buckets = np.hstack([along, -along]).argmax(1)
            chunks = np.argsort(np.argsort(buckets, kind="stable")) // 3
            counts[row] += chunks[:, None] == chunks
    counts = (np.tril(counts) if causal else counts).reshape(2, 2, length, length)
    sees_others = (counts * (1 - np.eye(length))).any(-1).all(1)
    found, expected = compiled(layer)(x), written_out(layer, x, x, counts)
    assert_trees_close(found[sees_others], expected[sees_others])
    assert_trees_close(found, expected, 5e-3)  # Trax's rounding, for a token that sees only itself


def test_no_token_attends_to_a_later_one_or_to_padding():
    layer = tl.LSHSelfAttention(2, 3, 5, True, True, True, 2, 1, 1, n_hashes=2)
    run = compiled(ready(layer, (X, IS_TOKEN)))
    jacobian = jax.jit(jax.jacobian(lambda x: run((x, IS_TOKEN))[0]))(X)
    moves = np.abs(jacobian[:, :, 0]).sum((1, 3)) > 0
    assert np.tril(moves, -1).any()
    assert not np.triu(moves, 1).any()
    other_padding = np.where(IS_TOKEN[..., None], X, SOURCE)
    assert_trees_close(*(run((x, IS_TOKEN))[IS_TOKEN] for x in (X, other_padding)), 0)


def test_the_state_has_one_shape_and_only_training_draws_new_hashes():
    layer = ready(tl.LSHSelfAttention(2, 3, 5, chunk_len=2))
    run = jax.jit(layer.pure_fn, static_argnames="mode")
    first, state = run(X[:1, :7], layer.weights, layer.state, KEY, mode="train")
    assert shapes.signature(state) == shapes.signature(layer.state)
    second, last_state = run(X[:1, :7], layer.weights, state, KEY, mode="eval")
    assert not np.allclose(first, second)
    assert_trees_close(last_state, state, 0)


@pytest.mark.slow
def test_heads_in_turns_give_what_all_at_once_give(monkeypatch):
    layer = ready(tl.LSHSelfAttention(2, 3, 5, chunk_len=3, n_hashes=2, attention_dropout=0.3))

    def results():
        return jax.jit(lambda: table.run_and_differentiate(layer, X, layer.weights, layer.state))()

    at_once = results()
    monkeypatch.setattr(_chunks, "_MOST_SCORES", 350)  # three heads, then one
    assert_trees_close(results(), at_once)


@pytest.mark.parametrize(
    "build",
    [
        functools.partial(tl.SelfAttention, 2, 3, 5, causal=True, bias=True),
        functools.partial(tl.SelfAttention, 2, 3, 5, True, True, False, 3, 1),
        functools.partial(tl.LSHSelfAttention, 2, 3, 5, True, True, False, 8, 0),
        functools.partial(tl.AxialPositionalEncoding, (3, 3), (1, 3)),
    ],
)
def test_predict_mode_gives_in_pieces_what_eval_mode_gives(build):
    layer = ready(build(mode="predict"))
    run, state, pieces = jax.jit(layer.pure_fn), layer.state, []
    for piece in np.split(X, 4, 1):
        y, state = run(piece, layer.weights, state, KEY)
        pieces.append(y)
    assert_trees_close(np.hstack(pieces), compiled(ready(build(mode="eval")))(X))


def test_in_predict_mode_a_token_finds_its_like_far_back():
    x = np.tile(-X[:1, :1], (1, 8, 1)) * np.float32([-1, 1, 1, 1, 1, 1, 1, -1])[:, None]
    layer = ready(tl.LSHSelfAttention(2, 3, 5, True, True, False, 1, 2, mode="predict"), x)
    seen = np.zeros((8, 8))
    seen[7, [0, 6]] = 1
    assert_trees_close(compiled(layer)(x)[:, 7], written_out(layer, x, x, seen)[:, 7])


def test_bindings_for_self_attention_do_not_reach_the_hashing_one():
    expected = compiled(ready(tl.LSHSelfAttention(chunk_len=2)))(X)
    gin.parse_config(["SelfAttention.chunk_len = 3", "SelfAttention.n_chunks_before = 2"])
    assert_trees_close(compiled(ready(tl.LSHSelfAttention(chunk_len=2)))(X), expected, 0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tl.SelfAttention(mode="predict"), "causal=True"),
        (lambda: tl.SelfAttention(n_chunks_before=1), "without chunk_len"),
        (lambda: tl.SelfAttention()(X), "Call init"),
        (lambda: ready(tl.SelfAttention(masked=True))(X), r"takes \(x, mask\)"),
        (lambda: ready(tl.SelfAttention(masked=True))((X, table.MASK)), r"\[batch, length\]"),
        (lambda: tl.LSHSelfAttention(n_buckets=[4, 3]), "must be even"),
        (lambda: tl.LSHSelfAttention(share_qk=False), "needs share_qk"),
        (lambda: type("Own", (tl.SelfAttention,), {"forward_unbatched": 0}), "never run"),
        (lambda: ready(tl.AxialPositionalEncoding((2, 2), (1, 3)))(X), "larger shape"),
        (lambda: ready(tl.AxialPositionalEncoding((2, 4), (1, 2))), "add up"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises((ValueError, TypeError, tl.LayerError), match=message):
        build()


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        *on(
            X,
            f"SelfAttention(2, 3, 5, bias=True, {DROPOUT})",
            f"SelfAttention(2, 3, 5, share_qk=True, causal=True, {DROPOUT})",
            f"SelfAttention(2, 3, 5, True, True, False, 2, 1, {DROPOUT})",
            f"SelfAttention(2, 3, 5, False, False, False, 2, 1, 1, {DROPOUT})",
            f"LSHSelfAttention(2, 3, 5, chunk_len=2, {DROPOUT})",
            "LSHSelfAttention(2, 3, 5, causal=True, chunk_len=2, n_hashes=3, n_buckets=[2, 4])",
            "LSHSelfAttention(2, 3, 5, causal=True, chunk_len=8)",
            "AxialPositionalEncoding((2, 4), (1, 3), dropout=0.3)",
        ),
        *on(table.floats(1, 160, 4), "LSHSelfAttention(1, 3, 5, chunk_len=2)"),  # two factors
        *on(table.floats(1, 520, 4) / 4, "SelfAttention(2, 3, 5, causal=True)"),  # in blocks
        *on(
            (X, IS_TOKEN),
            "SelfAttention(2, 3, 5, masked=True)",
            "LSHSelfAttention(2, 3, 5, masked=True, chunk_len=4, n_hashes=2)",
        ),
        *on((X, SOURCE), f"EncDecAttention(2, 3, 5, masked=False, {DROPOUT})"),
    ],
    ids=lambda case: case.code,
)
def test_same_as_trax(case, trax):
    def results(layer, signature):
        weights, state = layer.init(signature(case.inputs), KEY)
        run = jax.jit(functools.partial(table.run_and_differentiate, layer))
        outputs, _, gradients = run(case.inputs, weights, state)
        return weights, outputs, gradients

    theirs = results(case.build(trax.layers, trax.models), trax.shapes.signature)
    assert_trees_close(results(case.build(), shapes.signature), theirs)


@pytest.mark.slow
def test_traxs_masked_attention_to_a_source_ignores_its_queries(trax):
    layer = trax.layers.EncDecAttention(2, 3, 5)
    layer.init(trax.shapes.signature((X, SOURCE, IS_TOKEN)), KEY)
    np.testing.assert_array_equal(layer((X, SOURCE, IS_TOKEN)), layer((-X, SOURCE, IS_TOKEN)))


@pytest.mark.slow
def test_the_helpers_of_the_course_are_traxs(trax):
    order = np.int32([3, 1, 0, 2, 7, 5, 6, 4])
    calls = {
        "length_normalized": (X,),
        "look_adjacent": (X[0].reshape(4, 2, 4), 2, 1),
        "apply_broadcasted_dropout": (X[0], 0.5, KEY),
        "permute_via_gather": (X[0], order, np.argsort(order)),
        "permute_via_sort": (X[0, :, 0], order, np.argsort(order)),
        "inputs_from_stack": ((X, SOURCE), 1),
        "outputs_onto_stack": ((X, X), (SOURCE, SOURCE), 1),
        "mean_or_pmean": (1, X, 0),
        "on_cpu": ((X, SOURCE),),
        "on_accelerator": (X,),
    }
    for name, arguments in calls.items():
        assert_trees_close(*(getattr(home, name)(*arguments) for home in (tl, trax.layers)))
