"""A table's useful columns as one array of numbers, with its damaged rows named."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from trax_ring.motion.formats.headers import Header, Rows
from trax_ring.motion.formats.labels import Column
from trax_ring.motion.formats.recording import MAX_SAMPLES
from trax_ring.storage import times
from trax_ring.storage.cells import Cells, flags
from trax_ring.storage.grids import Block
from trax_ring.storage.numbers import NumberFormat
from trax_ring.support import pieces, threads

DATE = "date"
"""The unit of a column of dates or times of day, whose values are seconds."""


class Store:
    """Gathers the columns of `header` a block at a time. Its first `samples` show their format.

    Attributes:
      epochs: For the position of each column of dates or times of day, what its seconds count from.
      faults: What is wrong with each damaged row. Such a row stays, as NaN.
    """

    def __init__(self, header: Header, samples: Rows) -> None:
        self._header = header
        axes = [i for i, column in header.columns.items() if column.axis]
        text = "".join(row[i] for row in samples for i in axes if i < len(row))
        self._format = NumberFormat("," if text.count(",") > text.count(".") else ".")
        self._rows, self._lines = np.empty((len(header.columns), 0)), np.empty(0, int)
        self._keys: dict[str, int] = {}
        self.n_rows = 0
        self.epochs: dict[int, pd.Timestamp | None] = {}
        self.faults: list[str] = []

    def contents(self) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """The [columns, rows] numbers, the rows' lines, and the keys that numbers stand for."""
        return self._rows[:, : self.n_rows], self._lines[: self.n_rows], list(self._keys)

    def add(self, block: Block) -> None:
        """Appends the rows that hold a sample."""
        frame, width = block.cells, len(self._header.labels)
        end = self.n_rows + len(frame)
        if end > self._rows.shape[1]:
            expected = int(1.05 * len(frame) / block.share)
            self._make_room(max(end, min(max(expected, 2 * self.n_rows), MAX_SAMPLES)))
        rows = self._rows[:, self.n_rows : end]
        too_long = np.flatnonzero(block.widths > width).tolist()
        faults = dict.fromkeys(too_long, f"there are more cells than the header's {width}")
        is_void = np.ones(len(frame), bool)
        columns, cells = self._header.columns, {i: Cells(frame[i]) for i in self._header.columns}
        converted = threads.in_order(lambda i: self._converted(cells[i], i, columns[i]), columns)
        for numbers, i, (values, is_wrong) in zip(rows, columns, converted, strict=False):
            column = columns[i]
            numbers[:] = self._numbered(cells[i]) if column.role == "key" else values
            for row in np.flatnonzero(is_wrong).tolist():
                cell = str(frame[i].iloc[row]).strip()
                faults.setdefault(row, f"{cell[:40]!r} under {column.label} is not a number")
            if column.role != "key" and not column.is_optional and is_void.any():
                is_void &= np.isnan(numbers)

        # Empty rows, comments and repeated headers take no time. A row of NaN is a lost sample.
        if is_void.any():
            first = frame[0][is_void].astype("string").str.strip().str.lower()
            is_void[is_void] = (first != "nan").to_numpy(bool, na_value=True)
        faulty = sorted(row for row in faults if not is_void[row])
        self.faults += [f"line {frame.index[row]}: {faults[row]}" for row in faulty]
        is_axis = [bool(column.axis) for column in self._header.columns.values()]
        rows[np.ix_(np.flatnonzero(is_axis), np.array(faulty, int))] = np.nan
        rows[:, too_long] = np.nan
        n_kept = len(frame) - is_void.sum()
        if n_kept < len(frame):
            rows[:, :n_kept] = rows[:, ~is_void]
        self._lines[self.n_rows : self.n_rows + n_kept] = frame.index[~is_void]
        self.n_rows += int(n_kept)
        pieces.release(self._rows, self._lines)

    def _make_room(self, n_rows: int) -> None:
        rows, lines = pieces.empty((n_rows, len(self._rows))).T, pieces.empty((n_rows,), int)
        for part in pieces.slices(self._lines[: self.n_rows], self._rows, rows, lines):
            rows[:, part], lines[part] = self._rows[:, part], self._lines[part]
        self._rows, self._lines = rows, lines

    def _numbered(self, cells: Cells) -> np.ndarray:
        codes, names = pd.factorize(cells.series)
        spelt = (str(name).strip().removesuffix(".0") for name in names)
        numbers = [self._keys.setdefault(name, len(self._keys)) for name in spelt]
        return np.array([*numbers, np.nan])[codes]

    def _converted(self, cells: Cells, at: int, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """A column's numbers, and which of its cells are damaged."""
        none = np.zeros(len(cells), bool)
        if column.role == "key":  # whose names are numbered in turn, and so in no thread
            return none, none
        if column.role == "time" and (seconds := times.stamps(cells)) is not None:
            self.epochs.setdefault(at, times.epoch_of(cells))
            return seconds, none
        values, is_wrong = self._format.read(cells)
        # A spreadsheet leaves the point in numbers that it took for text, such as long stamps.
        if is_wrong.any() and not (pointed := NumberFormat(".").read(cells)).is_unexplained.any():
            values, is_wrong = pointed
        # A spreadsheet's error is damage, and no lost sample.
        if np.isnan(values).any() and "#" in cells.signs:
            is_wrong = is_wrong | flags(pc.match_substring_regex(cells.text, "^#.*[!?]$"))
        is_no_clock = not column.axis and np.isnan(values).sum() > 0.9 * len(values)
        return values, none if is_no_clock or column.is_optional else is_wrong
