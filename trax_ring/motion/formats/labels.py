"""What a column holds, judged by its label: `Acc_X`, `thigh gyro z [deg/s]`, `Time (ms)`."""

import dataclasses
import functools
import re
import unicodedata

import pandas as pd

from trax_ring.motion.formats import units

INSTRUMENTS = {"acc": "accelerometer", "gyr": "gyroscope", "mag": "magnetometer"}

_QUANTITIES = {
    "dv": "vel ?inc|delta ?v(?:el(?:ocity)?)?|(?<![a-z])dv",
    "dq": "ori ?inc(?: ?q)?|delta ?q|(?<![a-z])dq",
    "acc": "accelerometer(?: ?acceleration)?|accelerations?|accel|acc[el]?|g ?force|(?<![a-z])gf",
    "gyr": "(?:gyroscope|gyros?|gyr)(?: ?(?:rotation|rate))?|angular ?(?:velocity|rate|speed)"
    "|ang ?(?:vel|rate)|rot(?:ation)? ?rate|rate ?of ?turn|omega|(?<![a-z])as(?= ?[xyz]\\b)",
    "mag": "magnetometer|magnetic(?: ?field)?|magneto|magnet|magn?|compass",
    "gravity": "gravity|grav",
}
_LETTERS = {"a": "acc", "w": "gyr", "ω": "gyr", "g": "gyr", "m": "mag", "h": "mag", "b": "mag"}
# Where a sensor has several channels of one quantity, the one of lowest rank is tried first.
_QUALIFIERS = {
    "total|calibrated|calib|cal|corrected|including ?gravity|with ?g(?:ravity)?": -1,
    "ln|low ?noise": -1,
    "wr|wide ?range|axis|(?<![a-z])motion|values?|out|filtered|^field(?= )|rs s": 0,
    "uncalibrated|uncal|raw|high ?g": 2,
    "user": 2,  # which Apple and others use with opposite signs
    "linear|lin|without ?g(?:ravity)?": 4,
}
WITHOUT_GRAVITY = 3
"""From this rank up, the label says that gravity was taken out. In ROS, `linear` does not."""

_DERIVED = re.compile(
    "free|angular|ang|bias|drift|offset|earth|global|glb|world|covariance|cov|variance|std|mean"
    "|accuracy|error|abs|norm|magnitude|range|scale|rate|freq|frequency|delta|dt|jerk",
    re.IGNORECASE,
)
_TIME = (
    "(?:sample ?)?time ?(?:stamps?|fine|series|ticks?)|date ?time|time|stamp|epoch?|elapsed"
    "|(?<![a-z])(?:date|clock|ticks?|unix|utc|zeit|temps|tiempo|tempo)"
)
_COUNTER = re.compile(
    r"(?:^|(?<=[ \d])|logging)(?:(?:packet|sample|frame) ?(?:counter|count|number|num|no|index|id)?"
    r"|counter|seq|sequence(?: ?number)?)(?![a-z])",
    re.IGNORECASE,
)
_SENSOR = "sensor|device|imu|node|module|body|segment|mac|address|placement|location"
_KEY = re.compile(
    rf"(?:{_SENSOR}) ?(?:id|name|tag|type|number|no|index|position|{_SENSOR})?"
    "|(?P<vague>id|name|type)",
    re.IGNORECASE,
)
_WORD_END = r"(?=[xyz]?(?![a-z])|(?-i:(?<=[a-z])[A-Z])|raw|uncal|cal|in[cg]|with|since)"
_WORD_START = r"(?:\b|(?<=\d)|(?-i:(?<=[a-z])(?=[A-Z])))"
_LETTER = rf"{_WORD_START}[{''.join(_LETTERS)}](?=\d*[xyz]?\d*\b)"
_QUATERNION = rf"{_WORD_START}(?:quaternion|quat|orientation|q) ?q? ?([wxyz0-3])(?: r)?$"
_AXES = (
    r"(?<![^\W\d])[xyz](?![^\W\d])",
    r"(?-i:(?<=[a-z])[XYZ](?![a-z]))",
    r"(?<!\w)[0-3]\s*$",
)
_BRACKET = re.compile(r"[(\[]((?:[^()\[\]]|\([^()]*\))*)[)\]]")
_UNKNOWN_UNIT = re.compile(
    r".*/.*|lsb|no.?units?|counts?|adc|bits?|m?v|deg|rad|°c?|m?m|a\.?u\.?|.*flux", re.I
)
_LONGEST_LABEL = 160


@dataclasses.dataclass(frozen=True)
class Column:
    """A column that the reader has a use for.

    Attributes:
      label: As written in the file.
      role: "axis" for one of an instrument, "time", "counter", "key" for a column that says
        which sensor a row is of, or "quaternion" for a part of the sensor's own orientation.
      quantity: "acc", "gyr", "mag", "gravity", or "dv" and "dq" for increments of velocity and
        orientation. Empty if the label does not say. Of a quaternion, which part it is.
      axis: "x", "y", "z" or a digit.
      words: The rest of the label, which tells the sensors of one file apart.
      unit: As written; empty if the label gives none.
      rank: Above zero for a channel that is raw or lacks gravity, below for a calibrated one.
        Above zero too for a key that may as well name a subject or an activity, and for a time
        whose label does not say that it is one.
      epoch: For a column of dates, the moment from which its seconds count.
    """

    label: str
    role: str
    quantity: str = ""
    axis: str = ""
    words: tuple[str, ...] = ()
    unit: str = ""
    rank: int = 0
    epoch: pd.Timestamp | None = None

    @property
    def is_optional(self) -> bool:
        """Whether its row is sound whatever the cell holds."""
        return self.role == "quaternion" or (self.role == "time" and self.rank > 0)


@functools.lru_cache(4096)
def parse_label(label: str) -> Column | None:
    """The column that a label describes, or None if it is of no use for tracking."""
    label = label.strip()
    if len(label) > _LONGEST_LABEL or not any(map(str.isalpha, label)):
        return None
    text, unit = _split_off_unit(unicodedata.normalize("NFKC", label))
    if key := _KEY.fullmatch(text):
        return Column(label, "key", rank=int(bool(key["vague"])))
    if clock := _clock(label, text, unit):
        return clock
    if units.factor("time", unit) and "/" not in unit and not _take_quantity(text)[0]:
        return Column(label, "time", words=tuple(text.split()), unit=unit, rank=1)
    if axis := _axis(label, text, unit):
        return axis
    if part := _search(_QUATERNION, text):
        return Column(label, "quaternion", part[1].lower(), words=tuple(_without(part).split()))
    if (counter := _COUNTER.search(text)) and not any(map(_DERIVED.fullmatch, text.split())):
        return Column(label, "counter", words=tuple(_without(counter).split()))
    return None


def as_first(label: str) -> Column | None:
    """A first column that its label tells nothing of may be a clock, unless it has a unit."""
    if parse_label(label) or _BRACKET.search(label):
        return None
    return Column(label or "the first column", "time", rank=1)


def parse_name(name: str) -> tuple[str, int, tuple[str, ...]]:
    """The quantity, the rank and the other words in the name of a file, a sheet or a sensor."""
    name = re.sub(r"[\d.]+ ?hz", " ", unicodedata.normalize("NFKC", name), flags=re.IGNORECASE)
    quantity, rest = _take_quantity(_spaced(name))
    rank, words = _take_qualifiers(rest)
    return quantity, rank, words


def bare(label: str) -> str:
    """A label in lower case and without what it has in brackets."""
    return " ".join(_BRACKET.sub(" ", label).casefold().split())


def _clock(label: str, text: str, unit: str) -> Column | None:
    found = _search(f"(?:{_TIME}){_WORD_END}", text)
    if not found and not _search(_AXES[0], text):
        found = _search(r"\b(?:t|ts)\b", text)
    quantity, rest = _take_quantity(_without(found) if found else text)
    words = rest.split()
    spelt = next((word for word in words if word[1:] and units.factor("time", word)), "")
    if not (found or (spelt and (len(words) == 1 or "since" in text.casefold()))):
        return None
    if (unit and not units.factor("time", unit)) or any(map(_DERIVED.fullmatch, words)):
        return None
    others = tuple(word for word in words if word != spelt)
    return Column(label, "time", quantity, words=others, unit=unit or spelt)


def _axis(label: str, text: str, unit: str) -> Column | None:
    quantity, rest = _take_quantity(text)
    patterns = _AXES if quantity else _AXES[:2]
    by_unit, rank = units.quantity_of(unit), 0
    if not quantity and (letter := _search(_LETTER, rest)):
        quantity, rest = _LETTERS[letter[0].lower()], _without(letter)
        if letter[0] in "gG":  # which stands for gravity too
            quantity, rank = ("gravity", 0) if by_unit == "acc" else (quantity, 1)
    found = next(filter(None, (_search(pattern, rest) for pattern in patterns)), None)
    if not found:
        return None
    qualified, words = _take_qualifiers(_without(found))
    if any(map(_DERIVED.fullmatch, words)):
        return None
    if not quantity and words:
        if by_unit not in INSTRUMENTS:
            return None
        quantity = by_unit
    if quantity in ("acc", "gyr") and unit and not units.factor(quantity, unit):
        rank += 2
    return Column(label, "axis", quantity, found[0].strip().lower(), words, unit, rank + qualified)


def _split_off_unit(label: str) -> tuple[str, str]:
    """The words and the unit of a label such as `gyr x [deg/s]`, `gyr_dps_x` or `time_ms`."""
    for bracket in reversed(list(_BRACKET.finditer(label))):
        if units.quantity_of(bracket[1]) or _UNKNOWN_UNIT.fullmatch(bracket[1].strip()):
            return _spaced(_without(bracket)), bracket[1].strip()
    words = _spaced(label).split()
    axis = [words.pop()] if words[2:] and words[-1] in "xyzXYZ012" else []
    for length in (4, 3, 2, 1):
        rest, unit = words[:-length], "/".join(words[-length:])
        quantity = _take_quantity(" ".join(rest))[0].replace("gravity", "acc")
        measured = "time" if _search(_TIME, " ".join(rest)) else quantity
        fits = measured in (*INSTRUMENTS, "time") and bool(units.factor(measured, unit))
        if not quantity and not axis:
            fits |= bool(units.quantity_of(unit))
        # A single letter is more often a side or a sensor than a unit.
        if rest and fits and not unit[0].isdigit() and (unit[1:] or unit in "gGs"):
            return " ".join([word for word in rest if word.lower() != "in"] + axis), unit
    return " ".join(words + axis), ""


def _take_quantity(text: str) -> tuple[str, str]:
    for quantity, pattern in _QUANTITIES.items():
        if found := _search(f"(?:{pattern}){_WORD_END}", text):
            return quantity, _without(found)
    return "", text


def _take_qualifiers(text: str) -> tuple[int, tuple[str, ...]]:
    rank, others = 0, "|".join(_QUALIFIERS)
    for pattern, change in _QUALIFIERS.items():
        if found := _search(rf"{_WORD_START}(?:{pattern})(?=(?:{others})*\b)", text):
            rank, text = rank + change, _without(found)
    return rank, tuple(text.split())


def _spaced(text: str) -> str:
    return " ".join(re.findall(r"(?:[^\W_]|°)+", text))


def _search(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE)


def _without(match: re.Match[str]) -> str:
    return f"{match.string[: match.start()]} {match.string[match.end() :]}"
