"""Names, numbers and times as a clinician reads them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from trax_ring.motion.human import anatomy

UNKNOWN = "–"
_PLAIN = {"lumbar": "lower back", "upperarm": "upper arm"}


def spoken(name: str) -> str:
    """`left knee flexion` for `knee_flexion_l`."""
    *words, last = (_PLAIN.get(word, word) for word in name.split("_"))
    return " ".join([anatomy.SIDES[last], *words] if last in anatomy.SIDES else [*words, last])


def listed(names: Iterable[str]) -> str:
    """`a, b and c`."""
    *others, last = [*names] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    """`1 stride` or `1,200 strides`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def number(value: float, decimals: int = 0, *, signed: bool = False) -> str:
    """With a true minus sign, and a dash for what is not known."""
    if not np.isfinite(value):
        return UNKNOWN
    plus = "+" * bool(signed and round(value, decimals) > 0)
    return f"{plus}{value:z,.{decimals}f}".replace("-", "−")


def duration(seconds: float) -> str:
    """`12.3 s`, `4 min 5 s` or `26 h 10 min`."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    if seconds < 3600:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))


def day(start: pd.Timestamp | pd.Timedelta) -> str:
    """The date, or without a clock the day's number."""
    if isinstance(start, pd.Timedelta):
        return f"Day {start.days + 1}"
    return f"{start:%a} {start.day} {start:%b %Y}"
