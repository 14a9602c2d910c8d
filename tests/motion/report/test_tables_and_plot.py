"""The files for other programs, the printed figures, and the plot."""

import csv
import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from trax_ring.motion import report
from trax_ring.motion.report import curves, tables

NAMES = ["thigh", "shank"]


def test_csv_holds_the_motion_in_degrees(tmp_path, knee, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK", 128)
    motion = knee()
    report.write_csv(tmp_path / "knee.csv", motion, NAMES)
    table = pd.read_csv(tmp_path / "knee.csv")
    np.testing.assert_allclose(table.time_s, np.arange(300) / 50)
    np.testing.assert_allclose(
        table.shank_angle_deg, np.degrees(motion.joint_angles[:, 1]), atol=1e-3
    )
    assert set(table.shank_uncertainty_deg) == set(table.thigh_tilt_uncertainty_deg) == {2}
    thigh, shank, relative = (
        Rotation.from_quat(table[[f"{name}_q{c}" for c in "xyzw"]].to_numpy(copy=True))
        for name in ("thigh", "shank", "shank_relative")
    )
    assert (thigh * relative).approx_equal(shank, atol=1e-6).all()
    np.testing.assert_allclose(
        shank.as_quat(scalar_first=True), motion.quaternions[:, 1], atol=1e-6
    )


@given(name=st.text(alphabet='=+-@\t\r\n,;" aß膝', max_size=6))
def test_names_stay_one_cell_of_text(tmp_path_factory, knee, name):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    report.write_csv(path, knee(3), [name, name])
    header, *rows = csv.reader(path.read_text("utf-8").splitlines())
    assert len(rows) == 3
    assert len(set(header)) == len(rows[0])
    assert not any(cell[0] in "=+-@\t\r" or ";" in cell for cell in header)


@given(names=st.permutations(["k", "k_relative", "k_tilt", "K", "time", "k_2"]))
@example(names=["k_relative", "k"])
@example(names=["k", "k_tilt"])
def test_no_names_cost_a_column(tmp_path_factory, knee, names):
    path = tmp_path_factory.getbasetemp() / "columns.csv"
    report.write_csv(path, knee(3), NAMES)
    expected = pd.read_csv(path).to_numpy()
    report.write_csv(path, knee(3), names[:2])
    np.testing.assert_array_equal(pd.read_csv(path).to_numpy(), expected)
    report.write_sto(path, knee(3), names[:2])
    assert len(set(path.read_text().splitlines()[5].lower().split("\t"))) == 3


def test_sto_is_laid_out_as_opensim_reads_it(tmp_path, knee):
    motion = knee()
    report.write_sto(tmp_path / "knee.sto", motion, ["femur_r_imu", "tibia r imu"])
    header, table = (tmp_path / "knee.sto").read_text().split("endheader\n")
    assert header.splitlines()[:3] == ["DataRate=50.000000", "DataType=Quaternion", "version=3"]
    labels, *rows = (line.split("\t") for line in table.splitlines())
    assert labels == ["time", "femur_r_imu", "tibia_r_imu"]
    quaternions = np.array([[cell.split(",") for cell in row[1:]] for row in rows], float)
    np.testing.assert_allclose(quaternions, motion.quaternions, atol=1e-8)


def test_the_error_ignores_heading_and_invalid_truth(knee):
    motion = knee()
    heading, extra = Rotation.from_euler("z", 2), Rotation.from_euler("y", 5, degrees=True)
    thigh, shank = (
        heading * Rotation.from_quat(motion.quaternions[:, i], scalar_first=True) for i in (0, 1)
    )
    truth = np.stack([r.as_quat(scalar_first=True) for r in (thigh, shank * extra)], axis=1)
    truth[10:20, 0] = np.nan
    [line] = report.describe(motion, NAMES, truth=truth)
    bend = np.degrees(np.ptp(motion.joint_angles[:, 1]))
    assert line.startswith(f"thigh → shank: hinge about (0.00, 1.00, 0.00); range {bend:.1f}°")
    assert line.endswith("mean uncertainty 2.0°, mean error 5.0°")
    [panel] = curves.panels(motion, None, truth)
    expected = np.where(np.isnan(truth[:, 0, 0]), np.nan, 5)
    np.testing.assert_allclose(panel.true_angle - panel.angle, expected, atol=1e-6)


def test_lone_bodies_show_their_tilt(knee):
    motion = dataclasses.replace(knee(), parents=(-1, -1))
    tilt = np.arccos(
        Rotation.from_quat(motion.quaternions[:, 0], scalar_first=True)
        .as_matrix()[:, 2, 2]
        .clip(max=1)
    )
    np.testing.assert_allclose(
        curves.panels(motion, None, None)[0].angle, np.degrees(tilt), atol=1e-5
    )


@given(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=60), st.integers(1, 9))
def test_thinning_keeps_the_peaks(values, stride):
    curve = np.array(values)
    thinned = curves.extremes(curve, stride)
    assert len(thinned) == len(curve[::stride])
    whole = curve[: len(curve) // (2 * stride) * 2 * stride]
    assert thinned.max() >= whole.max(initial=-np.inf)
    assert thinned.min() <= whole.min(initial=np.inf)
    assert stride > 1 or (thinned == curve).all()


def test_the_plot_is_drawn_whatever_the_names(tmp_path, knee):
    motion = dataclasses.replace(knee(), is_hinge=np.zeros(2, bool))
    report.plot_angles(tmp_path / "a.png", motion, [r"$\nope{$", "膝"], truth=motion.quaternions)
    with Image.open(tmp_path / "a.png") as image:
        red, _, blue = np.asarray(image.convert("RGB"), int).T
    assert (blue > red + 100).any(axis=1).mean() > 0.7  # the blue curve crosses the image


def test_wrong_names_or_truth_leave_no_file(tmp_path, knee):
    with pytest.raises(ValueError, match="each of the 2 bodies"):
        report.write_csv(tmp_path / "a.csv", knee(), ["one"])
    with pytest.raises(ValueError, match="truth has shape"):
        report.write_report(tmp_path / "a.html", knee(), truth=np.ones((3, 2, 4)))
    assert not list(tmp_path.iterdir())
