"""Clocks and signs that no label tells, stray files, and the true cause of each refusal."""

import zipfile

import numpy as np
import pytest

from tests.motion.formats import exports
from tests.motion.formats.exports import LABELLED, G, assert_holds, mentions, rows, samples, write
from trax_ring.motion.formats import read_recording, vendors
from trax_ring.motion.human import trials

T = np.arange(300) / 50
VALUES = samples(T)
ACC, GYR = np.hsplit(VALUES, 2)
TURNS = exports.orientation(T, 0)
UP = TURNS.inv().apply([0, 0, G])


@pytest.mark.parametrize(
    ("line", "rate"),
    [
        ("Acquisition frequency: 100 Hz", 100),
        ("# Recorded at 104Hz", 104),
        ("Abtastrate [Hz] 51,2", 51.2),
        ("IMU: 200 Hz\nLow-pass filter: 20 Hz", 200),
        ("Mag rate: 20 Hz\nODR 833 Hz", 833),
        ("Sampling interval: 10 ms", 100),
        ("128 Hz", 128),
        ("Cut-off frequency: 6 Hz", None),
        ("Hopping at 2 Hz", None),
        ("Accelerometer: 100 Hz\nGyroscope: 200 Hz", None),
    ],
)
def test_a_rate_is_known_by_its_unit(line, rate):
    assert vendors.stated_rate(f"{line}\nacc_x acc_y acc_z") == pytest.approx(rate)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (f"Acquisition frequency: 50 Hz\n{LABELLED}", [VALUES]),
        (f",{LABELLED}", [T, VALUES]),
        (f"Unnamed: 0,{LABELLED}", [T * 1e3, VALUES]),
        (f"Czas,{LABELLED}", [1.7e12 + T * 1e3, VALUES]),
        (f"{LABELLED},Laufdauer [ms]", [VALUES, T * 1e3]),
        (",".join(f"X [s],{label}" for label in LABELLED.split(",")),
         [column for axis in VALUES.T for column in (T, axis)]),
        ("#timestamp(ns),x,y,z(m/s^2),x,y,z(rad/s)", [T * 1e9, VALUES]),
        ("# timestamp [ns], gyro x, y, z [rad/s], accel x, y, z [m/s^2]", [T * 1e9, GYR, ACC]),
    ],
)  # fmt: skip
def test_a_clock_is_known_by_its_values_and_its_unit(tmp_path, header, columns):
    recording = read_recording(write(tmp_path / "a.csv", f"{header}\n{rows(*columns)}"))
    assert recording.rate == 50
    assert_holds(recording, T)


def test_a_clock_without_a_label_shows_lost_rows_beside_a_given_rate(tmp_path):
    text = f",{LABELLED}\n" + rows(np.delete(np.c_[T, VALUES], np.s_[100:150], axis=0))
    recording = read_recording(write(tmp_path / "a.csv", text), rate=50)
    np.testing.assert_allclose(recording.gaps(0), [[2, 3]])


def test_each_sensor_has_its_own_clock_under_one_label(tmp_path):
    own = (LABELLED.replace(" (", f" {name} (") for name in ("thigh", "shank"))
    header = ",".join(f"X [s],{labels}" for labels in own)
    text = rows(T, VALUES, T + 0.1, samples(T + 0.1, 1))
    recording = read_recording(write(tmp_path / "a.csv", f"{header}\n{text}"), align="clock")
    assert_holds(recording, T[5:], bodies=(0, 1))


def test_files_of_one_instrument_each_with_the_header_in_a_comment(tmp_path):
    write(tmp_path / "a.txt", "#timestamp(ns),x,y,z(m/s^2)\n" + rows(T * 1e9, ACC))
    write(tmp_path / "w.txt", "#timestamp(ns),x,y,z(rad/s)\n" + rows(T * 1e9, GYR))
    assert_holds(read_recording(tmp_path), T)


@pytest.mark.parametrize("first", [T * 50, T // 2, np.sin(T), T**3])
def test_other_first_columns_are_no_clocks(tmp_path, first):
    path = write(tmp_path / "a.csv", f",{LABELLED}\n" + rows(first, VALUES))
    with pytest.raises(ValueError, match="--rate"):
        read_recording(path)
    assert_holds(read_recording(path, rate=50), T)


def _sensor_logger(path, labels, *values):
    write(path, f"time,seconds_elapsed,{labels}\n" + rows((1.7e9 + T) * 1e9, T, *values))


@pytest.mark.parametrize("factor", [-1 / G, 1])
def test_sensor_logger_without_metadata_tells_its_sign_by_its_unit(tmp_path, factor):
    labels = ",".join(f"{a}{b}" for a in ("rotationRate", "gravity", "acceleration") for b in "XYZ")
    watch, phone = tmp_path / "WristMotion.csv", tmp_path / "phone"
    _sensor_logger(watch, labels, GYR, factor * UP, factor * (ACC - UP))
    assert_holds(read_recording(watch), T, atol=1e-4)
    _sensor_logger(phone / "AccelerometerUncalibrated.csv", "x,y,z", factor * ACC)
    _sensor_logger(phone / "Gyroscope.csv", "x,y,z", GYR)
    assert_holds(read_recording(phone), T, atol=1e-4)
    _sensor_logger(phone / "Accelerometer.csv", "x,y,z", np.sign(factor) * (ACC - UP))
    _sensor_logger(phone / "Gravity.csv", "x,y,z", np.sign(factor) * UP)
    assert_holds(read_recording(phone), T, atol=1e-4)


@pytest.mark.parametrize("turns", [TURNS, TURNS.inv()])
@pytest.mark.parametrize("labels", ["QuatW,QuatX,QuatY,QuatZ", "q0,q1,q2,q3"])
def test_acceleration_against_the_files_own_orientations_is_refused(tmp_path, labels, turns):
    def file(sign, title=""):
        text = rows(T, sign * ACC, GYR, turns.as_quat(scalar_first=True))
        return write(tmp_path / "a.csv", f"{title}time,{LABELLED},{labels}\n{text}")

    assert_holds(read_recording(file(1)), T)
    with pytest.raises(ValueError, match=r"-1 g upwards.*--acc-axes=-x,-y,-z"):
        read_recording(file(-1))
    assert_holds(read_recording(file(-1), acc_axes="-x,-y,-z"), T)
    np.testing.assert_allclose(read_recording(file(-1, "// NED\n")).acc[:, 0], -ACC, atol=1e-6)


@pytest.mark.parametrize("name", ["Gyroscope (1)", "Gyroscope rotation rate", "Gyroscope_old"])
def test_a_stray_gyroscope_in_a_folder_is_named(tmp_path, name):
    exports.phyphox(tmp_path, T, T)
    write(tmp_path / f"{name}.csv", "Time (s),X (rad/s),Y (rad/s),Z (rad/s)\n" + rows(T, -GYR))
    recording = read_recording(tmp_path)
    assert_holds(recording, T)
    assert mentions(recording.warnings, f"{name}.csv: passed over")


def _read_trials(path):
    return [trials.read_trial(trial.paths) for trial in trials.find_trials([path])]


NOISE = np.random.default_rng(0).bytes(5000)


@pytest.mark.parametrize("read", [read_recording, _read_trials])
@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("lumbar.cwa", NOISE, "OMGUI"),
        ("a.cwa", NOISE, "OMGUI"),
        ("a.bin", NOISE, "binary file|export them as CSV"),
        ("a.csv", NOISE, "binary file"),
        ("a.csv", bytes(range(128)) * 9, "binary file"),
        ("a.csv", "time,qw,qx,qy,qz\n" + rows(T, TURNS.as_quat()), "holds orientations"),
        ("a.csv", "time,Roll,Pitch,Yaw\n" + rows(T, GYR), "holds orientations"),
        ("Orientation.csv", "time,w,x,y,z\n" + rows(T, TURNS.as_quat()), "holds orientations"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_refusal_names_the_true_cause(tmp_path, read, name, contents, cause):
    (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(ValueError, match=cause):
            read(path)


def test_a_folder_of_archives_holds_several_recordings(tmp_path):
    (folder := tmp_path / "lumbar").mkdir()
    for name in "ab":
        np.savez(folder / name, acc=ACC, gyr=GYR, rate=50, names=["pelvis"])
    with pytest.raises(ValueError, match=r"whole recording; give one of them, such as .*a\.npz"):
        read_recording(folder)
    assert len(_read_trials(folder)) == 2
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        archive.write(folder / "a.npz", "a.npz")
    with pytest.raises(ValueError, match="whole recording; unpack it"):
        read_recording(tmp_path / "both.zip")
