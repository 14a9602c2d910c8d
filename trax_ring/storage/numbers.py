"""Cells as numbers, with their marks of thousands, their signs and their unit."""

import contextlib
import dataclasses
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trax_ring.storage.cells import (
    LETTER,
    Cells,
    Reading,
    distinct,
    fields,
    flags,
    floats,
    translated,
)

_SYMBOLS = "$€£¥₹₩₽₺₪"
_CODES = "usd|eur|gbp|chf|jpy|cny|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|inr|brl|mxn|zar|fr|kr|rs"
_CURRENCY = rf"(?:us|[acr])?[{_SYMBOLS}]|(?:{_CODES})\.?"
_UNIT = rf"[%$]|{LETTER}+[23]?(?:/{LETTER}+[23]?)?\.?"
_DIGITS = r"(?:\d+(?:[.,' ]\d{2,3})*[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?"
_BEFORE, _AFTER = rf"[-+( ]*(?:(?:{_CURRENCY})[-+( ]*)?", rf"[-) ]*(?:(?:{_UNIT})[-) ]*)?"
_FEET = r"(?P<feet>\d)(?:'|′| ?ft) ?(?P<inches>(?:1[01]|0?\d)(?:\.\d+)?)? ?(?:\"|''|′′|”|in)?"
_MULTIPLIERS = ("%", "‰", "k", "m", "mm", "b", "bn", "mio", "million", "billion")
_COMMAS_AS_POINTS = bytes.maketrans(b".,", b"_.")
FEET_AND_INCHES = "feet and inches"

ANY_NUMBER = f"{_BEFORE}{_DIGITS}{_AFTER}|{_FEET}"
"""A number in any locale."""
OPEN_MARK = rf"{_BEFORE}[1-9]\d{{0,2}}[.,]\d{{3}}{_AFTER}"
"""One whose mark may be that of decimals or that of thousands."""


def proof_of_decimal(mark: str) -> str:
    """A number in which `mark` cannot stand for thousands, or in which the other one must."""
    other = _other(mark)
    forms = (
        rf"\d*[{mark}](?:\d{{1,2}}|\d{{4,}}|\d+e[-+]?\d+)",
        rf"(?:0|\d{{4,}})?[{mark}]\d+",
        rf"\d{{1,3}}(?:[{other}' ]\d{{2,3}})*[{other}' ]\d{{3}}[{mark}]\d+",
        rf"\d{{1,3}}(?:[{other}]\d{{2,3}})+[{other}]\d{{3}}",
    )
    return f"{_BEFORE}(?:{'|'.join(forms)}){_AFTER}"


@dataclasses.dataclass(frozen=True)
class NumberFormat:
    """How a column writes numbers.

    Attributes:
      decimal: The decimal mark, if any cell has needed one.
      unit: What stands beside the digits, such as 'kg', '$' or '%'.
      scale: A factor, such as 0.01 for percentages.
    """

    decimal: str | None = None
    unit: str = ""
    scale: float = 1.0

    kind = "number"

    def __str__(self) -> str:
        unit = f" in {self.unit}" if self.unit else ""
        return f"numbers{unit}{' with a decimal comma' * (self.decimal == ',')}"

    def read(self, cells: Cells) -> Reading:
        values, is_unexplained = self._of_text(cells)
        values /= 1 / self.scale  # 7 / 100 is 0.07, and 7 * 0.01 is not
        if not np.isnan(typed := cells.typed_numbers).all():
            # Beside the text 30%, a workbook's number is 0.3 already.
            values = np.where(np.isnan(typed), values, typed * (1 if self.unit else self.scale))
        return Reading(values, is_unexplained)

    def _of_text(self, cells: Cells) -> Reading:
        mark = self.decimal or "."
        if not self.unit:
            with contextlib.suppress(pa.ArrowInvalid):
                return Reading.complete(_bare(cells.text, mark))
            with contextlib.suppress(pa.ArrowInvalid):
                return Reading.complete(_bare(cells.plain, mark))
        text, places = distinct(cells.plain)
        values = _in_inches(text) if self.unit == FEET_AND_INCHES else self._formatted(text, mark)
        return Reading(values[places], np.isnan(values[places]) & cells.has_text)

    def _formatted(self, text: pa.Array, mark: str) -> np.ndarray:
        has_unit = flags(pc.match_substring(text, self.unit))
        for spelling in (f"{self.unit}s", self.unit) if self.unit else ():
            text = pc.replace_substring(text, spelling, "", max_replacements=1)
        gap = f"[{_other(mark)}' ]"
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{gap}\d{{2,3}})*{gap}\d{{3}})"
        digits = rf" *(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)? *"
        is_positive = pc.match_substring_regex(text, rf"^ *\+?{digits}$")
        # Accountants write a loss in brackets, or with its sign last.
        is_negative = pc.match_substring_regex(text, rf"^ *(?:-{digits}|{digits}-|\({digits}\)) *$")
        text = pc.if_else(pc.or_(is_positive, is_negative), pc.ascii_trim(text, "+-() "), None)
        for sign in f"{_other(mark)}' ":
            text = pc.replace_substring(text, sign, "")
        values = _bare(text, mark) * np.where(flags(is_negative), -1, 1)
        if self.unit in _MULTIPLIERS:  # 850 beside 1.2k is not 850k
            values[~has_unit & (values != 0)] = np.nan
        return values


def units_in(cells: Cells) -> dict[str, np.ndarray]:
    """Each unit that stands beside a number, the commonest first, and which cells have it."""
    if not cells.signs.strip("-+.,eE ()"):
        return {}
    is_feet = cells.matches(_FEET) & ~cells.matches(r"\d ?ft")
    text = pc.if_else(cells.matches(ANY_NUMBER) & ~is_feet, cells.plain, None)
    # Without their digits, a million cells have a few forms.
    forms, places = distinct(pc.ascii_trim(text, "+-() "))
    forms, of_form = distinct(pc.replace_substring_regex(forms, _DIGITS, "", max_replacements=1))
    names = [re.sub(r"(?<=\w\w)s$", "", (x or "").strip("+-() ")) for x in forms.to_pylist()]
    units, of_unit = np.unique(names, return_inverse=True)
    of_cell = of_unit[of_form][places]
    commonest = np.argsort(-np.bincount(of_cell, minlength=len(units)), kind="stable")[:20]
    found = {str(units[i]): of_cell == i for i in commonest if units[i]}
    return ({FEET_AND_INCHES: is_feet} if is_feet.any() else {}) | found


def _bare(text: pa.Array, mark: str) -> np.ndarray:
    """Raises ArrowInvalid unless each text is digits, with at most a sign, mark and exponent."""
    if mark == ",":
        text = translated(text, _COMMAS_AS_POINTS)
    floats(text[:100])  # Arrow would try all the others before it gave up.
    return floats(text)


def _in_inches(text: pa.Array) -> np.ndarray:
    feet, inches = map(floats, fields(text, _FEET).values())
    return 12 * feet + np.nan_to_num(inches)


def _other(mark: str) -> str:
    return "." if mark == "," else ","
