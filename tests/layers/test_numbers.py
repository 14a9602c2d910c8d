"""Narrow types, empty masks, young averages and shapes that would broadcast."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.layers import table
from tests.layers.table import IMAGE, KEY, MASK, QKV, ROWS, SEQUENCE, TOKENS
from trax_ring import layers as tl
from trax_ring import shapes
from trax_ring.core import products

# The last four hold arithmetic of the test's own, or a loop or branch whose types JAX refuses.
LEFT_OUT = (
    *(case.code for case in table.METRICS + table.INITIALIZERS),
    "Fn('Square'",
    "Cond(Fn('No'",
    "Scan(Serial(GRUCell",
    "LSTM(4, return_state",
)


def ready(layer, inputs):
    layer.init(shapes.signature(inputs), KEY)
    return layer


def near_the_limit(array, dtype):
    """Whole numbers whose sums, differences or squares do not fit in `dtype`."""
    if array.dtype.kind != "f":
        return array.astype(np.uint8)
    low, high = {"uint8": (0, 255), "int8": (-128, 127), "float16": (-300, 300)}[dtype]
    return np.interp(array, (-1, 1), (low, high)).round().astype(dtype)


@pytest.mark.parametrize(
    "case",
    [case for case in table.CASES if not case.code.startswith(LEFT_OUT)],
    ids=lambda case: case.code,
)
def test_narrow_inputs_give_what_float32_gives(case):
    layer, noise = case.build(), np.random.default_rng(0)
    weights, state = layer.weights_and_state_signature(shapes.signature(case.inputs))
    weights = jax.tree.map(lambda w: noise.normal(size=w.shape).astype(w.dtype), weights)
    state = jax.tree.map(lambda s: np.ones(s.shape, s.dtype), state)

    @jax.jit
    def outputs(inputs):
        return jax.tree.leaves(layer.pure_fn(inputs, weights, state, KEY, mode=mode)[0])

    # Dropout's masks take long to compile, and only BatchNorm computes otherwise in training.
    mode = None if "predict" in case.code or "BatchNorm" in case.code else "eval"
    has_floats = any(x.dtype.kind == "f" for x in jax.tree.leaves(case.inputs))
    for dtype in ("uint8", "int8", "float16") if has_floats else ("uint8",):
        narrow = jax.tree.map(functools.partial(near_the_limit, dtype=dtype), case.inputs)
        wide = jax.tree.map(lambda x, like: x.astype(like.dtype), narrow, case.inputs)
        for found, expected in zip(outputs(narrow), outputs(wide), strict=True):
            rounded = np.asarray(expected.astype(jnp.result_type(found, float)), np.float64)
            scale = np.abs(rounded[np.isfinite(rounded)]).max(initial=0)
            np.testing.assert_allclose(found, rounded, rtol=2e-3, atol=2e-3 * scale)


def test_narrow_inputs_by_hand():
    x = np.float16([[-300, 0, 300]])
    norm = ready(tl.LayerNorm(), x)
    np.testing.assert_allclose(norm(x), [[-1.2247, 0, 1.2247]], rtol=1e-3)
    assert (norm(x).dtype, norm.weights[0].dtype) == (np.float16, np.float32)
    assert tl.AvgPool()(np.full((1, 2, 2, 1), 200, np.uint8)) == 200
    assert tl.Sum()(np.full(1000, 300, np.float16)) == 300_000
    assert tl.SumPool((1000,))(jnp.ones((1, 1000, 1), jnp.bfloat16)) == 1000
    assert tl.Multiply()((np.uint16(60_000),) * 2) == 3.6e9
    assert tl.SubtractTop()((np.uint32(2), np.uint32(1))) == -1


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("n_heads", [1, 2])
def test_a_query_that_sees_no_key_gives_zeros(n_heads, dtype):
    mask = MASK & np.array([True, False])[:, None, None, None]
    layer, qkv = tl.PureAttention(n_heads), [x.astype(dtype) for x in QKV]
    outputs, _ = layer((*qkv, mask))
    unpadded, _ = layer((qkv[0][:1], qkv[1][:1, :3], qkv[2][:1, :3], None))
    np.testing.assert_allclose(outputs[:1], unpadded, atol=1e-3)
    assert not outputs[1].any()
    for slope in jax.grad(lambda qkv: layer((*qkv, mask))[0].sum())(qkv):
        assert np.isfinite(slope).all() and not slope[1].any()


@given(st.floats(-100, 100), st.floats(0.1, 100), st.integers(1, 4))
def test_batch_norm_is_right_from_the_first_batch(shift, scale, n_batches):
    x = np.float32(shift + scale * IMAGE)
    layer = ready(tl.BatchNorm(), x)
    for _ in range(n_batches):
        layer(x)
    expected = (IMAGE - IMAGE.mean((0, 1, 2))) / IMAGE.std((0, 1, 2))
    np.testing.assert_allclose(layer(x, mode="eval"), expected, atol=1e-2)


def test_batch_norm_keeps_up_with_a_drift_and_reads_stored_averages_as_they_are():
    layer = ready(tl.BatchNorm(axis=0), ROWS)
    for step in range(100):
        layer(np.full_like(ROWS, step))
    assert (layer.state[0] > 89).all()
    layer.state = np.full((1, 4), 3.0), np.full((1, 4), 4.0), np.int32(7)
    np.testing.assert_allclose(layer(ROWS, mode="eval"), (ROWS - 3) / 2, atol=1e-5)


@pytest.mark.parametrize("bad", [-1, 4])
def test_an_id_without_a_row_is_not_taken_for_another(bad):
    layer, ids = ready(tl.Embedding(4, 2), TOKENS), np.array([3, bad])
    with pytest.raises(tl.LayerError, match=f"Token id {bad} is not among 0 to 3"):
        layer(ids)
    np.testing.assert_array_equal(jax.jit(layer)(ids), [layer.weights[3], [np.nan] * 2])


@pytest.mark.parametrize(
    "build",
    [
        tl.LayerNorm,
        tl.FilterResponseNorm,
        tl.CausalDepthwiseConv,
        lambda: tl.BatchNorm((0, 1), mode="eval"),
        lambda: tl.PositionalEncoding(8),
        lambda: tl.LocallyConnected1d(2, 3),
    ],
)
def test_an_input_of_another_depth_is_not_broadcast(build):
    for first, second in [(SEQUENCE, SEQUENCE[..., :1]), (SEQUENCE[..., :1], SEQUENCE)]:
        with pytest.raises(tl.LayerError, match="The weights are for inputs"):
            ready(build(), first)(second)


@pytest.mark.parametrize(
    ("layer", "inputs", "message"),
    [
        (tl.Add(), (ROWS[:, :1], ROWS[:, 0]), r"broadcast to \(2, 2\)"),
        (tl.PureAttention(2), (*QKV, MASK[:, 0]), "mask needs 4 axes"),
        (tl.DotProductAttention(), (*QKV, MASK), "mask needs 3 axes"),
        (tl.Parallel(tl.Fn("One", lambda x: x, n_out=2), []), (ROWS, ROWS), "n_out is 2"),
    ],
)
def test_axes_are_not_taken_for_others(layer, inputs, message):
    with pytest.raises(tl.LayerError, match=message):
        layer(inputs)


def test_select_counts_from_the_bottom_only_of_a_known_stack():
    assert tl.Select([0, -1], n_in=3)((1, 2, 3)) == (1, 3)
    with pytest.raises(ValueError, match="needs n_in"):
        tl.Select([0, -1])


@pytest.mark.four_devices
def test_padding_for_devices_stays_out_of_a_batchs_statistics():
    x = np.full((5, 2), 7, np.float32)
    centered = tl.Accelerate(tl.Fn("Center", lambda x: x - x.mean(0)), 4)
    np.testing.assert_array_equal(centered(x), 0)


def test_fn_takes_a_partial():
    def scaled(factor, x, y, shift=0):
        return factor * x * y + shift

    layer = tl.Fn("Scaled", functools.partial(scaled, 2, shift=1))
    assert (layer.n_in, layer((3, 4))) == (2, 25)
    assert tl.Fn("Sum", functools.partial(jnp.sum, axis=1))(ROWS).shape == (2,)


@pytest.mark.parametrize(
    ("capability", "has_it"), [("7.0", 0), ("7.5", 0), ("8.0", 1), ("10.0", 1)]
)
def test_the_bfloat16_algorithm_is_asked_only_of_gpus_that_have_it(capability, has_it, monkeypatch):
    device = types.SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    with products.mixed_precision(True):
        program = str(jax.make_jaxpr(products.product)(ROWS, ROWS.T))
    assert "bf16[2,4]" in program and program.count("BF16_BF16_F32") == has_it


@pytest.mark.parametrize("build", [tl.Softmax, tl.LayerNorm])
def test_float64_inputs_are_taken_as_float32_without_a_warning(build):
    x, layer = np.arange(3.0)[None], build()
    layer.init(x)
    np.testing.assert_array_equal(layer(x), layer(x.astype(np.float32)), strict=True)
