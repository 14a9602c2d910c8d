"""The one reader of tables: delimited text, workbooks, Parquet and DataFrames, in chunks."""

import dataclasses
import functools
import itertools
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from trax_ring.storage import delimited, sheets, text_files, totals
from trax_ring.storage.cells import NO_VALUE
from trax_ring.storage.files import PathLike
from trax_ring.storage.grids import TEXT, Grid, Row, blank_rows, is_filled
from trax_ring.storage.ledger import Ledger
from trax_ring.support.names import folded

MAX_COLUMNS = 5000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_SAMPLE_ROWS, _FOOTER_ROWS = 12, 8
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
    if zipfile.is_zipfile(path):
        raise text_files.NotTextError(
            f"{path} is a zip file. Unpack it; or, if it is a workbook, end its name in .xlsx."
        )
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
            if self._may_have_other_rows and len(totals.labels_in(rows.iloc[:, :-1])):
                rows = _without(rows, rows.index.isin(self._totals), "a total", ledger)
            # Only the end shows which rows are a footer.
            if pending is not None and len(rows) <= _FOOTER_ROWS:
                rows = pd.concat([pending.iloc[-_FOOTER_ROWS:], rows])
                pending = pending.iloc[:-_FOOTER_ROWS]
            if pending is not None:
                yield from self._checked(pending)
            pending = rows
        if pending is not None and self._may_have_other_rows:
            pending = self._without_footer(pending, ledger)
        if pending is None or not len(pending):
            raise ValueError(f"{self.name} has no rows under its header.")
        yield from self._checked(pending)

    @property
    def _may_have_other_rows(self) -> bool:
        # In a single column, an empty line is an empty cell, and any text may be a value.
        return not self.grid.is_typed and len(self.columns) > 1

    @functools.cached_property
    def _totals(self) -> list[int]:
        return self._find_totals(None)

    def _find_totals(self, unnamed: int | None) -> list[int]:
        return list(totals.find((rows.iloc[:, :-1] for rows in self._rows(Ledger())), unnamed))

    def _without_footer(self, rows: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
        """Leaves out notes that stand apart at the end, and then a row of sums without a name."""
        tail = rows.iloc[-_FOOTER_ROWS:]
        filled = [_filled(row) for _, row in tail.iloc[:, :-1].iterrows()]
        start = end = len(tail)
        while start > 1 and _is_note(filled[start - 1]):
            start -= 1
        stands_apart = (tail.iloc[:, -1] < len(self.columns)) | (tail.index.diff() > 1)
        end = next((i for i in range(start, end) if stands_apart.iloc[i]), end)
        rows = _without(rows, rows.index.isin(tail.index[end:]), "a note under the table", ledger)
        if end > 1 and min(filled[end - 1], default=0) > min(filled[end - 2], default=0):
            is_total = rows.index.isin(self._find_totals(rows.index[-1]))
            rows = _without(rows, is_total, "a total", ledger)
        return rows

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
            rows = pd.concat([rows, pd.Series(block.widths, rows.index, name=width)], axis=1)
            if self._may_have_other_rows:
                is_unit = rows.index.isin(self._rows_of_units)
                rows = _without(rows, is_unit, "units under the header", ledger)
                is_empty = blank_rows(rows.iloc[:, :-1]) & (rows[width] <= width).to_numpy()
                rows = _without(rows, is_empty, "empty", ledger)
                rows = _without(rows, self._repeat_header(rows), "the header once more", ledger)
            if len(rows):
                yield rows

    @functools.cached_property
    def _rows_of_units(self) -> list[int]:
        under = [row for row in self.grid.head if row.number > self.header.number][:_SAMPLE_ROWS]
        found = itertools.takewhile(lambda row: _holds_units(row, under), under)
        return [row.number for row in found]

    def _repeat_header(self, rows: pd.DataFrame) -> np.ndarray:
        is_header = np.ones(len(rows), bool)
        for i, label in enumerate(self.header.cells[: len(self.columns)]):
            if label and is_header.any():
                cells = (rows[i] if is_header.all() else rows[i][is_header]).astype(TEXT)
                is_same = (cells.str.strip() if i else cells) == label
                is_header[is_header] = is_same.to_numpy(bool, na_value=False)
        return is_header

    def _checked(self, rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
        widths, unit = rows.iloc[:, -1], self.grid.unit
        if len(uneven := widths[widths != len(self.columns)]):
            raise ValueError(
                f"{self.name}, {unit} {uneven.index[0]}, has {uneven.iloc[0]} cells, and the "
                f"header in {unit} {self.header.number} has {len(self.columns)}. If this is a "
                "note, take it out; if a cell holds the separator, put that cell in quotes; if a "
                "column has no name, give it one."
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
        return n_wanted, bool(rows) and sum(map(is_filled, rows[place])) > 1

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
    heads = [[row.cells for row in grid.head[: 1 if grid.is_typed else None]] for grid in grids]
    marks = list(map(judge, heads))
    best = [i for i, mark in enumerate(marks) if mark == max(marks)]
    if best[1:] and max(marks)[0]:
        titles = ", ".join(grids[i].sheet for i in best)
        raise ValueError(
            f"{name} has such a table on each of the sheets {titles}. Save the one that you mean "
            "as a file of its own."
        )
    grid, place = grids[best[0]], _header_in(heads[best[0]], wanted)[1]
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


def _without(rows: pd.DataFrame, is_such: np.ndarray, reason: str, ledger: Ledger) -> pd.DataFrame:
    if not is_such.any():
        return rows
    ledger.set_aside(reason, f"{rows.index.name} {rows.index[is_such][0]}", is_such.sum())
    return rows[~is_such]


def _filled(row: pd.Series) -> dict[int, object]:
    return {i: cell for i, cell in enumerate(row) if pd.notna(cell) and is_filled(cell)}


def _is_note(filled: dict[int, object]) -> bool:
    return len(filled) == 1 and not re.fullmatch(r"[-+\d.,:/ ]+", str(*filled.values()))


def _holds_units(row: Row, rows: Sequence[Row]) -> bool:
    """Whether a row has no number, and words or signs above the numbers of these rows."""

    def is_numeric(i: int) -> bool:
        return 2 * sum(bool(_NUMBER.match("".join(x[i : i + 1]))) for _, x in rows) > len(rows)

    words = [i for i, cell in enumerate(row.cells) if cell == "-" or folded(cell) not in NO_VALUE]
    if any(_NUMBER.match(row.cells[i]) for i in words):
        return False
    n_units = sum(map(is_numeric, words))
    return 0 < n_units == len(words) or sum(is_numeric(i) for i in words if row.cells[i] != "-") > 1


def _names(table: str, grid: Grid, place: int) -> list[str]:
    labels = list(grid.head[place].cells)
    while not (grid.is_typed or labels[-1]):
        labels.pop()
    if len(labels) > MAX_COLUMNS:
        raise ValueError(f"{table} has {len(labels):,} columns, past the limit of {MAX_COLUMNS:,}.")
    if place:  # A name that is there twice takes the title above it, which may span columns.
        titles = pd.Series(grid.head[place - 1].cells).replace("", None).ffill()
        is_twice = pd.Index(labels).duplicated(keep=False)
        for i in np.flatnonzero(is_twice & (np.array(labels) != "")):
            labels[i] = f"{titles.fillna('').get(i, '')} {labels[i]}"
    names = [" ".join(label.split()) or f"Unnamed: {i}" for i, label in enumerate(labels)]
    if (repeated := pd.Index(names).duplicated()).any():
        raise ValueError(
            f"{table} has two columns called {names[repeated.argmax()]!r}. Give each column a "
            "name of its own in the header."
        )
    return names
