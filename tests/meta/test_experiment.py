import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import log_softmax

from trax_ring import meta
from trax_ring.layers import totals
from trax_ring.supervised import callbacks, rules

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


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    eval_tasks = {"short": signs(3), r"_$\wide$": signs(4, batch_size=2)}
    with evolving(folder, eval_tasks=eval_tasks, eval_episodes=33) as experiment:
        experiment.train()
        yield experiment, folder


def test_training_lowers_the_loss_on_held_out_episodes(finished):
    steps, losses = zip(*finished[0].history.get("eval", "metrics/short/loss"), strict=True)
    assert steps == (1, 10, 20, 30)
    assert losses[-1] < losses[0] / 2


def test_the_table_has_every_step_and_agrees_with_the_log(finished):
    experiment, folder = finished
    table = pd.read_feather(folder / "evaluation.ftr")
    own = ["dataset", "batch", "inner_step", "loss", "accuracy", "examples_seen"]
    assert list(table) == [*own, "sgd_loss", "sgd_accuracy"]
    assert len(table) == len(table.drop_duplicates(["dataset", "batch", "inner_step"])) == 33 * 7
    assert table["loss"].nunique() > 0.99 * len(table)
    assert table.query("dataset != 'short'")["examples_seen"].unique().tolist() == [0, 2, 4, 6]
    short = table.query("dataset == 'short'")
    for metric in ("loss", "accuracy", "sgd_loss", "sgd_accuracy"):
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


def test_the_best_by_a_recorded_metric_is_kept_and_resumed_past_a_warm_start(finished, tmp_path):
    keepers = [callbacks.KeepBest(f"short/{name}") for name in ("final_accuracy", "loss")]
    with evolving(tmp_path, eval_tasks={"short": signs(3)}, callbacks=keepers) as experiment:
        experiment.train(1)
    assert (tmp_path / "highest_short_final_accuracy.pkl.gz").exists()
    assert (tmp_path / "lowest_short_loss.pkl.gz").exists()
    with evolving(tmp_path, warm_start=finished[1]) as resumed:
        jax.tree.map(
            np.testing.assert_array_equal, resumed.learner.weights, experiment.learner.weights
        )


def tiny_vsml(slow_size=2, **options):
    return meta.VSMLRNN(slow_size=slow_size, msg_size=2, num_micro_ticks=1, **options)


@pytest.mark.four_devices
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
    assert totals.stages_of(meta.MetaLoss()).higher_is_better is False


@pytest.mark.parametrize(
    "relabel",
    [
        lambda x, y: x,
        lambda x, y: y.at[3].set(0),
    ],
)
def test_labels_that_are_no_classes_are_refused(relabel, tmp_path):
    def regression(key):
        x, y = signs()(key)
        return x, relabel(x, y)

    for streams in {"tasks": [signs(), regression]}, {"eval_tasks": {"a": regression}}:
        with pytest.raises(ValueError, match="one-hot, or"):
            meta.Experiment(meta.HebbianFW(), output_dir=tmp_path, **streams, **QUIET)
    assert not list(tmp_path.iterdir())
    labels = regression(jax.random.PRNGKey(0))[1][None]
    assert np.isnan(meta.MetaLoss()((0 * labels, labels)))


def test_a_learner_that_gives_nan_has_no_accuracy():
    def broken(key):
        x, y = signs()(key)
        return x * np.nan, y

    with meta.Experiment(meta.SGD(), eval_tasks={"a": broken}, **QUIET) as experiment:
        assert experiment.evaluate()["accuracy"].isna().all()


def test_a_loss_that_is_not_finite_shows_in_the_summary():
    table = pd.DataFrame({"dataset": "a", "inner_step": [0, 1], "loss": [1, np.nan], "accuracy": 0})
    assert np.isnan(meta.summarize(table).loc["a", "loss"])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: meta.Experiment(meta.SGD()), "needs tasks"),
        (lambda: meta.Experiment(meta.SGD(), signs(), id_to_mask=0), "id_to_mask .* no effect"),
        (lambda: meta.Experiment(meta.SGD(), warm_start="a", init_checkpoint="b"), "not both"),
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
