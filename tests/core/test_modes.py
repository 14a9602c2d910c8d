import copy
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_ring import data, interop, models, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.core import recipes
from trax_ring.supervised import trainer_lib, training

X = np.arange(1, 33, dtype=np.float32).reshape(4, 8)


def ready(layer, x=X):
    layer.init(shapes.signature(x), jax.random.PRNGKey(0))
    return layer


class Reads(tl.Layer):
    """Doubles its input while it trains, as do the layers below."""

    def forward(self, x):
        return 2 * x if self.mode == "train" else x


class Keeps(tl.Layer):
    def __init__(self, mode="train"):
        super().__init__()
        self._mode = mode

    def forward(self, x):
        return 2 * x if self._mode == "train" else x


class Block(tl.Serial):
    def __init__(self, mode):
        super().__init__(Keeps(mode), tl.Dropout(0.0, mode=mode))


class Ignores(Reads):
    def __init__(self, mode="train"):
        super().__init__()
        self._streams = mode == "predict"


class Pads(Reads):
    def __init__(self, mode="reflect"):
        super().__init__()
        self._mode = mode

    def forward(self, x):
        return super().forward(jnp.pad(x, 0, self._mode))


class Compiles(tl.Layer):
    def __init__(self):
        super().__init__()
        self._apply = jax.jit(lambda x: 2 * x if self.mode == "train" else x)

    def forward(self, x):
        return self._apply(x)


class OwnGradient(Reads):
    has_backward = True

    def backward(self, inputs, output, grad, weights, state, new_state, rng):
        return self.forward(grad), ()


@pytest.mark.parametrize("build", [Reads, Keeps, lambda: Block("train"), Ignores, Pads, Compiles])
def test_users_layers_follow_the_call(build):
    model = ready(tl.Serial(build()))
    for mode, factor in [("eval", 1), (None, 2), ("train", 2), ("eval", 1)]:
        np.testing.assert_array_equal(model(X, mode=mode), factor * X)
    np.testing.assert_array_equal(tl.freeze(ready(build()))(X, mode="train"), X)


@pytest.mark.parametrize("build", [Keeps, Block])
def test_the_constructor_sets_only_the_default(build):
    layer = ready(build("eval"))
    np.testing.assert_array_equal(layer(X, mode="train"), 2 * X)
    np.testing.assert_array_equal(layer(X), X)


@pytest.mark.parametrize("build", [OwnGradient, Keeps])
@pytest.mark.parametrize(
    "wrap",
    [tl.Remat, lambda layer: tl.Scan(layer, n_carry=0, remat=True), tl.Accelerate],
    ids=["Remat", "Scan", "Accelerate"],
)
def test_the_mode_reaches_gradients_under_transformations(wrap, build):
    model = ready(wrap(build()))

    def total(x, mode):
        return model.pure_fn(x, model.weights, model.state, model.rng, mode=mode)[0].sum()

    for mode, factor in [("train", 2), ("eval", 1)]:
        value, slope = jax.value_and_grad(jax.jit(functools.partial(total, mode=mode)))(X)
        assert value == factor * X.sum()
        np.testing.assert_array_equal(slope, factor)


def test_a_model_called_in_a_mode_equals_one_built_in_it():
    tokens = np.arange(8).reshape(2, 4)
    build = functools.partial(models.TransformerLM, 8, 4, 4, 1, 2, 4, 0.5)
    built = {mode: ready(build(mode=mode), tokens) for mode in ("train", "eval")}
    for mode, other in [("train", "eval"), ("eval", "train")]:
        np.testing.assert_array_equal(built[other](tokens, mode=mode), built[mode](tokens))
    assert not np.allclose(built["train"](tokens), built["eval"](tokens))


def test_a_frozen_batch_norm_keeps_its_statistics_even_if_compiled_before():
    norm = tl.BatchNorm(axis=0)
    model = ready(tl.Accelerate(tl.Serial(norm), 1))
    model(X, mode="train")
    before, expected = norm.state, norm(X + 5, mode="eval")
    tl.freeze(norm)
    np.testing.assert_allclose(model(X + 5, mode="train"), expected, rtol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, norm.state, before)


class Decides(tl.Layer):
    """Like those below, it has acted on the mode that it was built with."""

    def __init__(self, mode="train"):
        super().__init__()
        self._factor = 2 if mode == "train" else 1

    def forward(self, x):
        return self._factor * x


class Inherits(Decides):
    def __init__(self, **options):
        super().__init__(**options)


class KeepsAndDecides(tl.Layer):
    def __init__(self, mode):
        super().__init__()
        self._mode = mode
        self._factor = 1 if self._mode != "train" else 2

    forward = Decides.forward


class LooksUp(tl.Layer):
    def __init__(self, mode):
        super().__init__(mode=mode)
        self._factor = {"train": 2}.get(mode, 1)

    forward = Decides.forward


class Closes(tl.Layer):
    def __init__(self, mode):
        super().__init__()
        self._apply = lambda x: 2 * x if mode == "train" else x

    def forward(self, x):
        return self._apply(x)


class Chooses(tl.Serial):
    def __init__(self, mode):
        super().__init__(tl.Dropout(0.0, mode=mode), [] if mode == "eval" else [tl.Dup(), tl.Add()])


def closing_over(mode):
    return tl.Fn("Double", lambda x: 2 * x if mode == "train" else x)


def closing_over_pairs(mode):
    return [tl.Dup(), tl.Fn("Add", lambda x, y: x + y if mode == "train" else x)]


def pure(mode):
    return tl.PureLayer(lambda x: 2 * x if mode == "train" else x)


@interop.storable
def choosing(mode):
    return tl.Serial([tl.Dup(), tl.Add()] if mode == "train" else [])


FIXED = [Decides, Inherits, KeepsAndDecides, LooksUp, Closes, Chooses]
FIXED += [closing_over, closing_over_pairs, pure, choosing]


@pytest.mark.parametrize("build", FIXED)
@pytest.mark.parametrize(("built", "other", "factor"), [("train", "eval", 2), ("eval", "train", 1)])
def test_what_cannot_follow_the_call_is_refused(build, built, other, factor):
    refusal = f"built in '{built}' mode and cannot run in '{other}'"
    layer = copy.deepcopy(tl.Serial(build(mode=built)))
    with pytest.raises(tl.LayerError, match=refusal):
        layer(X, mode=other)
    for mode in (None, built):
        np.testing.assert_array_equal(layer(X, mode=mode), factor * X)


def test_a_policy_whose_body_tests_the_mode_is_refused_in_another():
    distribution = type("Distribution", (), {"n_inputs": 2})()
    policy = models.Policy(distribution, lambda mode: [tl.Relu()] if mode == "train" else [])
    with pytest.raises(tl.LayerError, match="built in 'train' mode and cannot run in 'eval'"):
        ready(policy)(X, mode="eval")


def trainer_of(model):
    inputs = data.Inputs(lambda _: iter(lambda: (X, X[:, :1]), None))
    settings = {"loss_fn": tl.L2Loss(), "optimizer": optimizers.SGD(0.0), "n_devices": 1}
    return {"model": model, "inputs": inputs, **settings}


@pytest.mark.slow
def test_a_function_of_the_mode_trains_such_layers_also_when_they_are_frozen(tmp_path):
    def model(mode):
        last = tl.Dense(1, lambda shape, _: np.eye(8, 1, dtype=np.float32), use_bias=False)
        return tl.Serial(Decides(mode), tl.freeze(tl.Serial(Closes(mode), pure(mode))), last)

    history = trainer_lib.train(tmp_path, steps=1, eval_steps=1, **trainer_of(model)).history
    assert history.get("train", "metrics/loss")[-1][1] == 0
    assert history.get("train", "training/loss")[-1][1] == np.mean(X[:, 0] ** 2)  # doubled once


@interop.storable
def handing_on(mode="train"):
    return tl.Serial(Block(mode), models.MLP((1,), mode=mode))


@pytest.mark.slow
def test_a_model_that_hands_its_mode_on_is_trained_stored_and_rebuilt(tmp_path):
    model = handing_on()
    trainer_lib.train(tmp_path, steps=1, eval_steps=1, **trainer_of(model))
    block = recipes.describe(tl.find(model, "0/1"), {})
    assert recipes.rebuild(json.loads(json.dumps(block)), {}.get).mode == "train"
    np.testing.assert_array_equal(model(X), model(X, mode="eval"))


def network():
    return tl.Serial(tl.BatchNorm(axis=0), Reads(), tl.Dropout(0.5), tl.Dense(1), name="net")


def assert_answers_as_evaluated(model):
    before = model.state
    np.testing.assert_array_equal(model(X), model(X, mode="eval"))
    jax.tree.map(np.testing.assert_array_equal, model.state, before)


@pytest.mark.slow
def test_a_trained_model_answers_as_it_was_evaluated_and_trains_on(tmp_path):
    model = network()
    inputs = trainer_of(model)["inputs"]
    task = training.TrainTask(inputs.train_stream(1), tl.L2Loss(), optimizers.SGD(0.0))
    loop = training.Loop(model, [task], output_dir=tmp_path, n_devices=1)
    for n_steps in (1, 2):
        loop.run(1)
        assert_answers_as_evaluated(model)
        assert model.sublayers[0].state[2] == n_steps


@pytest.mark.parametrize("only", [None, "net", "*"])
def test_a_loaded_model_answers_as_it_was_evaluated_even_if_compiled_before(tmp_path, only):
    ready(network()).save_to_file(tmp_path / "net.pkl.gz")
    model = ready(network())
    model(X, n_accelerators=1)
    model.init_from_file(tmp_path / "net.pkl.gz", only=only)
    assert_answers_as_evaluated(model)
    np.testing.assert_allclose(model(X, n_accelerators=1), model(X), rtol=1e-5)
    assert not np.allclose(model(X, mode="train"), model(X, mode="eval"))
    assert {part.mode for part in ready(model).sublayers} == {"train" if only is None else "eval"}


def test_a_mode_that_no_call_can_change_is_refused():
    def doubled(x, *, mode="train"):
        return 2 * x if mode == "train" else x

    np.testing.assert_array_equal(tl.Fn("Doubled", doubled)(X), 2 * X)
    with pytest.raises(tl.LayerError, match="cannot run in 'eval' mode"):
        tl.Fn("Doubled", doubled)(X, mode="eval")
    with pytest.raises(TypeError, match=r"read self\.mode"):

        class Noise(tl.Layer):
            def forward(self, x, mode="train"):
                return doubled(x, mode=mode)


def test_predict_mode_is_settled_at_construction():
    x = X[None]
    with pytest.raises(ValueError, match="Build it with mode='predict'"):
        ready(tl.GRU(2), x)(x, mode="predict")
    streaming = ready(tl.Serial(tl.Dropout(0.5), tl.GRU(2, mode="predict")), x)
    with pytest.raises(ValueError, match="Build it with mode='eval'"):
        streaming(x, mode="eval")
    whole = ready(tl.Serial(tl.Dropout(0.5), tl.GRU(2)), x)(x, mode="eval")
    halves = [streaming(half, mode="predict") for half in np.split(x, 2, axis=1)]
    np.testing.assert_allclose(np.concatenate(halves, 1), whole, atol=1e-6)


def test_a_misspelt_mode_is_refused():
    with pytest.raises(ValueError, match="got 'test'"):
        tl.Relu()(X, mode="test")
    with pytest.raises(ValueError, match="got 'training'"):
        tl.Dropout(0.1, mode="training")
