"""Paths, and finding, replacing, probing, freezing and loading by them."""

import itertools

import jax
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trax_ring import data, models, optimizers
from trax_ring import layers as tl
from trax_ring.core import recipes
from trax_ring.shapes import signature
from trax_ring.storage import pickles
from trax_ring.supervised import trainer_lib

X = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)


def ready(model, x=X):
    model.init(signature(x))
    return model


def trunk(name="encoder"):
    layers = tl.Dense(4), tl.BatchNorm(axis=0), tl.Dropout(0.1), tl.Relu(), tl.Dense(4)
    return tl.Serial(layers, name=name)


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def trained(model, optimizer=None, folder=None, x=X):
    inputs = data.Inputs(lambda _: itertools.repeat((x, np.arange(len(x)) % 2)))
    trainer = trainer_lib.Trainer(
        model,
        tl.CategoryCrossEntropy(),
        optimizer or optimizers.SGD(0.1),
        None,
        inputs,
        output_dir=folder,
        random_seed=0,
        n_devices=1,
        loggers=[],
    )
    trainer.train_step()
    if folder:
        trainer.save_state(keep=False)
    model.weights, model.state = trainer.model_weights, trainer.model_state
    trainer.close()
    return model


class Custom(tl.Layer):
    def forward(self, x):
        return x * self.weights["gain"] + self.weights["pair"][1]

    def init_weights_and_state(self, _):
        self.weights = {"gain": np.ones(4), "pair": (np.zeros(4), np.ones(4))}


def test_paths_follow_what_the_user_wrote():
    shared = tl.Dense(4, use_bias=False)
    model = tl.Serial(
        tl.Residual(tl.Relu(), tl.LayerNorm(), shortcut=shared, remat=True),
        tl.AssertFunction("bd->bd", Custom()),
        [tl.Named("block", tl.BatchNorm(0, center=False)) for _ in range(2)],
        tl.Branch(shared, tl.Serial(tl.Named("last", tl.Dense(1)), name="head")),
    )
    assert " ".join(tl.named_weights(ready(model))) == (
        "0/shortcut/kernel 0/1/scale 0/1/bias 1/gain 1/pair/0 1/pair/1 "
        "block:0/scale block:1/scale head/last/kernel head/last/bias"
    )
    assert tl.named_weights(model, "4/0")["4/0/kernel"] is shared.weights


def test_each_array_of_a_catalogue_model_has_one_path():
    tokens = np.ones((1, 3), np.int32)
    transformer = models.Transformer(4, None, 4, 4, 1, 1, 1, 8)
    for model, x in ((transformer, (tokens, tokens)), (models.GRULM(4, 4), tokens)):
        weights, _ = model.weights_and_state_signature(signature(x))
        model.weights = weights
        named = tl.named_weights(model)
        assert list(map(id, named.values())) == list(map(id, jax.tree.leaves(weights)))
        assert {path.split("/")[-1] for path in named} <= {"kernel", "bias", "scale", "embedding"}


WRAPPINGS = [
    lambda layer: tl.Serial(tl.Relu(), layer),
    lambda layer: tl.Residual(layer, tl.Relu()),
    lambda layer: tl.Branch(None, layer),
    lambda layer: tl.Scan(layer, n_carry=0),
    lambda layer: tl.Chunk(layer, 2),
    lambda layer: tl.AssertFunction("...->...", layer),
    tl.Bidirectional,
    tl.Remat,
]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(WRAPPINGS), min_size=1, max_size=3))
def test_a_named_layer_is_found_and_replaced_wherever_it_is(wrappings):
    old, new = tl.Named("part", tl.Dense(4)), tl.Dense(5)
    model = old
    for wrap in wrappings:
        model = wrap(model)
    path = "part:0" if tl.Bidirectional in wrappings else "part"
    printout = str(model)
    changed = tl.replace(model, path, new)
    assert tl.find(model, path) is old and str(model) == printout
    assert tl.find(changed, path).sublayers == [new]
    assert str(changed) == printout.replace("Dense_4", "Dense_5", 1)


def test_replacing_inside_a_factorys_model_shares_the_rest_and_can_be_stored():
    model = ready(models.MLP((3, 2)))
    last = [path for path in tl.named_weights(model) if path.endswith("kernel")][-1]
    path = last.removesuffix("/kernel")
    changed = tl.replace(tl.replace(model, path, tl.Dense(7)), path, tl.Dense(5))
    assert ready(changed)(X).shape == (8, 5) and model(X).shape == (8, 2)
    assert jax.tree.leaves(changed.weights)[0] is jax.tree.leaves(model.weights)[0]
    tl.freeze(changed, "*/bias")
    again = ready(recipes.rebuild(recipes.describe(changed, {}), {}.get))
    assert str(again) == str(changed)
    assert jax.tree.leaves(tl.trainable_mask(again)) == [True, False] * 2


def test_a_layer_that_builds_its_own_parts_refuses_replacement():
    class Block(tl.Serial):
        def __init__(self):
            super().__init__(tl.Dense(2), tl.Dense(2))

    with pytest.raises(ValueError, match="Block builds its own layers"):
        tl.replace(Block(), "0", tl.Dense(3))


def test_a_pattern_that_misses_lists_near_paths():
    model = ready(tl.Serial(trunk(), tl.Dense(2), name="Net"))
    assert tl.find(model, "encoder") is tl.find(model, "Net/encoder")
    for call in (tl.find, tl.freeze, tl.named_weights):
        with pytest.raises(ValueError, match="nearest paths are: Net/encoder,"):
            call(model, "encodr")
    with pytest.raises(ValueError, match="matches 5 layers"):
        tl.find(model, "encoder/*")


@pytest.mark.four_devices
def test_probe_gives_each_uses_output_and_changes_nothing():
    shared, encoder = tl.Dense(4), trunk()
    model = ready(tl.Serial(tl.Dropout(0.5), tl.Remat(encoder), shared, shared))
    state = model.state
    found = tl.probe(tl.Accelerate(model, 2), X, ["encoder", "2", "3"])
    features = encoder(X, mode="eval")
    expected = {"encoder": features, "2": shared(features), "3": shared(shared(features))}
    assert_same(found, expected)
    tl.probe(model, X, "encoder", mode="train")
    assert_same(model.state, state)
    with pytest.raises(ValueError, match="inside a Scan"):
        tl.probe(ready(tl.Scan(tl.Dense(2), n_carry=0)), X, "0")


def test_single_arrays_freeze_and_parts_take_their_own_rates():
    model = tl.freeze(tl.Serial(trunk(), tl.Named("head", tl.Dense(2))), ["*/bias", "encoder/4"])
    before = tl.named_weights(ready(tl.unfreeze(model, "encoder/4/bias")))
    labels = tl.weight_labels(model, {"encoder/0": "still", "*": "moving"})
    rates = {"still": optax.sgd(0.0), "moving": optax.adam(0.1)}
    after = tl.named_weights(trained(model, optax.multi_transform(rates, labels)))
    moved = [path for path in before if not np.array_equal(before[path], after[path])]
    assert moved == ["encoder/1/scale", "encoder/4/bias", "head/kernel"]
    with pytest.raises(ValueError, match="No pattern selects encoder/0/kernel"):
        tl.weight_labels(model, {"head": True})


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A model whose head has the shapes of its trunk's layers, and files of each age."""
    folder = tmp_path_factory.mktemp("old")
    model = trained(tl.Serial(trunk(), tl.Dropout(0.5), tl.Dense(4)), folder=folder)
    model.save_to_file(folder / "saved.pkl.gz")
    tl.find(model, "encoder").save_to_file(folder / "alone.pkl.gz")
    contents = pickles.load(folder / "model.pkl.gz")
    for name, key in (("released", "paths"), ("trax", "weight_names")):
        del contents[key]
        pickles.dump(contents, folder / f"{name}.pkl.gz")
    return tl.find(model, "encoder"), folder


@pytest.mark.parametrize("file", ["model", "saved", "alone", "released", "trax"])
def test_a_trunk_loads_under_a_new_head_and_stays(old, file):
    source, folder = old
    model = tl.Serial(tl.Dropout(0.2), trunk(), tl.Dense(2), name="Net")
    model.init_from_file(folder / f"{file}.pkl.gz", only="encoder/*")
    assert_same(tl.probe(model, X, "encoder")["Net/encoder"], source(X, mode="eval"))
    assert_same(ready(model).weights[1], source.weights)
    assert_same(model.state[1], source.state)


def test_the_trainers_seed_draws_the_head_and_the_frozen_trunk_stays(old):
    source, folder = old
    results = []
    for _ in range(2):
        model = tl.Serial(tl.Dropout(0.2), trunk(), tl.Dense(2))
        model.init_from_file(folder / "released.pkl.gz", only="encoder/*")
        results.append(trained(tl.freeze(model, "encoder/*")).weights)
    assert_same(*results)
    assert_same((model.weights[1], model.state[1]), (source.weights, source.state))


def test_single_arrays_load_and_the_rest_stays(old):
    source, folder = old
    model = ready(tl.Serial(trunk(), tl.Dense(2)))
    expected = tl.named_weights(model) | tl.named_weights(source, "*/kernel")
    model.init_from_file(folder / "trax.pkl.gz", only="encoder/*/kernel")
    assert_same(tl.named_weights(model), expected)


@pytest.mark.parametrize(
    ("file", "part", "message"),
    [
        ("model", lambda: tl.Dense(4), "fit in 3 places"),
        ("trax", lambda: tl.Named("other", tl.Dense(4)), "fit in 3 places"),
        ("trax", lambda: tl.Dense(9), "fit in no places"),
        ("model", lambda: tl.Serial(tl.Dense(9), name="encoder"), "encoder/0/bias.* shape"),
    ],
)
def test_what_is_ambiguous_or_absent_is_refused_and_nothing_changes(old, file, part, message):
    model = tl.Serial(tl.Relu(), tl.Relu(), part())
    with pytest.raises(ValueError, match=message):
        model.init_from_file(old[1] / f"{file}.pkl.gz", only=["*"])
    assert not jax.tree.leaves(model.weights)


def test_the_tree_of_a_released_checkpoint_tells_a_trunk_from_a_head_like_it(tmp_path):
    def square():
        return tl.Serial(tl.Dense(4), tl.Relu(), tl.Dense(4), name="encoder")

    source = trained(tl.Serial(tl.Dense(4), square()), folder=tmp_path)
    contents = pickles.load(tmp_path / "model.pkl.gz")
    del contents["paths"]
    pickles.dump(contents, tmp_path / "released.pkl.gz")
    model = tl.Serial(square(), tl.Dense(2))
    model.init_from_file(tmp_path / "released.pkl.gz", only="encoder")
    assert_same(model.weights[0], source.weights[1])
