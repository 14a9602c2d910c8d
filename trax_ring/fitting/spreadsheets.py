"""Writing tables in which a user's text stays text."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


def write_csv(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Writes one frame after another, under one header."""
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        for i, frame in enumerate(frames):
            texts = {
                name: cells.map(_escaped)
                for name, cells in frame.items()
                if cells.dtype.kind == "O"
            }
            safe = frame.assign(**texts).rename(columns=_escaped)
            safe.to_csv(file, header=i == 0, index=False, lineterminator="\r\n")


def _escaped(cell: object) -> object:
    """A spreadsheet computes a cell that starts with `=`, but not one that starts with `'`."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
