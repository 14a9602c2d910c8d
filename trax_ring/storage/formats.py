"""A column's one format: settled from its cells, or stated by the user."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from trax_ring.storage import labels, numbers, times
from trax_ring.storage.cells import LETTER, Cells, option
from trax_ring.storage.locales import DECIMAL_OF_EXAMPLES, LocaleDetector
from trax_ring.storage.numbers import NumberFormat
from trax_ring.storage.times import DateFormat, DurationFormat

ValueFormat = NumberFormat | DateFormat | DurationFormat
"""The format of a column that gives numbers."""
FEW_VALUES = 20

_VALUE_FORMATS = {kind.kind: kind for kind in (NumberFormat, DateFormat, DurationFormat)}
_KINDS_OF_DTYPES = {"b": "category", "m": "duration", "M": "date"}
_WORD = rf"{LETTER}(?:{LETTER}|[ .,'/-])*"
_NAME_OF_A_DATE = re.compile(
    r"(?i)^(?!.*to.?date)(.*(?<![a-z])(date|datum|fecha|dob|born)|.*date$|.*[_ ](at|on)$)"
)
_NAME_OF_A_STAMP = re.compile(r"(?i)time|epoch|^ts$")
_SERIALS, _DAYS_OF_STAMPS = (7306, 58441), (7305, 25567)  # 1920 to 2060, and 1990 to 2040
_PATTERN_HINT = " For dates in another form, give their pattern as the kind, such as %d%b%Y."
_BY_SIZE = (
    *((1e11, times.UNIX_MS), (1e8, times.UNIX), (1e7, times.COMPACT), (1e5, "%Y%m")),
    *((3000, times.SERIAL), (1000, "%Y"), (-np.inf, times.SERIAL)),
)
_PIVOTS, _LATEST_YEAR = np.arange(15, 70), 2040


@dataclasses.dataclass(frozen=True)
class ColumnSpec:
    """What a user says of a column, such as 'number', '%d/%m/%y', 'date from 1920' or 'm:ss'."""

    kind: str
    pattern: str = ""
    first_year: int | None = None
    decimal: str | None = None

    @classmethod
    def parse(cls, column: str, text: str) -> "ColumnSpec":
        if (word := text.strip().lower()) in (*_VALUE_FORMATS, "category", "label", "ignore"):
            return cls(word)
        if word in (times.HOURS, times.MINUTES):
            return cls("duration", word)
        if word in DECIMAL_OF_EXAMPLES:
            return cls("number", decimal=DECIMAL_OF_EXAMPLES[word])
        if found := re.fullmatch(r"date from (\d{4})", word):
            return cls("date", first_year=int(found[1]))
        if re.search("%[yY]", text):
            return cls("date", text)
        raise ValueError(
            f"The kind of {column!r} is one of number, category, label, date, duration and ignore, "
            f"or a format such as 1.234,5, %d/%m/%y, 'date from 1920' or m:ss; got {text!r}."
        )


def to_dict(format: ValueFormat) -> dict[str, Any]:
    """A format in values that JSON can hold."""
    return {"kind": format.kind, **dataclasses.asdict(format)}


def from_dict(stored: Mapping[str, Any]) -> ValueFormat:
    """Undoes `to_dict`."""
    return _VALUE_FORMATS[stored["kind"]](**{k: v for k, v in stored.items() if k != "kind"})


def kind_of(cells: Cells) -> str:
    """What a person would take a whole column for: 'number', 'date', 'duration' or 'category'."""
    if isinstance(cells.series.dtype, pd.CategoricalDtype):
        return "category"
    if cells.is_typed:
        return _KINDS_OF_DTYPES.get(cells.series.dtype.kind, "number")
    if not cells.has(r"[^-\d.]|.-|\..*\.|^0\d"):  # as in most columns
        return "number"
    n_filled = cells.is_filled.sum()
    for kind, pattern in (("date", times.ANY_DATE), ("duration", times.ANY_DURATION)):
        if 2 * cells.matches(pattern).sum() > n_filled:
            return kind
    is_number = cells.matches(numbers.ANY_NUMBER) | ~np.isnan(cells.typed_numbers)
    if _are_codes(cells, is_number):
        return "category"
    if not (is_odd := cells.has_text & ~is_number).any():
        return "number"
    # A few odd cells do not make categories of measurements. They are explained, or refused.
    values, odd = (cells.series[which].astype(str) for which in (is_number, is_odd))
    is_varied = values.nunique() > FEW_VALUES or _has_fractions(values)
    are_few = len(odd) < len(values) / (1 if _has_fractions(values) else 9)
    are_few |= odd.nunique() <= 5 and len(odd) < 2 * len(values)
    return "number" if is_varied and are_few else "category"


def counts_days(cells: Cells, values: np.ndarray) -> str:
    """The pattern by which a column of numbers holds dates, if it does."""
    if not len(values := values[~np.isnan(values)]):
        return ""
    if values.min() > 19_000_000 and values.max() < 21_000_000 and not (values % 1).any():
        texts = np.unique(values).astype(int).astype(str)
        dates = pd.to_datetime(texts, format=times.COMPACT, errors="coerce")
        return times.COMPACT if dates.notna().all() else ""
    is_named = _NAME_OF_A_DATE.search(cells.name)
    for pattern, ticks in times.TICKS_PER_DAY.items():
        days = values[[values.argmin(), values.argmax()]] / ticks
        is_stamp = pattern != times.SERIAL and _NAME_OF_A_STAMP.search(cells.name)
        low, high = _SERIALS if pattern == times.SERIAL else _DAYS_OF_STAMPS
        if (is_named or is_stamp) and low <= days[0] and days[1] < high:
            return pattern
    return ""


def settled(cells: Cells, stated: ColumnSpec, detector: LocaleDetector) -> ValueFormat:
    """The format of a column whose kind is known."""
    if stated.kind == "number":
        return number_format(cells, stated.decimal or detector.decimal(cells))
    if stated.kind == "date":
        return date_format(cells, stated, detector)
    return DurationFormat(stated.pattern or _clock_pattern(cells))


def number_format(cells: Cells, decimal: str | None) -> NumberFormat:
    """Refuses a column with two units."""
    units = numbers.units_in(cells)
    if len(units) > 1:
        first, second = (cells.shown(which) for which in list(units.values())[:2])
        raise ValueError(
            f"{first} has another unit than {second}. Convert the column to one unit; or, when "
            f"training, read it as categories with {option(cells.name, 'category')}."
        )
    unit = next(iter(units), "")
    return NumberFormat(decimal, unit, 0.01 if unit == "%" else 1.0)


def date_format(cells: Cells, stated: ColumnSpec, detector: LocaleDetector) -> DateFormat:
    """Numbers are read as the dates that they stand for in a spreadsheet, or in a log."""
    if cells.series.dtype.kind == "M" or stated.pattern:
        return DateFormat(pattern=stated.pattern)
    if np.isnan(cells.typed_numbers).all() and times.start_with_year(cells):
        return DateFormat(first_year=stated.first_year)
    sample = Cells(cells.series.dropna().iloc[:1000])
    counts = NumberFormat("," if "," in sample.signs else ".").read(sample).values
    if len(counts := counts[~np.isnan(counts)]) and not sample.matches(times.OPEN_ORDER).any():
        size = np.median(counts)
        return DateFormat(pattern=next(pattern for least, pattern in _BY_SIZE if size >= least))
    has_short_years = cells.matches(times.SHORT_YEAR).any()
    if has_short_years and detector.stated.day_first is None and times.may_start_with_year(cells):
        example = cells.matches(times.OPEN_ORDER)
        first = str(cells.series[example].iloc[0])
        pattern = re.sub(r"\d+(\D+)\d+(\D+)\d+", r"%y\1%m\2%d", first, count=1)
        raise ValueError(
            f"{cells.shown(example)} may start with the year. If it does, say so with "
            f"{option(cells.name, pattern)}; if not, give day_first=True or False (--day-first, "
            "--no-day-first)."
        )
    first_year = stated.first_year or (_first_year(cells) if has_short_years else None)
    return DateFormat(detector.day_first(cells), first_year)


def read(
    cells: Cells, format: ValueFormat, words: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """A number for each cell, or NaN; and which cells have a word, such as 'refused', instead.

    A word means that there is no value if it recurs among values, or is one of `words`. Any other
    cell that does not fit is refused.
    """
    values, is_odd = format.read(cells)
    is_word = is_odd
    if is_odd.any():
        found = pd.Series(cells.plain.to_numpy(False)).where(is_odd & cells.matches(_WORD))
        recurs = (found.map(found.value_counts()) > 2) & ~found.isin(labels.TRUTHS)
        is_word = ((recurs & np.isfinite(values).any()) | found.isin(words)).to_numpy()
    if (is_odd & ~is_word).any():
        raise ValueError(
            f"{cells.shown(is_odd & ~is_word)} is not a {format.kind}, in a column of {format}. "
            "Correct or empty that cell; or, when training, read the column as categories with "
            f"{option(cells.name, 'category')}.{_PATTERN_HINT * (format.kind == 'date')}"
        )
    return np.where(np.isinf(values), np.nan, values), is_word


def _are_codes(cells: Cells, is_number: np.ndarray) -> bool:
    """Whether digits name things, as those of a postcode or a seat do."""
    is_digits = cells.matches(r"\d+")
    if cells.matches(r"0\d+").any() and not (is_number & cells.has_text & ~is_digits).any():
        return True
    n_units = len(numbers.units_in(cells))
    is_lettered = cells.matches(r"\d+[a-z]").sum() == is_number.sum()
    return n_units > 4 or (n_units > (not is_lettered) and cells.series.nunique() <= FEW_VALUES)


def _has_fractions(values: pd.Series) -> bool:
    return values.nunique() > 2 and values.str.contains(r"\d[.,]\d").mean() > 0.5


def _clock_pattern(cells: Cells) -> str:
    """Whether 1:30 is in hours or in minutes. Beside 1:01:05 that can be told, or else it must."""
    if not (is_short := cells.matches(times.TWO_FIELDS)).any():
        return ""
    firsts = DurationFormat(times.MINUTES).read(cells).values[is_short] / 60
    if firsts.max() > 24 or cells.matches(r"\d+:\d\d[.,]\d+").any():
        return times.MINUTES
    if not cells.matches(times.THREE_FIELDS).any():
        return times.HOURS
    raise ValueError(
        f"{cells.shown(is_short)} may be hours and minutes, or minutes and seconds. Say which with "
        f"{option(cells.name, times.HOURS)} or {option(cells.name, times.MINUTES)}."
    )


def _first_year(cells: Cells) -> int | None:
    """The century turns in the middle of the longest run of years that no cell has."""
    years = times.short_years(cells)
    free = np.setdiff1d(_PIVOTS, years)
    runs = np.split(free, np.flatnonzero(np.diff(free) > 1) + 1)
    if len(longest := max(runs, key=len)):
        first = 1900 + int(longest[len(longest) // 2])
        if (first + (years - first) % 100 <= _LATEST_YEAR).all():
            return first
    raise ValueError(
        f"{cells.shown(cells.matches(times.SHORT_YEAR))} has a year of two digits, and the column "
        f"does not show the century. Say the earliest year, as in "
        f"{option(cells.name, 'date from 1920')}, or write years in full."
    )
