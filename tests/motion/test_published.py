import functools
import os
import zipfile

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from trax_ring import layers as tl
from trax_ring import models, shapes
from trax_ring.motion import features, published, quaternions
from trax_ring.motion.networks import load_ring
from trax_ring.motion.published import published_ring
from trax_ring.motion.simulator import Simulator
from trax_ring.storage import pickles

CHAIN = [-1, 0]


def run(layer, x):
    return jax.jit(layer.pure_fn)(x, layer.weights, layer.state, layer.rng)[0]


@functools.cache
def pickled(name):
    return published._cached(name)


@pytest.fixture
def wheel(tmp_path):
    """A wheel that pip can find, with the real weights in it."""
    path = tmp_path / "wheels" / "imt_ring-1.7.1-py3-none-any.whl"
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w") as file:
        for name, weight_set in published._WEIGHT_SETS.items():
            file.writestr(weight_set.member, pickled(name))
        metadata = "Metadata-Version: 2.1\nName: imt-ring\nVersion: 1.7.1\n"
        file.writestr("imt_ring-1.7.1.dist-info/METADATA", metadata)
        file.writestr("imt_ring-1.7.1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return path


@pytest.fixture
def offline(tmp_path, monkeypatch, wheel):
    """An empty cache, and a pip that looks nowhere but in the wheel's folder."""
    monkeypatch.setenv("TRAX_RING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    return tmp_path / "cache"


@pytest.mark.parametrize("graph", ["chain2", "tree5"])
@pytest.mark.parametrize("name", ["100hz", "rate"])
def test_reproduces_imt_ring(shared, graph, name):
    with np.load(shared / "golden" / "ring" / f"{graph}_{name}.npz") as file:
        golden = dict(file)
    layer, rate = published_ring(golden["parents"], name), 1 / golden["Ts"]
    acc, gyr, axes = np.split(golden["X"], 3, axis=-1)
    x = features.network_input(acc, gyr, axes[0], rate if layer.takes_rate else None)
    assert_allclose(x, golden["net_input"], atol=1e-5)
    raw = run(layer, x[None])[0]
    assert_allclose(raw, golden["raw"], atol=5e-4)
    smooth = quaternions.to_scipy(features.low_pass(raw, rate).reshape(-1, 4))
    errors = smooth.inv() * quaternions.to_scipy(golden["wrapped"].reshape(-1, 4))
    assert np.degrees(errors.magnitude().max()) < 0.05


def test_tracks_simulated_chains_which_checks_the_simulators_conventions():
    motion = jax.vmap(Simulator(n_samples=1500))(jax.random.split(jax.random.PRNGKey(0), 4))
    x = jax.vmap(features.network_input)(motion.acc, motion.gyr, motion.joint_axes)
    found = features.to_world(run(published_ring(CHAIN), x), CHAIN)[:, 500:]
    true = motion.quaternions[:, 500:]
    joints = (quaternions.relative(q[:, :, 0], q[:, :, 1]) for q in (found, true))
    joint = np.degrees(quaternions.angle_between(*joints).mean())
    tilt = np.degrees(quaternions.tilt_between(found, true)[..., 0].mean())
    print(f"joint {joint:.2f}°, root's tilt {tilt:.2f}°")
    assert joint < 5
    assert tilt < 5


def test_init_keeps_trained_weights_and_checks_the_features():
    layer = published_ring(CHAIN)
    first = jax.tree.leaves(layer.weights)[0]
    tl.Serial(layer, tl.Relu()).init(shapes.ShapeDtype((1, 3, 2, 9)))
    assert_allclose(jax.tree.leaves(layer.weights)[0], first)
    with pytest.raises(tl.LayerError, match="takes_rate=False"):
        layer.init(shapes.ShapeDtype((1, 3, 2, 10)))


def test_downloads_again_only_if_the_cache_is_damaged(offline, wheel):
    offline.mkdir()
    (offline / "rate.pickle").write_bytes(b"half")
    assert published_ring(CHAIN, "rate").takes_rate
    wheel.unlink()
    assert (offline / "100hz.pickle").read_bytes() == pickled("100hz")
    assert published._cached("rate") == pickled("rate")


def test_says_what_to_do_offline(offline, wheel):
    wheel.unlink()
    with pytest.raises(OSError, match=r"Could not download.*pip download"):
        published_ring(CHAIN)


def test_loads_a_wheel_or_a_pickle_that_the_user_names(offline, wheel, tmp_path):
    assert load_ring(CHAIN, wheel).n_features == 10
    (tmp_path / "weights").write_bytes(pickled("100hz"))
    assert load_ring(CHAIN, tmp_path / "weights").n_features == 9
    assert not offline.exists()


def test_refuses_changed_and_cut_off_files(wheel, tmp_path):
    changed = tmp_path / "changed.pickle"
    changed.write_bytes(pickled("rate")[:-9] + bytes(9))
    wheel.write_bytes(wheel.read_bytes()[:10_000])
    for path in (changed, wheel):
        with pytest.raises(ValueError, match="does not hold the published 'rate' weights"):
            load_ring(CHAIN, path)
    with pytest.raises(ValueError, match="no weights at"):
        load_ring(CHAIN, "100Hz")


@pytest.mark.parametrize(
    ("options", "n_features"),
    [
        ({"message_dim": 8, "send_message_n_layers": 2}, 9),
        ({"message_dim": 0, "celltype": "lstm", "stack_rnn_cells": 1, "layernorm": False}, 10),
    ],
)
def test_a_checkpoint_of_any_size_loads_for_another_graph(options, n_features, tmp_path):
    parents = [-1, 0, 0]
    x = np.random.default_rng(0).normal(size=(1, 4, 3, n_features)).astype(np.float32)
    layer = models.RING(parents, 8, **options)
    template, _ = layer.weights_and_state_signature(shapes.signature(x))
    rng = np.random.default_rng(0)
    layer.weights = jax.tree.map(lambda w: rng.normal(size=w.shape).astype(np.float32), template)
    layer.save_to_file(tmp_path / "model.pkl.gz")
    assert_allclose(run(load_ring(parents, tmp_path), x), run(layer, x), atol=1e-6)
    assert load_ring([-1], tmp_path / "model.pkl.gz").n_features == n_features


def test_refuses_a_checkpoint_of_another_model(tmp_path):
    pickles.dump({"flat_weights": [np.ones((4, 4)), np.ones(4)] * 3}, tmp_path / "model.pkl.gz")
    with pytest.raises(ValueError, match="not those of a RING"):
        load_ring(CHAIN, tmp_path)
