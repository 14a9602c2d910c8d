"""Units and axes, as files and users spell them."""

import functools
import math
import re
import unicodedata

import numpy as np

GRAVITY = 9.80665
DEGREE = math.pi / 180


# Spelt in lower case without punctuation, so that "ms2" is m/s², m/s^2 and m·s⁻².
_SPELLINGS = {
    "acc": {
        "ms2 mss mps2 mpss msec2": 1.0,
        "cms2": 0.01,
        "mms2": 0.001,
        "fts2": 0.3048,
        "g gs gn": GRAVITY,
        "mg millig": GRAVITY / 1000,
    },
    "gyr": {
        "rads rads1 radsec radps radianss radianssec": 1.0,
        "mrads": 0.001,
        "degs degs1 degsec degps dps degrees degreess degreessec °s °s1 °sec os": DEGREE,
        "mdps mdegs": DEGREE / 1000,
        "rpm": 6 * DEGREE,
    },
    "mag": {
        "ut μt microtesla": 1.0,
        "nt": 0.001,
        "mt": 1000.0,
        "t tesla": 1e6,
        "g ga gauss": 100.0,
        "mg mgauss": 0.1,
    },
    "time": {
        "d days": 86400.0,
        "h hours": 3600.0,
        "min minutes": 60.0,
        "s sec secs second seconds": 1.0,
        "ms msec millis millisecond milliseconds": 1e-3,
        "us μs usec micros microsecond microseconds": 1e-6,
        "ns nsec nsecs nanos nanosec nanosecond nanoseconds": 1e-9,
    },
}
_FACTORS = {
    quantity: {unit: size for units, size in sizes.items() for unit in units.split()}
    for quantity, sizes in _SPELLINGS.items()
}
_NUMBER = r"\d+(?:\.\d*)?(?:e-?\d+)?"


@functools.lru_cache(1024)
def factor(quantity: str, unit: str) -> float | None:
    """The size in m/s², rad/s, µT or s of a unit such as `deg/s`, `0.1 ms` or `1/16384 g`.

    None if it is no known unit of the quantity.
    """
    text = unicodedata.normalize("NFKC", unit).casefold().strip()
    multiple = 1.0
    if match := re.match(rf"({_NUMBER})(?:/({_NUMBER}))?", text):
        multiple, text = float(match[1]) / (float(match[2] or 1) or math.inf), text[match.end() :]
    size = _FACTORS[quantity].get(re.sub(r"[^\w°]|_|(?<![a-z])per(?![a-z])", "", text))
    return size * multiple if size and 0 < multiple < math.inf else None


def quantity_of(unit: str) -> str:
    """What is measured in this unit: "acc", "gyr", "mag", "time", or "" if it is unknown."""
    return next((quantity for quantity in _FACTORS if factor(quantity, unit)), "")


def axes_matrix(axes: str) -> np.ndarray:
    """The matrix that takes a file's x, y and z to the sensor's, which `axes` lists: `y,-x,z`."""
    terms = re.findall(r"([+-]?)([xyz])", axes.lower())
    if sorted(axis for _, axis in terms) != list("xyz") or re.search(r"[^xyzXYZ,+\- ]", axes):
        raise ValueError(f"Axes name x, y and z once each, as in y,-x,z; {axes!r} does not.")
    return np.array([[int(f"{sign}1") * (axis == a) for a in "xyz"] for sign, axis in terms], float)
