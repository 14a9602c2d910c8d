import shutil

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from PIL import Image
from scipy import stats

from tests import processes
from trax_ring import cli, data, shapes
from trax_ring import layers as tl
from trax_ring import variational as v
from trax_ring.supervised import checkpoints, rules, trainer_lib

SEARCH = v.EVOConfig(5, 2, 1, crossover=False, n_children=2)
POINTS = np.random.default_rng(0).normal([2, 0, 1, 0], size=(23, 4))


def contents(path):
    with h5py.File(path) as file:
        groups = {"": file, "theta/": file.get("theta", {})}
        return {
            prefix + name: item[()]
            for prefix, group in groups.items()
            for name, item in group.items()
            if isinstance(item, h5py.Dataset)
        }


def experiment(output, model, search, *sources, kind=v.Training, **options):
    conf = v.ExpConfig(**{"output": output, "seed": 0, "n_devices": 1, "force": True, **options})
    return kind(conf, search, model, *sources)


def logged(output, model, search, *sources, epochs=4, **options):
    list(experiment(output, model, search, *sources, **options).run(epochs))
    return contents(output)


def assert_agree(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        rtol = 1e-6 if tolerance and value.dtype == np.float32 else tolerance
        np.testing.assert_allclose(found[key], value, rtol, tolerance, err_msg=key)


def bsc_experiment(output, **options):
    """23 points, which no count of devices divides."""
    settings = {"warmup_Esteps": 2, "keep_best_states": True, "reco_epochs": [1], **options}
    return experiment(output, v.BSC(5, 4), SEARCH, POINTS, **settings)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    output = tmp_path_factory.mktemp("reference") / "log.h5"
    list(bsc_experiment(output).run(6))
    return contents(output)


def test_the_log_of_a_run(reference):
    F = reference["train_F"]
    assert len(F) == len(reference["theta/W"]) == 2 + 1 + 6
    assert F[1] == F[2]
    assert (np.diff(F) >= 0).all()
    assert F[-1] == reference["best_train_F"] > F[3]
    assert (reference["theta/W"][:3] == reference["theta/W"][0]).all()
    assert (reference["theta/W"][3] != reference["theta/W"][2]).all()
    assert not jax.config.jax_enable_x64


SCRIPT = """
import sys
from tests.variational.test_experiments import bsc_experiment
output, folder = sys.argv[1:3]
run = bsc_experiment(output, n_devices=None, checkpoint_dir=folder, checkpoint_frequency=2)
list(run.run(6))
"""


def test_two_processes_agree_with_one(reference, tmp_path):
    processes.run_group(SCRIPT, tmp_path / "log.h5", tmp_path / "run")
    assert_agree(contents(tmp_path / "log.h5"), reference, 1e-10)


@pytest.mark.four_devices
def test_a_log_that_ran_ahead_of_its_checkpoint_is_resumed_on_four_devices(reference, tmp_path):
    output, folder = tmp_path / "log.h5", tmp_path / "run"
    for log in bsc_experiment(output, checkpoint_dir=folder, checkpoint_frequency=2).run(4):
        if log.epoch == 2:
            shutil.copy(folder / "model.pkl.gz", tmp_path)
    shutil.copy(tmp_path / "model.pkl.gz", folder)

    resumed = bsc_experiment(output, checkpoint_dir=folder, seed=None, n_devices=4, force=False)
    assert [log.epoch for log in resumed.run(6)] == [2, 3, 4, 5, 6]
    assert_agree(contents(output), reference, 1e-10)


@pytest.mark.slow
def test_a_trained_tvae_answers_in_eval_mode_and_resumes_as_it_began(tmp_path):
    def tvae():
        model = v.GaussianTVAE((4, 3), external_model=tl.Serial(tl.Dense(4), tl.Dropout(0.5)))
        model.init(shapes.signature(POINTS), jax.random.PRNGKey(0))
        return model

    def train(model, name, epochs):
        options = {"batch_size": 23, "checkpoint_dir": tmp_path / name, "epochs": epochs}
        return logged(tmp_path / f"{name}.h5", model, v.FullEMConfig(3), POINTS, **options)

    model, states = tvae(), np.ones((23, 1, 3))
    model.log_likelihood(POINTS)  # Both compile in 'train' mode.
    model.data_estimator(POINTS, states)
    train(model, "resumed", 1)
    means = model.theta["decoder_0"].sum(axis=0) + model.theta["decoder_1"]
    np.testing.assert_allclose(model.data_estimator(POINTS, states), np.tile(means, (23, 1)))
    np.testing.assert_allclose(-model.log_likelihood(POINTS), model(POINTS, mode="eval"), 1e-4)
    assert_agree(train(model, "resumed", 2), train(tvae(), "whole", 2), 1e-9)


@pytest.mark.four_devices
def test_a_tvae_learns_alike_on_one_and_four_devices(tmp_path):
    def run(n_devices):
        decoder = tl.Serial(tl.freeze(tl.Dense(6)), tl.Tanh(), tl.Dense(4))
        model = v.GaussianTVAE(
            (4, 3),
            external_model=decoder,
            min_lr=0.01,
            sigma2_init=1.0,
            analytical_pi_updates=False,
        )
        options = {"batch_size": 6, "drop_last": True, "n_devices": n_devices}
        return logged(tmp_path / "log.h5", model, v.FullEMConfig(3), POINTS, **options)

    log = run(1)
    assert_agree(run(4), log, 1e-9)
    assert log["train_F"][-1] > log["train_F"][0]
    assert (log["theta/decoder_0"] == log["theta/decoder_0"][0]).all()
    for name in ("decoder_2", "pies", "sigma2"):
        assert (log[f"theta/{name}"][-1] != log[f"theta/{name}"][0]).all()


def test_a_float32_tvae_fills_in_missing_binary_values(tmp_path):
    complete = np.tile([[1.0, 1, 0, 0], [0, 0, 1, 1]], (10, 1))
    points = np.where(np.eye(20, 4), np.nan, complete)
    model = v.BernoulliTVAE((4, 3), "float32", min_lr=0.1, max_lr=0.1)
    options = {"epochs": 20, "batch_size": 5, "reco_epochs": [19]}
    log = logged(tmp_path / "log.h5", model, v.PursuitConfig(3), points, **options)
    np.testing.assert_allclose(log["train_reconstruction"], complete, atol=0.2)
    assert log["theta/W_0"].dtype == log["train_lpj"].dtype == np.float32


def test_with_all_states_the_free_energy_is_the_likelihood(tmp_path):
    points = np.where(np.random.default_rng(0).random(POINTS.shape) < 0.2, np.nan, POINTS)
    options = {"eval_F_at_epoch_end": True, "log_only_latest_theta": True}
    model = v.BSC(2, 4)
    training = experiment(
        tmp_path / "log.h5", model, v.FullEMConfig(2), points, points[:7], **options
    )
    states = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    for log in training.run(3):
        W, pies, sigma2 = (model.theta[name] for name in ("W", "pies", "sigma2"))
        noise = np.nanprod(stats.norm.pdf(points[:, None], states @ W.T, np.sqrt(sigma2)), axis=2)
        exact = np.log(noise @ stats.bernoulli.pmf(states, pies).prod(1))
        assert log.results["train_F"] == pytest.approx(exact.mean(), abs=1e-11)
        assert log.results["valid_F"] == pytest.approx(exact[:7].mean(), abs=1e-11)
    np.testing.assert_array_equal(contents(tmp_path / "log.h5")["theta/W"], W)


def test_testing_leaves_the_model_alone(tmp_path, capsys):
    with h5py.File(tmp_path / "points.h5", "w") as file:
        file["data"] = POINTS[:, :3]
    model = v.GMM(2, 4, precision="float32")
    before = model.theta["W"].copy()
    testing = experiment(
        tmp_path / "log.h5", model, v.FullEMSingleCauseConfig(2), tmp_path / "points.h5",
        kind=v.Testing, log_blacklist=["test_lpj", "theta"], batch_size=5,
        data_transform=lambda batch: np.pad(batch, [(0, 0), (0, 1)], constant_values=len(batch)),
    )  # fmt: skip
    *_, last = testing.run(2)

    np.testing.assert_array_equal(model.theta["W"], before)
    assert contents(tmp_path / "log.h5").keys() == {"test_F", "test_subs", "test_states"}
    transformed = np.column_stack([POINTS[:, :3], [5] * 20 + [3] * 3])
    assert last.results["test_F"] == pytest.approx(model.log_likelihood(transformed).mean())
    last.print()
    assert "test F/N" in capsys.readouterr().out
    with pytest.raises(ValueError, match="only once"):
        testing.run(1)


class Shift(v.Model):
    """y ~ N(shift * s, 1), with one unit."""

    def __init__(self):
        super().__init__(H=1, D=1, theta={"shift": 1.0, "count": 0.0})

    def log_joint(self, data, states):
        means = self.expected_data(states)[..., 0]
        return jnp.log(0.5) + jax.scipy.stats.norm.logpdf(data, means)

    def expected_data(self, states):
        return self.theta["shift"] * states


class Overshooting(Shift):
    def update_param_epoch(self, sums, n_points):
        return {"shift": 2 * self.theta["shift"], "count": self.theta["count"] + 1}


class Breaking(Shift):
    def update_param_epoch(self, sums, n_points):
        return {"count": jnp.where(self.theta["count"] < 2, self.theta["count"] + 1, jnp.nan)}


FOURS = np.array([[0.0], [4.0]] * 4)


def test_a_model_needs_only_a_log_joint(tmp_path):
    options = {"batch_size": 4, "reco_epochs": [4]}
    log = logged(tmp_path / "log.h5", Shift(), v.FullEMConfig(1), FOURS, epochs=5, **options)
    assert log["theta/shift"][-1] == pytest.approx(1 + 10 * 1e-3, abs=2e-3)
    assert log["train_reconstruction"][1, 0] == pytest.approx(0.98, abs=0.01)


def test_rollback_restores_only_the_listed_parameters(tmp_path):
    options = {"rollback_if_F_decreases": ["shift"]}
    log = logged(tmp_path / "log.h5", Overshooting(), v.FullEMConfig(1), FOURS, **options)
    assert list(log["theta/shift"]) == [1, 2, 4, 4, 4]
    assert list(log["theta/count"]) == [0, 1, 2, 3, 4]


def test_a_step_that_is_not_finite_stops_with_the_last_good_state(tmp_path):
    model = Breaking()
    with pytest.raises(ValueError, match="not finite in epoch 3"):
        logged(tmp_path / "log.h5", model, v.FullEMConfig(1), FOURS)
    assert model.theta["count"] == 2
    assert list(contents(tmp_path / "log.h5")["theta/count"]) == [0, 1, 2]


def test_restarts_keep_the_best_and_resume(tmp_path):
    def run(model, stop_at=None, **options):
        search, finals = v.FullEMSingleCauseConfig(3), {}
        for log in experiment(
            tmp_path / "log.h5", model, search, POINTS, restarts=4, **options
        ).run(2):
            finals[log.restart] = log.results["train_F"], model.theta["W"]
            if (log.restart, log.epoch) == stop_at:
                break
        return finals

    model = v.GMM(3, 4)
    finals = run(model)
    best_F, best_W = max(finals.values(), key=lambda final: final[0])
    log = contents(tmp_path / "log.h5")
    assert len({F for F, _ in finals.values()}) == 4
    assert log["train_F"][-1] == np.float32(best_F)
    np.testing.assert_array_equal(model.theta["W"], best_W)
    assert [path.name for path in tmp_path.iterdir()] == ["log.h5"]

    (tmp_path / "log.h5").unlink()
    run(v.GMM(3, 4), stop_at=(2, 1), checkpoint_dir=tmp_path / "run")
    run(v.GMM(3, 4), checkpoint_dir=tmp_path / "run")
    assert_agree(contents(tmp_path / "log.h5"), log, 0)


def test_the_rule_works_in_plain_train(tmp_path):
    counts = np.random.default_rng(0).poisson([[1, 9], [8, 2]] * 100)
    state = trainer_lib.train(
        tmp_path, v.PMM(2, 2), None, data.Inputs(lambda _: [(counts,)]), optax.identity(),
        steps=15, metrics={}, update_rule=rules.VariationalEM(v.FullEMSingleCauseConfig(2)),
        n_devices=1, loggers=[], random_seed=0,
    )  # fmt: skip
    rates = np.asarray(state.opt_state.weights[0]["W"])
    np.testing.assert_allclose(rates[:, rates[0].argsort()], [[1, 8], [9, 2]], atol=0.5)
    assert checkpoints.read(tmp_path / "model.pkl.gz")["flat_weights"][0].dtype == np.float64


@pytest.mark.slow
def test_a_random_transform_is_seeded_and_resumed(tmp_path):
    def run(name, *lengths):
        options = {"data_transform": lambda x: np.random.normal(x), "init_from_data": True}
        for epochs in lengths:
            log = logged(
                tmp_path / f"{name}.h5", v.GMM(2, 4), v.FullEMSingleCauseConfig(2), POINTS,
                epochs=epochs, checkpoint_dir=tmp_path / name, reco_epochs=[epochs - 1], **options,
            )  # fmt: skip
        return log

    assert_agree(run("resumed", 1, 3), run("whole", 3), 0)


def test_the_bars_config_finds_the_bars(tmp_path):
    arguments = ["train", "--config_file", "bsc_bars.gin", "--output_dir", str(tmp_path)]
    assert (
        cli.main(
            [*arguments, "--config", "ExpConfig.restarts=4", "--config", "ExpConfig.n_devices=1"]
        )
        == 0
    )
    assert v.count_bars(contents(tmp_path / "log.h5")["theta/W"][-1]) == 8
    assert (tmp_path / "free_energy.png").exists()
    assert (tmp_path / "dictionary.png").exists()


@pytest.mark.parametrize(
    ("stored", "options", "message"),
    [
        (
            {"images": POINTS},
            {},
            r"no data set named 'train_data' or 'data'; it holds \['images'\]",
        ),
        ({"train_data": POINTS.T}, {}, r"shape \(N, 4\), one point per row; got \(4, 23\)"),
        ({"data": [[b"a"] * 4]}, {}, "real numbers"),
        ({"data": POINTS}, {"rollback_if_F_decreases": ["mus"]}, "Cannot roll back"),
        ({"data": POINTS}, {"drop_last": True, "batch_size": 99}, "would drop every point"),
    ],
)
def test_unfit_input_is_named_and_writes_nothing(tmp_path, stored, options, message):
    with h5py.File(tmp_path / "points.h5", "w") as file:
        file.update(stored)
    with pytest.raises(ValueError, match=message):
        experiment(tmp_path / "log.h5", v.BSC(5, 4), SEARCH, tmp_path / "points.h5", **options)
    assert not (tmp_path / "log.h5").exists()


def test_the_log_never_replaces_the_data(tmp_path):
    with h5py.File(tmp_path / "points.h5", "w") as file:
        file["data"] = POINTS
    with pytest.raises(ValueError, match="overwrite the input"):
        experiment(tmp_path / "points.h5", v.BSC(5, 4), SEARCH, tmp_path / "points.h5")


def test_sssc_keeps_psi_positive_definite_on_few_image_patches(shared, tmp_path):
    """TVO's update goes indefinite on these from the third epoch on."""
    house = np.asarray(Image.open(shared / "data/images/house.png").convert("L"), float)
    noisy = np.random.default_rng(0).normal(house[117:139, 117:139], 25)
    patches = np.lib.stride_tricks.sliding_window_view(noisy, (8, 8)).reshape(-1, 64)
    model = v.SSSC(32, 64, pies_init=2 / 32, precision="float64")
    conf = v.ExpConfig(output=tmp_path / "log.h5", init_from_data=True, seed=0)
    search = v.EVOConfig(15, 5, 1, crossover=False, n_children=2)
    for _ in v.Training(conf, search, model, patches).run(15):
        assert np.linalg.eigvalsh(model.theta["Psi"])[0] > 0
