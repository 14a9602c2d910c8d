"""Modules of Flax and Equinox as layers, beside the same modules in their own libraries."""

import jax
import numpy as np
import pytest

from trax_ring import data, interop, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.interop import FromModule
from trax_ring.supervised import trainer_lib

eqx = pytest.importorskip("equinox")
linen = pytest.importorskip("flax.linen")
nnx = pytest.importorskip("flax.nnx")

X = np.random.default_rng(0).normal(1, 2, size=(16, 3)).astype(np.float32)
TARGETS = X[:, :1] - X[:, 1:2]
KEY, OTHER_KEY = np.uint32([[0, 7], [0, 8]])


class NnxNet(nnx.Module):
    def __init__(self, rngs):
        self.hidden, self.head = nnx.Linear(3, 8, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        return self.head(self.dropout(self.norm(self.hidden(x))))


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(not train, momentum=0.5)(linen.Dense(8, name="hidden")(x))
        return linen.Dense(1)(linen.Dropout(0.1, deterministic=not train)(x))


class EquinoxNet(eqx.Module):
    hidden: eqx.nn.Linear
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    head: eqx.nn.Linear

    def __init__(self, key, mode="batch"):
        first, last = jax.random.split(key)
        self.hidden, self.head = eqx.nn.Linear(3, 8, key=first), eqx.nn.Linear(8, 1, key=last)
        self.norm = eqx.nn.BatchNorm(8, "examples", momentum=0.5, mode=mode)
        self.dropout = eqx.nn.Dropout(0.1)

    def __call__(self, x, state, key=None):
        x, state = self.norm(self.hidden(x), state)
        return self.head(self.dropout(x, key=key)), state


def arguments(library):
    if library == "nnx":
        return (NnxNet(nnx.Rngs(0)),)
    if library == "linen":
        return LinenNet(), LinenNet().init(KEY, X, False)
    return eqx.nn.make_with_state(EquinoxNet)(
        jax.random.key(0), library.partition("-")[2] or "batch"
    )


def evaluated(module, state=None):
    """The outputs for `X` in the library's own words."""
    if isinstance(module, nnx.Module):
        module = nnx.clone(module)
        module.eval()
        return module(X)
    if isinstance(module, linen.Module):
        return module.apply(state, X, False)
    return jax.vmap(lambda x: eqx.nn.inference_mode(module)(x, state)[0])(X)


@interop.storable
def Wrapped(library):
    return tl.Serial(tl.Named("net", FromModule(*arguments(library))))


def train(folder, model, steps, n_devices=1):
    trainer_lib.train(
        folder,
        model=model,
        loss_fn=tl.L2Loss(),
        inputs=data.Inputs(lambda _: [(X, TARGETS, np.ones_like(TARGETS))]),
        optimizer=optimizers.Adam(0.03),
        metrics={"loss": tl.L2Loss()},
        steps=steps,
        eval_steps=1,
        n_devices=n_devices,
        random_seed=0,
    )
    return model


def assert_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


each_library = pytest.mark.parametrize("library", ["nnx", "linen", "equinox", "equinox-ema"])


@each_library
def test_it_has_the_modules_weights_and_follows_the_mode_and_key(library):
    model = Wrapped(library)
    weights, state = model.init(shapes.signature(X), KEY)
    paths = tl.named_weights(model)
    assert "net/hidden/bias" in paths and len(paths) == 6

    def run(key, mode):
        return jax.jit(lambda: model.pure_fn(X, weights, state, key, mode=mode))()

    with jax.checking_leaks():
        (first, moved), (evaluation, unmoved) = run(KEY, "train"), run(KEY, "eval")
    assert_close((evaluation, unmoved), (evaluated(*arguments(library)), state))
    assert shapes.signature(moved) == shapes.signature(state)
    assert any(jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), moved, state)))
    assert_close(run(KEY, "train")[0], first)
    assert not np.allclose(run(OTHER_KEY, "train")[0], first)


@each_library
@pytest.mark.four_devices
def test_it_trains_resumes_loads_and_gives_the_module_back(library, tmp_path):
    given = arguments(library)
    before = evaluated(*given)
    whole = train(tmp_path / "whole", FromModule(*given), 60, 2)
    assert np.mean((whole(X) - TARGETS) ** 2) < 0.1 * TARGETS.var()
    assert_close(evaluated(*given), before)
    trained = whole.to_module()
    assert_close(evaluated(*(trained if library != "nnx" else [trained])), whole(X))

    train(tmp_path / "parts", FromModule(*given), 30, 2)
    assert_close(train(tmp_path / "parts", FromModule(*given), 60, 2)(X), whole(X))
    loaded = FromModule(*given)
    loaded.init_from_file(tmp_path / "whole/model.pkl.gz")
    assert_close(loaded(X), whole(X))


@each_library
@pytest.mark.parametrize("format", ["keras", "onnx"])
def test_it_exports(library, format, tmp_path):
    runtime = pytest.importorskip({"keras": "keras", "onnx": "onnxruntime"}[format])
    model, path = Wrapped(library), tmp_path / f"model.{format}"
    model.init(shapes.signature(X))
    model(X)  # moves the statistics
    interop.export_model(model, X[:2], path, format)
    if format == "keras":
        found = runtime.saving.load_model(path)(X)
    else:
        (found,) = runtime.InferenceSession(path).run(None, {"input": X})
    assert_close(np.asarray(found), model(X, mode="eval"))


def test_masks_differ_between_layers_and_between_examples():
    rngs, ones = nnx.Rngs(0), np.ones((2, 2000), np.float32)
    twice = nnx.Sequential(nnx.Dropout(0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    assert abs((FromModule(twice)(ones, rng=KEY) > 0).mean() - 0.25) < 0.03
    first, second = FromModule(eqx.nn.Dropout(0.5))(ones, rng=KEY)
    assert abs((first == second).mean() - 0.5) < 0.05


def test_a_linen_module_without_variables_draws_them_at_init():
    layer = FromModule(LinenNet())
    assert_close(layer.init(shapes.signature(X), KEY)[0], FromModule(*arguments("linen")).weights)


def test_an_equinox_state_may_still_be_in_its_module():
    layer = FromModule(EquinoxNet(jax.random.key(0)))
    assert_close(layer(X, rng=KEY), FromModule(*arguments("equinox"))(X, rng=KEY))
    assert len(layer.weights) == 6


def test_several_inputs_and_outputs():
    cell, h = nnx.GRUCell(3, 3, rngs=nnx.Rngs(0)), np.cos(X)
    assert_close(FromModule(cell, n_in=2, n_out=2)((h, X)), cell(h, X))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="need no wrapping"):
        FromModule(tl.Dense(1))
    with pytest.raises(ValueError, match=r"write FromModule\(module, state\)"):
        FromModule(arguments("equinox")[0])
    with pytest.raises(ValueError, match="holds its own state"):
        FromModule(*arguments("nnx"), {})
