"""Workbooks, Parquet files and DataFrames as grids, whose cells keep their types."""

import contextlib
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trax_ring.storage.grids import HEAD_ROWS, Block, Grid, Row, block_of, is_filled
from trax_ring.support.checks import check_bytes

MAX_WORKBOOK_BYTES = 2**30
_CELLS_PER_BLOCK = 500_000
_SAMPLE_ROWS = 5
_SPAN_IN_ODS = re.compile(rb'table:number-rows-spanned="(?!1")')
# NumPy would make floats of whole numbers beside an empty cell.
_NULLABLE = {
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
    pa.bool_(): pd.BooleanDtype(),
}
_NULLABLE |= dict.fromkeys([pa.int8(), pa.int16(), pa.int32()], pd.Int32Dtype())


def of_workbook(path: Path) -> list[Grid]:
    """Each sheet that is not empty. A cell that is merged with those below it gives its value."""
    import python_calamine

    size, is_ods = path.stat().st_size, path.suffix.lower() == ".ods"
    with _explaining_damage(path, "workbook"):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
    check_bytes(f"{path}, unpacked,", size, MAX_WORKBOOK_BYTES)
    grids = []
    with _explaining_damage(path, "workbook", python_calamine.CalamineError):
        workbook = python_calamine.load_workbook(path)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
            for (top, left), (bottom, _) in () if is_ods else sheet.merged_cell_ranges:
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            grids += [_of_rows(name, [Row(i, row) for i, row in enumerate(rows, 1)])]
    return [grid for grid in grids if grid.head]


def has_hidden_merges(path: Path) -> bool:
    """Whether an OpenDocument workbook merges rows, of which its reader does not tell."""
    if path.suffix.lower() != ".ods":
        return False
    with zipfile.ZipFile(path) as archive:
        return bool(_SPAN_IN_ODS.search(archive.read("content.xml")))


def of_parquet(path: Path) -> Grid:
    """The file's columns, less the row numbers that pandas stores."""
    import pyarrow.parquet

    def frames() -> Iterator[pd.DataFrame]:
        size = max(_CELLS_PER_BLOCK // len(names), 1)
        with _explaining_damage(path, "Parquet file"), pyarrow.parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(size, columns=names):
                yield batch.to_pandas(
                    ignore_metadata=True, date_as_object=False, types_mapper=_NULLABLE.get
                )

    with _explaining_damage(path, "Parquet file"), pyarrow.parquet.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        n_rows = file.metadata.num_rows
    return _of_frames(names, frames, n_rows)


def of_frame(frame: pd.DataFrame) -> Grid:
    """A DataFrame's columns, without its index."""
    size = max(_CELLS_PER_BLOCK // max(frame.shape[1], 1), 1)
    starts = range(0, len(frame), size)
    return _of_frames(frame.columns, lambda: (frame.iloc[i : i + size] for i in starts), len(frame))


def _of_frames(
    names: Iterable[Any], frames: Callable[[], Iterator[pd.DataFrame]], n_rows: int
) -> Grid:
    def blocks(first: int, width: int) -> Iterator[Block]:
        end = 1
        for frame in frames():
            numbers = pd.RangeIndex(end, end := end + len(frame))
            cells = frame.set_axis(range(width), axis=1).set_axis(numbers).loc[first:]
            yield Block(cells, np.full(len(cells), width), share=len(frame) / n_rows)

    head = [Row(0, list(map(str, names)))]
    sample = next(frames(), pd.DataFrame()).head(_SAMPLE_ROWS).astype(object)
    head += [
        Row(i, list(map(str, row))) for i, row in enumerate(sample.to_numpy(na_value="nan"), 1)
    ]
    return Grid(head, blocks, lambda: n_rows, is_typed=True)


def _of_rows(sheet: str, rows: Sequence[Row]) -> Grid:
    def blocks(first: int, width: int) -> Iterator[Block]:
        size = max(_CELLS_PER_BLOCK // width, 1)
        for start in range(first - 1, len(rows), size):
            yield block_of(list(map(_with_whole_numbers, rows[start : start + size])), width)

    filled = (_with_whole_numbers(row) for row in rows if any(map(is_filled, row.cells)))
    first_rows = itertools.islice(filled, HEAD_ROWS)
    head = [Row(number, [str(cell).strip() for cell in cells]) for number, cells in first_rows]
    return Grid(head, blocks, lambda: len(rows), sheet)


def _with_whole_numbers(row: Row) -> Row:
    """A workbook stores 7 as 7.0."""
    cells = [int(x) if type(x) is float and abs(x) < 2**53 and not x % 1 else x for x in row.cells]
    return Row(row.number, cells)


@contextlib.contextmanager
def _explaining_damage(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    errors = (ValueError, zipfile.BadZipFile, *errors)
    try:
        yield
    except errors as error:
        raise ValueError(
            f"{path} cannot be read as a {kind} ({error}). Save the table again as CSV in UTF-8, "
            "as .xlsx or as .parquet."
        ) from None
