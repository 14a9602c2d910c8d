import numpy as np
import pytest

from tests import processes
from trax_ring import cli
from trax_ring.supervised import checkpoints, configuration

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
    text = "include 'mlp_digits.gin'\r\ninclude 'narrow.gin'\r\ntrain.steps = 0\r\n"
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
    assert cli.main(["train", *arguments, "--config", "train.lr_schedule=1e999"]) == 1
    assert "Training failed: the weights are not finite" in capsys.readouterr().err
    assert all(np.isfinite(array).all() for array in checkpoints.read(tmp_path)["flat_weights"])


def test_train_steps_sets_the_length_of_any_job_and_nothing_is_ignored():
    configuration.parse([], ["length = 3", "train.steps = %length"])
    assert configuration.run("out", job=lambda folder, epochs=40: (folder, epochs)) == ("out", 3)
    configuration.parse([], ["train.eval_steps = 1"])
    with pytest.raises(ValueError, match=r"train\.eval_steps would be ignored"):
        configuration.run("out", job=lambda folder, epochs=40: None)
