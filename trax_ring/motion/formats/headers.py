"""Finding the header among a table's first rows, and joining its rows into one label a column."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence

from trax_ring.motion.formats import units
from trax_ring.motion.formats.labels import Column, as_first, parse_label, parse_name
from trax_ring.motion.formats.vendors import Vendor

Rows = Sequence[Sequence[str]]

_NUMBER = re.compile(r"[-+−]?[\d.,' ]*\d[.,]?(?:e[-+−]?\d+)?|nan", re.IGNORECASE)
_SHORTHAND = re.compile(r"(?P<name>.*)(?P<x>x)\n(?P<y>y)\n(?P<z>z)(?P<unit> ?[(\[].*|)", re.I)
_ROWS_UNDER_LABELS = 4  # of units, rates and the like


@dataclasses.dataclass(frozen=True)
class Header:
    """Where a table's samples are.

    Attributes:
      labels: Of all columns, as written.
      columns: The useful ones, by position.
      start: The position of the first row of samples.
    """

    labels: Sequence[str]
    columns: dict[int, Column]
    start: int


def holds_samples(cells: Sequence[str]) -> bool:
    """Whether a row is one of numbers."""
    n_numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return n_numbers >= 3 and n_numbers >= 0.4 * sum(map(bool, cells))


def last_before_samples(rows: Rows) -> tuple[Sequence[str], int]:
    """The row that is likely a header, if any, and where the longest run of samples starts."""
    runs = itertools.groupby(range(len(rows)), lambda i: holds_samples(rows[i]))
    start = max(([*run] for is_numeric, run in runs if is_numeric), key=len, default=[len(rows)])[0]
    width = sum(map(bool, rows[start])) if start < len(rows) else 3
    above = rows[max(start - 3, 0) : start]
    return next((row for row in above if sum(map(bool, row)) >= width), ()), start


def find_header(rows: Rows, vendor: Vendor) -> Header | None:
    """The header in these rows, none of which is empty; None if no row names three axes."""
    if vendor.header:
        start = last_before_samples(rows)[1]
        if start == len(rows) or len(rows[start]) < len(vendor.header):
            return None
        unnamed = [""] * (len(rows[start]) - len(vendor.header))
        return Header([*vendor.header, *unnamed], _columns(vendor.header, []), start)

    is_numeric = [holds_samples(row) for row in rows]
    found = None
    for i, row in enumerate(rows):
        if found and is_numeric[i]:
            break
        labels = [] if is_numeric[i] else [vendor.renamed(cell.lstrip("#%/ ")) for cell in row]
        if len({column.axis for column in _parsed(labels).values()} - {""}) >= 3:
            found = i, labels
    if not found:
        return None
    at, labels = found
    under = is_numeric[at + 1 : at + 2 + _ROWS_UNDER_LABELS]
    start = at + 1 + (under.index(True) if any(under) else 0)
    labels = _under_instruments(_spelt_out(labels), rows[max(at - 2, 0) : at])
    for row in filter(_holds_units, rows[at + 1 : start]):
        pairs = itertools.zip_longest(labels, row[: len(labels)], fillvalue="")
        labels = [_with_unit(label, unit) for label, unit in pairs]
    columns = _columns(labels, rows[max(at - 3, 0) : at])
    is_timed = any(column.role == "time" for column in columns.values())
    is_dropped = rows[at][0] in vendor.rename
    if not (is_timed or is_dropped) and (first := as_first(labels[0])):
        columns = {0: first} | columns
    return Header(labels, columns, start)


def _parsed(labels: Sequence[str]) -> dict[int, Column]:
    return {i: column for i, label in enumerate(labels) if (column := parse_label(label))}


def _holds_units(cells: Sequence[str]) -> bool:
    return sum(bool(units.quantity_of(cell)) and not cell[0].isdigit() for cell in cells) >= 3


def _with_unit(label: str, unit: str) -> str:
    column = parse_label(label)
    unit = unit[1:-1] if unit.startswith(("(", "[")) else unit.strip("-")
    return f"{label} ({unit})" if unit and column and not column.unit else label


def _spelt_out(labels: list[str]) -> list[str]:
    """Gives each of three axes the words and the unit that they share in `gyr x,y,z (rad/s)`."""
    labels = list(labels)
    for i in range(len(labels) - 2):
        if short := _SHORTHAND.fullmatch("\n".join(labels[i : i + 3])):
            labels[i : i + 3] = [f"{short['name']}{short[axis]}{short['unit']}" for axis in "xyz"]
    return labels


def _under_instruments(labels: list[str], above: Rows) -> list[str]:
    """Joins bare labels such as `X` to the instrument whose name spans them in a row above."""
    if any(column.quantity for column in _parsed(labels).values() if column.role == "axis"):
        return labels
    for row in reversed(above):
        if any(parse_name(title)[0] for title in row) and sum(map(bool, row)) > 1:
            spans = [""]
            for title, _ in itertools.zip_longest(row, labels):
                spans.append(title or spans[-1])
            return [f"{a} {b}".strip() for a, b in zip(spans[1:], labels, strict=False)]
    return labels


def _columns(labels: Sequence[str], above: Rows) -> dict[int, Column]:
    """The useful columns. Where labels repeat, each round of them is a sensor."""
    columns = _parsed(labels)
    places = collections.defaultdict(list)
    for i, label in enumerate(labels):
        places[label.casefold()].append(i)
    rounds = [at for at in places.values() if at[1:] and at[0] in columns and columns[at[0]].axis]
    if not rounds:
        return columns
    n_sensors = max(map(len, rounds))
    starts = min(at for label, at in places.items() if label and len(at) == n_sensors)
    for at, name in zip(itertools.zip_longest(*rounds), _names(starts, above), strict=True):
        for i in set(at) - {None}:
            columns[i] = dataclasses.replace(columns[i], words=(*columns[i].words, *name))
    return columns


def _names(starts: list[int], above: Rows) -> list[tuple[str, ...]]:
    """The words that stand over each sensor's columns, in the highest row that tells all apart."""
    spans = list(itertools.pairwise([*starts, 2 * starts[-1] - starts[-2]]))
    for row in above:
        titles = [[title for title in row[start:end] if title] for start, end in spans]
        # A name says more than a serial number beside it.
        chosen = [min(found, key=str.isdigit, default="") for found in titles]
        names = [tuple(re.findall(r"[^\W_]+", title)) for title in chosen]
        names_an_instrument = any(parse_name(title)[0] for title in chosen)
        if all(names) and len(set(names)) == len(names) and not names_an_instrument:
            return names
    return [(f"imu{number}",) for number in range(1, len(starts) + 1)]
