"""Each vendor's layout, and the ways in which people save and label a table."""

import re

import numpy as np
import pytest

from tests.motion.formats import exports
from tests.motion.formats.exports import LABELLED, assert_holds, mentions, rows, samples, write
from trax_ring.motion.formats import archive, read_recording

FRAMES = np.arange(40)
T = FRAMES / 100
CLEAN = {
    "dot": exports.dot(FRAMES),
    "xsens": exports.xsens(FRAMES, separator=","),
    "xio": exports.xio(T),
    "plain": exports.plain(T),
}


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


VARIANTS = {
    "clean": str,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": each_line(
        lambda line: ",".join(f'"{cell.replace(".", ",")}"' for cell in line.split(","))
    ),
    "decimal commas but for the time": each_line(
        lambda line: re.sub(
            r"(?<=;)[^;]*", lambda m: m[0].replace(".", ","), line.replace(",", ";")
        )
    ),
    "upper case": str.upper,
    "lower case": str.lower,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "titles": lambda text: "Gait study, axes X Y Z\nSubject,12,70,180\n\n" + text,
    "empty rows": each_line(lambda line: line + "\n\n,,,,,,\n  "),
    "trailing separator": each_line(lambda line: line + ","),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "minus signs": lambda text: text.replace(",-", ",−"),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("vendor", CLEAN)
def test_every_way_of_saving_reads_the_same(tmp_path, vendor, variant):
    recording = read_recording(write(tmp_path / "thigh.csv", VARIANTS[variant](CLEAN[vendor])))
    assert recording.rate == (60 if vendor == "dot" else 100)
    assert_holds(recording, FRAMES / recording.rate)
    assert recording.names == ("thigh",)
    assert not recording.warnings


@pytest.mark.parametrize("separator", "\t,; ")
def test_xsens_keeps_its_empty_fields(tmp_path, separator):
    assert_holds(
        read_recording(write(tmp_path / "a.txt", exports.xsens(FRAMES, 0, separator=separator))), T
    )


@pytest.mark.parametrize(
    "header",
    [
        "t,ax,ay,az,gx,gy,gz",
        "Device time,ax,ay,az,wx,wy,wz",
        "Timestamp,AccX,AccY,AccZ,GyroX,GyroY,GyroZ",
        "time_s,acc_x_m_s2,acc_y_m_s2,acc_z_m_s2,gyr_x_rad_s,gyr_y_rad_s,gyr_z_rad_s",
        "Time [s],X accel [m/s²],Y accel [m/s²],Z accel [m/s²],x_gyro,y_gyro,z_gyro",
        "# time,acc[x],acc[y],acc[z],angular_velocity.x,angular_velocity.y,angular_velocity.z",
        "time,acc_x,acc_y,acc_z,gyr_x,gyr_y,gyr_z\ns,m/s^2,m/s^2,m/s^2,rad/s,rad/s,rad/s",
        ",Accelerometer,,,Gyroscope,,\ntime,x,y,z,x,y,z",
    ],
)
def test_labels(tmp_path, header):
    path = write(tmp_path / "a.csv", f"{header}\n{rows(T, samples(T))}")
    assert_holds(read_recording(path, gyr_unit="rad/s"), T)


def test_columns_lined_up_with_spaces(tmp_path):
    text = f"time {exports.PLAIN.replace(',', '   ')}\n" + rows(T, samples(T), separator="  ")
    assert_holds(read_recording(write(tmp_path / "a.txt", text), gyr_unit="rad/s"), T)


@pytest.mark.parametrize(
    ("form", "sensors", "names"),
    [
        ("{s}_{q}_{a}", ["thigh", "shank"], ("thigh", "shank")),
        ("{q}_{s}_{a}", ["lower_body", "xiphoid"], ("lower_body", "xiphoid")),
        ("{q} {a} {s}", ["left arm", "大腿"], ("left_arm", "大腿")),
        ("{q}{s}_{a}", ["1", "2"], ("1", "2")),
        ("{q}_{a}", ["", ""], ("imu1", "imu2")),
    ],
)
def test_sensors_side_by_side(tmp_path, form, sensors, names):
    labels = [form.format(s=s, q=q, a=a) for s in sensors for q in ("acc", "gyr") for a in "xyz"]
    text = ",".join(["time", *labels]) + "\n" + rows(T, samples(T, 0), samples(T, 1))
    recording = read_recording(write(tmp_path / "both.csv", text), gyr_unit="rad/s")
    assert recording.names == names
    assert_holds(recording, T, bodies=(0, 1))


def test_names_above_repeated_labels_and_a_sensor_left_empty(tmp_path):
    header = ",thigh,,,,,,knee,,,,,,shank\n" + ",".join(["time", *[LABELLED] * 3]) + "\n"
    table = rows(T, samples(T, 0), np.full((len(T), 6), np.nan), samples(T, 1)).replace("nan", "")
    recording = read_recording(write(tmp_path / "a.csv", header + table))
    assert recording.names == ("thigh", "knee", "shank")
    assert np.isnan(recording.acc[:, 1]).all()
    assert_holds(recording.select(["thigh", "shank"]), T, bodies=(0, 1))


def test_free_acceleration_is_passed_over(tmp_path):
    text = f"time,FreeAcc_X,FreeAcc_Y,FreeAcc_Z,{LABELLED}\n" + rows(T, T, T, T, samples(T))
    assert_holds(read_recording(write(tmp_path / "a.csv", text)), T)


def test_phones_pair_their_files_by_folder(tmp_path):
    t = np.arange(100) / 100
    phones = [exports.phyphox(tmp_path / n, t - 0.004, t, i) for i, n in enumerate(["up", "down"])]
    write(phones[0] / "Linear Accelerometer.csv", "not read")
    files = [phone / f"{n}.csv" for n in ("Gyroscope", "Accelerometer") for phone in phones]
    for paths in (phones, files):
        recording = read_recording(paths, align="clock")
        assert recording.names == ("up", "down")
        assert_holds(recording, t[:-1], bodies=(0, 1), atol=2e-3)


def test_none_places_a_body_and_folders_tell_like_names_apart(tmp_path):
    first, last = (write(tmp_path / name / "imu.csv", CLEAN["plain"]) for name in "ab")
    recording = read_recording([first, None, last], align="rows")
    assert recording.names == ("a_imu", "body1", "b_imu")
    assert np.isnan(recording.gyr).all(axis=(0, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize(
    "damage", ["#DIV/0!,1,2,3,4,5,6", "0.2,1,2,oops,4,5,6", "0.2,1,2,3,4,5,6,7", '"0.2,1,2,3,4,5,6']
)
def test_a_damaged_row_is_named_and_bridged(tmp_path, monkeypatch, damage):
    monkeypatch.setattr("trax_ring.storage.delimited._BLOCK", 700)
    lines = CLEAN["plain"].splitlines()
    lines[21] = damage
    recording = read_recording(write(tmp_path / "a.csv", "\n".join(lines)))
    assert mentions(recording.warnings, "line 22")
    assert_holds(recording, T, atol=5e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (rows(T, samples(T)), "no header"),
        (f"time,{LABELLED}\n", "fewer than two rows"),
        (CLEAN["plain"].replace("gyr_y", "other"), "no gyroscope column for y"),
        (CLEAN["plain"].replace("gyr_", "mag_"), "no gyroscope columns"),
        (CLEAN["plain"].replace("acc_", "free acc_"), "with gravity"),
        (CLEAN["plain"].replace(".", ","), "more cells than"),
        (CLEAN["plain"].replace("rad/s", "LSB"), "unknown unit 'LSB'"),
        (f"time,{LABELLED}\n" + rows(T, np.full((len(T), 6), np.nan)), "empty columns"),
        (f"{LABELLED}\n" + rows(samples(T)), "--rate"),
        (exports.xsens(FRAMES, rate_line=""), "--rate"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=rf"a\.csv.*{re.escape(cause)}"):
        read_recording(write(tmp_path / "a.csv", text))


def test_wrong_lists_of_files(tmp_path):
    path = write(tmp_path / "a.csv", CLEAN["plain"])
    for paths, cause in [
        ([path, path], "twice"),
        ([None], "at least one"),
        (write(tmp_path / "a.xlsx", ""), "as CSV"),
        ([path, write(tmp_path / "a.npz", "")], "alone"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read_recording(paths)
    with pytest.raises(FileNotFoundError, match=r"b\.csv"):
        read_recording(tmp_path / "b.csv")


def test_size_limits(tmp_path, monkeypatch):
    path = write(tmp_path / "a.csv", CLEAN["plain"])
    with pytest.raises(ValueError, match="64,000,000 samples"):
        read_recording(write(tmp_path / "b.csv", exports.plain(T, stamps=T + 1e6 * (T > 0.2))))
    monkeypatch.setattr("trax_ring.motion.formats.table.MAX_BYTES", 100)
    with pytest.raises(ValueError, match="past the limit"):
        read_recording(path)
    np.savez_compressed(tmp_path / "c.npz", acc=np.zeros((10_000, 3)))
    monkeypatch.setattr(archive, "MAX_BYTES", 10 * (tmp_path / "c.npz").stat().st_size)
    with pytest.raises(ValueError, match=r"unpacked, holds .* past the limit"):
        read_recording(tmp_path / "c.npz")
