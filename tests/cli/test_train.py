import signal
import sys
from pathlib import Path

import gin
import numpy as np
import pytest

from tests import processes, test_jobs
from trax_ring import cli
from trax_ring.supervised import checkpoints, configuration, trainer_lib

SHORT = ["--config", "train.steps=60", "--config", "train.n_devices=1"]


def test_a_shipped_config_is_found_by_name_learns_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = ["--config_file", "mlp_digits.gin", "--output_dir", "run", *SHORT]
    processes.run("-m", "trax_ring.trainer", *arguments)
    accuracies = checkpoints.read("run")["history"]["_values"]["eval"]["metrics/accuracy"]
    assert accuracies[-1][1] > 0.85
    assert cli.main(["train", *arguments]) == 0
    assert "Resuming from run/model.pkl.gz at step 60" in capsys.readouterr().out


def test_a_finished_run_says_so(tmp_path, capsys):
    arguments = ["train", "--config_file=mlp_digits.gin", f"--output_dir={tmp_path}", *SHORT]
    for is_finished in (False, True):
        assert cli.main([*arguments, "--config=train.steps=1"]) == 0
        assert ("Step 1 is reached already" in capsys.readouterr().out) == is_finished


def test_a_users_file_can_include_a_shipped_one_and_a_neighbour(tmp_path):
    (tmp_path / "narrow.gin").write_text("MLP.layer_widths = (10,)\n")
    text = "include 'mlp_digits.gin'\r\ninclude 'narrow.gin'\r\ntrain.steps = 1\r\n"
    (tmp_path / "mine.gin").write_bytes(text.encode("utf-8-sig"))
    arguments = ["--config_file", str(tmp_path / "mine.gin"), "--output_dir", str(tmp_path / "run")]
    assert cli.main(["train", *arguments]) == 0
    assert checkpoints.read(tmp_path / "run")["flat_weights"][0].shape == (64, 10)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--config", "train.stepz=3"], "stepz"),
        (["--config", "trian.steps=3"], "trian"),
        (["--config", "train.model=@MPL"], "MPL"),
        (["--config", "train.steps=("], "train.steps=("),
        (["--config", "train.steps='many'"], "steps must be a whole number"),
        (["--config", "train.inputs=%missing"], "missing"),
        (["--config", "train.update_rule=@TruncatedBackprop"], "'length'"),
        (["--config", "train.inputs=@batcher"], "batcher"),
        (["--config_file", "absent.gin"], "no config file absent.gin"),
        (["--process_id", "1"], "--coordinator"),
        (["--timeout", "5"], "--timeout needs --coordinator"),
        (["--config", "steps=3"], "has no %steps"),
        (["--config", "train.output_dir='other'"], "would be ignored"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(tmp_path, capsys, arguments, reason):
    usual = ["train", "--config_file", "mlp_digits", "--output_dir", str(tmp_path / "run")]
    assert cli.main([*usual, *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line
    assert not (tmp_path / "run").exists()


def test_a_run_that_blows_up_fails_and_keeps_finite_weights(tmp_path, capsys):
    arguments = ["--config_file", "mlp_digits", "--output_dir", str(tmp_path), *SHORT]
    blow_up = ["train", *arguments, "--config=train.lr_schedule=1e999", "--config=train.steps=99"]
    assert cli.main(blow_up) == 1
    message = capsys.readouterr().err
    assert "Training failed: the weights are not finite. No checkpoint was written." in message
    assert not list(tmp_path.glob("*.pkl.gz"))

    gin.clear_config()
    assert cli.main(["train", *arguments]) == 0
    assert cli.main(blow_up) == 1
    assert f"The last good checkpoint is {tmp_path / 'model.pkl.gz'}" in capsys.readouterr().err
    assert all(np.isfinite(array).all() for array in checkpoints.read(tmp_path)["flat_weights"])


def test_train_steps_sets_the_length_of_any_job_and_nothing_is_ignored():
    configuration.parse([], ["length = 3", "train.steps = %length"])
    assert configuration.run("out", job=lambda folder, epochs=40: (folder, epochs)) == ("out", 3)
    configuration.parse([], ["train.eval_steps = 1"])
    with pytest.raises(ValueError, match=r"train\.eval_steps would be ignored"):
        configuration.run("out", job=lambda folder, epochs=40: None)


MODULE = """
import gin
from trax_ring import layers as tl
from trax_ring.supervised import trainer_lib

@gin.configurable
def {name}(mode="train"):
    return tl.Serial(tl.Flatten(), tl.Dense(10))
"""


@pytest.mark.parametrize("place", ["configs", "configs/more", "."])
def test_a_module_is_found_beside_a_file_or_in_the_current_folder(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(filter(None, sys.path)))
    name = f"my_model_{len(place)}"
    Path("configs/more").mkdir(parents=True)
    Path(place, f"{name}.py").write_text(MODULE.format(name=name))
    own = f"import {name}\ntrain.model = @{name}\n"
    Path("configs/more/part.gin").write_text(own)
    text = "include 'more/part.gin'" if "more" in place else own
    Path("configs/mine.gin").write_text(f"include 'mlp_digits.gin'\n{text}")
    arguments = ["--config_file=configs/mine.gin", "--output_dir=run", "--config=train.steps=1"]
    assert cli.main(["train", *arguments]) == 0
    assert checkpoints.read("run")["flat_weights"][0].shape == (64, 10)


@pytest.mark.parametrize(
    "binding",
    ["SM3.momentum=0.1", "LayerNorm.epsilon=0.1", "other/Dense.use_bias=False", "MLP.mode='eval'"],
)
@pytest.mark.parametrize("is_in_file", [False, True])
def test_a_binding_that_no_call_takes_fails_the_command(binding, is_in_file, tmp_path, capsys):
    (tmp_path / "mine.gin").write_text(f"include 'mlp_digits.gin'\n{binding * is_in_file}")
    arguments = [f"--config_file={tmp_path}/mine.gin", f"--output_dir={tmp_path}/run"]
    more = [] if is_in_file else [f"--config={binding}"]
    assert cli.main(["train", *arguments, "--config=train.steps=0", *more]) == 1
    assert f"but {binding.partition('=')[0]} had no effect" in capsys.readouterr().err


def test_the_bindings_of_a_part_that_is_exchanged_may_stay(tmp_path):
    bindings = "train.steps=0", "train.lr_schedule_fn=@multifactor", "multifactor.constant=0.1"
    arguments = ["--config_file=mlp_digits", f"--output_dir={tmp_path}"]
    assert cli.main(["train", *arguments, *(f"--config={line}" for line in bindings)]) == 0


def test_a_stray_binding_is_announced_before_the_first_step(tmp_path, capsys):
    arguments = ["--config_file=mlp_digits", f"--output_dir={tmp_path}", "--config=train.steps=0"]
    assert cli.main(["train", *arguments, "--config=StopAfter.seconds=5"]) == 1
    assert "StopAfter.seconds has had no effect so far" in capsys.readouterr().out


@gin.configurable
def job_with_a_length(folder, n_epochs=1):
    assert trainer_lib.plan_keywords()["settings"].pad_batches and n_epochs == 3


@pytest.mark.parametrize(("more", "status"), [([], 0), (["job_with_a_length.n_epochs=2"], 1)])
def test_train_steps_replaces_a_files_length_and_trainers_bindings_count(more, status, tmp_path):
    text = "run.job = @job_with_a_length\njob_with_a_length.n_epochs = 9"
    (tmp_path / "job.gin").write_text(text)
    bindings = [f"--config={line}" for line in ("train.steps=3", "Trainer.pad_batches=True", *more)]
    arguments = [f"--config_file={tmp_path}/job.gin", f"--output_dir={tmp_path}/run", *bindings]
    assert cli.main(["train", *arguments]) == status


def test_a_file_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "mlp_digits.gin").write_text("include 'mlp_digits.gin'")
    with pytest.raises(ValueError, match="includes itself"):
        configuration.parse(tmp_path / "mlp_digits.gin")


@pytest.mark.parametrize(
    ("job", "name", "status"),
    [
        (test_jobs.train, "SIGTERM", 143),
        (test_jobs.train, "SIGINT", 130),
        *(pytest.param(job, "SIGINT", 130, marks=pytest.mark.slow) for job in test_jobs.JOBS[2:]),
    ],
)
def test_a_signal_saves_any_job_and_shows_in_the_exit_status(job, name, status, tmp_path):
    send = test_jobs.AtStep3(lambda: signal.raise_signal(signal.Signals[name]))
    gin.bind_parameter("run.job", lambda folder: job(folder, callbacks=[send], loggers=[]))
    assert cli.main(["train", f"--output_dir={tmp_path}"]) == status
    assert test_jobs.saved_step(tmp_path) == 3
