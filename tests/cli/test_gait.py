import re

import numpy as np
import pandas as pd
import pytest

from tests.motion.human import files
from tests.motion.human.files import read_mot
from trax_ring import cli
from trax_ring.motion import human

LEG = {"thigh_l": "LeftThigh", "shank_l": "LeftShank", "foot_l": "LeftFoot"}


@pytest.fixture(scope="module")
def clip():
    return human.walk(4)


@pytest.fixture(scope="module")
def visit(clip, tmp_path_factory):
    """A folder with two walks, standing, a damaged trial and notes, after the command has run."""
    folder, sensed = tmp_path_factory.mktemp("gait"), clip.sensed(list(LEG))
    for trial in ("walk1", "=walk<b>2", "broken"):
        files.write(folder / "in", sensed.acc, sensed.gyr, [f"{trial}_{n}" for n in LEG.values()])
    files.write(folder / "in", *sensed.static, [f"static_{name}" for name in LEG.values()])
    (folder / "in/broken_LeftFoot.csv").write_text("")
    (folder / "in/notes.txt").write_text("Wore trainers.\n")
    assert cli.main(["gait", str(folder / "in"), "-o", str(folder / "out")]) == 1
    return folder


def test_one_bad_trial_stops_no_other(visit):
    summary = pd.read_csv(visit / "out/summary.csv").set_index("trial")
    assert summary.status.to_dict() == {"'=walk<b>2": "ok", "broken": "failed", "walk1": "ok"}
    assert "broken_LeftFoot.csv" in summary.notes["broken"]
    doubtful = summary.doubtful["walk1"]  # Four strides only start and stop.
    assert "speed_m_s" in doubtful and "knee" not in doubtful
    assert summary.speed_m_s["walk1"] == pytest.approx(1.3 / 1.1, abs=0.04)
    assert not (visit / "out/broken").exists()


def test_the_tables_hold_the_true_angles_in_degrees(clip, visit):
    angles = pd.read_csv(visit / "out/walk1/angles.csv")
    mot = read_mot(visit / "out/walk1/angles.mot")
    assert list(mot) == ["time", "knee_angle_l", "ankle_angle_l", "subtalar_angle_l"]
    assert f"nRows={len(angles)}\n" in (visit / "out/walk1/angles.mot").read_text()
    for ours, theirs, limits in (
        ("knee_flexion_l", "knee_angle_l", (0, 120)),
        ("ankle_dorsiflexion_l", "ankle_angle_l", (-40, 30)),
    ):
        np.testing.assert_allclose(angles[f"{ours}_deg"], np.degrees(clip.angles[ours]), atol=3)
        np.testing.assert_allclose(mot[theirs], angles[f"{ours}_deg"].clip(*limits), atol=1e-3)
    assert len(pd.read_csv(visit / "out/walk1/strides.csv").turn_deg) == 4


def test_the_report_has_the_trial_s_name_and_notes(visit):
    page = (visit / "out/=walk<b>2/report.html").read_text(encoding="utf-8")
    assert "<h1>=walk&lt;b&gt;2</h1>" in page and "stands upright in static" in page


def test_a_mapping_and_a_calibration_are_used(clip, visit, tmp_path, capsys):
    sensed = clip.sensed(list(LEG))
    files.write(tmp_path / "run", sensed.acc[250:], sensed.gyr[250:], ["MT_A1", "MT_A12", "MT_A3"])
    command = ["gait", str(tmp_path / "run"), "-o", str(tmp_path / "out")]
    assert cli.main(command) == 1
    assert "--segments MT_A1=thigh_l" in capsys.readouterr().err
    command += ["--force", "--segments=a1=thigh_l,a12=shank_l,a3=foot_l"]
    assert cli.main([*command, f"--calibration={visit}/out/walk1/calibration.json"]) == 0
    knee = pd.read_csv(tmp_path / "out/run/angles.csv").knee_flexion_l_deg
    np.testing.assert_allclose(knee, np.degrees(clip.angles["knee_flexion_l"][250:]), atol=3)


def test_results_are_not_written_over(visit, capsys):
    assert cli.main(["gait", str(visit / "in"), "-o", str(visit / "out")]) == 1
    assert "--force" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("paths", "trials"),
    [
        ("a/thigh_l_D4.csv a/shank_l_E7.csv b/thigh_l_D4.csv", {"a": 2, "b": 1}),
        ("v/w1_foot_l.csv v/w1_foot_r.csv v/w2_foot_l.csv", {"w1": 2, "w2": 1}),
        ("v/w1_foot_l_acc.csv v/w1_foot_l_gyr.csv v/w2_foot_l_acc.csv", {"w1": 2, "w2": 1}),
        ("a/left foot/Gyroscope.csv a/right foot/Gyroscope.csv", {"a": 2}),
        ("p1/walk.npz p2/walk.zip p2/photo.jpg", {"p1/walk": 1, "p2/walk": 1}),
        (
            "v/head_turns.npz v/left_heel_raise.npz v/walk.csv",
            {"head_turns": 1, "left_heel_raise": 1, "walk": 1},
        ),
    ],
)
def test_files_are_grouped_into_trials(tmp_path, paths, trials):
    for name in re.findall(r"\S.*?\.\w+", paths):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert {trial.name: len(trial.paths) for trial in human.find_trials([tmp_path])} == trials


def on_the_back(folder, length, start=0.0):
    sensed = human.walk(10, length).sensed(["pelvis"])
    files.write(folder, sensed.acc, sensed.gyr, ["lumbar"], start)
    return str(folder)


def test_a_sensor_on_the_back_gives_gait_and_no_repetitions(tmp_path):
    options = ["--height", "175 cm", "-o", str(tmp_path / "out")]
    earlier = ["--baseline", on_the_back(tmp_path / "march", 1.0)]
    assert cli.main(["gait", on_the_back(tmp_path / "may", 1.3), *earlier, *options]) == 0
    row = pd.read_csv(tmp_path / "out/summary.csv").iloc[0]
    assert row.cadence_steps_min == pytest.approx(120 / 1.1, abs=1) and row.speed_m_s > 0.8
    assert row.repetitions == 0
    assert row.doubtful == "length_variability_l length_variability_r step_asymmetry"
    assert "march" in (tmp_path / "out/may/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "hour"),
    [
        ([], "2023-11-14 22:00:00+00:00"),
        (["--time-zone", "Asia/Tokyo"], "2023-11-15 07:00:00+09:00"),
        (["--start-time", "2026-05-04 09:30"], "2026-05-04 09:00:00"),
    ],
)
def test_steps_are_counted_by_clock_time(tmp_path, monkeypatch, options, hour):
    monkeypatch.setattr(human.days, "SHORTEST", 10)
    folder = on_the_back(tmp_path / "day", 1.3, start=1.7e9)
    assert cli.main(["gait", folder, "-o", str(tmp_path / "out"), *options]) == 0
    hours = pd.read_csv(tmp_path / "out/day/hours.csv")
    assert hours.start.tolist() == [hour] and hours.steps[0] == pytest.approx(21, abs=1)


def test_force_leaves_no_table_of_the_earlier_results(tmp_path):
    command = ["gait", on_the_back(tmp_path / "may", 1.3), "-o", str(tmp_path / "out")]
    assert cli.main(command) == 0 and (tmp_path / "out/may/bouts.csv").exists()
    assert cli.main([*command, "--end", "1.5", "--force"]) == 0
    assert not (tmp_path / "out/may/bouts.csv").exists()


@pytest.mark.parametrize("segments", ["lumbar", "Test5=lumbar,Test11=lumbar"])
def test_each_file_of_one_sensor_is_a_trial_and_a_failure_blocks_no_retry(tmp_path, segments):
    sensed, names = human.walk(3).sensed(["pelvis"]), ["Test11_a", "Test5_a", "Test5_b"]
    files.write(tmp_path / "in", sensed.acc[:, [0] * 3], sensed.gyr[:, [0] * 3], names)
    command = ["gait", str(tmp_path / "in"), "-o", str(tmp_path / "out")]
    assert cli.main(command) == 1
    assert cli.main([*command, "--segments", segments]) == 0
    assert pd.read_csv(tmp_path / "out/summary.csv").status.tolist() == ["ok"] * 3
