"""The one reader of delimited text: finds the header, then has pandas parse the rows."""

import collections
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from trax_ring._checks import check_bytes
from trax_ring._progress import progress_bar
from trax_ring.motion.recordings._columns import Column, parse_label, split_file_name
from trax_ring.motion.recordings._recording import MAX_BYTES, Notes, check_samples

_SEPARATORS = "\t;,| "
_EMPTY = _SEPARATORS + '"\n\xa0'
_HEADER_WITHIN = 200  # lines
_LONGEST_LINE = 2**16
_CHUNK = 20_000  # lines parsed at once

_Line = tuple[int, str]  # its number in the file, and its text


@dataclasses.dataclass(frozen=True)
class Table:
    """The useful columns of one file.

    Attributes:
      path: The file.
      preamble: Its text above the header.
      columns: What each column of `values` holds.
      values: [rows, columns] numbers, NaN where a cell has none.
      lines: [rows] the line of the file that each row came from.
    """

    path: Path
    preamble: str
    columns: list[Column]
    values: np.ndarray
    lines: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Layout:
    """How the rows of one file are written. `columns` are keyed by their position in a row."""

    separator: str
    padded: bool
    decimal: str
    width: int
    columns: dict[int, Column]


def read_table(path: Path, notes: Notes) -> Table:
    """Reads a file a chunk at a time, keeping only the columns of IMUs and their clocks."""
    size = path.stat().st_size
    check_bytes(path, size, MAX_BYTES)
    with (
        path.open(encoding="utf-8-sig", errors="replace") as file,
        progress_bar(f"Reading {path.name}", total=size, unit="B", unit_scale=True) as bar,
    ):
        numbered = enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1)
        filled = (line for line in numbered if line[1].strip(_EMPTY))
        preamble, header, separator = _find_header(path, filled)
        rows: Iterator[_Line] = (line for line in filled if not line[1].startswith(("# ", "//")))
        first = list(itertools.islice(rows, 100))
        layout, first = _find_layout(path, preamble, header, separator, first)

        blocks, lines, faults = [], [], []
        rows, n_rows = itertools.chain(first, rows), 0
        while chunk := list(itertools.islice(rows, _CHUNK)):
            n_rows += len(chunk)
            check_samples(str(path), n_rows * max(len(layout.columns) // 6, 1))
            values, chunk_faults = _parse(path, chunk, layout)
            blocks.append(values)
            lines.append(np.array([number for number, _ in chunk[: len(values)]]))
            faults += chunk_faults
            if len(faults) > max(2, n_rows // 20):
                raise ValueError(
                    f"{path}, {faults[0]}; {len(faults) - 1} more rows are faulty too."
                )
            bar.update(sum(len(text) for _, text in chunk))
    if faults:
        others = f", as are {len(faults) - 1} more" if len(faults) > 1 else ""
        notes.warn(path.name, f"{faults[0]}; the row is treated as missing{others}.")
    columns = list(layout.columns.values())
    return Table(path, "".join(preamble), columns, np.concatenate(blocks), np.concatenate(lines))


def _cells(line: str, separator: str, padded: bool = True) -> list[str]:
    text = line.strip() if separator == " " and padded else line.rstrip("\n")
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=padded), [])
    return [cell.strip() for cell in cells]


def _find_header(path: Path, lines: Iterator[_Line]) -> tuple[list[str], list[str], str]:
    """The lines above the header, the header's labels, and the separator between them."""
    preamble: list[str] = []
    for _, line in itertools.islice(lines, _HEADER_WITHIN):
        splits = {separator: _cells(line.lstrip("#%"), separator) for separator in _SEPARATORS}
        for separator, labels in splits.items():
            # Words of a title, such as "axes X Y Z", are no header.
            bare_allowed = separator != " " or len(labels) <= 4
            columns = filter(None, map(parse_label, labels))
            axes = [column.axis for column in columns if column.quantity or bare_allowed]
            if sum(map(bool, axes)) >= 3:
                return preamble, labels, separator
        preamble.append(line)
    if not preamble:
        raise ValueError(f"{path} is empty.")
    raise ValueError(
        f"{path} has no header that names accelerometer and gyroscope columns, such as "
        f"acc_x, acc_y, acc_z, gyr_x, gyr_y, gyr_z, in its first {_HEADER_WITHIN} lines. "
        "It must be UTF-8 text (CSV), with calibrated acceleration and angular velocity exported."
    )


def _find_layout(
    path: Path, preamble: list[str], labels: list[str], separator: str, rows: list[_Line]
) -> tuple[_Layout, list[_Line]]:
    """The layout that the header and the first rows show, and those rows less a row of units."""
    if preamble and _repeats(labels):
        labels = _under_group_titles(labels, _cells(preamble[-1], separator))
    if rows and _holds_units(units := _cells(rows[0][1], separator)):
        units = [unit.strip("()[]-") for unit in units]
        pairs = itertools.zip_longest(labels, units[: len(labels)])
        labels = [
            f"{a} ({unit})" if unit and not a.endswith((")", "]")) else a for a, unit in pairs
        ]
        rows = rows[1:]
    if len(rows) < 2:
        raise ValueError(f"{path} has a header but fewer than two rows of samples under it.")

    # Single spaces may stand around empty cells; runs of them only line the columns up.
    padded = separator != " " or len(_cells(rows[0][1].rstrip(), " ", False)) != len(labels)
    cells = [_cells(text, separator, padded) for _, text in rows]
    if separator == " " and padded and len(cells[0]) != len(labels):
        raise ValueError(
            f"{path}, line {rows[0][0]}: {len(cells[0])} values stand under {len(labels)} labels; "
            "separate them with commas or tabs rather than spaces."
        )
    columns = _name_columns(path, labels)
    measured = "".join(row[i] for row in cells for i in columns if columns[i].axis and i < len(row))
    decimal = "," if measured.count(",") > measured.count(".") else "."
    return _Layout(separator, padded, decimal, len(labels), columns), rows


def _holds_units(cells: list[str]) -> bool:
    columns = (parse_label(f"x ({cell.strip('()[]')})") for cell in cells if cell)
    return sum(bool(column and column.quantity) for column in columns) >= 3


def _repeats(labels: list[str]) -> bool:
    measured = [label.casefold() for label in labels if (c := parse_label(label)) and c.axis]
    return len(set(measured)) < len(measured)


def _under_group_titles(labels: list[str], titles: list[str]) -> list[str]:
    """Joins each label to the sensor's or instrument's name that spans it in the row above."""
    padded = (titles + [""] * len(labels))[: len(labels)]
    spanning = pd.Series([title or None for title in padded], dtype="string").ffill().fillna("")
    joined = [f"{title} {label}" for title, label in zip(spanning, labels, strict=True)]
    return labels if _repeats(joined) else joined


def _name_columns(path: Path, labels: list[str]) -> dict[int, Column]:
    """The useful columns by position. Where the same labels repeat, their sensors are numbered."""
    columns = {}
    total = collections.Counter(label.casefold() for label in labels)
    seen: collections.Counter[str] = collections.Counter()
    for position, label in enumerate(labels):
        if column := parse_label(label):
            key = label.casefold()
            seen[key] += 1
            number = f"imu{seen[key]}" if total[key] > 1 else ""
            columns[position] = dataclasses.replace(column, sensor=column.sensor + number)
    if any(column.axis and column.quantity for column in columns.values()):
        return {position: column for position, column in columns.items() if column.quantity}
    instrument, _ = split_file_name(path.stem)
    if not instrument:
        raise ValueError(
            f"{path} does not say what its columns x, y and z measure; "
            "label them acc_x or gyr_x and so on."
        )
    return {
        position: dataclasses.replace(column, quantity=column.quantity or instrument)
        for position, column in columns.items()
    }


def _parse(path: Path, chunk: list[_Line], layout: _Layout) -> tuple[np.ndarray, list[str]]:
    """The numbers in these lines, and a description of each row that had to be left as NaN."""
    # One column more than the header has shows up rows that are too long.
    positions = layout.separator.join(map(str, range(layout.width + 1)))
    try:
        frame = pd.read_csv(
            io.StringIO("".join([positions, "\n", *(text for _, text in chunk)])),
            sep=r"\s+" if layout.separator == " " and layout.padded else layout.separator,
            usecols=[*layout.columns, layout.width],
            decimal=layout.decimal,
            skipinitialspace=layout.padded,
            index_col=False,
            low_memory=False,
        )
    except pd.errors.ParserError:
        raise ValueError(
            f"{path} is no table after line {chunk[0][0]}: look for a quote that is never closed."
        ) from None
    too_long = np.flatnonzero(frame[str(layout.width)].notna())
    faults = dict.fromkeys(
        too_long.tolist(), f"there are more cells than the header's {layout.width}"
    )
    values = np.empty((len(frame), len(layout.columns)))
    for i, (position, column) in enumerate(layout.columns.items()):
        cells = frame[str(position)]
        values[:, i] = _numbers(cells, column, layout.decimal)
        if not column.axis and np.isnan(values[:, i]).all():
            continue  # no clock after all, which a given rate makes up for
        for row in np.flatnonzero(np.isnan(values[:, i]) & cells.notna()).tolist():
            faults.setdefault(row, f"{str(cells[row])[:40]!r} under {column.label} is not a number")
    values[list(faults)] = np.nan
    values[np.isinf(values)] = np.nan
    return values, [f"line {chunk[row][0]}: {faults[row]}" for row in sorted(faults)]


def _numbers(cells: pd.Series, column: Column, decimal: str) -> np.ndarray:
    """A column as floats, NaN for text. Dates and times of day become seconds."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(float)
    text = cells.astype("string").str.normalize("NFKC").str.strip()
    example = text.dropna().iloc[0]
    if column.quantity == "time" and re.match(r"\d{4}-\d\d-\d\d[T ]", example):
        dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float)
    if column.quantity == "time" and re.match(r"\d+:\d\d:\d\d", example):
        times = pd.to_timedelta(text.str.replace(",", "."), errors="coerce")
        return times.dt.total_seconds().to_numpy(float)
    # Only whole groups of three digits can be thousands, and only beside the other decimal mark.
    thousands = "." if decimal == "," else ","
    grouped = text.str.fullmatch(rf"-?[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+(\{decimal}\d+)?")
    text = text.mask(grouped.fillna(False), text.str.replace(f"[{thousands} ']", "", regex=True))
    text = text.str.replace("−", "-").str.replace(decimal, ".")
    return pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
