"""From a file to tables of samples."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from trax_ring.motion.formats import headers, store, vendors
from trax_ring.motion.formats.files import File, is_binary
from trax_ring.motion.formats.labels import Column, parse_label
from trax_ring.motion.formats.recording import MAX_BYTES, Notes, check_samples
from trax_ring.storage import tables, text_files
from trax_ring.storage.grids import HEAD_ROWS, Grid
from trax_ring.support import pieces
from trax_ring.support.checks import check_bytes

_ROWS_LOOKED_AT = 30  # of numbers, which show that the header is behind us
_ORIENTATION = re.compile(
    r"quat|euler|orientation|attitude|roll|pitch|yaw|azimuth|rotation.?vector|mat\[\d"
    r"|(?<![a-z])q[ _.\[]?[wxyz0-4](?![a-z])",
    re.IGNORECASE,
)
_MOST_SENSORS = 256  # in a column that names them


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """The useful columns of a text file, of a sheet, or of one sensor's rows in a long table.

    Attributes:
      origin: The file's path, and after it the name of the sheet.
      place: The same, and after it the name of the sensor in a long table.
      name: The last of those, without a suffix.
      vendor: The declaration that applies; blank if none does.
      preamble: The text above the samples.
      columns: What each column holds, by its position in the file.
      numbers: [columns, rows], NaN where a cell has none. Dates are seconds, and the names in a
        column of keys are their positions in `keys`.
      lines: The line or row of the file that each row came from.
    """

    file: File
    origin: Path
    place: Path
    name: str
    vendor: vendors.Vendor
    preamble: str
    columns: dict[int, Column]
    numbers: np.ndarray
    lines: np.ndarray
    keys: list[str]

    def values(self, *positions: int) -> np.ndarray:
        """[positions, rows] the numbers of these columns; not a copy if they stand side by side."""
        places = [list(self.columns).index(i) for i in positions]
        if places == list(range(places[0], places[-1] + 1)):
            return self.numbers[places[0] : places[-1] + 1]
        return pieces.mapped(lambda rows: rows[:, places], self.numbers.T).T


class NoSamplesError(ValueError):
    """A file is not recognised as one of samples. In a folder, that is no fault."""


def read_tables(
    file: File, declared: Sequence[vendors.Vendor], encoding: str | None, notes: Notes
) -> list[Table]:
    """The tables of samples in a file: one, or one for each sheet and each sensor named in rows."""
    check_bytes(file.shown, file.path.stat().st_size, MAX_BYTES)
    found, refusal = [], _unknown(file, [])
    try:
        # Units such as m/s² are too short to tell their code page, and are Western.
        for grid in tables.grids_in(file.path, _fitness, encoding, text_files.WESTERN):
            try:
                found.append(_table(file, grid, declared, notes))
            except NoSamplesError as error:
                refusal = error
    except text_files.NotTextError as error:
        _refuse_binary(file)
        raise NoSamplesError(str(error).replace(str(file.path), str(file.shown))) from None
    if not found:
        _refuse_binary(file)
        raise refusal
    if len(found) == 1 and found[0].place != file.shown:  # a sheet, likely called just "Sheet1"
        found = [dataclasses.replace(found[0], place=file.shown, name=file.shown.stem)]
    return [part for table in found for part in _by_sensor(table)]


def _fitness(rows: headers.Rows) -> tuple[bool, bool]:
    """Whether these rows have a header that is known, and whether they have samples."""
    start = headers.last_before_samples(rows := _down_to_samples(rows))[1]
    return bool(headers.find_header(rows[: start + 1], vendors.Vendor())), start < len(rows)


def _down_to_samples(rows: headers.Rows) -> headers.Rows:
    n_numeric = 0
    for i, row in enumerate(rows):
        if (n_numeric := (n_numeric + 1) * headers.holds_samples(row)) == _ROWS_LOOKED_AT:
            return rows[: i + 1]
    return rows


def _table(file: File, grid: Grid, declared: Sequence[vendors.Vendor], notes: Notes) -> Table:
    rows = _down_to_samples([row.cells for row in grid.head])
    place, name = file.shown / grid.sheet.replace("/", " "), grid.sheet or file.shown.stem
    vendor = _vendor(file, name, rows, declared)
    if not (header := headers.find_header(rows, vendor)):
        raise _unknown(file, rows)
    too_few = NoSamplesError(f"{place} has a header but fewer than two rows of samples under it.")
    if not (samples := rows[header.start :]):
        raise too_few
    first = grid.head[header.start].number
    if grid.separator == " " and len(samples[0]) != len(header.labels) and all(samples[0]):
        raise ValueError(
            f"{place}, line {first}: {len(samples[0])} values stand under {len(header.labels)} "
            "labels; separate them with commas or tabs."
        )

    n_sensors = max(sum(column.quantity == "gyr" for column in header.columns.values()) // 3, 1)
    gathered = store.Store(header, samples)
    for block in grid.blocks(first, len(header.labels)):
        gathered.add(block)
        check_samples(str(place), gathered.n_rows * n_sensors)
        if len(faults := gathered.faults) > max(2, gathered.n_rows // 20):
            raise ValueError(f"{place}, {faults[0]}; {len(faults) - 1} more rows are faulty too.")
    if gathered.n_rows < 2:
        raise too_few
    if faults := gathered.faults:
        others = f", as are {len(faults) - 1} more" if faults[1:] else ""
        notes.warn(place.name, f"{faults[0]}; the row is treated as missing{others}.")
    if note := text_files.note_on(grid.encoding):
        notes.assume(place.name, f"{note}.")
    columns = header.columns | {
        i: dataclasses.replace(header.columns[i], unit=store.DATE, epoch=epoch)
        for i, epoch in gathered.epochs.items()
    }
    preamble = "\n".join(" ".join(row)[:300] for row in rows[: header.start])
    contents = gathered.contents()
    return Table(file, place, place, vendor.renamed(name), vendor, preamble, columns, *contents)


def _vendor(
    file: File, name: str, rows: headers.Rows, declared: Sequence[vendors.Vendor]
) -> vendors.Vendor:
    """The declaration for a table that begins with these rows."""
    top = rows[: headers.last_before_samples(rows)[1]]
    text = [" ".join(row) for row in top]
    text += [" ".join(re.sub(r"[\W_]", "", cell) for cell in row) for row in top]
    for path in file.path.parent.glob("[Mm]etadata.csv"):
        with text_files.open_text(path, text_files.encoding_of(path)) as metadata:
            text.append(metadata.read(5000))
    return vendors.recognised(declared, "\n".join([name, *text]))


def _unknown(file: File, rows: headers.Rows) -> NoSamplesError:
    """The refusal of a file that begins with these rows."""
    labels, start = headers.last_before_samples(rows)
    if not rows:
        return NoSamplesError(f"{file.shown} is empty.")
    fault = (
        f"{file.shown} has no header that names accelerometer and gyroscope columns, such as "
        f"acc_x and gyr_x, in its first {HEAD_ROWS} lines."
    )
    top = "\n".join(" ".join(row) for row in rows[: min(start, _ROWS_LOOKED_AT)])
    if refusal := only_orientations(file.shown, file.shown.stem, top, labels):
        return refusal
    if start == len(rows):
        return NoSamplesError(f"{fault} It does not look like a table of numbers.")
    return NoSamplesError(f"{fault} {vendors.template(labels, len(rows[start]))}")


def only_orientations(
    place: Path, name: str, preamble: str, labels: Sequence[str] = ()
) -> NoSamplesError | None:
    """The refusal of a table of orientations, unless other `labels` may be those of samples."""
    others = [label for label in labels if not (_ORIENTATION.search(label) or parse_label(label))]
    is_stated = re.search(r"datatype\W*quaternion", preamble, re.IGNORECASE)
    n_named = len(_ORIENTATION.findall(preamble)) + 3 * bool(_ORIENTATION.search(name))
    if not (is_stated or (n_named >= 3 and len(others) < 6)):
        return None
    return NoSamplesError(
        f"{place} holds orientations, but not the samples that they were computed from. Export "
        "it again with the accelerometer's and the gyroscope's columns."
    )


def _refuse_binary(file: File) -> None:
    is_typed = file.path.suffix.lower() in (*tables.WORKBOOKS, *tables.PARQUET)
    if not is_typed and is_binary(file.path):
        raise NoSamplesError(
            f"{file.shown} is a binary file, and no table. Export it as CSV with the program that "
            "came with the sensor."
        ) from None


def _by_sensor(table: Table) -> list[Table]:
    """A table for each sensor or instrument that a column names."""
    most, keys = min(_MOST_SENSORS, len(table.lines) / 2), []
    for i, column in table.columns.items():
        if column.role == "key":
            [key] = table.values(i)
            takes_turns = np.mean(key[1:] != key[:-1]) > 0.05
            if 1 < pd.Series(key).nunique() <= most and (takes_turns or not column.rank):
                keys.append(key)
    if not keys:
        return [table]
    parts = []
    for _, rows in pd.Series(range(len(table.lines))).groupby(keys, sort=False):
        name = " ".join(table.keys[int(key[rows.iloc[0]])] for key in keys)
        part = dataclasses.replace(
            table,
            place=table.place / name.replace("/", " "),
            name=name,
            numbers=pieces.taken(table.numbers.T, rows.to_numpy()).T,
            lines=table.lines[rows],
        )
        parts += [part] * (len(rows) > 1)
    return parts or [table]
