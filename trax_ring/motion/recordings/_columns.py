"""What a column holds, judged by its label: `Acc_X`, `thigh gyro z [deg/s]`, `Time (ms)`."""

import dataclasses
import re
import unicodedata

from trax_ring.motion.recordings import _units

INSTRUMENTS = {"acc": "accelerometer", "gyr": "gyroscope"}

_WORDS = {
    "acc": "accelerometer|accelerations?|accel|acce?",
    "gyr": "gyroscope|gyro|gyr|angular ?(?:velocity|rate|speed)|ang ?vel|rotation ?rate|omega",
    "time": "sample ?time ?fine|time ?stamps?|(?:elapsed ?)?time|seconds(?: ?elapsed)?|t",
    "counter": "(?:packet|sample|frame) ?(?:counter|count|number|index)?|counter",
}
_LETTERS = {"acc": "a", "gyr": "[gw]"}
_AXIS = "(?P<axis>[xyz])"
# Every unnamed group is a part of the sensor's name.
_FORMS = [
    (quantity, re.compile(form, re.IGNORECASE))
    for quantity, forms in [
        *(
            (
                quantity,
                [
                    rf"(.*?)(?:{_WORDS[quantity]})(\d* ?|\d* .*? ){_AXIS}(\d*| .*)",
                    rf"(|.* ){_AXIS} ?(?:{_WORDS[quantity]})(\d*| .*)",
                    rf"(|.*[ \d]){_LETTERS[quantity]}(\d* ?){_AXIS}(\d*| .*)",
                ],
            )
            for quantity in INSTRUMENTS
        ),
        *((clock, [rf"(|.*?[ \d])(?:{_WORDS[clock]})(\d*| .*)"]) for clock in ("time", "counter")),
        ("", [_AXIS]),
    ]
    for form in forms
]
# Channels that look like an accelerometer's or a gyroscope's but hold something else.
_DERIVED = {"free", "linear", "user", "angular", "bias", "uncalibrated", "earth", "global"}
_LONGEST_LABEL = 120


@dataclasses.dataclass(frozen=True)
class Column:
    """A column that the reader has a use for.

    Attributes:
      label: As written in the file.
      quantity: "acc", "gyr", "time" or "counter"; empty for a bare `X` that says no more.
      axis: "x", "y" or "z"; empty for a clock.
      sensor: The rest of the label, which tells sensors in one file apart.
      unit: As written; empty if the label gives none.
    """

    label: str
    quantity: str
    axis: str
    sensor: str
    unit: str


def parse_label(label: str) -> Column | None:
    """The column that a label describes, or None if it is of no use for tracking."""
    text = unicodedata.normalize("NFKC", label).strip()
    if len(text) > _LONGEST_LABEL or "\0" in text:
        return None
    unit = ""
    if bracket := re.search(r"[(\[]([^()\[\]]{2,}|[^()\[\]xyzXYZ])[)\]]$", text):
        text, unit = text[: bracket.start()], bracket[1].strip()
    words = re.findall(r"(?:[^\W_]|°)+", text)
    if not unit:
        words, unit = _split_off_unit(words)
    for quantity, form in _FORMS:
        if match := form.fullmatch(" ".join(words)):
            axis_group = form.groupindex.get("axis")
            parts = [part for i, part in enumerate(match.groups(), 1) if i != axis_group]
            sensor = " ".join(parts).split()
            if _DERIVED.intersection(word.casefold() for word in sensor):
                return None
            quantity = quantity or _units.quantity_of(unit)
            if unit and not quantity:
                return None
            axis = match["axis"].lower() if axis_group else ""
            return Column(label.strip(), quantity, axis, "_".join(sensor), unit)
    return None


def split_file_name(stem: str) -> tuple[str, str]:
    """The instrument ("acc", "gyr" or "") that a file's name mentions, and the rest of the name."""
    for quantity in INSTRUMENTS:
        if match := re.search(rf"(?<![a-z])(?:{_WORDS[quantity]})(?![a-z])", stem, re.IGNORECASE):
            rest = (stem[: match.start()], stem[match.end() :])
            return quantity, "_".join(filter(None, (part.strip(" _-.") for part in rest)))
    return "", stem


def _split_off_unit(words: list[str]) -> tuple[list[str], str]:
    """Takes the unit off a label such as `gyr_x_deg_s` or `time_ms`."""
    for length in (3, 2, 1):
        unit = "/".join(words[-length:])
        if len(words) > length and any(_units.factor(kind, unit) for kind in _units.FACTORS):
            return words[:-length], unit
    return words, ""
