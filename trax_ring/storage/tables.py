"""The one reader of tables: delimited text, workbooks, Parquet and DataFrames, in chunks."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from trax_ring.storage import delimited, footers, sheets, text_files
from trax_ring.storage.cells import MARKS, folded
from trax_ring.storage.files import PathLike
from trax_ring.storage.grids import TEXT, Grid, Row, blank_rows, is_filled
from trax_ring.storage.ledger import Ledger

MAX_COLUMNS = 5000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_SAMPLE_ROWS = 10
_NUMBER = re.compile(r"^\W*\d")

TableLike: TypeAlias = PathLike | pd.DataFrame


def grids_in(
    path: Path,
    judge: delimited.Judge,
    encoding: str | None = None,
    code_pages: Sequence[str] = text_files.CODE_PAGES,
) -> list[Grid]:
    """The rows of a file, or of each of its sheets. The other arguments are for a text file."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.suffix.lower() in PARQUET:
        return [sheets.of_parquet(path)]
    if path.suffix.lower() in WORKBOOKS:
        return sheets.of_workbook(path)
    return [delimited.grid_of(path, text_files.encoding_of(path, encoding, code_pages), judge)]


@dataclasses.dataclass(frozen=True)
class Table:
    """A grid with a header.

    Attributes:
      name: What messages call it.
    """

    name: str
    grid: Grid
    header: Row
    columns: list[str]

    def find(self, names: Collection[str]) -> list[str]:
        """The columns with these names, or else with them in another letter case."""
        found = {
            name: [c for c in self.columns if c == name]
            or [c for c in self.columns if folded(c) == folded(name)]
            for name in names
        }
        if missing := [name for name, own in found.items() if len(own) != 1]:
            hint = f" Note that {self._encoding_note}." if self._encoding_note else ""
            raise ValueError(
                f"{self.name} has no column {', '.join(map(repr, missing[:10]))}. Its columns are: "
                f"{', '.join(self.columns[:40]):.1000}{', ...' * (len(self.columns) > 40)}.{hint}"
            )
        return [found[name][0] for name in names]

    def chunks(self, ledger: Ledger) -> Iterator[pd.DataFrame]:
        """Its rows, indexed by the number of their line or row. The ledger gets all the others."""
        pending = None
        for rows in self._rows(ledger):
            if pending is not None:  # Only the end shows which rows are a footer.
                yield from self._checked(pending.iloc[: -footers.MOST_ROWS])
                rows = pd.concat([pending.iloc[-footers.MOST_ROWS :], rows])
            pending = rows
        if pending is not None and not self.grid.is_typed:
            cells, widths = pending.iloc[:, :-1], pending.iloc[:, -1].to_numpy()
            n_kept = footers.body_length(cells, widths, lambda: self._rows(Ledger()), ledger)
            pending = pending.iloc[:n_kept]
        if pending is None or not len(pending):
            raise ValueError(f"{self.name} has no rows under its header.")
        yield from self._checked(pending)

    @property
    def _encoding_note(self) -> str | None:
        return text_files.note_on(self.grid.encoding)

    def _rows(self, ledger: Ledger) -> Iterator[pd.DataFrame]:
        """Chunks without empty rows and repeated headers. A last column has each row's width."""
        unit, width = self.grid.unit, len(self.columns)
        if self._encoding_note:
            ledger.assume(self._encoding_note)
        if above := [row for row in self.grid.head if row.number < self.header.number]:
            ledger.n_read += len(above)
            ledger.set_aside("above the header", f"{unit} {above[0].number}", len(above))
        for block in self.grid.blocks(self.header.number + 1, width):
            ledger.n_read += len(rows := block.cells.rename_axis(unit))
            for number in block.stray_quotes:
                ledger.remark("with a stray quote, which is read as text", f"{unit} {number}")
            is_kept = np.ones(len(rows), bool)
            for reason, is_such in self._no_rows(rows, block.widths):
                if is_such.any():
                    ledger.set_aside(reason, f"{unit} {rows.index[is_such][0]}", is_such.sum())
                    is_kept &= ~is_such
            rows = pd.concat([rows, pd.Series(block.widths, rows.index, name=width)], axis=1)
            if is_kept.any():
                yield rows if is_kept.all() else rows[is_kept]

    def _no_rows(self, rows: pd.DataFrame, widths: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        # In a single column, an empty line is an empty cell, and any text may be a value.
        if self.grid.is_typed or len(self.columns) == 1:
            return
        yield "empty", blank_rows(rows) & (widths <= len(self.columns))
        is_header = np.ones(len(rows), bool)
        for i, label in enumerate(self.header.cells[: len(self.columns)]):
            if label and is_header.any():
                cells = (rows[i] if is_header.all() else rows[i][is_header]).astype(TEXT)
                is_header[is_header] = (cells.str.strip() == label).to_numpy(bool, na_value=False)
        yield "the header once more", is_header
        under = [row for row in self.grid.head if row.number > self.header.number][:_SAMPLE_ROWS]
        if under[1:] and _holds_units(under[0], under[1:]):
            yield "units under the header", rows.index == under[0].number

    def _checked(self, rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
        widths, unit = rows.iloc[:, -1], self.grid.unit
        if len(uneven := widths[widths != len(self.columns)]):
            raise ValueError(
                f"{self.name}, {unit} {uneven.index[0]}, has {uneven.iloc[0]} cells, and the "
                f"header in {unit} {self.header.number} has {len(self.columns)}. If this is a "
                "note, take it out; if a cell holds the separator, put that cell in quotes."
            )
        if len(rows):
            yield rows.iloc[:, :-1].set_axis(self.columns, axis=1)


def open_table(
    source: TableLike,
    wanted: Collection[str],
    encoding: str | None = None,
    code_pages: Sequence[str] = text_files.CODE_PAGES,
) -> Table:
    """The table whose header is the first row that has the most of the `wanted` names."""

    def judge(rows: Sequence[Sequence[str]]) -> tuple[int, bool]:
        n_wanted, place = _header_in(rows, wanted)
        return n_wanted, bool(rows) and len(rows[place]) > 1

    if isinstance(source, pd.DataFrame):
        name, grids = "The table", [sheets.of_frame(source)]
    else:
        name = str(path := Path(source).expanduser())
        grids = grids_in(path, judge, encoding, code_pages)
        if sheets.has_hidden_merges(path):
            raise ValueError(
                f"{path} has merged cells, which cannot be read in it. Save it as .xlsx."
            )
    if not (grids := [grid for grid in grids if grid.head and grid.head[0].cells]):
        raise ValueError(f"{name} is empty.")
    found = [
        _header_in([row.cells for row in g.head[: 1 if g.is_typed else None]], wanted)
        for g in grids
    ]
    most = max(n_wanted for n_wanted, _ in found)
    best = [(grid, place) for grid, (n, place) in zip(grids, found, strict=True) if n == most]
    if len(best) > 1 and most:
        raise ValueError(
            f"{name} has such a table on each of the sheets {', '.join(g.sheet for g, _ in best)}. "
            "Save the one that you mean as a file of its own."
        )
    grid, place = best[0]
    return Table(name, grid, grid.head[place], _names(name, grid, place))


def _header_in(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, int]:
    """How many wanted names the header has, and its place. A title has fewer cells than it."""
    names = set(map(folded, wanted))
    widths = [sum(map(is_filled, cells)) for cells in rows]
    usual = sorted(widths)[len(widths) // 2] if rows else 0
    marks = [
        (len(names.intersection(map(folded, cells))), width >= max(usual - 1, min(usual, 2)), -i)
        for i, (cells, width) in enumerate(zip(rows, widths, strict=True))
    ]
    n_wanted, _, place = max(marks, default=(0, False, 0))
    return n_wanted, -place


def _holds_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has only words or signs, each above a column of numbers."""

    def has_numbers(i: int) -> bool:
        return 2 * sum(bool(_NUMBER.match("".join(cells[i : i + 1]))) for _, cells in below) > len(
            below
        )

    filled = [i for i, cell in enumerate(row.cells) if cell and folded(cell) not in MARKS]
    return bool(filled) and all(has_numbers(i) and not _NUMBER.match(row.cells[i]) for i in filled)


def _names(table: str, grid: Grid, place: int) -> list[str]:
    labels = list(grid.head[place].cells)
    while not (grid.is_typed or labels[-1]):
        labels.pop()
    if len(labels) > MAX_COLUMNS:
        raise ValueError(f"{table} has {len(labels):,} columns, past the limit of {MAX_COLUMNS:,}.")
    names = [" ".join(label.split()) or f"Unnamed: {i}" for i, label in enumerate(labels)]
    if (repeated := pd.Index(names).duplicated()).any():
        raise ValueError(
            f"{table} has two columns called {names[repeated.argmax()]!r}. Give each column a "
            "name of its own in the header."
        )
    return names
