"""Delimited text as a grid.

Arrow splits the lines that are whole rows. The few others, such as those of a cell with a line
break, go through Python's csv in its strict mode.
"""

import contextlib
import csv
import dataclasses
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trax_ring.storage.grids import HEAD_ROWS, TEXT, Block, Grid, Row, blank_rows, block_of
from trax_ring.storage.text_files import open_bytes, open_text, utf_8_blocks
from trax_ring.support import threads
from trax_ring.support.progress import progress_bar

Judge = Callable[[Sequence[Sequence[str]]], tuple[int, ...]]
"""How well a table's first rows show the header that the caller seeks."""

_BLOCK = 2**23  # bytes
_LONGEST_LINE = 2**20  # in the head
_NOTHING = '\t;,| "\n\xa0\0'


class _Dialect(NamedTuple):
    separator: str
    is_lined_up: bool = False
    """Whether a run of spaces is one separator. Otherwise empty cells stand between them."""


_DIALECTS = (*map(_Dialect, ",;\t|"), _Dialect(" ", is_lined_up=True), _Dialect(" "))


def grid_of(path: Path, encoding: str, judge: Judge) -> Grid:
    """The file, split by the separator that shows the best header and the most even rows."""

    def fitness(dialect: _Dialect) -> tuple[Any, ...]:
        rows = [row.cells for row in heads[dialect].values()]
        widths = np.bincount([len(cells) for cells in rows] or [0])
        return judge(rows), dialect.separator != " ", widths.max() / widths.sum(), widths.argmax()

    def blocks(first: int, width: int) -> Iterator[Block]:
        # A header may take several lines.
        first = max([first, *(end for end, row in heads[dialect].items() if row.number < first)])
        widths = [len(cells) for number, cells in head if number >= first] or [width]
        splitter = _Splitter(dialect, width, int(np.bincount(widths).argmax()))
        size = path.stat().st_size
        with (
            open_text(path, encoding) as file,
            progress_bar(f"Reading {path.name}", total=size, unit="B", unit_scale=True) as bar,
        ):
            found = threads.prefetched(splitter.blocks(utf_8_blocks(file, _BLOCK), first))
            with contextlib.closing(found):  # before the file is
                for block, length in found:
                    yield dataclasses.replace(block, share=length / size)
                    bar.update(length)

    def count_lines() -> int:
        with open_bytes(path) as raw:
            return sum(block.count(b"\n") for block in iter(lambda: raw.read(_BLOCK), b""))

    with open_text(path, encoding) as file:
        lines = list(_first_lines(file))
    text = "".join(lines)
    present = [dialect for dialect in _DIALECTS if dialect.separator in text + ",;"]
    heads = {dialect: dict(_head(lines, dialect)) for dialect in present}
    dialect = max(heads, key=fitness)
    head = list(heads[dialect].values())
    return Grid(head, blocks, count_lines, separator=dialect.separator, encoding=encoding)


def _first_lines(file: TextIO) -> Iterator[str]:
    n_filled = n_characters = 0
    while n_filled < HEAD_ROWS and (line := file.readline(_LONGEST_LINE)):
        yield line.replace("\0", "")
        n_filled += bool(line.strip(_NOTHING))
        if (n_characters := n_characters + len(line)) > _LONGEST_LINE and n_filled > 20:
            return


def _head(lines: list[str], dialect: _Dialect) -> Iterator[tuple[int, Row]]:
    """Each row that is not empty, after the number of the line that follows it."""
    if dialect.separator == " ":  # The mark of a comment is no cell.
        lines = [line.lstrip("#% ") if line.startswith(("#", "%")) else line for line in lines]
    lines, start = [_tidied(line.encode(), dialect).decode() for line in lines], 0
    while start < len(lines):
        cells, n_lines = _strictly(lines[start:], dialect.separator)
        cells = cells or lines[start].split(dialect.separator)
        if "".join(cells).strip(_NOTHING):
            yield start + n_lines + 1, Row(start + 1, [cell.strip() for cell in cells])
        start += n_lines


@dataclasses.dataclass(frozen=True)
class _Splitter:
    """Splits lines into rows of `width` cells, of which most lines have `usual_width`."""

    dialect: _Dialect
    width: int
    usual_width: int

    def blocks(self, data: Iterator[bytes], first: int) -> Iterator[tuple[Block, int]]:
        """Each block from line number `first` on, and its length."""
        pieces = (_tidied(piece, self.dialect) for piece in _whole_lines(data, first - 1))
        for piece in pieces:
            while piece:
                block, rest = self._of_whole_lines(piece, first), b""
                n_lines = len(block.cells)
                if b'"' in piece and self._may_have_open_quotes(piece, block):
                    block, n_lines, rest = self._with_open_quotes(piece, first, pieces)
                yield block, len(piece)
                piece, first = rest, first + n_lines

    def _of_whole_lines(self, data: bytes, first: int) -> Block:
        block, uneven = self._by_arrow(data)
        rows = [Row(first + i, self._alone(line)) for i, line in uneven.items()]
        numbers = np.delete(first + np.arange(len(block.cells) + len(rows)), list(uneven))
        return self._joined(Block(block.cells.set_axis(numbers), block.widths), rows)

    def _may_have_open_quotes(self, data: bytes, block: Block) -> bool:
        """Whether Arrow has joined lines or cells, or may have. It never says so."""
        last_line = data[data.rfind(b"\n", 0, -1) + 1 :]
        return (
            len(block.cells) != data.count(b"\n")
            or bool(np.ptp(block.widths))
            or bool(len(self._unclosed(last_line)))
            or (self.dialect.separator != " " and b' "' in data and bool(len(self._unclosed(data))))
        )

    def _with_open_quotes(
        self, data: bytes, first: int, pieces: Iterator[bytes]
    ) -> tuple[Block, int, bytes]:
        """The rows that start in `data`, their number of lines, and what was read past them."""

        def onward(start: int) -> Iterator[str]:
            for i in itertools.count(start):
                lines.extend([] if i < len(lines) else io.BytesIO(next(pieces, b"")))
                if i == len(lines):
                    return
                yield lines[i].decode()

        lines = list(io.BytesIO(data))
        is_whole = np.ones(n_lines := len(lines), bool)
        rows, stray_quotes = [], []
        for i in self._unclosed(data).tolist():
            if is_whole[i]:
                cells, n_own = _strictly(onward(i), self.dialect.separator)
                own = [line.decode() for line in lines[i : i + n_own]]
                if not cells or self._swallows_rows(own):
                    cells, n_own = self._alone(own[0]), 1
                    stray_quotes.append(first + i)
                rows.append(Row(first + i, cells))
                is_whole[i : i + n_own], n_lines = False, max(n_lines, i + n_own)
        whole = self._of_whole_lines(b"".join(itertools.compress(lines, is_whole)), 0)
        block = Block(whole.cells.set_axis(first + np.flatnonzero(is_whole)), whole.widths)
        block = dataclasses.replace(self._joined(block, rows), stray_quotes=stray_quotes)
        return block, n_lines, b"".join(lines[n_lines:])

    def _joined(self, block: Block, rows: Sequence[Row]) -> Block:
        if not rows:
            return block
        rest = block_of(rows, self.width, TEXT)
        cells = pd.concat([block.cells, rest.cells])
        order = np.argsort(cells.index)
        return Block(cells.iloc[order], np.append(block.widths, rest.widths)[order])

    def _by_arrow(self, data: bytes) -> tuple[Block, dict[int, str]]:
        """The lines of the usual width, and the others by their position."""

        def pass_over(row: pyarrow.csv.InvalidRow) -> str:
            uneven[row.number - 1] = row.text
            return "skip"

        uneven: dict[int, str] = {}
        if not data:
            return block_of([], self.width, TEXT), uneven
        if not data.isascii():
            _check_utf_8(data)
        names = list(map(str, range(self.usual_width)))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_arrow_block(data), column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.separator,
                ignore_empty_lines=False,
                invalid_row_handler=pass_over,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        columns = {i: pd.arrays.ArrowStringArray(column) for i, column in enumerate(table.columns)}
        cells = pd.DataFrame(columns, copy=False)
        widths = np.full(len(cells), self.usual_width)
        if self.usual_width != self.width:
            widths[blank_rows(cells.iloc[:, self.width :])] = min(self.width, self.usual_width)
            cells = cells.reindex(columns=range(self.width)).astype(TEXT)
        return Block(cells, widths), uneven

    def _unclosed(self, data: bytes) -> np.ndarray:
        """The lines with a quote that opens a cell and does not end it, or stands after spaces."""
        lines = pc.split_pattern(pa.array([data], pa.large_string()), "\n").flatten()
        gap = f"[{self.dialect.separator}]"
        cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {gap[1:]}[^{gap[1:]}*)?)'
        is_whole = pc.match_substring_regex(lines, rf"^{cell}(?:{gap}{cell})*$")
        return np.flatnonzero(~is_whole.to_numpy(zero_copy_only=False))

    def _swallows_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one row are in truth rows, between two quotes that are text."""
        first, *rest = (_kinds(self._alone(line)) for line in lines if line.strip())
        if len(first) != self.usual_width or len(first) == 1:
            return False
        # Prose has commas too, but seldom where a row has them.
        leeway = len(first) // 3 if self.dialect.separator in ", " else (len(first) - 1) // 2
        alike = [
            len(row) == len(first) and sum(map(str.__ne__, row, first)) <= leeway for row in rest
        ]
        return sum(alike) > len(alike) / 2

    def _alone(self, line: str) -> list[str]:
        """The cells of one line. Where its quotes make no sense, they are text."""
        line, separator = line.rstrip("\n"), self.dialect.separator
        if cells := _strictly([line], separator)[0]:
            return cells
        if len(cells := line.split(separator)) == self.usual_width:
            return [(_strictly([cell], separator)[0] or [cell])[0] for cell in cells]
        return _strictly([f'{line}"'], separator)[0] or cells


def _strictly(lines: Iterable[str], separator: str) -> tuple[list[str], int]:
    """The cells of the first row, or none if its quotes are amiss, and how many lines it takes."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return [], 1


def _whole_lines(blocks: Iterator[bytes], n_skipped: int) -> Iterator[bytes]:
    """The same text less its first lines, in pieces that end with a line that is not blank."""
    rest = b""
    for block in itertools.chain(blocks, [b"\n"]):
        rest += block.replace(b"\0", b"")
        *skipped, rest = rest.split(b"\n", n_skipped)
        n_skipped -= len(skipped)
        end = rest.rfind(b"\n")
        while end > 0 and rest[end - 1] in b" \n":
            end -= 1
        if end > 0:
            end = rest.index(b"\n", end) + 1
            piece, rest = rest[:end], rest[end:]
            yield piece


def _arrow_block(data: bytes) -> int:
    """Arrow is faster in blocks that fit the cache, but can cut only where a row surely ends."""
    half = _LONGEST_LINE // 2
    can_cut = all(data.find(b"\n", i, i + half) >= 0 for i in range(0, len(data), half))
    return _LONGEST_LINE if can_cut and b'"' not in data else len(data) + 1


def _check_utf_8(data: bytes) -> None:
    try:
        pa.array([data]).cast(pa.string())
    except pa.ArrowInvalid as error:
        raise UnicodeError from error


def _tidied(data: bytes, dialect: _Dialect) -> bytes:
    if not dialect.is_lined_up:
        return data
    return b"\n".join([b" ".join(line.split()) for line in data.split(b"\n")])


def _kinds(cells: Sequence[str]) -> list[str]:
    """Whether each cell starts with a digit, a space, another sign or nothing."""
    starts = (cell.lstrip('"+-')[:1] for cell in cells)
    return ["0" if c.isdigit() else c if c in ("", " ") else "a" for c in starts]
