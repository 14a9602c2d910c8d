"""`trax-ring track`. Most tests replace the estimator, which has its own, by a note of its call."""

import numpy as np
import pandas as pd
import pytest

from tests.motion.formats import exports
from trax_ring import cli
from trax_ring.motion import tracking

FRAMES = np.arange(120)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for body, name in enumerate(["femur.csv", "tibia.csv"]):
        exports.write(tmp_path / name, exports.dot(FRAMES[body:], body))
    return ["femur.csv", "tibia.csv"]


@pytest.fixture
def calls(monkeypatch):
    calls = []

    def track(acc, gyr, rate, parents, joint_axes, online, **options):
        calls.append(
            {"acc": acc, "parents": parents, "axes": joint_axes, "online": online} | options
        )
        length, n = acc.shape[:2]
        still, zeros = np.tile([1.0, 0, 0, 0], (length, n, 1)), np.zeros((length, n))
        return tracking.Motion(
            quaternions=still,
            relative=still,
            hinge_axes=np.tile([0.0, 1, 0], (n, 1)),
            is_hinge=np.ones(n, bool),
            joint_angles=zeros,
            uncertainty=zeros,
            lever_arms=np.full((n, 2, 3), np.nan),
            rate=rate,
            parents=parents or tuple(range(-1, n - 1)),
            findings=(tracking.Finding("unseen", (1,)),),
        )

    monkeypatch.setattr(tracking, "track", track)
    return calls


def test_it_writes_and_says_what_it_assumed(files, calls, tmp_path, capsys):
    assert cli.main(["track", *files, "-o", "out/knee.csv", "--report", "knee.html"]) == 0
    assert len(pd.read_csv("out/knee.csv").tibia_angle_deg) == len(FRAMES) - 1
    assert (tmp_path / "out/knee.png").read_bytes().startswith(b"\x89PNG")
    assert "deg/s, as declared for Movella DOT" in (tmp_path / "knee.html").read_text("utf-8")
    printed = capsys.readouterr()
    assert "deg/s, as declared for Movella DOT" in printed.out
    assert "femur → tibia: hinge" in printed.out
    assert "warning: Body 1 has no sensor" in printed.err


@pytest.mark.parametrize(
    "bodies", ["tibia.csv - femur.csv", "femur.csv tibia.csv --bodies Tibia,-,0"]
)
def test_flags_reach_the_estimator(files, calls, tmp_path, bodies):
    flags = (
        "--names a,b,c --parents=-1,0,0 --joint-axis b=-y --joint-axis 2=3,0,4 --zero-pose 0.5,1 "
        "--online --method ring --low-pass --checkpoint run --no-plot -o knee.STO"
    )
    assert cli.main(["track", *bodies.split(), *flags.split()]) == 0
    [call] = calls
    acc = call.pop("acc")
    np.testing.assert_allclose(acc[:, 0], exports.samples(FRAMES[1:] / 60, 1)[:, :3], atol=1e-6)
    assert np.isnan(acc[:, 1]).all()
    assert call.pop("axes").tolist() == [[0, 0, 0], [0, -1, 0], [0.6, 0, 0.8]]
    assert call == {
        "parents": (-1, 0, 0),
        "online": True,
        "mag": None,
        "method": "ring",
        "low_pass": True,
        "weights": "run",
        "zero_pose": (0.5, 1),
        "progress": True,
    }
    assert "time\ta\tb\tc\n" in (tmp_path / "knee.STO").read_text()
    assert not list(tmp_path.glob("*.png"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("femur.csv tibia.csv -o ./sub/../tibia.csv", "overwrite the input"),
        (". -o tibia.csv", "overwrite the input"),
        ("-o femur.csv tibia.csv", "exists already"),
        ("femur.csv -o knee.xlsx", ".csv or .sto"),
        ("femur.csv -o knee.csv --report tibia.csv", ".html"),
        ("femur.csv -o tibia.csv/knee.csv", "not a folder"),
        ("femur.csv nowhere.csv -o knee.csv", "no file nowhere.csv"),
        ("femur.csv tibia.csv --parents=-1,0,1 -o knee.csv", "has 2: femur, tibia"),
        ("femur.csv tibia.csv --names a,A -o knee.csv", "repeats"),
        ("femur.csv tibia.csv --joint-axis femur=x -o knee.csv", "is a root"),
        ("femur.csv tibia.csv --joint-axis 1=x --joint-axis tibia=y -o knee.csv", "twice"),
        ("femur.csv --zero-pose 1 -o knee.csv", "no joint"),
        ("both.npz --align rows -o knee.csv", "--align would be ignored"),
        ("femur.csv --start 5 -o knee.csv", "runs from 0 to 1.98 s"),
        ("femur.csv tibia.csv --start 1 --zero-pose 0.5 -o knee.csv", "between --start and --end"),
        ("femur.csv tibia.csv --delays 1,2 -o knee.csv", "after the first (tibia), not 2"),
        ("femur.csv tibia.csv --rate 0 -o knee.csv", "positive"),
    ],
)
def test_mistakes_stop_it_before_any_work(files, calls, tmp_path, capsys, arguments, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cli.main(["track", *arguments.split()]) != 0
    assert cause in capsys.readouterr().err
    assert not calls
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_start_and_end_keep_the_recordings_time(files, calls):
    flags = "--start 0.5 --end 1.5 --zero-pose 0.75 -o knee.csv --report knee.html"
    assert cli.main(["track", *files, *flags.split()]) == 0
    np.testing.assert_allclose(pd.read_csv("knee.csv").time_s, np.arange(30, 90) / 60, atol=1e-6)
    expected = exports.samples(FRAMES[31:91] / 60)[:, :3]
    np.testing.assert_allclose(calls[0]["acc"][:, 0], expected, atol=1e-6)
    assert calls[0]["zero_pose"] == 0.25


def test_inspect_says_what_it_understood(files, tmp_path, capsys):
    frames = np.delete(np.arange(30, 400), np.s_[120:180])
    exports.write(tmp_path / "femur.csv", exports.dot(np.arange(400)))
    exports.write(
        tmp_path / "tibia.csv", exports.dot(frames, 1, counts=frames, started="10:00:00_5")
    )
    assert cli.main(["inspect", *files, "--plot", "samples.svg"]) == 0
    printed = capsys.readouterr().out
    for fact in [
        "370 samples at 60 Hz, from 0 to 6.17 s",
        "gyroscope      Gyr_X, Gyr_Y, Gyr_Z of tibia.csv, in deg/s",
        "delay          +0.500 s, by time stamps",
        "gaps           2.00 to 3.00 s",
    ]:
        assert fact in printed
    assert "clipped" in (tmp_path / "samples.svg").read_text("utf-8")


def test_inspect_describes_what_is_refused_too(files, capsys):
    assert cli.main(["inspect", *files, "--gyr-unit", "rad/s"]) == 1
    printed = capsys.readouterr()
    assert "of femur.csv, in rad/s" in printed.out
    assert "give --gyr-unit deg/s" in printed.err.splitlines()[-1]


def test_a_real_knee_bends_through_about_115_degrees(shared, tmp_path):
    folder = shared / "data/vendor/movella_dot/knee_tracking1"
    files = [str(folder / name) for name in ("femur.csv", "tibia.csv")]
    assert cli.main(["track", *files, "-o", str(tmp_path / "knee.csv"), "--no-plot"]) == 0
    angle = pd.read_csv(tmp_path / "knee.csv").tibia_angle_deg
    assert 105 < np.ptp(angle) < 130
    assert angle.diff().abs().max() < 10
