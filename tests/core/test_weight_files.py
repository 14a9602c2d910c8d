"""Files in each of Trax's formats, written here from their descriptions."""

import gzip
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_ring import fastmath, shapes
from trax_ring import layers as tl
from trax_ring.storage import pickles

SIGNATURE = shapes.ShapeDtype((2, 3))


def model(width=4):
    return tl.Serial(tl.Dense(width), tl.Serial(tl.BatchNorm(axis=(0,)), tl.Dense(2)))


@pytest.fixture(scope="module")
def trained():
    layer = model()
    layer.init(SIGNATURE, fastmath.random.get_prng(0))
    layer(np.arange(6, dtype=np.float32).reshape(2, 3))
    return layer


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def write(path, contents):
    raw = pickle.dumps(contents)
    path.write_bytes(gzip.compress(raw) if path.suffix == ".gz" else raw)
    return path


def format_a(folder, weights, state):
    return write(folder / "model.pkl", (((weights, ()), (), {}), 5, None, (state, ())))


def format_b(folder, weights, state):
    return write(folder / "model.pkl", {"step": 5, "weights": weights, "state": state})


def format_b_with_pairs(folder, weights, state):
    return write(folder / "model.pkl", {"weights": (weights, ()), "model_state": (state, ())})


def format_c_from_two_devices(folder, weights, state):
    flat_weights, flat_state = tl.flatten_weights_and_state(weights, state)
    contents = {"flat_weights": flat_weights, "flat_state": [np.stack([x, x]) for x in flat_state]}
    return write(folder / "model.pkl.gz", contents)


def format_d(folder, weights, state):
    flat_weights, flat_state = tl.flatten_weights_and_state(weights, state)
    with gzip.open(folder / "model.weights.npy.gz", "wb") as file:
        for array in flat_weights:
            np.save(file, array)
    return write(folder / "model.pkl.gz", {"flat_weights": 2, "flat_state": flat_state})


@pytest.mark.parametrize(
    "save", [format_a, format_b, format_b_with_pairs, format_c_from_two_devices, format_d]
)
def test_each_format_loads(trained, tmp_path, save):
    path = save(tmp_path, trained.weights, trained.state)
    loaded = model().init_from_file(path, input_signature=SIGNATURE)
    assert_same(loaded, (trained.weights, trained.state))


def test_a_cut_off_side_file_is_reported(trained, tmp_path):
    path = format_d(tmp_path, trained.weights, trained.state)
    side_file = tmp_path / "model.weights.npy.gz"
    side_file.write_bytes(gzip.compress(gzip.decompress(side_file.read_bytes())[:-3]))
    with pytest.raises(ValueError, match=r"weights\.npy\.gz is cut off"):
        model().init_from_file(path, input_signature=SIGNATURE)


def test_bfloat16_stored_as_its_bits_loads(tmp_path):
    kernel = jnp.full((3, 2), 1.5, jnp.bfloat16)
    path = format_d(tmp_path, np.asarray(kernel).view(np.uint16), ())
    layer = tl.Dense(2, use_bias=False, use_bfloat16=True)
    assert_same(layer.init_from_file(path, input_signature=SIGNATURE)[0], kernel)


def test_our_file_carries_its_signature(trained, tmp_path):
    trained.save_to_file(tmp_path / "layer.pkl.gz", input_signature=SIGNATURE)
    assert_same(model().init_from_file(tmp_path / "layer.pkl.gz"), (trained.weights, trained.state))


def test_a_file_of_weights_only_loads_with_fresh_state(trained, tmp_path):
    trained.save_to_file(tmp_path / "weights.pkl.gz", weights_only=True)
    expected = trained.weights, model().init(SIGNATURE)[1]
    assert_same(model().init_from_file(tmp_path / "weights.pkl.gz"), expected)

    bare = write(
        tmp_path / "bare.pkl.gz",
        {"flat_weights": [*map(np.asarray, jax.tree.leaves(trained.weights))]},
    )
    with pytest.raises(ValueError, match="Pass input_signature"):
        model().init_from_file(bare)
    assert_same(model().init_from_file(bare, input_signature=SIGNATURE), expected)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (lambda: model(5), r"0/kernel \(Dense_5\) it has shape \(3, 4\) where \(3, 5\)"),
        (lambda: tl.Serial(model(), tl.Dense(1)), r"6 arrays.* 8 are .*1/kernel \(Dense_1\)"),
        (lambda: tl.Serial(tl.Dense(4)), "6 arrays of weights where 2 are expected"),
    ],
)
def test_a_mismatch_names_the_layer_and_changes_nothing(trained, tmp_path, other, reason):
    trained.save_to_file(tmp_path / "layer.pkl.gz", input_signature=SIGNATURE)
    layer = other()
    with pytest.raises(ValueError, match=reason):
        layer.init_from_file(tmp_path / "layer.pkl.gz", weights_only=True)
    assert not jax.tree.leaves(layer.weights)


@pytest.mark.parametrize("only", [None, "*"])
def test_loading_only_the_weights_keeps_learnt_statistics_and_empties_caches(only, tmp_path):
    def build(mode):
        return tl.Serial(tl.BatchNorm((0, 1), mode=mode), tl.CausalConv(2, mode=mode))

    x, trained, loaded = np.float32([[[3, 9], [5, 1], [7, 4]]]), build("train"), build("predict")
    trained.init(shapes.signature(x))
    trained(x)
    trained.save_to_file(tmp_path / "model.pkl.gz", input_signature=shapes.signature(x))
    loaded.init_from_file(tmp_path / "model.pkl.gz", weights_only=True, only=only)
    np.testing.assert_allclose(loaded(x), trained(x, mode="eval"), 1e-5)


def test_traxs_bias_of_a_single_filter_loads(tmp_path):
    conv, kernel = tl.Conv(1, (1, 1)), np.full((1, 1, 1, 1), 2, np.float32)
    pickles.dump({"flat_weights": [kernel, np.array(3, np.float32)]}, tmp_path / "conv.pkl.gz")
    conv.init_from_file(tmp_path / "conv.pkl.gz", True, shapes.signature(kernel))
    assert conv(kernel).item() == 7
