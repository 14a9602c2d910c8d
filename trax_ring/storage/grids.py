"""Rows of cells, as every kind of file gives them before any row is known to be the header."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

HEAD_ROWS = 200
TEXT = pd.StringDtype("pyarrow")


class Row(NamedTuple):
    """The number of a line or of a sheet's row, and its cells."""

    number: int
    cells: Sequence[Any]


@dataclasses.dataclass(frozen=True)
class Block:
    """Consecutive rows, cut or padded to one width.

    Attributes:
      cells: Indexed by the rows' numbers, with columns named by position. Empty cells are null.
      widths: How many cells each row has, not counting empty ones past the width.
      stray_quotes: The numbers of the lines in which a quote had to be taken as text.
      share: About how much of the grid they are.
    """

    cells: pd.DataFrame
    widths: np.ndarray
    stray_quotes: Sequence[int] = ()
    share: float = 1.0


@dataclasses.dataclass(frozen=True)
class Grid:
    """A text file, a sheet of a workbook, a Parquet file or a DataFrame.

    Attributes:
      head: The first rows that are not empty, with their cells as text.
      blocks: Given a row's number and a width, reads from that row on. Each call starts anew.
      count_rows: Quickly tells about how many rows there are.
      sheet: Its name in a workbook.
      is_typed: Whether each column declares its name and type. The names are then row 0.
      separator, encoding: Those of a text file.
    """

    head: list[Row]
    blocks: Callable[[int, int], Iterator[Block]]
    count_rows: Callable[[], int]
    sheet: str = ""
    is_typed: bool = False
    separator: str | None = None
    encoding: str | None = None

    @property
    def unit(self) -> str:
        """What the rows' numbers count."""
        return "line" if self.separator else "row"


def is_filled(cell: object) -> bool:
    """Whether a cell holds more than spaces."""
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def blank_rows(frame: pd.DataFrame) -> np.ndarray:
    """Whether each row holds nothing but spaces."""
    is_blank = np.ones(len(frame), bool)
    for _, column in frame.items():
        if not is_blank.any():
            break
        text = pa.array((column if is_blank.all() else column[is_blank]).astype(TEXT))
        is_blank[is_blank] = pc.utf8_is_space(text).fill_null(True)
    return is_blank


def block_of(rows: Sequence[Row], width: int, dtype: Any = object) -> Block:
    """Rows of any widths as a block."""
    padded = [[*row.cells, *[""] * (width - len(row.cells))][:width] for row in rows]
    cells = [[None if cell == "" else cell for cell in row] for row in padded]
    frame = pd.DataFrame(cells, np.array([row.number for row in rows], int), range(width), object)
    widths = [len(c) if any(map(is_filled, c[width:])) else min(len(c), width) for _, c in rows]
    return Block(frame.astype(dtype), np.array(widths, int))
