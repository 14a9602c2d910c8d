"""`ema=`: the average is evaluated, saved and given, and training goes on from the weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.layers.table import assert_trees_close
from trax_ring import data, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.supervised import callbacks, checkpoints, trainer_lib, training

X = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
INPUTS = data.Inputs(lambda _: [(X, np.sin(X))])
QUIET = {"loggers": [], "random_seed": 0, "n_devices": 1}
SHARDED = pytest.param({"n_devices": 4, "shard_weights": True}, marks=pytest.mark.four_devices)


def network(**options):
    return tl.Serial(tl.freeze(tl.Dense(8)), tl.Tanh(), tl.Dense(4, **options))


def trainer(folder=None, model=None, **options):
    model, adam = model or network(), optimizers.Adam(0.1)
    options |= {"should_write_summaries": False}
    return trainer_lib.Trainer(model, tl.L2Loss(), adam, None, INPUTS, folder, **QUIET | options)


def averaged(decay, path):
    mean = path[0]
    for n, weights in enumerate(path):
        kept = min(decay, n / (n + 10))
        mean = jax.tree.map(lambda m, w, kept=kept: kept * m + (1 - kept) * w, mean, weights)
    return mean


@pytest.fixture(scope="module")
def path():
    """The weights after each step of a run without an average."""
    plain = trainer()
    return [jax.tree.map(np.asarray, plain.train_step() and plain.model_weights) for _ in range(20)]


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"n_devices": 4}, marks=pytest.mark.four_devices), SHARDED]
)
def test_the_run_gives_the_average_everywhere(options, path, tmp_path):
    model, expected = network(), averaged(0.5, path)
    running = trainer(tmp_path, model, ema=0.5, **options)
    result = running.train(20, eval_frequency=7)
    loaded, _ = checkpoints.load_model(tmp_path, model=network())
    in_state = result.opt_state.weights[0]
    in_state = (
        in_state if "shard_weights" in options else tl.unreplicate(in_state, running.n_devices)
    )
    for weights in (model.weights, running.model_weights, loaded.weights, in_state):
        assert_trees_close(weights, expected)
    assert not np.allclose(expected[2][0], path[-1][2][0], atol=1e-3)
    loss = float(np.mean((model(X) - np.sin(X)) ** 2))
    assert result.history.get("train", "metrics/loss")[-1][1] == pytest.approx(loss, 1e-4)


@pytest.mark.parametrize("options", [{}, SHARDED])
@pytest.mark.parametrize("use_bfloat16", [False, True])
def test_a_resume_is_exact(options, use_bfloat16, tmp_path):
    def run(folder, steps):
        running = trainer(folder, network(use_bfloat16=use_bfloat16), ema=0.9, **options)
        with running.run:
            running.train(steps)
        return running.model_weights, running.run.train_state.average.means

    run(tmp_path, 5)
    assert jax.tree.all(jax.tree.map(np.array_equal, run(tmp_path, 9), run(None, 9)))
    assert len(checkpoints.read(tmp_path)["ema"]["weights"]) == 2  # none of the frozen ones


def test_a_resume_may_turn_the_average_off_and_on(path, tmp_path):
    for steps, ema, expected in [(5, 0.9, averaged(0.9, path[:5])), (9, None, path[8])]:
        with (running := trainer(tmp_path, ema=ema)).run:
            assert_trees_close(running.train(steps).opt_state.weights[0], expected)
    with (running := trainer(tmp_path, ema=0.9)).run:
        assert_trees_close(running.train(12).opt_state.weights[0], averaged(0.9, path[9:12]))


def test_a_loop_gives_the_average_too():
    def path_of(**options):
        task = training.TrainTask([(X, np.sin(X))], tl.L2Loss(), optimizers.SGD(0.1))
        loop = training.Loop(network(), task, **QUIET, **options)
        return [loop.run(1) or loop.model.weights for _ in range(4)]

    assert_trees_close(path_of(ema=0.9)[-1], averaged(0.9, path_of()))


def test_a_discarded_step_leaves_the_average_alone(path):
    running = trainer(ema=0.9, callbacks=[callbacks.StopOnNaN(2)])
    for batch in (None, None, (X * np.nan, X)):
        running.train_step(batch)
    assert_trees_close(running.model_weights, averaged(0.9, path[:2]))


def test_assigned_weights_replace_the_average_too():
    running = trainer(ema=0.9)
    running.train(3)
    running.model_weights = zeros = jax.tree.map(jnp.zeros_like, running.model_weights)
    assert_trees_close(running.model_weights, zeros, 0)
    assert_trees_close(running.run.train_state.current().weights[0], zeros, 0)


def test_early_stopping_keeps_the_best_average():
    inputs = data.Inputs(lambda _: [(X, np.sin(X))], lambda _: [(X, -np.sin(X))])
    model = network()
    model.init(shapes.signature(X))
    result = trainer_lib.train(
        None, model, tl.L2Loss(), inputs, optimizers.Adam(0.1), steps=30, eval_frequency=2,
        ema=0.9, callbacks=[callbacks.EarlyStopping(patience=2)], **QUIET,
    )  # fmt: skip
    best = min(value for _, value in result.history.get("eval", "metrics/loss"))
    assert result.step < 30 and np.mean((model(X) + np.sin(X)) ** 2) == pytest.approx(best, 1e-5)


@pytest.mark.parametrize("ema", [0, 1, True, 999])
def test_only_a_decay_is_accepted(ema):
    with pytest.raises(ValueError, match=r"as in ema=0\.999"):
        trainer(ema=ema)
