"""Simulated sensors' files, one for each, and motion capture."""

import io

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

HEADER = (
    "time (s),acc_x (m/s^2),acc_y (m/s^2),acc_z (m/s^2),gyr_x (rad/s),gyr_y (rad/s),gyr_z (rad/s)"
)
HIP, KNEE = np.linspace(0, 50, 60), np.linspace(10, 80, 60)
NAMES = {
    "cmu": ("{Side}UpLeg", "{Side}Leg", "{Side}Foot"),
    "classic": ("{Side}Hip", "{Side}Knee", "{Side}Ankle"),
    "prefixed": ("mixamorig:{Side}UpLeg", "mixamorig:{Side}Leg", "mixamorig:{Side}Foot"),
}


def write(folder, acc, gyr, names, start=0.0):
    folder.mkdir(parents=True, exist_ok=True)
    for i, name in enumerate(names):
        table = np.column_stack([start + np.arange(len(acc)) / 100, acc[:, i], gyr[:, i]])
        np.savetxt(folder / f"{name}.csv", table, "%.5f", ",", header=HEADER, comments="")


def read_mot(path):
    return pd.read_csv(io.StringIO(path.read_text().partition("endheader\n")[2]), sep="\t")


def bvh(names="cmu", axes="zxy", unit=1.0, order="ZXY"):
    """A person who rises and bends the left leg. `axes` are the file's forward, left and up."""
    forward, left, up = (np.eye(3)[:, "xyz".index(axis)] for axis in axes)
    channels = " ".join(f"{axis}rotation" for axis in order)

    def offset(vector):
        return "OFFSET " + " ".join(map(str, unit * vector))

    def leg(side, sign):
        text = f"End Site\n{{\n{offset(0.15 * forward)}\n}}\n"
        bones = 0.1 * sign * left, -0.44 * up, -0.4 * up
        for name, bone in reversed(list(zip(NAMES[names], bones, strict=True))):
            head = f"JOINT {name.format(Side=side)}\n{{\n\t{offset(bone)}\n"
            text = f"{head}\tCHANNELS 3 {channels}\n{text}}}\n"
        return text

    hip, knee = (
        Rotation.from_rotvec(np.outer(angle, left), degrees=True).as_euler(order, degrees=True)
        for angle in (-HIP, KNEE)
    )
    place = unit * np.outer(np.linspace(0.9, 1.0, 60), up)
    rows = np.hstack([place, 0 * hip, hip, knee, np.zeros((60, 12))])
    return (
        f"HIERARCHY\nROOT Hips\n{{\nOFFSET 0 0 0\nCHANNELS 6 Xposition Yposition Zposition "
        f"{channels}\n{leg('Left', 1)}{leg('Right', -1)}}}\nMOTION\nFrames: 60\nFrame Time: 0.02\n"
    ) + "".join(" ".join(map(str, row)) + "\n" for row in rows)
