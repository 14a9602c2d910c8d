"""A table's columns for training: what each holds, and the raw numbers that it gives."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from trax_ring.data.coding import Slot, center_and_gain
from trax_ring.data.targets import in_order
from trax_ring.storage import formats, labels
from trax_ring.storage.cells import Cells, option
from trax_ring.storage.formats import ColumnSpec, ValueFormat
from trax_ring.storage.locales import LocaleDetector
from trax_ring.storage.times import DateFormat

MAX_CATEGORIES = 1000
_LIKELY_SERIALS = 32874, 51136  # from 1990 to 2040


@dataclasses.dataclass(frozen=True)
class Column:
    """A column once read: floats with NaN if it has a format, or else labels.

    Attributes:
      kind: 'number', 'duration', 'date', 'category' or 'ignore'.
      notes: What was decided in reading it, or why it is ignored.
      words: Those that stand for no value among its numbers, such as 'refused'.
    """

    name: str
    kind: str
    values: np.ndarray
    format: ValueFormat | None = None
    notes: Sequence[str] = ()
    words: Sequence[str] = ()

    def part(self, rows: np.ndarray) -> "Column":
        """These rows alone."""
        return dataclasses.replace(self, values=self.values[rows])

    def ignored(self, reason: str) -> "Column":
        """The column as one that is no feature."""
        return Column(self.name, "ignore", self.values, notes=[reason])

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        """A number for each value, in their order."""
        if self.format:
            return self.values
        return labels.ids_of(self.values, in_order(labels.counted(self.values)))


def read(
    cells: Cells, stated: ColumnSpec | None, detector: LocaleDetector, is_typed: bool
) -> Column:
    """A whole column, as the user has stated it or else as its cells show.

    In a table that `is_typed`, the text 'NA' is no empty cell.
    """
    kind = stated.kind if stated else formats.kind_of(cells)
    if kind == "ignore":
        return Column(cells.name, kind, cells.series.to_numpy(), notes=["that was asked for"])
    if kind in ("category", "label"):
        is_tidied = kind == "category"
        return of_labels(cells, has_marks=is_tidied and not is_typed, folds_case=is_tidied)
    column = _with_format(cells, formats.settled(cells, stated or ColumnSpec(kind), detector))
    if not stated and kind == "number" and (pattern := formats.counts_days(cells, column.values)):
        return _with_format(cells, DateFormat(pattern=pattern))
    return column


def of_labels(cells: Cells, *, has_marks: bool, folds_case: bool) -> Column:
    """A column of categories, with notes on spellings that may or may not be one."""
    format = labels.label_format(cells, has_marks=has_marks, folds_case=folds_case)
    values = np.asarray(format.read(cells), object)
    notes = [f"{mark!r} counts as empty" for mark in format.marks]
    notes += [f"if it is a label, give {option(cells.name, 'label')}"] * ("NA" in format.marks)
    notes += [f"{old!r} is read as {new!r}" for old, new in format.renamed.items()][:3]
    alike = labels.lookalikes(labels.counted(values))
    notes += [f"{' and '.join(map(repr, spellings))} are kept apart" for spellings in alike[:3]]
    return Column(cells.name, "category", values, notes=notes)


def slots_of(training: Column) -> list[Slot]:
    """The slots of a column, fitted to its training rows."""
    slots = []
    for kind, values in _parts(training).items():
        has_gaps = bool(pd.isna(values).any())
        if kind in ("number", "day"):
            slots.append(Slot(training.name, kind, (), *center_and_gain(values), has_gaps))
            continue
        # What was seen once stays unknown, so that the model learns what to do with the unknown.
        names = [name for name, n in labels.counted(values).items() if n > 1][:MAX_CATEGORIES]
        if len(names) > (kind != "category"):
            has_gaps &= kind == "category"
            slots.append(Slot(training.name, kind, in_order(names), has_gaps=has_gaps))
    return slots


def profile_of(training: Column, slots: Sequence[Slot] = ()) -> dict[str, Any]:
    """What a later table's column is read by, and compared with."""
    is_empty = pd.isna(training.values)
    profile: dict[str, Any] = {"share_empty": float(is_empty.mean())}
    if training.format:
        filled = training.values[~is_empty] if not is_empty.all() else np.zeros(1)
        ends = {"low": float(filled.min()), "high": float(filled.max())}
        written = {"format": formats.to_dict(training.format), "words": training.words}
        return profile | ends | written
    is_unknown = labels.ids_of(training.values, slots[0].categories) == labels.UNKNOWN
    return profile | {"share_unknown": float(is_unknown.mean())}


def numbers_of(columns: Iterable[Column], slots: Sequence[Slot]) -> np.ndarray:
    """`[rows, slots]`"""
    parts = {column.name: _parts(column) for column in columns}
    values = [(slot, parts[slot.column][slot.kind]) for slot in slots]
    return np.stack([labels.ids_of(x, s.categories) if s.categories else x for s, x in values]).T


def description(column: Column, slots: Sequence[Slot]) -> str:
    """How a column was understood, in words."""
    if column.kind == "ignore":
        return f"ignored, since {column.notes[0]}"
    if not slots:
        return "ignored, since no category has two training rows"
    if names := slots[0].categories:
        text = f"{len(names)} categories: {', '.join(names[:5]):.80}{', ...' * (len(names) > 5)}"
    elif column.kind == "date":
        text = f"{column.format}, as {', '.join(slot.kind for slot in slots)}"
    else:
        text = str(column.format) if slots[0].gain else "one number throughout, which is not used"
    notes = [f"{n_empty:,} empty"] if (n_empty := pd.isna(column.values).sum()) else []
    if column.kind == "category":
        rare = column.values[labels.ids_of(column.values, names) == labels.UNKNOWN]
        notes += [f"{len(rare):,} with a rarer value, such as {first!r:.40}" for first in rare[:1]]
    if column.kind == "number" and slots[0].gain and _may_be_serials(column.values):
        notes += [f"if they are a spreadsheet's dates, give {option(column.name, 'date')}"]
    return "; ".join([text, *notes, *column.notes])


def _with_format(cells: Cells, format: ValueFormat) -> Column:
    values, is_word = formats.read(cells, format)
    words = cells.plain.filter(is_word).unique().to_pylist() if is_word.any() else []
    notes = [f"{word!r} counts as empty" for word in words[:5]]
    return Column(cells.name, format.kind, values, format, notes, words)


def _may_be_serials(values: np.ndarray) -> bool:
    return _LIKELY_SERIALS[0] < np.nanmin(values) and np.nanmax(values) < _LIKELY_SERIALS[1]


def _parts(column: Column) -> dict[str, Any]:
    """The values of each of a column's slots, by the slot's kind."""
    if column.kind == "ignore":
        return {}
    if column.kind != "date":
        return {"category" if column.kind == "category" else "number": column.values}
    is_gap = np.isnan(column.values)
    hours = np.floor(np.where(is_gap, 0, column.values) * 24 + 1e-7).astype(int)
    days = hours // 24
    first = days.min()
    calendar = pd.DatetimeIndex(np.arange(first, days.max() + 1).astype("datetime64[D]"))
    of_days = {"month": calendar.month, "weekday": calendar.day_of_week + 1}
    parts = {kind: np.asarray(x, np.int8).take(days - first) for kind, x in of_days.items()}
    parts["hour"] = (hours - 24 * days).astype(np.int8)
    names = pd.Index(map(str, range(24)), object)
    return {"day": column.values} | {
        kind: pd.Categorical.from_codes(np.where(is_gap, -1, part), names, validate=False)
        for kind, part in parts.items()
    }
