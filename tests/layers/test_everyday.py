"""The layers of U-Nets, DCGANs and TCNs, beside plain formulas in float64."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.layers import table
from trax_ring import layers as tl
from trax_ring import shapes
from trax_ring.core import products
from trax_ring.support import recipes

KEY, OTHER_KEY = np.uint32([[0, 7], [0, 8]])


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_matches(layer, formula, x, weights=()):
    """Compares the outputs, and the gradients with central differences along one direction each."""
    assert layer.weights_and_state_signature(shapes.signature(x))[0] == shapes.signature(weights)
    arrays, structure = jax.tree.flatten((x, weights))

    def exact(arrays):
        return formula(*jax.tree.unflatten(structure, [np.float64(a) for a in arrays]))

    def ours(x, weights):
        outputs, back = jax.vjp(lambda x, w: layer.pure_fn(x, w, (), KEY)[0], x, weights)
        return outputs, back(mix)

    expected = exact(arrays)
    mix = np.cos(floats(*expected.shape)) / expected.size**0.5
    outputs, gradients = jax.jit(ours)(x, weights)
    table.assert_trees_close(outputs, expected)
    for i, gradient in enumerate(jax.tree.leaves(gradients)):
        step = 1e-6 * np.float64(np.sin(3 * arrays[i]))
        up, down = (exact([*arrays[:i], arrays[i] + s, *arrays[i + 1 :]]) for s in (step, -step))
        slope = np.sum(mix * (up - down)) / 2e-6
        table.assert_trees_close(np.sum(np.asarray(gradient) * step) / 1e-6, slope)


def connections(places, window, strides, padding, dilation, sizes):
    """Each place on a convolution's coarse side, cell of its window, and place on its fine side."""
    for place, tap in itertools.product(np.ndindex(*places), np.ndindex(*window)):
        fine = np.multiply(place, strides) + np.multiply(tap, dilation) - padding
        if (fine >= 0).all() and (fine < sizes).all():
            yield place, tap, tuple(fine)


def by_group(x, matrix, groups):
    parts = zip(np.split(x, groups, -1), np.split(matrix, groups, -1), strict=True)
    return np.concatenate([a @ b for a, b in parts], -1)


@st.composite
def geometries(draw):
    n_axes = draw(st.integers(1, 3))

    def each(least, most):
        return draw(st.tuples(*[st.integers(least, most)] * n_axes))

    groups, depth = draw(st.sampled_from([(1, 3), (3, 1), (2, 2), (6, 5)]))
    channels = groups, depth, groups * draw(st.integers(1, 2))
    return each(2, 5), each(1, 4), each(1, 3), each(0, 3), each(1, 2), each(0, 1), channels


@given(geometries())
def test_a_convolution_gathers_its_windows(geometry):
    sizes, window, strides, padding, dilation, _, (groups, depth, filters) = geometry
    room = np.add(sizes, np.multiply(2, padding)) - np.multiply(dilation, np.subtract(window, 1))
    assume((room > 0).all())

    def formula(x, weights):
        y = np.zeros((2, *((room - 1) // strides + 1), filters))
        for to, tap, at in connections(y.shape[1:-1], window, strides, padding, dilation, sizes):
            y[:, *to] += by_group(x[:, *at], weights[0][tap], groups)
        return y + weights[1]

    layer = tl.Conv(filters, window, strides, padding, dilation=dilation, groups=groups)
    weights = floats(*window, depth, filters) / 4, floats(filters)
    assert_matches(layer, formula, floats(2, *sizes, groups * depth), weights)


@given(geometries())
def test_a_transposed_convolution_scatters_them_as_pytorchs_does(geometry):
    sizes, window, strides, padding, dilation, extra, (groups, depth, filters) = geometry
    full = np.multiply(np.subtract(sizes, 1), strides) + np.multiply(dilation, window) - dilation
    larger = full + 1 + extra - np.multiply(2, padding)
    assume((larger > 0).all())

    def formula(x, weights):
        y, kernel = np.zeros((2, *larger, filters)), np.flip(weights[0], range(len(window)))
        for at, tap, to in connections(sizes, window, strides, padding, dilation, larger):
            y[:, *to] += by_group(x[:, *at], kernel[tap], groups)
        return y + weights[1]

    layer = tl.ConvTranspose(
        filters, window, strides, padding, dilation=dilation, groups=groups, output_padding=extra
    )
    weights = floats(*window, depth, filters) / 4, floats(filters).squeeze()
    assert_matches(layer, formula, floats(2, *sizes, groups * depth), weights)


@settings(max_examples=12)
@given(st.integers(1, 5), st.integers(1, 3), st.integers(1, 2), st.sampled_from(["SAME", "VALID"]))
def test_named_paddings_are_jaxs(size, stride, dilation, padding):
    x, kernel = floats(2, 9, 2), floats(size, 2, 2)
    options = {"dilation": dilation, "use_bias": False}
    up = tl.ConvTranspose(2, (size,), stride, padding, **options)
    depthwise = tl.Conv1d(2, size, stride, padding, groups=2, **options)
    found, diagonal = jax.jit(lambda: (up(x, kernel), depthwise(x, kernel[:, :1])))()
    table.assert_trees_close(
        found, jax.lax.conv_transpose(x, kernel, [stride], padding, [dilation])
    )
    assert padding == "VALID" or found.shape == (2, 9 * stride, 2)
    plain = tl.Conv1d(2, size, stride, padding, **options)
    table.assert_trees_close(diagonal, plain(x, kernel[:, :1] * np.eye(2, dtype=np.float32)))


@pytest.mark.parametrize(
    "layer",
    [tl.ConvTranspose(4, (3, 3), 2), tl.Conv(4, (3, 3), groups=4), tl.Conv(4, (3, 3), groups=2)],
)
def test_mixed_precision_rounds_the_factors_and_keeps_the_type(layer):
    layer.init(shapes.signature(table.IMAGE), KEY)
    exact = jax.jit(layer)(table.IMAGE)
    with products.mixed_precision(True):
        mixed = jax.jit(layer)(table.IMAGE)
    assert mixed.dtype == np.float32 and 1e-4 < np.abs(mixed - exact).max() < 0.1


def test_a_dilated_causal_convolution_streams_what_it_gives_at_once():
    def tcn(mode):
        return tl.Serial([tl.CausalConv(4, mode=mode, dilation=d, groups=d) for d in (1, 2, 4)])

    x, whole, streaming = floats(2, 18, 4), tcn("eval"), tcn("predict")
    weights, _ = whole.init(shapes.signature(x), KEY)
    streaming.init(shapes.signature(x))
    step = jax.jit(lambda x, state: streaming.pure_fn(x, weights, state, KEY))
    state, pieces = streaming.state, []
    for piece in np.split(x, 6, 1):
        outputs, state = step(piece, state)
        pieces.append(outputs)
    table.assert_trees_close(np.concatenate(pieces, 1), jax.jit(whole)(x))


def test_a_convolution_has_the_settings_that_earlier_checkpoints_hold():
    stored = {"strides": "None", "dimension_numbers": "('NHWC', 'HWIO', 'NHWC')"}
    assert stored.items() <= recipes.settings_of(tl.Conv(2, (3, 3))).items()
    stored = {"strides": "(1)", "dimension_numbers": "('NWC', 'WIO', 'NWC')"}
    assert stored.items() <= recipes.settings_of(tl.Conv1d(2, 3)).items()


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize(("sizes", "scale"), [((4,), 3), ((3, 2), (1, 2)), ((1, 2, 3), 4)])
def test_upsampling(sizes, scale, method):
    def formula(x, _):
        for axis, factor in enumerate(np.broadcast_to(scale, len(sizes)), 1):
            cells = np.arange(x.shape[axis])
            places = (np.arange(len(cells) * factor) + 0.5) / factor - 0.5
            places = places if method == "linear" else places.round()
            x = np.apply_along_axis(lambda y, p, c: np.interp(p, c, y), axis, x, places, cells)
        return x

    assert_matches(tl.Upsample(scale, method), formula, floats(2, *sizes, 2))


@pytest.mark.parametrize(("shape", "n_groups"), [((3, 8), 2), ((2, 5, 6), 6), ((2, 3, 4, 6), 2)])
def test_group_norm(shape, n_groups):
    def standardized(x):
        axes = tuple(range(1, x.ndim))
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)

    def formula(x, weights):
        groups = map(standardized, np.split(x, n_groups, -1))
        return np.concatenate(list(groups), -1) * weights[0] + weights[1]

    weights = tuple(floats(2, shape[-1]))
    assert_matches(tl.GroupNorm(n_groups), formula, 3 + floats(*shape), weights)


@pytest.mark.parametrize(("shape", "whole"), [((2, -1, 5), (2, 2, 2, 5)), (-1, (2, 20))])
def test_reshape_keeps_the_batch(shape, whole):
    np.testing.assert_array_equal(tl.Reshape(shape)(table.SEQUENCE), table.SEQUENCE.reshape(whole))


def test_stochastic_depth_skips_the_block_for_whole_examples():
    block, ones = tl.Residual(tl.Dup(), tl.Add(), tl.StochasticDepth(0.2)), np.ones((2000, 2, 3))
    block.init(shapes.signature(ones))
    outputs = np.asarray(block(ones, rng=KEY)).reshape(2000, 6)
    assert np.unique(outputs, axis=0).tolist() == [[1] * 6, [3.5] * 6]
    assert abs((outputs == 1).mean() - 0.2) < 0.03
    assert (block(ones, mode="eval") == 3).all()


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_a_random_function_gets_its_own_key_and_then_the_stack(mode):
    source = tl.RandomFn("Source", lambda key: jax.random.normal(key, (4,)))
    mixer = tl.RandomFn("Mixer", lambda key, a, b: (jax.random.normal(key, (4,)), a, -b), n_out=3)
    model, x = tl.Serial(source, mixer), floats(4)
    first, second, negated = model(x, rng=KEY, mode=mode)
    assert (source.n_in, mixer.n_in) == (0, 2) and (negated == -x).all()
    assert (first != second).all() and (first != model(x, rng=OTHER_KEY, mode=mode)[0]).all()
    assert (first == model(x, rng=KEY, mode=mode)[0]).all()


@pytest.mark.parametrize(
    ("code", "cure"),
    [
        ("Dense(5, 3)", "write Dense(3);"),
        ("LSTM(10, 20)", "write LSTM(20);"),
        ("GRU(10, 20)", "write GRU(20);"),
        ("SRU(10, 20)", "write SRU(20);"),
        ("LSTMCell(10, 20)", "write LSTMCell(20);"),
        ("GRUCell(10, 20)", "write GRUCell(20);"),
        ("Conv(3, 16, 3)", "write Conv(16, (3, 3))"),
        ("Conv(16, 3)", "write Conv(16, (3, 3))"),
        ("ConvTranspose(3, 16, (4, 2), 2)", "write ConvTranspose(16, (4, 2))"),
        ("CausalConv(3, 16, 5)", "write CausalConv(16, 5);"),
        ("CausalDepthwiseConv(16, 5)", "write CausalDepthwiseConv(5);"),
        ("LocallyConnected1d(3, 16, 5)", "write LocallyConnected1d(16, 5);"),
        ("GroupNorm(8, 64)", "Write GroupNorm(8):"),
        ("RMSNorm(64)", "Write RMSNorm():"),
        ("LayerNorm(64)", "Write LayerNorm():"),
        ("LayerNorm((8, 64))", "Write LayerNorm():"),
        ("BatchNorm(64)", "Write BatchNorm() for images"),
        ("Dense(3, 0.02)", "kernel_initializer must be a function"),
        ("Conv(3, (3,), bias_initializer=0)", "bias_initializer must be a function"),
        ("Embedding(5, 3, kernel_initializer=1)", "kernel_initializer must be a function"),
        ("GRUCell(3, bias_initializer=0)", "bias_initializer must be a function"),
        ("Weights(0.0)", "initializer must be a function"),
        ("Conv(3, (3,), groups=2)", "multiple of groups=2"),
        ("Conv(3, (3, 3), dilation=(1, 2, 3))", "each of 2 spatial axes"),
        ("Conv(3, (3, 3), padding='CAUSAL')", "padding must be 'VALID'"),
        ("ConvTranspose(3, (3,), rhs_dilation=2, dilation=3)", "no effect beside rhs_dilation"),
        ("Upsample(1.5)", "whole number"),
        ("Upsample(2, 'bilinear')", "'nearest' or 'linear'"),
        ("Reshape((-1, -1))", "at most one -1"),
        ("StochasticDepth(1)", "below 1"),
        ("RandomFn('Noise', lambda: 0)", "must take a key first"),
    ],
)
def test_a_mistake_fails_at_once_with_the_cure_in_the_first_line(code, cure):
    with pytest.raises(ValueError) as raised:
        table.Case(code, None).build()
    assert cure in str(raised.value).splitlines()[0]


@pytest.mark.parametrize(
    ("layer", "x", "message"),
    [
        (tl.Conv(3, (2,), groups=3), table.SEQUENCE, "must divide the input's 4 channels"),
        (tl.GroupNorm(3), table.IMAGE, "a multiple of 3"),
        (tl.Reshape((2, 5, 4)), table.SEQUENCE, "keeps the batch axis"),
        (tl.Upsample(), table.ROWS, "with a spatial axis"),
    ],
)
def test_an_input_that_does_not_fit_is_named(layer, x, message):
    with pytest.raises(tl.LayerError, match=message):
        layer.output_signature(shapes.signature(x))
