"""Declarations of what a format leaves unsaid: ours in vendors.toml, and users' in their files."""

import dataclasses
import datetime
import functools
import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from trax_ring.motion.formats import labels, units
from trax_ring.storage.text_files import WESTERN, encoding_of, open_text
from trax_ring.storage.times import zone_named

_RATE_LABEL = (
    r"(?:\b(?:sampl(?:e|ing)|update|output|data)[ _]?(?:rate|freq(?:uency)?)"
    r"|\bfs|^\W*(?:rate|frequency))"
)
_OF_OTHER_THINGS = (
    "filter|cut|band|pass|lpf|hpf|notch|mains|line|mag|baro|press|temp|gps|gnss|emg|ecg|video|"
    "camera|vibrat|stimul|excit|step|stride|cadence|metronome|resonan|clock"
)
_ANY_LABEL = rf"^(?!.*\b(?:{_OF_OTHER_THINGS}))[^\d\n]*?"
_NUMBER = r"(\d+(?:[.,]\d+)?)"
_IN_HERTZ = (rf"[^\w\n]{{0,9}}{_NUMBER} ?hz", rf"[\W_]{{1,3}}hz[^\w\n]{{1,9}}{_NUMBER}")
# The first of these labels that any line has gives the rate.
_RATE_LABELS = (
    _RATE_LABEL,
    rf"{_ANY_LABEL}(?:rate|fr[eé][qck]u|freq|sampl|record|acqui|odr)[^\d\n]{{0,30}}?",
    rf"{_ANY_LABEL}[:=]",
    r"^(?=\W*[\d.,]+ ?hz\W*$)",
)
_PERIOD = rf"\bsampl(?:e|ing)[ _]?(?:period|interval|time)[^\w\n]{{1,9}}{_NUMBER} ?([mµu]?s)\b"
_START = r"start ?time\W{1,9}(\d{4})-(\d\d)-(\d\d)[_ T](\d\d):(\d\d):(\d\d)[_.](\d{3}) ?(\S*)"
_KINDS: dict[str, tuple[type, ...]] = {
    "recognise": (str, list),
    "header": (list,),
    "rename": (dict,),
    "units": (dict,),
    "axes": (dict,),
    "reversed_in": (str,),
    "rate": (int, float),
    "first_count": (int,),
}


@dataclasses.dataclass(frozen=True)
class Vendor:
    """One program's exports.

    Attributes:
      name: As the user knows it.
      recognise: Patterns that are all found in a file's name, its lines down to the header, or a
        metadata file beside it. With none, every file is of this format.
      header: The labels of a file that has no header.
      rename: Labels and file names, each with one that the reader knows, or "" to pass it over.
      units: Of "acc", "gyr", "mag" and "time", where the labels state none that is known.
      axes: For "acc", "gyr" and "mag", the columns that are the sensor's x, y and z: "y,-x,z".
      reversed_in: The unit in which acceleration is -1 g upwards at rest, if in others it is not.
      rate: In Hz, where the files give none.
      first_count: What the packet counter reads when a recording starts, if it restarts then.
    """

    name: str = ""
    recognise: Sequence[str] = ()
    header: Sequence[str] = ()
    rename: Mapping[str, str] = dataclasses.field(default_factory=dict)
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)
    axes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    reversed_in: str = ""
    rate: float | None = None
    first_count: int | None = None

    def __post_init__(self) -> None:
        if unknown := {*self.units.keys() - {"time"}, *self.axes} - labels.INSTRUMENTS.keys():
            raise ValueError(f"{min(unknown)!r} is none of acc, gyr and mag, nor time in units.")
        for quantity, unit in self.units.items():
            if units.factor(quantity, unit) is None:
                raise ValueError(
                    f"The {labels.INSTRUMENTS.get(quantity, 'clock')}'s unit is one such as "
                    f"{EXAMPLE_UNITS[quantity]}, not {unit!r}."
                )
        if self.reversed_in and not units.factor("acc", self.reversed_in):
            raise ValueError(f"reversed_in is a unit such as g, not {self.reversed_in!r}.")
        for axes in self.axes.values():
            units.axes_matrix(axes)
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise ValueError(f"The rate must be a positive number of Hz, not {self.rate}.")

    def renamed(self, label: str) -> str:
        """The label as declared. A unit in brackets stays, unless the declaration names it."""
        for old, new in self.rename.items():
            if old.strip().casefold() == label.strip().casefold():
                return new
            if old.strip().casefold() == labels.bare(label):
                return new and new + label.strip()[len(old.strip()) :]
        return label


EXAMPLE_UNITS = {
    "acc": "m/s^2, g or '1/16384 g'",
    "gyr": "rad/s, deg/s or '0.061 deg/s'",
    "mag": "uT or gauss",
    "time": "s, ms or '1/32768 s'",
}


def declared_in(path: Path) -> tuple[Vendor, ...]:
    """The declarations in a TOML file, which has a table for each format."""
    try:
        with open_text(path, encoding_of(path, among=WESTERN)) as file:
            entries = tomllib.loads(file.read(2**20))
        if not entries or not all(isinstance(entry, dict) for entry in entries.values()):
            raise ValueError('A declaration begins with its name in brackets: ["My logger"].')
        return tuple(_vendor(name, entry) for name, entry in entries.items())
    except (ValueError, re.error) as error:
        raise ValueError(f"{path} is no declaration of a format. {error}") from None


@functools.cache
def built_in() -> tuple[Vendor, ...]:
    """The formats that are known without a declaration from the user."""
    return declared_in(Path(__file__).with_suffix(".toml"))


def recognised(vendors: Sequence[Vendor], text: str) -> Vendor:
    """The first of the vendors whose patterns are all in the text; a blank one if there is none."""
    fitting = (v for v in vendors if all(_search(pattern, text) for pattern in v.recognise))
    return next(fitting, Vendor())


def template(header: Sequence[str], n_columns: int) -> str:
    """A declaration for the user to fill in, for a file with this header or with none."""
    if header:
        unknown = [
            label
            for label in dict.fromkeys(header)
            if label and not ((c := labels.parse_label(label)) and (c.quantity or c.role != "axis"))
        ]
        quoted = (json.dumps(label[:80], ensure_ascii=False) for label in unknown[:30])
        columns = ['["My logger".rename]', *(f'{label} = ""' for label in dict.fromkeys(quoted))]
    else:
        columns = [f"header = {json.dumps([''] * min(n_columns, 100))}"]
    return "\n".join(
        [
            "Save the lines below as format.toml, fill them in, and give --format format.toml "
            "(format= in Python).\n",
            '["My logger"]',
            '# units = { acc = "m/s^2", gyr = "deg/s", time = "ms" }',
            "# rate = 100",
            "# Between the empty quotes, say which columns hold time, acc_x, acc_y, acc_z, gyr_x,",
            "# gyr_y and gyr_z. Several sensors have names in front, as in thigh_acc_x.",
            *columns,
        ]
    )


def stated_rate(preamble: str) -> float | None:
    """The rate in Hz that the lines above the header state, unless they state several."""
    flags = re.IGNORECASE | re.MULTILINE
    for label in _RATE_LABELS:
        if found := [n for form in _IN_HERTZ for n in re.findall(label + form, preamble, flags)]:
            rates = {float(rate.replace(",", ".")) for rate in found}
            return rates.pop() or None if len(rates) == 1 else None
    period = _search(_PERIOD, preamble)
    seconds = period and units.factor("time", f"{period[1].replace(',', '.')} {period[2]}")
    return 1 / seconds if seconds else None


def stated_start(preamble: str) -> tuple[float, pd.Timestamp] | None:
    """When the lines above the header say recording began: in seconds, and since what moment."""
    match = _search(_START, preamble)
    if not match:
        return None
    *fields, zone = match.groups()
    try:
        start = datetime.datetime.fromisoformat("{}-{}-{}T{}:{}:{}.{}Z".format(*fields))
    except ValueError:  # a device whose date was never set writes zeros
        return None
    return start.timestamp(), pd.Timestamp("1970-01-01", tz=zone_named(zone))


def _vendor(name: str, entry: dict[str, Any]) -> Vendor:
    for key, value in entry.items():
        if key not in _KINDS:
            raise ValueError(f"{key!r} is none of the keys {', '.join(_KINDS)}.")
        parts = list(value.values()) if isinstance(value, dict) else value
        has_only_text = not isinstance(parts, list) or all(isinstance(x, str) for x in parts)
        if not (isinstance(value, _KINDS[key]) and has_only_text):
            raise ValueError(f"{key} cannot be {value!r}.")
    patterns = entry.pop("recognise", [])
    patterns = [patterns] if isinstance(patterns, str) else patterns
    return Vendor(name, [re.compile(pattern).pattern for pattern in patterns], **entry)


def _search(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE)
