import re
import types

import numpy as np

from trax_ring import cli
from trax_ring.motion.networks import load_ring
from trax_ring.supervised import configuration


def test_the_demo_learns_tracks_and_writes_its_files(tmp_path, capsys):
    assert cli.main(["demo", "-o", str(tmp_path), "--steps", "5"]) == 0
    printed = capsys.readouterr().out
    first, last = map(float, re.findall(r"([\d.]+)° at step", printed))
    assert last < first - 3
    assert float(re.search(r"joint ([\d.]+)°", printed)[1]) < 3
    for name in ("angles.png", "report.html", "training/learning_curve.png"):
        assert (tmp_path / name).stat().st_size > 5000
    with np.load(tmp_path / "recording.npz") as recording:
        assert recording["quat"].shape == (3000, 2, 4)
    assert load_ring([-1, 0, 1], tmp_path / "training").takes_rate


def test_a_demo_that_is_stopped_in_training_goes_no_further(tmp_path, monkeypatch, capsys):
    stopped = types.SimpleNamespace(step=2, failed=False, interrupted=False, stop_reason="time")
    monkeypatch.setattr(configuration, "run", lambda _folder, force: stopped)
    assert cli.main(["demo", "-o", str(tmp_path)]) == 1
    assert "Training stopped: time" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_too_few_steps_are_refused(tmp_path, capsys):
    assert cli.main(["demo", "-o", str(tmp_path), "--steps", "0"]) == 1
    assert "at least 1" in capsys.readouterr().err
