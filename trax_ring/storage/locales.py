"""Detects a table's locale: its decimal mark, and whether its dates start with the day."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trax_ring.storage import numbers, times
from trax_ring.storage.cells import Cells, option

_SAMPLE = 1000  # cells, which mostly settle a column
DECIMAL_OF_EXAMPLES = {"1,234.5": ".", "1.234,5": ","}
"""How users state one column's decimal mark."""


@dataclasses.dataclass(frozen=True)
class Locale:
    """How a file is written. None where that is not known."""

    decimal: str | None = None
    day_first: bool | None = None
    separator: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}.")


class _Question(NamedTuple):
    """A field of `Locale`, and the patterns of cells that bear on it.

    Attributes:
      may_arise: A quick test that most columns fail.
      concerned: Any cell of the kind.
      is_open: Which cells need the answer.
      proofs: By answer, a cell that gives it.
    """

    field: str
    may_arise: Callable[[Cells], bool]
    concerned: str
    is_open: Callable[[Cells], np.ndarray]
    proofs: Mapping[Any, str]
    advice: str


_DECIMAL = _Question(
    "decimal",
    lambda cells: bool(re.search("[.,\xef]", cells.signs)),  # the last starts a full-width sign
    numbers.ANY_NUMBER,
    lambda cells: cells.matches(numbers.OPEN_MARK),
    {mark: numbers.proof_of_decimal(mark) for mark in ".,"},
    "may have a decimal mark or a mark of thousands. Name the decimal mark with decimal= "
    "(--decimal).",
)
_ORDER = _Question(
    "day_first",
    lambda cells: not times.start_with_year(cells) and cells.has(r"^\D*\d\d?[-/.]"),
    times.ANY_DATE,
    lambda cells: cells.matches(times.OPEN_ORDER) & ~cells.matches(times.SAME_DAY_AND_MONTH),
    {day_first: times.proof_of_order(day_first) for day_first in (True, False)},
    "may start with the day or with the month. Say which with day_first=True or False "
    "(--day-first, --no-day-first), or write dates as 2024-01-31.",
)


class LocaleDetector:
    """Answers for each column once, so that no part of a file is read unlike the rest.

    The user's word goes first, then the column's own cells, then the other columns if they agree,
    and last the `usual` locale.

    Args:
      stated: What the user has said, and the file's separator.
      chunks: Reads the columns that may be consulted, from the first row on.
      usual: The locale of an earlier file, which holds for one with the same separator.
    """

    def __init__(
        self,
        stated: Locale,
        chunks: Callable[[], Iterable[pd.DataFrame]],
        usual: Locale | None = None,
    ) -> None:
        self.stated, self._chunks, self._usual = stated, chunks, usual or Locale()
        self._answers: dict[tuple[str, str], Any] = {}
        self._proofs: dict[str, dict[str, Any]] = {}

    def decimal(self, cells: Cells, trained_mark: str | None = None) -> str | None:
        """The decimal mark of a column; None while no cell has a mark.

        `trained_mark` is the mark that this column had in the earlier file.
        """
        key = _DECIMAL.field, cells.name
        if key not in self._answers and trained_mark not in (None, self._usual.decimal):
            self._answers[key] = self.stated.decimal or _proof(_DECIMAL, cells) or trained_mark
        is_new = key not in self._answers and not self.stated.decimal
        mark = self._answer(_DECIMAL, cells, self._likely_decimal)
        if is_new and mark and _looks_grouped(cells, mark):
            ways = " or ".join(option(cells.name, example) for example in DECIMAL_OF_EXAMPLES)
            raise ValueError(
                f"{cells.shown(_DECIMAL.is_open(cells))} seems to have a mark of thousands where "
                f"the table has its decimal mark. Say how this column is written, with {ways}."
            )
        return mark

    def day_first(self, cells: Cells) -> bool | None:
        """Whether its dates start with the day; None while none could."""
        return self._answer(_ORDER, cells, self._likely_order)

    def found(self) -> Locale:
        """What the columns so far agree on."""
        agreed = {
            field: _agreed(answer for (of, _), answer in self._answers.items() if of == field)
            for field in (_DECIMAL.field, _ORDER.field)
        }
        known = {field: answer for field, answer in agreed.items() if answer is not None}
        return dataclasses.replace(self.stated, **known)

    def _answer(self, question: _Question, cells: Cells, likely: Callable[[Cells], Any]) -> Any:
        if (key := (question.field, cells.name)) in self._answers:
            return self._answers[key]
        if not question.may_arise(cells):
            return None
        answer = getattr(self.stated, question.field)
        answer = _proof(question, cells) if answer is None else answer
        if answer is None:
            if not (is_open := question.is_open(cells)).any():
                return None
            proofs = self._proofs_in_table(question)
            usual = getattr(self._usual, question.field)
            usual = usual if self._usual.separator == self.stated.separator else None
            answers = proofs.get(cells.name), _agreed(proofs.values()), usual, likely(cells)
            if (answer := next((x for x in answers if x is not None), None)) is None:
                raise ValueError(f"{cells.shown(is_open)} {question.advice}")
        self._answers[key] = answer
        return answer

    def _proofs_in_table(self, question: _Question) -> dict[str, Any]:
        """Those of the first chunk that has any, by column."""
        if question.field not in self._proofs:
            of_chunks = (_proofs(question, chunk) for chunk in self._chunks())
            self._proofs[question.field] = next(filter(None, of_chunks), {})
        return self._proofs[question.field]

    def _likely_decimal(self, cells: Cells) -> str | None:
        if cells.has("[$£]"):
            return "."
        if cells.has("[,€]"):
            return None
        if self.stated.separator in (None, ",", " "):
            return "."
        return "." if self.stated.separator != ";" and self._usual.decimal == "." else None

    def _likely_order(self, cells: Cells) -> bool | None:
        """In dates with points, the day goes first."""
        return None if cells.has(r"^\D*\d\d?[-/]") else True


def _looks_grouped(cells: Cells, mark: str) -> bool:
    """Whether all marks stand before three digits, as in 12.500 beside 850."""
    if _proof(_DECIMAL, cells) or mark not in cells.signs or not cells.matches(r"-?\d{1,3}").any():
        return False
    is_open = _DECIMAL.is_open(cells)
    return bool(is_open.sum() > 20 or cells.matches(rf".*[{mark}]\d\d0").any())


def _proofs(question: _Question, chunk: pd.DataFrame) -> dict[str, Any]:
    found = {name: _proof(question, Cells(chunk[name])) for name in chunk}
    return {name: answer for name, answer in found.items() if answer is not None}


def _proof(question: _Question, cells: Cells) -> Any:
    """The answer that most of a column's cells prove. A column of other text proves nothing."""
    if not question.may_arise(cells):
        return None
    for some in (Cells(cells.series.iloc[:_SAMPLE]), cells)[len(cells) <= _SAMPLE :]:
        if any(votes := [some.matches(pattern).sum() for pattern in question.proofs.values()]):
            is_concerned = 2 * some.matches(question.concerned).sum() > some.has_text.sum()
            return list(question.proofs)[np.argmax(votes)] if is_concerned else None
    return None


def _agreed(answers: Iterable[Any]) -> Any:
    return found.pop() if len(found := set(answers)) == 1 else None
