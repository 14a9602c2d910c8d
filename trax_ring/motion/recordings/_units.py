"""Units: their spellings, and what physics says about them when a file is silent."""

import itertools
import math
import re
import unicodedata

import numpy as np
from scipy.spatial.transform import Rotation

GRAVITY = 9.80665
DEGREE = math.pi / 180
_WINDOW = 4  # seconds over which a gyroscope is integrated; its bias adds little in that time


def _table(spellings: dict[str, float]) -> dict[str, float]:
    return {unit: size for units, size in spellings.items() for unit in units.split()}


# Spelt in lower case without punctuation, so that "ms2" is m/s², m/s^2 and m·s⁻².
FACTORS = {
    "acc": _table({"ms2 mss mps2 msec2": 1.0, "g": GRAVITY, "mg": GRAVITY / 1000}),
    "gyr": _table(
        {
            "rads rads1 radsec radps radianss": 1.0,
            "degs degs1 degsec degps dps degrees degreess degreessec °s °sec": DEGREE,
            "mdps": DEGREE / 1000,
        }
    ),
    "time": _table(
        {
            "min": 60.0,
            "s sec secs seconds": 1.0,
            "ms msec millis milliseconds": 1e-3,
            "01ms": 1e-4,
            "us μs usec micros microseconds": 1e-6,
            "ns nanoseconds": 1e-9,
        }
    ),
}


def factor(quantity: str, unit: str) -> float | None:
    """The size of a unit in m/s², rad/s or s; None if it is no known unit of the quantity."""
    spelling = re.sub(r"[^\w°]|_", "", unicodedata.normalize("NFKC", unit).casefold())
    return FACTORS[quantity].get(spelling)


def quantity_of(unit: str) -> str:
    """The instrument, "acc" or "gyr", that measures in this unit; empty if neither does."""
    return next((quantity for quantity in ("acc", "gyr") if factor(quantity, unit)), "")


def evident_time_unit(step: float) -> str | None:
    """The only unit in which time stamps this far apart give a rate that IMUs record at."""
    if step == 1:  # milliseconds at 1 kHz, or just row numbers
        return None
    units = (
        unit for unit in ("s", "ms", "us", "ns") if 15 < 1 / (step * FACTORS["time"][unit]) < 5e3
    )
    return next(units, None)


def typical_magnitude(samples: np.ndarray) -> float:
    """The median length of [T, 3] vectors."""
    return float(np.nanmedian(np.linalg.norm(samples, axis=1)))


def evident_acc_unit(acc: np.ndarray) -> str | None:
    """The unit in which [T, 3] samples are about as large as gravity."""
    size = typical_magnitude(acc) / GRAVITY
    return "m/s^2" if 0.6 < size < 3 else "g" if 0.6 < size * GRAVITY < 3 else None


def evident_gyr_unit(acc: np.ndarray, gyr: np.ndarray, rate: float) -> str | None:
    """The only unit in which [T, 3] samples of a gyroscope agree with the accelerometer's.

    In a frame that the gyroscope holds still, acceleration averages to gravity. The candidates
    are 57 times apart, so the wrong one usually sets gravity wandering. None if the sensor moves
    too little to tell, or if neither fits.
    """
    acc_unit, second = evident_acc_unit(acc), round(rate)
    n_windows = len(acc) // max(_WINDOW * second, 1)
    if not (acc_unit and second and n_windows):
        # Only size can tell: no gyroscope reaches 70 rad/s, and few go beyond 2000 deg/s.
        return "deg/s" if 70 < np.nanpercentile(np.abs(gyr), 99) < 2000 else None
    starts = np.linspace(0, len(acc) - _WINDOW * second, min(2 * n_windows, 40)).astype(int)
    windows = np.arange(_WINDOW * second)[:, None] + starts
    windows = windows[:, np.isfinite(acc[windows] + gyr[windows]).all(axis=(0, 2))]
    if not windows.size:
        return None
    acc, gyr = acc[windows] / (1 if acc_unit == "g" else GRAVITY), gyr[windows]

    as_radians, as_degrees = (_wander(acc, gyr * size / rate) for size in (1, DEGREE))
    if as_radians > 0.4:
        return "deg/s" if as_degrees < min(0.25, as_radians / 3) else None
    # A swinging limb comes back within the second, so it need not wander in either unit.
    swings = acc.std(axis=0).mean() > 0.1 and np.cross(acc, gyr).std(axis=0).mean() > 0.3
    return "rad/s" if as_radians < 0.25 and (swings or as_degrees > 2 * as_radians + 0.02) else None


def _wander(acc: np.ndarray, turns: np.ndarray) -> float:
    """How far, in g, each second's mean of [t, windows, 3] accelerations strays from gravity.

    `turns` are the angular velocities in radians per sample.
    """
    steps = Rotation.from_rotvec((turns[1:] + turns[:-1]).reshape(-1, 3) / 2).as_matrix()
    level = np.broadcast_to(np.eye(3), (acc.shape[1], 3, 3))
    frames = itertools.accumulate(steps.reshape(-1, *level.shape), np.matmul, initial=level)
    held = np.einsum("twij,twj->twi", np.array(list(frames)), acc)
    means = held.reshape(_WINDOW, -1, *held.shape[1:]).mean(axis=1)
    up = means.sum(axis=0)
    up /= np.maximum(np.linalg.norm(up, axis=-1, keepdims=True), 1e-9)
    return float(np.sqrt(np.mean(np.sum((means - up) ** 2, axis=-1))))
