import os
import signal

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import log_softmax

from tests import processes
from trax_ring import meta
from trax_ring.supervised import callbacks, checkpoints, rules

QUIET = {"loggers": [], "should_write_summaries": False, "n_devices": 1, "eval_episodes": 3}


def signs(length=5, batch_size=1, n_inputs=2):
    """The label is the sign of the first input."""

    def episode(key):
        x = jax.random.uniform(key, (length * batch_size * n_inputs,)) - 0.5
        x = x.reshape(length, batch_size, n_inputs)
        return x, jax.nn.one_hot((x[..., 0] > 0).astype(int), 2)

    return episode


def evolving(folder, **options):
    rule = rules.EvolutionStrategies(population_size=8, examples_per_pair=1)
    return meta.Experiment(
        meta.HebbianFW(),
        signs(),
        output_dir=folder,
        steps=30,
        update_rule=rule,
        learning_rate=0.2,
        eval_frequency=10,
        checkpoint_frequency=4,
        **QUIET | options,
    )


class KillSelf(callbacks.Callback):
    def should_stop(self, run):
        if run.step == 14:
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    eval_tasks = {"short": signs(3), r"_$\wide$": signs(4, batch_size=2)}
    with evolving(folder, eval_tasks=eval_tasks, eval_episodes=33) as experiment:
        experiment.train()
        yield experiment, folder


def test_training_lowers_the_loss_on_held_back_episodes(finished):
    steps, losses = zip(*finished[0].history.get("eval", "metrics/short/loss"), strict=True)
    assert steps == (1, 10, 20, 30)
    assert losses[-1] < losses[0] / 2


def test_the_table_has_every_step_and_agrees_with_the_log(finished):
    experiment, folder = finished
    table = pd.read_feather(folder / "evaluation.ftr")
    assert list(table) == ["dataset", "batch", "inner_step", "loss", "accuracy", "examples_seen"]
    assert len(table) == len(table.drop_duplicates(["dataset", "batch", "inner_step"])) == 33 * 7
    assert table["loss"].nunique() > 0.99 * len(table)
    assert table.query("dataset != 'short'")["examples_seen"].unique().tolist() == [0, 2, 4, 6]
    short = table.query("dataset == 'short'")
    for metric in ("loss", "accuracy"):
        for prefix, rows in (("", short), ("final_", short.query("inner_step == 2"))):
            _, logged = experiment.history.get("eval", f"metrics/short/{prefix}{metric}")[-1]
            assert logged == pytest.approx(rows[metric].mean())
    with Image.open(folder / "evaluation.png") as plot:
        assert np.asarray(plot).std() > 0


def test_the_table_scores_the_trained_learners_logits(finished):
    experiment, _ = finished
    x, y = signs(4, batch_size=2)(jax.random.PRNGKey(0))
    logits, _ = jax.jit(experiment.learner)((x[None], y[None]))
    table = experiment.evaluate({"fixed": lambda key: (x, y)}).query("batch == 0")
    expected = -(log_softmax(np.asarray(logits[0]), axis=-1) * y).sum(axis=-1).mean(axis=1)
    np.testing.assert_allclose(table["loss"], expected, atol=1e-6)
    np.testing.assert_array_equal(table["accuracy"], (logits[0].argmax(-1) == y.argmax(-1)).mean(1))


def test_a_killed_run_resumes_to_the_same_bits(finished, tmp_path):
    code = (
        "import sys; from tests.meta.test_experiment import KillSelf, evolving\n"
        "evolving(sys.argv[1], callbacks=[KillSelf()]).train()"
    )
    with processes.started("-c", code, tmp_path, JAX_DISABLE_MOST_OPTIMIZATIONS="1") as process:
        output, _ = process.communicate(timeout=processes.TIMEOUT)
    assert process.returncode == -signal.SIGKILL, output
    with evolving(tmp_path, warm_start=finished[1]) as resumed:
        assert resumed.step == 12
        resumed.train()
    found, expected = checkpoints.read(tmp_path), checkpoints.read(finished[1])
    for part in ("flat_weights", "slots"):
        jax.tree.map(np.testing.assert_array_equal, found[part], expected[part])
    assert resumed.history.get("train", "training/loss") == finished[0].history.get(
        "train", "training/loss"
    )


def tiny_vsml(slow_size=2, **options):
    return meta.VSMLRNN(slow_size=slow_size, msg_size=2, num_micro_ticks=1, **options)


def test_tasks_of_different_shapes_train_one_learner_on_several_devices(tmp_path):
    def with_three_classes(key):
        return meta.with_padding(signs(2, n_inputs=5), n_classes=3)(key)

    streams = [signs(), with_three_classes]
    with meta.Experiment(tiny_vsml(), streams, **QUIET | {"n_devices": 2}) as experiment:
        before = experiment.learner.weights["cell"]["gates"]["kernel"]
        experiment.train(1)
    ((_, loss),) = experiment.history.get("train", "training/loss")
    assert loss == pytest.approx((np.log(2) + np.log(3)) / 2, abs=0.03)
    assert (experiment.learner.weights["cell"]["gates"]["kernel"] != before).any()


def test_a_warm_start_takes_arrays_by_name(tmp_path):
    with meta.Experiment(tiny_vsml(), signs(), None, tmp_path, random_seed=1, **QUIET) as source:
        file = source.checkpoint(with_step=True)
    assert file == tmp_path / "model_0.pkl.gz"

    larger = tiny_vsml(layer_norm=True)
    with meta.Experiment(larger, signs(), warm_start=file, **QUIET) as experiment:
        for part in ("gates", "up", "down"):
            expected = source.learner.weights["cell"][part]["kernel"]
            np.testing.assert_array_equal(larger.weights["cell"][part]["kernel"], expected)
        np.testing.assert_array_equal(larger.weights["cell"]["up"]["scale"], 1)
        assert "cell/gates/kernel" in experiment.restore(tmp_path)

    with pytest.raises(ValueError, match=r"cell/down/kernel of shape \(2, 2\)"):
        meta.Experiment(tiny_vsml(3), signs(), warm_start=file, **QUIET)
    with pytest.raises(ValueError, match="no array named"):
        meta.Experiment(meta.HebbianFW(), signs(), warm_start=file, **QUIET)


def test_the_last_loss_ignores_earlier_steps():
    logits = np.log([0.5, 0.5, 0.25, 0.75]).reshape(1, 2, 1, 2)
    batch = logits, np.eye(2)[[0, 0]].reshape(logits.shape)
    assert float(meta.MetaLoss("last")(batch)) == pytest.approx(np.log(4))
    assert float(meta.MetaLoss("mean")(batch)) == pytest.approx(np.log(8) / 2)


def test_a_loss_that_is_not_finite_shows_in_the_summary():
    table = pd.DataFrame({"dataset": "a", "inner_step": [0, 1], "loss": [1, np.nan], "accuracy": 0})
    assert np.isnan(meta.summarize(table).loc["a", "loss"])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: meta.Experiment(meta.SGD()), "needs tasks"),
        (lambda: meta.Experiment(meta.SGD(), signs(), loss_type="first"), "loss_type must be"),
        (lambda: meta.Experiment(meta.SGD(), signs(), **QUIET).train(), "no meta-parameters"),
        (lambda: meta.Experiment(meta.SGD(), signs(), **QUIET).evaluate(), "Pass eval_tasks"),
        (lambda: meta.Experiment(meta.SGD(), signs(), **QUIET).checkpoint(), "output_dir"),
        (
            lambda: meta.Experiment(meta.HebbianFW(), (), {"a": signs()}, **QUIET).train(),
            "no tasks",
        ),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()
