"""Recurrent and attention layers: causality, 'predict' mode and its limits."""

import jax
import numpy as np
import pytest

from tests.layers.table import KEY, SEQUENCE, TOKENS
from trax_ring import layers as tl
from trax_ring import models, shapes

SIZES = {"d_model": 4, "d_ff": 4, "n_heads": 2, "max_len": 8}


def initialized(layer, inputs):
    layer.init(shapes.signature(inputs), KEY)
    return layer


def in_pieces(layer, inputs, feed=lambda piece: piece):
    """The first output for `inputs`, fed one position first and then two at a time."""
    pieces = np.split(inputs, [1, 3], axis=1)
    results = [layer(feed(piece), n_accelerators=1) for piece in pieces]
    return np.concatenate([jax.tree.leaves(result)[0] for result in results], axis=1)


@pytest.mark.parametrize(
    "build",
    [
        lambda mode: tl.GRU(3, mode),
        lambda mode: tl.LSTM(6, mode),
        lambda mode: tl.SRU(4, mode=mode),
        lambda mode: tl.PositionalEncoding(5, mode=mode),
        lambda mode: tl.CausalAttention(4, 2, 0.5, 5, use_dconv=True, mode=mode),
    ],
    ids=["GRU", "LSTM", "SRU", "PositionalEncoding", "CausalAttention"],
)
def test_predict_mode_continues_the_sequence(build):
    expected = initialized(build("eval"), SEQUENCE)(SEQUENCE, n_accelerators=1)
    stepped = initialized(build("predict"), SEQUENCE[:, :1])
    np.testing.assert_allclose(in_pieces(stepped, SEQUENCE), expected, atol=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda mode: models.RNNLM(4, 4, 3, tl.GRUCell, 1, mode=mode),
        lambda mode: models.LSTMSeq2SeqAttn(4, 4, 4, 1, 1, mode=mode),
        lambda mode: models.Transformer(
            4, n_encoder_layers=1, n_decoder_layers=1, mode=mode, **SIZES
        ),
    ],
    ids=["RNNLM", "LSTMSeq2SeqAttn", "Transformer"],
)
def test_models_predict_what_they_evaluate(build):
    whole, stepped = build("eval"), build("predict")

    def feed(tokens):
        return (TOKENS[::-1], tokens) if whole.n_in == 2 else tokens

    expected = jax.tree.leaves(initialized(whole, feed(TOKENS))(feed(TOKENS), n_accelerators=1))[0]
    shifted = tl.ShiftRight()(TOKENS)
    structure = jax.tree.structure(initialized(stepped, feed(TOKENS)).weights)
    stepped.weights = structure.unflatten(jax.tree.leaves(whole.weights))
    found = in_pieces(stepped, shifted, feed)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "cell", "depth"), [(tl.GRU, tl.GRUCell, 3), (tl.LSTM, tl.LSTMCell, 6)]
)
def test_the_state_is_sized_from_n_units_not_from_the_input(layer, cell, depth):
    recurrent = initialized(layer(3), SEQUENCE)
    state, outputs = np.zeros((2, depth), np.float32), []
    for x in SEQUENCE.swapaxes(0, 1):
        output, state = cell(3)((x, state), weights=recurrent.weights[1][0])
        outputs.append(output)
    np.testing.assert_allclose(recurrent(SEQUENCE), np.stack(outputs, 1), atol=1e-6)


@pytest.mark.parametrize(
    ("build", "setting"),
    [
        (lambda: tl.PositionalEncoding(6, mode="predict"), "max_len"),
        (lambda: tl.CausalAttention(4, 2, 0.0, 6, mode="predict"), "max_inference_length"),
    ],
)
def test_running_out_of_positions_never_looks_right(build, setting):
    layer = initialized(build(), SEQUENCE)
    layer(SEQUENCE)
    with pytest.raises(tl.LayerError, match=f"length 10.* room for 6 .* larger {setting}"):
        layer(SEQUENCE)
    compiled, _ = jax.jit(layer.pure_fn)(SEQUENCE, layer.weights, layer.state, KEY)
    assert np.isnan(compiled[:, 1:]).all()


def test_the_first_call_sets_the_batch_size_and_a_change_is_explained():
    layer = initialized(tl.CausalAttention(4, 2, 0.0, 16, mode="predict"), SEQUENCE[:1])
    layer(SEQUENCE)
    with pytest.raises(tl.LayerError, match=r"cache has 4 rows.* this call has 2"):
        layer(SEQUENCE[:1])


def test_position_tables_may_have_an_odd_depth_or_a_leading_axis():
    zeros = np.zeros((1, 5, 3), np.float32)
    layer = initialized(tl.PositionalEncoding(8), zeros)
    positions = np.arange(5)
    expected = np.stack(
        [np.sin(positions), np.cos(positions), np.sin(positions / 1e4 ** (2 / 3))], 1
    )
    np.testing.assert_allclose(layer(zeros)[0], expected, atol=1e-6)
    np.testing.assert_array_equal(layer(zeros, weights=layer.weights[None]), layer(zeros))
