"""A column's cells, whether a file typed them or wrote them as text."""

import decimal
import functools
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trax_ring.storage.grids import TEXT

MARKS = ("na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "\\n", "?")
"""What programs write in an empty cell."""
NO_VALUE = (
    *("", *MARKS, "n.a.", "none", "unknown", "missing", "-", "--", "–", "—", ".", ".."),
    *("inf", "-inf", "infinity", "-infinity", "#div/0!", "#value!", "#num!", "#ref!", "#name?"),
)
"""What stands for no value among numbers or dates."""
LETTER = r"[^\x00-\x60\x7b-\x7f]"
"""Of plain text: all but the signs and digits of ASCII. Unicode's own class is slow to compile."""
_DIGITS_AS_ONES = bytes.maketrans(b"0123456789", b"1" * 10)
_NUMBER_TYPES = (int, float, decimal.Decimal, np.integer, np.floating)


class Reading(NamedTuple):
    """A number for each cell, or NaN, and which of the latter are not empty but unexplained."""

    values: np.ndarray
    is_unexplained: np.ndarray

    @classmethod
    def complete(cls, values: np.ndarray) -> "Reading":
        """One in which no cell is unexplained."""
        return cls(values, np.zeros(len(values), bool))


class Cells:
    """A column, or a chunk of one. Its index says where each cell is, and is named for the unit."""

    def __init__(self, series: pd.Series) -> None:
        self.series, self.name = series, str(series.name)
        self.is_typed = series.dtype.kind in "biufmM"

    def __len__(self) -> int:
        return len(self.series)

    @functools.cached_property
    def typed_numbers(self) -> np.ndarray:
        """The cells that were stored as numbers; NaN for the others."""
        if self.series.dtype.kind in "iuf":
            return self.series.to_numpy(float, na_value=np.nan)
        values = np.full(len(self), np.nan)
        if not self.is_typed and not isinstance(self.series.dtype, pd.StringDtype):
            cells = self.series.to_numpy(object)
            is_number = [isinstance(x, _NUMBER_TYPES) and not isinstance(x, bool) for x in cells]
            values[is_number] = cells[is_number]
        return values

    @functools.cached_property
    def text(self) -> pa.Array:
        """The cells that are no numbers, as they are written; null for the others."""
        if self.series.dtype.kind in "iuf":
            return pa.nulls(len(self), pa.large_string())
        others = self.series
        if not isinstance(others.dtype, pd.StringDtype):
            others = others.astype(object).where(np.isnan(self.typed_numbers))
        text = pa.chunked_array(pa.array(others.astype(TEXT), pa.large_string()))
        return text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()

    @functools.cached_property
    def plain(self) -> pa.Array:
        """`text` in lower case and in the usual forms of signs. Marks of no value are null."""
        text = self.text
        if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
            text = pc.utf8_normalize(text, "NFKC")
            text = pc.replace_substring(pc.replace_substring(text, "−", "-"), "’", "'")
            text = pc.utf8_lower(text)
        text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
        return pc.if_else(pc.is_in(text, pa.array(NO_VALUE)), None, text)

    @property
    def has_text(self) -> np.ndarray:
        """Whether each cell has text that is no mark of an empty one."""
        return flags(self.plain.is_valid())

    @property
    def is_filled(self) -> np.ndarray:
        """Whether each cell has such text, or a number."""
        return self.has_text | ~np.isnan(self.typed_numbers)

    @functools.cached_property
    def signs(self) -> str:
        """Each byte of `text` that is no digit, once. Seeking a sign here spares a search."""
        _, offsets, data = self.text.buffers()
        start, end = np.frombuffer(offsets, np.int64)[self.text.offset :][[0, len(self)]]
        rest, found = data[start:end].to_pybytes().translate(None, b"0123456789"), b""
        while rest:
            found, rest = found + rest[:1], rest.translate(None, rest[:1])
        return found.decode("latin-1")

    def has(self, pattern: str) -> bool:
        """Whether a part of any cell's text matches a regular expression."""
        return not self.is_typed and bool(flags(pc.match_substring_regex(self.text, pattern)).any())

    def matches(self, pattern: str) -> np.ndarray:
        """Whether all of each cell's plain text matches a regular expression."""
        return flags(pc.match_substring_regex(self.plain, f"^(?:{pattern})$"))

    def place(self, is_meant: np.ndarray) -> str:
        """Where the first such cell is."""
        return f"{self.series.index.name} {self.series.index[np.argmax(is_meant)]}"

    def shown(self, is_meant: np.ndarray) -> str:
        """The first such cell and its place, for a message."""
        cell = str(self.series.iloc[int(np.argmax(is_meant))])
        return f"{cell!r:.60} in {self.place(is_meant)} of {self.name!r}"


def flags(booleans: pa.Array) -> np.ndarray:
    """As NumPy's, with False for null."""
    return booleans.fill_null(False).to_numpy(zero_copy_only=False, writable=True)


def floats(text: pa.Array) -> np.ndarray:
    """Numbers as Python writes them, with NaN for null."""
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def translated(text: pa.Array, table: bytes) -> pa.Array:
    """The text with each byte replaced, as `bytes.translate` does."""
    validity, offsets, data = text.buffers()
    buffers = [validity, offsets, pa.py_buffer(data.to_pybytes().translate(table))]
    return pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)


def fields(text: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """The named groups of a regular expression in each text; null where one has no match.

    The pattern sees each digit as a 1. A million dates then have a few shapes, and each shape is
    matched once, which is several times as fast as Arrow's `extract_regex`.
    """
    text = text.cast(pa.large_string())
    _, offsets, data = text.buffers()
    shapes, of_text = distinct(translated(text, _DIGITS_AS_ONES).cast(pa.large_binary()))
    regex, starts = re.compile(pattern.encode()), np.frombuffer(offsets, np.int64)[text.offset :]
    matches = [regex.fullmatch(shape or b"") for shape in shapes.to_pylist()]

    def group(name: str) -> pa.Array:
        spans = np.array([m.span(name) if m else (0, 0) for m in matches], int)
        spans = spans.reshape(-1, 2).clip(0)
        if (is_empty := spans[:, 0] == spans[:, 1]).all():
            return pa.nulls(len(text), text.type)
        # Cut the same bytes at each group's ends, and take every second piece.
        edges = np.full(2 * len(text) + 1, starts[len(text)])
        for side in (0, 1):
            np.add(starts[: len(text)], spans[:, side].take(of_text), out=edges[side:-1:2])
        pieces = pa.Array.from_buffers(text.type, 2 * len(text), [None, pa.py_buffer(edges), data])
        mask = is_empty.take(of_text) if is_empty.any() else None
        return pieces.take(pa.array(np.arange(0, 2 * len(text), 2), mask=mask))

    return {name: group(name) for name in regex.groupindex}


def distinct(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The different texts, null among them, and the position of each cell's."""
    encoded = text.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.intp)


def option(name: str, kind: str) -> str:
    """How users state a column's kind, for a message."""
    return f"columns={ {name: kind} } (--column '{name}={kind}')"
