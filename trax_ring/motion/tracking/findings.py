"""What the tracker's checks find, and the words for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Subject = TypeVar("Subject", int, str)

# Kind → its sentence, in which {0} and {1} are the bodies and the other fields are the numbers.
WORDING = {
    "acc unit": (
        "Body {0}'s acceleration is typically {usual:.3g}, far from gravity: it must be in m/s² "
        "and include gravity."
    ),
    "gyr unit": "Body {0}'s angular velocity reaches {fastest:.0f}: it must be in rad/s, not °/s.",
    "gap": "Body {0} lacks samples for up to {seconds:.1f} s, where it has no result.",
    "jump": (
        "Body {0}'s angular velocity jumps at {time:.1f} s, so its joints have no angle around "
        "there."
    ),
    "jumps": (
        "Body {0}'s angular velocity jumps {count} times, first at {time:.1f} s, so its joints "
        "have no angle around there."
    ),
    "unseen": "Body {0} has no sensor and does not lie between two, so its pose is unknown.",
    "long chain": (
        "The network was not trained on {count} bodies in a row without a sensor, as between "
        "bodies {0} and {1}."
    ),
    "other rate": "The network was trained at {low:g} Hz, not at {rate:g} Hz.",
    "rate out of range": "The network was trained at {low:g} to {high:g} Hz, not at {rate:g} Hz.",
    "other axis": "Body {0} turns about an axis {degrees:.0f}° from the given one.",
    "axis sign": (
        "Body {0}'s hinge lies midway between two axes of its sensor, so its angle may have the "
        "other sign in another trial. Give the joint's axis to fix the sign."
    ),
}


@dataclass(frozen=True)
class Finding(Generic[Subject]):
    """What a check found. Each application has its own words for it.

    Attributes:
      kind: Such as `gap`.
      subjects: The numbers of the bodies that it is about, or the names of a person's segments.
      numbers: What was measured, by name.
    """

    kind: str
    subjects: tuple[Subject, ...] = ()
    numbers: Mapping[str, float] = field(default_factory=dict, hash=False)
