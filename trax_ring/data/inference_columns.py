"""A column for a trained model, read a chunk at a time and compared with what training saw."""

import collections

import numpy as np
import pandas as pd

from trax_ring.data.coding import Slot
from trax_ring.data.columns import Column
from trax_ring.data.profiles import FormatMatcher
from trax_ring.storage import formats, labels
from trax_ring.storage.cells import Cells, option
from trax_ring.storage.formats import ColumnSpec, ValueFormat

_FEW_CELLS = 5
_TEN_YEARS = 3652  # days
_EMPTY, _UNKNOWN, _FAR = "empty", "unknown", "far outside training"


class ColumnReader:
    """Reads the chunks of one column. Its format is settled by the first that has a value.

    Args:
      slot: The column's first.
      is_compared: Whether cells that are unlike training's are counted.
    """

    def __init__(self, slot: Slot, matcher: FormatMatcher, is_compared: bool) -> None:
        self._slot, self._matcher, self._is_compared = slot, matcher, is_compared
        self._profile, self.ledger = matcher.profile, matcher.ledger
        self._format: ValueFormat | None = None
        self._n_cells, self._counts = 0, collections.Counter[str]()
        self._examples: dict[str, str] = {}

    def read(self, cells: Cells) -> Column:
        """The next chunk."""
        self._n_cells += len(cells)
        if self._matcher.stated == ColumnSpec("ignore"):
            cells = Cells(pd.Series(np.nan, cells.series.index, name=cells.name))
        if self._slot.kind == "text":
            self._count(_EMPTY, cells, cells.series.isna().to_numpy())
            return Column(self._slot.column, "text", cells.series.to_numpy())
        return self._labels(cells) if self._slot.kind == "category" else self._numbers(cells)

    def check(self) -> None:
        """Refuses the column if most of it is of no use, unless the user has stated its kind."""
        usual = {_EMPTY: self._profile.share_empty, _UNKNOWN: self._profile.share_unknown, _FAR: 0}
        for flaw, count in self._counts.items():
            expected = self._n_cells * usual[flaw]
            by_chance = expected + 4 * (expected * (1 - usual[flaw])) ** 0.5
            is_most = count > max(_FEW_CELLS, by_chance, (self._n_cells + expected) / 2)
            if is_most and not self._matcher.stated:
                kind = {"day": "date", "text": "label"}.get(self._slot.kind, self._slot.kind)
                raise ValueError(
                    f"The column {self._slot.column!r} is {flaw} in {count:,} of {self._n_cells:,} "
                    f"rows, such as {self._examples[flaw]}. Training saw {self._seen()}. Correct "
                    "the column; or, to use it as it is, give "
                    f"{option(self._slot.column, kind)}."
                )

    def _labels(self, cells: Cells) -> Column:
        names = self._slot.categories
        values = labels.LabelFormat(is_verbatim="." in "".join(names)).read(cells)
        spellings = values.categories.tolist()
        ids = labels.ids_of(np.array([*spellings, None], object), names)
        self._count(_EMPTY, cells, np.isnan(ids).take(values.codes))
        self._count(_UNKNOWN, cells, (ids == labels.UNKNOWN).take(values.codes))
        matches = [(x, names[int(i)]) for x, i in zip(spellings, ids, strict=False) if i >= 0]
        for spelling, name in [match for match in matches if match[0] != match[1]][:2]:
            self.ledger.assume(f"in {self._slot.column!r}, {spelling!r} is {name!r}")
        return Column(self._slot.column, "category", values)

    def _numbers(self, cells: Cells) -> Column:
        is_date = self._slot.kind == "day"
        if self._profile.holds_fractions and not is_date:
            cells = _with_truths_as_numbers(cells)
        if self._format:
            format = self._matcher.completed(self._format, cells)
        else:
            format = self._matcher.of_dates(cells) if is_date else self._matcher.of_numbers(cells)
        values, _ = formats.read(cells, format, self._profile.words)
        if not (is_empty := np.isnan(values)).all():
            self._format = format
        low, high = self._profile.low, self._profile.high
        reach = max(high - low, _TEN_YEARS * is_date)
        self._count(_EMPTY, cells, is_empty)
        # Kilograms for grams lie near the range, but are tiny beside all of it.
        is_far = (values < low - reach) | (values > high + reach) | (abs(values) < low / 10)
        self._count(_FAR, cells, is_far)
        return Column(self._slot.column, "date" if is_date else "number", values, format)

    def _count(self, flaw: str, cells: Cells, is_such: np.ndarray) -> None:
        if self._is_compared and (count := int(is_such.sum())):
            self._counts[flaw] += count
            example = cells.place(is_such) if flaw == _EMPTY else cells.shown(is_such)
            self._examples.setdefault(flaw, example)
            self.ledger.remark(f"{self._slot.column!r} is {flaw}", cells.place(is_such), count)

    def _seen(self) -> str:
        if names := self._slot.categories:
            return f"{', '.join(map(repr, names[:5])):.80}{', ...' * (len(names) > 5)}"
        ends = self._profile.low, self._profile.high
        if self._slot.kind == "day":
            return " to ".join(str(np.datetime64(int(end), "D")) for end in ends)
        return "text" if self._slot.kind == "text" else "{:.4g} to {:.4g}".format(*ends)


def _with_truths_as_numbers(cells: Cells) -> Cells:
    """A column of TRUE and FALSE, or of yes and no, as ones and zeros."""
    if cells.series.dtype.kind == "b":
        return Cells(cells.series.astype("Float64"))
    has_letters = any(map(str.isalpha, cells.signs.replace("e", "")))
    if not has_letters or (cells.has_text & ~cells.matches("|".join(labels.TRUTHS))).any():
        return cells
    truths = pd.Series(cells.plain.to_numpy(False)).map(labels.TRUTHS).to_numpy(float)
    numbers = np.fmax(truths, cells.typed_numbers)
    return Cells(pd.Series(numbers, cells.series.index, name=cells.name))
