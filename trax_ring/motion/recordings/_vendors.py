"""What vendors document but leave out of their exports.

x-io and phyphox need no entry: their column labels state every unit.
"""

import dataclasses
import datetime
import re
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Vendor:
    """One program's exports.

    Attributes:
      name: As the user knows it.
      signature: A pattern found in the lines above the header.
      units: The documented unit of each quantity.
      first_count: What the packet counter reads when a recording starts, if it restarts then.
    """

    name: str
    signature: str
    units: Mapping[str, str]
    first_count: int | None = None


VENDORS = (
    Vendor(
        "Xsens MT Manager",
        signature=r"^\W*//\W*(mt manager|device ?id|scenario|filter profile|firmware version)",
        units={"acc": "m/s^2", "gyr": "rad/s", "time": "0.1 ms"},
    ),
    Vendor(
        "Movella DOT",
        signature=r"^\W*device ?tag\b|movella technologies|(movella|xsens) dot\b",
        units={"acc": "m/s^2", "gyr": "deg/s", "time": "us"},
        first_count=1,
    ),
)

_RATE_LABEL = r"(?:\b(?:sampl(?:e|ing)|update|output|data)[ _]?(?:rate|frequency)|\bfs|^\W*rate)"
_RATES = (
    _RATE_LABEL + r"\W{0,9}(\d+(?:[.,]\d+)?) ?hz",
    _RATE_LABEL + r"[\W_]{1,3}hz\W{1,9}(\d+(?:\.\d+)?)",
)
_START = r"start ?time\W{1,9}(\d{4})-(\d\d)-(\d\d)[_ T](\d\d):(\d\d):(\d\d)[_.](\d{3})"


def vendor_of(preamble: str) -> Vendor | None:
    """The vendor whose export begins with these lines."""
    return next((vendor for vendor in VENDORS if _search(vendor.signature, preamble)), None)


def stated_rate(preamble: str) -> float | None:
    """The rate in Hz that the lines above the header state."""
    for pattern in _RATES:
        if match := _search(pattern, preamble):
            return float(match[1].replace(",", ".")) or None
    return None


def stated_start(preamble: str) -> float | None:
    """The wall-clock time in seconds at which the lines above the header say recording began."""
    match = _search(_START, preamble)
    if not match:
        return None
    try:
        start = datetime.datetime.fromisoformat("{}-{}-{}T{}:{}:{}.{}Z".format(*match.groups()))
    except ValueError:  # a device whose date was never set writes zeros
        return None
    return start.timestamp()


def _search(pattern: str, preamble: str) -> re.Match[str] | None:
    matches = (re.search(pattern, line[:300], re.IGNORECASE) for line in preamble.splitlines())
    return next(filter(None, matches), None)
