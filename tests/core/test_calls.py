"""What a call takes, what it stores, and which names it leaves to the user."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_ring import layers as tl
from trax_ring import shapes

X = np.arange(12, dtype=np.float32).reshape(4, 3)
ONCE_OURS = """parts frozen frozen_arrays cached run stored caller recipe has_weights rng_seed
    hand_on given_name is_wrapper is_function is_transparent own_state_index default_mode
    looks_back trained_for pretrained_base lora_settings builds_arrays awaits_init"""


def ready(layer, x=X):
    layer.init(shapes.signature(x), jax.random.PRNGKey(0))
    return layer


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


class Holds(tl.Layer):
    def __init__(self, names):
        super().__init__()
        self._sublayers = [tl.Dense(3)]
        for name in names:
            setattr(self, f"_{name}", list(self.sublayers))

    def init_weights_and_state(self, input_signature):
        self.sublayers[0].init(input_signature)

    def forward(self, x):
        return self.sublayers[0](x)


def test_any_attribute_name_is_the_users():
    plain, model = (ready(tl.Serial(Holds(names))) for names in ([], ONCE_OURS.split()))
    assert_same(tl.named_weights(model), tl.named_weights(plain))
    assert_same(copy.deepcopy(model)(X, mode="eval", n_accelerators=1), plain(X, n_accelerators=1))
    assert all(jax.tree.leaves(tl.trainable_mask(model)))


def test_a_layer_has_no_private_names_but_those_for_its_subclasses():
    private = {name for name in dir(tl.Layer()) if name[0] == "_" and name[1] != "_"}
    of_trax = {"_n_in", "_n_out", "_name", "_sublayers", "_mode", "_forward_abstract"}
    assert private == of_trax | {"_weight_names"}


@pytest.mark.parametrize("n_accelerators", [0, 1])
def test_a_call_with_other_weights_stores_nothing(n_accelerators):
    model = ready(tl.Serial(tl.Dense(3), tl.BatchNorm(axis=0)))
    before = model.weights, model.state
    model(X, weights=jax.tree.map(lambda w: w + 1, model.weights), n_accelerators=n_accelerators)
    assert_same((model.weights, model.state), before)
    model(X, weights=model.weights, n_accelerators=n_accelerators)
    assert model.state[1][2] == 1


def test_a_call_with_other_weights_goes_on_in_predict_mode():
    x = X[None]
    whole, streaming = ready(tl.GRU(3), x), ready(tl.GRU(3, mode="predict"), x)
    other = jax.tree.map(lambda w: w / 2, whole.weights)
    halves = [streaming(half, weights=other) for half in np.split(x, 2, axis=1)]
    np.testing.assert_allclose(np.concatenate(halves, 1), whole(x, weights=other), atol=1e-6)


@pytest.mark.parametrize(
    "ids", [np.array([2**32 + 3]), np.array([2**32], np.uint64), [-(2**31) - 1]]
)
def test_whole_numbers_past_32_bits_are_refused(ids):
    model = ready(tl.Serial(tl.Embedding(4, 2)), np.array([3]))
    with pytest.raises(ValueError, match="past 32 bits"):
        model(ids)
    with pytest.raises(ValueError, match="past 32 bits"):
        model.pure_fn(ids, model.weights, model.state, None)


def test_whole_numbers_pass_if_jax_holds_them():
    edges = np.array([-(2**31), 2**31 - 1])
    layer = tl.Fn("Same", lambda x: jnp.asarray(x))
    assert layer(edges).tolist() == edges.tolist()
    with jax.enable_x64():
        assert layer(2 * edges).tolist() == (2 * edges).tolist()


def test_nested_lists_are_an_array():
    model = ready(tl.Serial(tl.Dense(2)))
    np.testing.assert_allclose(model(X.tolist()), model(X), rtol=1e-6)
    assert tl.Add()(([[1, 2]], [[3, 4]])).tolist() == [[4, 6]]
    assert tl.Add()([[1, 2], [3, 4]]).tolist() == [4, 6]
    with pytest.raises(ValueError, match="differ in length"):
        model([[1, 2, 3], [4]])


def equinox_linear(key):
    return pytest.importorskip("equinox").nn.Linear(3, 2, key=key)


def flax_linear(key):
    nnx = pytest.importorskip("flax.nnx")
    return nnx.State({"weight": nnx.Param(jax.random.normal(key, (2, 3)))})


@jax.tree_util.register_pytree_node_class
class Module:
    def __init__(self, key=None, weight=None):
        self.weight = weight if key is None else jax.random.normal(key, (2, 3))

    def tree_flatten(self):
        return (self.weight,), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(weight=children[0])


class Foreign(tl.Layer):
    def __init__(self, build):
        super().__init__()
        self._build = build

    def init_weights_and_state(self, input_signature):
        self.weights = self.state = self._build(self.rng)

    def forward(self, x):
        return x @ jax.tree.leaves(self.weights)[0].T


@pytest.mark.parametrize("only", [None, "0"])
@pytest.mark.parametrize(
    "build",
    [Module, *(pytest.param(f, marks=pytest.mark.slow) for f in (equinox_linear, flax_linear))],
)
def test_the_trees_of_other_libraries_load(tmp_path, build, only):
    saved, loaded = ready(tl.Serial(Foreign(build))), tl.Serial(Foreign(build))
    saved.save_to_file(tmp_path / "weights.pkl.gz")
    loaded.init_from_file(tmp_path / "weights.pkl.gz", only=only)
    assert_same((loaded.weights, loaded.state), (saved.weights, saved.state))
    assert_same(loaded(X), saved(X))
