"""The segments of a body, how they hang together, and how far they usually move."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

SIDES = {"l": "left", "r": "right"}
TRUNK = ("pelvis", "lumbar", "torso", "head")
LEG = ("thigh", "shank", "foot")
ARM = ("upperarm", "forearm", "hand")
SEGMENTS = (*TRUNK, *(f"{kind}_{side}" for side in SIDES for kind in (*LEG, *ARM)))
"""The names of all segments, each after its parent."""


class Reach(NamedTuple):
    """How far a segment's far end usually swings from standing, as spreads in degrees."""

    forward: float
    backward: float
    outward: float
    inward: float


class Kind(NamedTuple):
    """What the left and the right segment of one name have in common.

    Attributes:
      parents: What it may hang from. The first of these that has a sensor counts.
      reach: Against its parent.
      twist: The spread in degrees of its mean turn about its own length, against its parent.
      lean: Against the vertical, if that says where forward is.
    """

    parents: tuple[str, ...]
    reach: Reach
    twist: float
    lean: Reach | None = None


_SPINE = Reach(25, 12, 14, 14)
KINDS = {
    "pelvis": Kind((), _SPINE, 10),
    "lumbar": Kind(("pelvis",), _SPINE, 10),
    "torso": Kind(("lumbar", "pelvis"), _SPINE, 10, Reach(35, 12, 18, 18)),
    "head": Kind(("torso",), Reach(25, 20, 15, 15), 15),
    "thigh": Kind(("pelvis", "lumbar"), Reach(55, 18, 22, 15), 15, Reach(45, 18, 20, 15)),
    "shank": Kind(("thigh",), Reach(5, 60, 10, 10), 15, Reach(15, 40, 15, 15)),
    "foot": Kind(("shank",), Reach(20, 20, 12, 12), 15, Reach(12, 40, 12, 12)),
    "upperarm": Kind(("torso",), Reach(60, 25, 55, 20), 30),
    "forearm": Kind(("upperarm",), Reach(70, 6, 12, 12), 45, Reach(70, 20, 45, 35)),
    "hand": Kind(("forearm",), Reach(30, 30, 30, 30), 15),
}


def kind_of(segment: str) -> str:
    """`thigh` for `thigh_l`."""
    return segment.partition("_")[0]


def side_of(segment: str) -> str:
    """`l`, `r`, or nothing for the trunk."""
    return segment.partition("_")[2]


def beside(segment: str, kind: str) -> str:
    """The segment of that kind on the same side, or in the trunk."""
    return kind if kind in TRUNK else f"{kind}_{side_of(segment)}"


def opposite(segment: str) -> str:
    """The same segment on the other side."""
    return kind_of(segment) + {"l": "_r", "r": "_l", "": ""}[side_of(segment)]


def inward(segment: str) -> int:
    """Along which way of y the midline lies. The trunk counts as a right limb."""
    return -1 if side_of(segment) == "l" else 1


def points_of(segment: str, by_kind: Mapping[str, Sequence]) -> np.ndarray:
    """A segment's entry in a table of points (forward, outward, up), as x, y and z."""
    return np.multiply(by_kind[kind_of(segment)], [1, -inward(segment), 1])


def far_end(segment: str) -> int:
    """Along which way of z a segment points from its joint. A foot's far end is its sole."""
    return 1 if segment in TRUNK else -1


def parents_of(segments: Sequence[str]) -> list[int]:
    """The position of each segment's parent among them, or -1 if it has none there."""
    places = {segment: i for i, segment in enumerate(segments)}
    choices = [[beside(s, kind) for kind in KINDS[kind_of(s)].parents] for s in segments]
    return [next((places[name] for name in names if name in places), -1) for names in choices]


def missing_thighs(segments: Collection[str]) -> list[str]:
    """The thighs that have no sensor, above a shank that has one."""
    sides = [s for s in SIDES if f"shank_{s}" in segments and f"thigh_{s}" not in segments]
    return [f"thigh_{side}" for side in sides]


def checked_segments(segments: Sequence[str]) -> tuple[str, ...]:
    """The segments that the names stand for, each at most once."""
    if isinstance(segments, str):
        raise ValueError(
            f"Give a list of segments, one for each sensor, not the text {segments!r}."
        )
    found = tuple(segment_named(str(name)) or "" for name in segments)
    for name, segment in zip(segments, found, strict=True):
        if not segment:
            raise ValueError(
                f"{str(name)!r} is no segment. The segments are {', '.join(TRUNK)}, and "
                f"{', '.join((*LEG, *ARM))} with _l or _r."
            )
        if found.count(segment) > 1:
            raise ValueError(f"Two sensors are on {segment}. Keep one of them.")
    return found


_WORDS = {
    "pelvis": "pelvis|sacrum|hips|waist",
    "lumbar": "lumbar|lower ?back|low ?back|l 5",
    "torso": "torso|trunk|chest|sternum|thorax|upper ?back",
    "head": "head|forehead",
    "thigh": "thigh|femur|upper ?leg|up ?leg",
    "shank": "shank|tibia|shin|calf|lower ?leg|ankle",
    "foot": "foot|shoe|calcn|heel|instep",
    "upperarm": "upper ?arm|humerus",
    "forearm": "fore ?arm|lower ?arm|radius|ulna|wrist",
    "hand": "hand",
}
_SIDE_WORDS = {"l": "l|lt|left", "r": "r|rt|right"}
_SIDE = "|".join(_SIDE_WORDS.values())
_MENTIONS = {
    kind: re.compile(rf"\b(?:({_SIDE}) ?)?(?:{spelling})(?: ?({_SIDE}))?\b")
    for kind, spelling in _WORDS.items()
}


def segment_named(name: str) -> str | None:
    """The one segment that a sensor's or a file's name tells of, if it does.

    >>> segment_named("Trial3_RightUpperLeg"), segment_named("tibia_l_imu"), segment_named("imu4")
    ('thigh_r', 'shank_l', None)
    """
    words = _words(name)
    mentions = _mentions(words)
    if len(mentions) != 1:
        return None
    ((kind, match),) = mentions.items()
    if kind in TRUNK:
        return kind
    near = match[2] or match[1] or words
    sides = [side for side, word in _SIDE_WORDS.items() if re.search(rf"\b({word})\b", near)]
    return f"{kind}_{sides[0]}" if len(sides) == 1 else None


def without_segment(name: str) -> str:
    """A name with spaces in place of the words that tell a segment or a side."""
    words = _words(name)
    told = " ".join(match[0] for match in _mentions(words).values())
    sides = "" if re.search(rf"\b({_SIDE})", told) or not told else rf"|\b(?:{_SIDE})\b"
    pattern = r"[\W_]*".join(told.split()) + sides
    return re.sub(pattern or "$", " ", name.replace("_", " "), flags=re.IGNORECASE)


def _mentions(words: str) -> dict[str, re.Match[str]]:
    return {kind: match for kind, mention in _MENTIONS.items() if (match := mention.search(words))}


def _words(name: str) -> str:
    breaks = r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)"
    return " ".join(re.sub(breaks, " ", name).lower().split())
