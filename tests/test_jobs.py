"""What every job gets from the one loop. Each job here takes four steps of it."""

import contextlib
import dataclasses
import functools
import itertools
import shutil
import signal
import types

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_ring import data, fastmath, meta, models, optimizers, rl, variational
from trax_ring import layers as tl
from trax_ring.supervised import checkpoints, lr_schedules, rules, trainer_lib, training
from trax_ring.support import signals
from trax_ring.train import curves
from trax_ring.train.callbacks import Callback, StopAfter
from trax_ring.train.loggers import Logger

X = np.random.default_rng(0).normal(size=(3, 8, 3)).astype(np.float32)
BATCHES = [(x, x[:, :1] - x[:, 1:2]) for x in X]


@dataclasses.dataclass
class NoisySigns(rules.UpdateRule):
    """A rule from outside the package: steps by the sign of a noisy running mean of gradients."""

    decay: float = 0.5

    def init(self, objective, weights, state, batch, rng):
        return rules.Variables(weights, state, jax.tree.map(jnp.zeros_like, weights))

    def update(self, objective, variables, batch, step):
        weights, state, means = variables
        (loss, state), gradients = jax.value_and_grad(objective.loss, has_aux=True)(
            weights, state, batch, step.device_rng
        )
        gradients = fastmath.mean_over_devices(gradients)
        means = jax.tree.map(lambda mean, new: self.decay * mean + new, means, gradients)
        size = step.schedule["learning_rate"] * jax.random.uniform(step.rng)
        weights = jax.tree.map(lambda array, mean: array - size * jnp.sign(mean), weights, means)
        return rules.Variables(weights, state, means), {"loss": loss, "size": size}


def train(folder, n_devices=1, **options):
    state = trainer_lib.train(
        folder, tl.Dense(1), tl.L2Loss(), data.Inputs(lambda _: BATCHES), optimizers.Adam,
        lr_schedule=0.1, steps=4, eval_frequency=2, metrics={}, random_seed=0,
        n_devices=n_devices, **options,
    )  # fmt: skip
    return state.opt_state.weights[0], state.stop_reason


def own_rule(folder, **options):
    return train(folder, n_devices=min(2, jax.device_count()), update_rule=NoisySigns, **options)


def loop(folder, **options):
    task = training.TrainTask(BATCHES, tl.L2Loss(), optimizers.SGD(0.1), n_steps_per_checkpoint=2)
    job = training.Loop(tl.Dense(1), task, output_dir=folder, random_seed=0, n_devices=1, **options)
    with contextlib.closing(job):
        job.run(4 - job.step)
    return job.model.weights, job.stop_reason


def signs(key):
    x = jax.random.normal(key, (2, 1, 2))
    return x, jax.nn.one_hot(x.argmax(-1), 2)


def meta_learning(folder, **options):
    options |= {"batch_size": 2, "eval_frequency": 2, "n_devices": 1}
    with meta.Experiment(meta.HebbianFW(), signs, None, folder, **options) as job:
        job.train(4)
    return job.learner.weights, job.stop_reason


def em(folder, points=X[0], search=None, restarts=1, seed=0, force=False, **options):
    conf = variational.ExpConfig(
        checkpoint_dir=folder,
        checkpoint_frequency=3,
        seed=seed,
        n_devices=1,
        restarts=restarts,
        force=force,
    )
    model, search = variational.BSC(2, 3), search or variational.RandomSamplingConfig(2, 1)
    job = variational.Training(conf, search, model, points, **options)
    list(job.run(3))
    return model.weights, job.stop_reason


def em_with_restarts(folder, **options):
    return em(folder, restarts=2, **options)


def cart_pole(name="CartPole-v1", **options):
    pytest.importorskip("gymnasium")
    return rl.RLTask(name, max_steps=10, random_seed=0, **options)


def reinforce(folder, task=None, kind=rl.PolicyGradientTrainer, **options):
    """Two epochs of two updates each."""
    job = kind(
        task or cart_pole(), models.Policy, policy_lr_schedule=lambda: lr_schedules.constant(0.1),
        policy_batch_size=8, policy_train_steps_per_epoch=2, policy_evals_per_epoch=0,
        n_trajectories_per_epoch=2, output_dir=folder, random_seed=0, n_devices=1, **options,
    )  # fmt: skip
    with contextlib.closing(job):
        job.run(2, n_epochs_is_total_epochs=True)
    return (job.loop.model_weights, job.avg_returns), job.stop_reason


JOBS = [train, own_rule, loop, meta_learning, em, em_with_restarts, reinforce]
each_job = pytest.mark.parametrize("job", JOBS)


@dataclasses.dataclass
class AtStep3(Callback):
    action: object

    def should_stop(self, run):
        if run.step == 3:
            self.action()


class Listener(Logger):
    def __init__(self):
        self.heard, self.is_open = [], False

    def open(self, output_dir, step):
        self.is_open = True

    def log(self, step, mode, metrics):
        self.heard += [(step, name) for name, value in metrics.items() if np.isfinite(value)]

    def close(self):
        self.is_open = False


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """An unbroken run of a job, and a copy of its folder as a kill in step 3 would leave it."""

    @functools.cache
    def run(job):
        folder, killed = (tmp_path_factory.mktemp(job.__name__) for _ in range(2))
        copy = AtStep3(lambda: shutil.copytree(folder, killed, dirs_exist_ok=True))
        listener = Listener()
        result, _ = job(folder, callbacks=[copy], loggers=[listener])
        return types.SimpleNamespace(folder=folder, killed=killed, result=result, listener=listener)

    return run


@pytest.fixture(autouse=True)
def _no_plots_and_no_end_by_sigterm(monkeypatch):
    monkeypatch.setattr(curves, "draw", lambda histories, names, path: path.touch())
    usual = signal.signal(signal.SIGTERM, lambda *_: None)
    yield
    signal.signal(signal.SIGTERM, usual)


def terminate():
    signal.raise_signal(signal.SIGTERM)


def fail():
    raise RuntimeError("broken")


def files_in(folder):
    files = (f for f in folder.rglob("*") if f.is_file() and not f.name.startswith(".lock"))
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def saved_step(folder):
    (path,) = folder.rglob("model.pkl.gz")
    return checkpoints.read(path)["step"]


def assert_ends_as(unbroken, job, folder):
    result, _ = job(folder, loggers=[])
    jax.tree.map(np.testing.assert_array_equal, result, unbroken.result)


@each_job
def test_a_killed_run_resumes_to_the_same_bits(job, finished):
    assert_ends_as(finished(job), job, finished(job).killed)


@each_job
@pytest.mark.parametrize(
    ("callback", "reason"), [(StopAfter(3), "limit of 3"), (AtStep3(terminate), "SIGTERM")]
)
def test_a_stop_saves_and_tells_why(job, callback, reason, finished, tmp_path):
    assert reason in job(tmp_path, callbacks=[callback], loggers=[])[1]
    assert saved_step(tmp_path) == 3
    if isinstance(callback, StopAfter):
        assert_ends_as(finished(job), job, tmp_path)


@pytest.mark.parametrize("job", [meta_learning, em, reinforce])
def test_an_error_saves_and_gin_binds_callbacks_and_loggers(job, finished, tmp_path):
    listener = Listener()
    gin.bind_parameter("Trainer.callbacks", [lambda: AtStep3(fail)])
    gin.bind_parameter("Trainer.loggers", [lambda: listener])
    with pytest.raises(RuntimeError, match="broken"):
        job(tmp_path)
    assert listener.heard
    assert saved_step(tmp_path) == 3
    gin.clear_config()
    assert_ends_as(finished(job), job, tmp_path)


@each_job
def test_a_users_logger_gets_the_metrics(job, finished):
    own = {own_rule: "training/size", em: "training/free_energy", reinforce: "mean return"}
    listener = finished(job).listener
    assert {(2, "training/loss"), (2, own.get(job, "training/loss"))} <= set(listener.heard)
    assert not listener.is_open


@each_job
def test_a_finished_run_writes_nothing(job, finished):
    before = files_in(finished(job).folder)
    job(finished(job).folder)
    assert files_in(finished(job).folder) == before


@each_job
def test_a_users_file_named_like_a_report_is_written_over_only_by_force(job, tmp_path):
    names = ["config.gin"] if job is em_with_restarts else ["config.gin", "metrics.jsonl"]
    for name in names:
        (tmp_path / name).write_text('{"mine": 1}\n')
        with pytest.raises(FileExistsError, match=f"{name} exists.*force=True"):
            job(tmp_path)
        assert [file.read_text() for file in tmp_path.iterdir()] == ['{"mine": 1}\n']
        (tmp_path / name).unlink()
    if job in (train, loop, em, reinforce):
        (tmp_path / "metrics.jsonl").write_text('{"mine": 1}\n')
        job(tmp_path, force=True)
        assert saved_step(tmp_path) == 4


class OtherAgent(rl.PolicyGradientTrainer):
    pass


OTHER_RUNS = [
    (em, lambda folder: em(folder, X[1]), "another train data set"),
    (em_with_restarts, lambda folder: em_with_restarts(folder, points=X[1]), "another train data"),
    (
        em,
        lambda folder: em(folder, search=variational.RandomSamplingConfig(2, 2)),
        "search.n_samples=1 where this one has 2",
    ),
    (em, lambda folder: em(folder, seed=1), "another seed: it has 0 where this one has 1"),
    (reinforce, lambda folder: reinforce(folder, cart_pole("Acrobot-v1")), "CartPole-v1 where"),
    (reinforce, lambda folder: reinforce(folder, cart_pole(gamma=0.5)), "another gamma"),
    (reinforce, lambda folder: reinforce(folder, kind=OtherAgent), "another agent"),
    *((owner, other, "To start afresh") for owner, other in itertools.permutations(JOBS, 2)),
]


@pytest.mark.parametrize(("owner", "other", "message"), OTHER_RUNS)
def test_another_runs_folder_is_refused_unchanged(owner, other, message, finished):
    folder = finished(owner).folder
    before = files_in(folder)
    with pytest.raises(ValueError, match=message):
        other(folder)
    assert files_in(folder) == before


@pytest.mark.parametrize("job", [train, meta_learning, em, reinforce])
def test_a_full_disk_leaves_the_last_checkpoint(job, finished, tmp_path, fill_disk, monkeypatch):
    unbroken = finished(job)
    with pytest.raises(OSError, match="No space left"):
        job(tmp_path, callbacks=[AtStep3(fill_disk)], loggers=[])
    monkeypatch.undo()
    assert 0 < saved_step(tmp_path) < 4
    assert_ends_as(unbroken, job, tmp_path)


@pytest.mark.parametrize("mishap", [terminate, fail])
def test_an_epoch_that_is_broken_off_in_play_is_played_again(mishap, finished, tmp_path):
    task = cart_pole()
    take_step = task.env.step

    def step(action):
        if (tmp_path / "rl.pkl").exists():
            mishap()
        return take_step(action)

    task.env.step = step
    with contextlib.suppress(RuntimeError):
        assert reinforce(tmp_path, task, loggers=[])[1] == "received SIGTERM"
    assert saved_step(tmp_path) == 2
    assert_ends_as(finished(reinforce), reinforce, tmp_path)


def test_runs_side_by_side_leave_signals_as_they_were():
    heard = []
    signal.signal(signal.SIGTERM, lambda *_: heard.append("usual"))
    first, second = (signals.deferred(lambda _, n=n: heard.append(n)) for n in (1, 2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        terminate()
    terminate()
    assert heard == [2, "usual"]
