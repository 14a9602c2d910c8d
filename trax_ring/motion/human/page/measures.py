"""What all sections are made of: visits, figures with their intervals, and footnotes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from trax_ring.motion.human import days, words
from trax_ring.motion.human.result import Result


class Visit(NamedTuple):
    """One of the recordings on the page. In a list of them, the baseline comes first."""

    result: Result
    title: str
    name: str = ""  # What tells it from the other visit, if there is one.
    is_baseline: bool = False

    def own(self, statement: str) -> str:
        """A statement, marked as being about this visit."""
        return f"{self.name}: {statement}" if self.name else statement

    def moment(self, seconds: float) -> str:
        """The time since the start, or in a long recording with a clock the time of day."""
        if self.result.start_time is None or self.result.seconds < days.SHORTEST:
            return words.duration(seconds)
        return f"{self.result.start_time + pd.Timedelta(seconds=seconds):%a %H:%M}"

    def warnings(self, name: str) -> tuple[str, ...]:
        """What was found against a figure or an angle."""
        return tuple(self.own(finding.statement) for finding in self.result.doubts.get(name, ()))


class Estimate(NamedTuple):
    """A figure, half its 95% interval, and the number of values that it rests on."""

    value: float = np.nan
    margin: float = np.nan
    n: int = 0
    deviation: float = np.nan
    warnings: tuple[str, ...] = ()

    @classmethod
    def mean_of(cls, values: ArrayLike) -> "Estimate":
        """Of those that are known. Two give an interval too wide to mean anything, so none."""
        known = np.asarray(values, float)
        known = known[np.isfinite(known)]
        if (n := len(known)) < 2:
            return cls(known[0], n=1) if n else cls()
        deviation = known.std(ddof=1)
        margin = stdtrit(n - 1, 0.975) * deviation / n**0.5 if n > 2 else np.nan
        return cls(known.mean(), margin, n, deviation)


class Measure(NamedTuple):
    """A figure's estimates, one for each visit or each side, and how to print them."""

    label: str
    unit: str
    decimals: int
    estimates: list[Estimate]
    can_be_negative: bool = False

    @property
    def is_known(self) -> bool:
        return any(estimate.n for estimate in self.estimates)

    @property
    def change(self) -> Estimate:
        """From the first to the last. Margins add in squares, since the visits are independent."""
        before, now = self.estimates[0], self.estimates[-1]
        return Estimate(now.value - before.value, np.hypot(now.margin, before.margin))

    @property
    def has_changed(self) -> bool:
        """Whether the change's interval, as it is printed, leaves out zero."""
        return round(abs(self.change.value) - self.change.margin, self.decimals) > 0

    def interval(self, estimate: Estimate, *, is_change: bool = False) -> str:
        """`1.20 to 1.26`, or nothing if that is not known."""
        ends = estimate.value + np.array([-1, 1]) * estimate.margin
        if not np.isfinite(ends).all():
            return ""
        ends = ends if is_change or self.can_be_negative else ends.clip(0)
        return " to ".join(words.number(end, self.decimals, signed=is_change) for end in ends)


class Table(NamedTuple):
    """Plain text in rows, each of which begins with its label."""

    title: str
    head: list[str]
    rows: list[list[str]]
    note: str = ""

    def without_unknowns(self) -> "Table":
        """Leaves out the columns that hold nothing."""
        kept = [i for i in range(len(self.head)) if any(r[i] != words.UNKNOWN for r in self.rows)]
        head, *rows = ([row[i] for i in kept] for row in (self.head, *self.rows))
        return self._replace(head=head, rows=rows)


@dataclass
class Footnotes:
    """Gives each warning a letter, and lists it in each section that shows that letter."""

    letters: dict[str, str] = field(default_factory=dict)
    pending: dict[str, str] = field(default_factory=dict)

    def mark(self, statements: Iterable[str]) -> str:
        """The letters to put at a figure."""
        marks = {}
        for statement in statements:
            rounds, place = divmod(len(self.letters), 26)
            letter = self.letters.setdefault(statement, chr(ord("a") + place) * (rounds + 1))
            marks[letter] = statement
        self.pending |= marks
        return ",".join(sorted(marks))

    def due(self) -> list[tuple[str, str]]:
        """The letters and statements that were marked since the last call."""
        due, self.pending = self.pending, {}
        return sorted(due.items())
