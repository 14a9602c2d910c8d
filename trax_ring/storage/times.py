"""Cells as dates, which become days since 1970 in UTC, and as durations, which become seconds."""

import contextlib
import dataclasses
import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trax_ring.storage.cells import Cells, Reading, distinct, fields, flags, floats
from trax_ring.storage.grids import TEXT

DAY = 86400
SERIAL, COMPACT, UNIX = "a spreadsheet's serial numbers", "%Y%m%d", "seconds since 1970"
UNIX_MS = "milliseconds since 1970"
TICKS_PER_DAY = {SERIAL: 1, UNIX: DAY, UNIX_MS: 1000 * DAY}
HOURS, MINUTES = "h:mm", "m:ss"

_MONTHS = pa.array("jan feb mar apr may jun jul aug sep oct nov dec".split())  # noqa: SIM905
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?"
_GAP, _YEAR = r"(?:[-/]|\. ?)", r"(?P<year>\d{4}|\d\d)"
_DAY_OF_MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NUMERIC = rf"(?P<day>\d\d?){_GAP}(?P<month>\d\d?){_GAP}{_YEAR}\.?"
_DATES = (
    _NUMERIC,
    rf"(?P<year>\d{{4}}){_GAP}(?P<month>\d\d?|{_MONTH}){_GAP}(?P<day>\d\d?)\.?",
    rf"{_DAY_OF_MONTH}[-/. ]*(?:of )?(?P<month>{_MONTH})[-/., ]*{_YEAR}",
    rf"(?P<month>{_MONTH})[-/. ]+{_DAY_OF_MONTH}[-/., ]+{_YEAR}",
    rf"(?P<year>\d{{4}})[-/](?P<month>0[1-9]|1[0-2]|{_MONTH})",
    rf"(?P<month>{_MONTH}|\d\d?)[-/ ](?P<year>[12]\d{{3}})",
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?"
_HOURS_EAST = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_HOURS_EAST |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_OFFSET = r"(?:gmt|utc)?([-+])(\d\d?):?(\d\d)?"
_AFTER_DATE = rf"(?:(?:[t:]|,? +(?:at )?){_TIME}(?: ?(?:{_OFFSET}|[a-z]{{1,4}}))?)?"
_CLOCK = (
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-)?(?P<first>\d+):(?P<second>\d\d)"
    r"(?::(?P<third>\d\d))?(?:[.,](?P<fraction>\d+))?(?: ?(?P<half>[ap])\.?m\.?)?"
)
_ISO_STAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d([^:,_]|$)"
_SERIAL_OF_1970 = 25569


def _unnamed(pattern: str) -> str:
    return re.sub(r"\?P<\w+>", "?:", pattern)


def _dated(date: str) -> str:
    return f"{_WEEKDAY}(?:{_unnamed(date)}){_AFTER_DATE}"


ANY_DATE = _dated("|".join(_DATES))
ANY_DURATION = _unnamed(_CLOCK)
OPEN_ORDER = _dated(_NUMERIC)
"""A date that may start with its day or with its month."""
SAME_DAY_AND_MONTH = _WEEKDAY + f"(?:{'|'.join(f'0?{i}{_GAP}0?{i}' for i in range(1, 13))}){_GAP}.*"
SHORT_YEAR = _dated("|".join(d.replace(_YEAR, r"\d\d") for d in _DATES if _YEAR in d))
TWO_FIELDS, THREE_FIELDS = r"-?\d+:\d\d", r".*\d:\d\d:\d\d.*"
"""Of durations. The first may be hours and minutes, or minutes and seconds."""


def proof_of_order(day_first: bool) -> str:
    """A date whose day is past 12."""
    day, month = r"(?:1[3-9]|2\d|3[01])", r"(?:0?[1-9]|1[0-2])"
    return _dated(_GAP.join([day, month, _YEAR] if day_first else [month, day, _YEAR]) + r"\.?")


@dataclasses.dataclass(frozen=True)
class DateFormat:
    """How a column writes dates.

    Attributes:
      day_first: Whether 01/02/2024 is in February, if any cell has needed that.
      first_year: The start of the hundred years that two digits stand for, likewise.
      pattern: One for `strptime`, or a key of `TICKS_PER_DAY`. The usual forms need none.
    """

    day_first: bool | None = None
    first_year: int | None = None
    pattern: str = ""

    kind = "date"

    def __str__(self) -> str:
        order = {True: " with the day first", False: " with the month first", None: ""}
        written = f" written as {self.pattern}" if self.pattern else order[self.day_first]
        return f"dates{written}{f', from {self.first_year} on' * bool(self.first_year)}"

    def read(self, cells: Cells) -> Reading:
        if cells.series.dtype.kind == "M":
            return Reading.complete(_days(pd.to_datetime(cells.series, utc=True)))
        with contextlib.suppress(pa.ArrowInvalid):
            if not self.pattern and np.isnan(cells.typed_numbers).all():
                return Reading.complete(_of_iso(cells.text))
        if ":" in cells.signs or not np.isnan(cells.typed_numbers).all():
            return self._read(cells)
        dates, places = distinct(cells.text)  # which are few, without times
        reading = self._read(Cells(pd.Series(dates, dtype=TEXT)))
        return Reading(*(field.take(places) for field in reading))

    def _read(self, cells: Cells) -> Reading:
        values = self._by_pattern(cells) if self.pattern else self._of_text(cells.plain)
        return Reading(values, np.isnan(values) & cells.is_filled)

    def _by_pattern(self, cells: Cells) -> np.ndarray:
        if self.pattern in TICKS_PER_DAY:
            text = pc.if_else(cells.matches(r"\d+(?:[.,]\d+)?"), cells.plain, None)
            counts = np.fmin(floats(pc.replace_substring(text, ",", ".")), cells.typed_numbers)
            days = counts / TICKS_PER_DAY[self.pattern] - _SERIAL_OF_1970 * (self.pattern == SERIAL)
            return np.fmin(days, self._of_text(cells.plain))
        text = cells.series.astype("string").str.strip().str.removesuffix(".0")
        return _days(pd.to_datetime(text, format=self.pattern, utc=True, errors="coerce"))

    def _of_text(self, text: pa.Array) -> np.ndarray:
        date, time, zone = _split(text)
        (dates, of_date), (times, of_time), (zones, of_zone) = map(distinct, (date, time, zone))
        year, month, day = _year_month_day(dates, self.day_first is False)
        if self.first_year is not None:
            year = np.where(year < 100, self.first_year + (year - self.first_year) % 100, year)
        year = np.where(year < 100, np.nan, year)
        parts = pd.DataFrame({"year": year, "month": month, "day": day})
        parts[(month > 12) | (day > 31)] = np.nan
        days = _days(pd.to_datetime(parts, utc=True, errors="coerce"))
        seconds = np.where(flags(times.is_null()), 0, _seconds(times, HOURS))
        seconds[seconds > DAY] = np.nan
        east = np.array(list(map(_seconds_east, zones.to_pylist())))
        return days[of_date] + (seconds[of_time] - east[of_zone]) / DAY


@dataclasses.dataclass(frozen=True)
class DurationFormat:
    """How a column writes durations or times of day.

    Attributes:
      pattern: Whether 1:30 is `HOURS` or `MINUTES`, if any cell has needed that.
      scale: A factor on the seconds.
    """

    pattern: str = ""
    scale: float = 1.0

    kind, unit = "duration", "s"

    def __str__(self) -> str:
        return f"durations{f' written as {self.pattern}' * bool(self.pattern)}"

    def read(self, cells: Cells) -> Reading:
        if cells.series.dtype.kind == "m":
            seconds = cells.series.dt.total_seconds().to_numpy(float, na_value=np.nan)
            return Reading.complete(seconds * self.scale)
        text, places = distinct(cells.plain)
        values = _seconds(text, self.pattern)[places] * self.scale
        return Reading(values, np.isnan(values) & cells.is_filled)


def start_with_year(cells: Cells) -> bool:
    """Whether each text has its first dash where an ISO date has."""
    return pc.all(pc.equal(pc.find_substring(cells.text, "-"), 4), min_count=0).as_py()


def short_years(cells: Cells) -> np.ndarray:
    """The different years that are written with two digits, in rising order."""
    dates = _split(cells.plain.filter(cells.matches(SHORT_YEAR)))[0].unique()
    years = _year_month_day(dates, False)[0]
    return np.unique(years[years < 100]).astype(int)


def may_start_with_year(cells: Cells) -> bool:
    """Whether dates such as 24-03-15 lie much closer together if they start with their year."""
    dates = _split(cells.plain.filter(cells.matches(OPEN_ORDER)))[0].unique()
    last, middle, first = _year_month_day(dates, False)
    if not (len(dates) and (last >= 1).all() and (last <= 31).all() and (middle <= 12).all()):
        return False
    return 2 * np.ptp(first) + 2 < np.ptp(last)


def stamps(cells: Cells) -> np.ndarray | None:
    """A logger's times as seconds since 1970, or else since midnight. None if they are numbers.

    Any date but an ISO one is passed over, so that the order of day and month does not matter.
    """
    if cells.series.dtype.kind == "m":
        return DurationFormat().read(cells).values
    first = Cells(cells.series.dropna().head(20))
    if cells.series.dtype.kind == "M" or first.has(_ISO_STAMP):
        return DateFormat().read(cells).values * DAY
    if not first.has(r"\d:\d\d"):
        return None
    clock = (
        r"(?P<clock>(?:\d\d?:)?\d\d?:\d\d)(?:(?P<mark>[.,:_])(?P<digits>\d+))?\s*(?P<half>[ap]m)?"
    )
    parts = fields(cells.plain, rf".*?{clock}.*")
    words = (parts[name].fill_null("").cast(pa.string()) for name in ("clock", "half"))
    whole = _seconds(pc.binary_join_element_wise(*words, ""), MINUTES)
    n_digits = floats(pc.utf8_length(parts["digits"]))
    # After a third colon stand milliseconds, which some apps do not pad with zeros.
    n_digits = np.where(flags(pc.equal(parts["mark"], ":")), np.maximum(n_digits, 3), n_digits)
    return whole + np.nan_to_num(floats(parts["digits"]) / 10**n_digits)


def epoch_of(cells: Cells) -> pd.Timestamp | None:
    """The moment from which `stamps` counts these cells, in their zone if they state one.

    None if the first has no date, or one whose day and month could change places.
    """
    first = Cells(cells.series.dropna().head(1))
    if cells.series.dtype.kind == "M":
        return pd.Timestamp(0, tz=cells.series.dt.tz)
    stamp = r"(?P<date>.+?)[t_:, ]+\d\d?:\d\d:[\d.,:_]+ ?(?:[ap]m)? ?(?P<zone>.*)"
    if cells.is_typed:
        return None
    if not (found := re.fullmatch(stamp, "".join(first.plain.drop_null().tolist()))):
        return None
    zone = zone_named(found["zone"])
    if first.has(_ISO_STAMP):
        return pd.Timestamp(0, tz=zone)
    date = Cells(pd.Series([found["date"]], dtype=TEXT))
    days = {DateFormat(day_first, 1970).read(date).values[0] for day_first in (True, False)}
    possible = [day for day in days if np.isfinite(day)]
    return pd.Timestamp(possible[0], unit="D").tz_localize(zone) if len(possible) == 1 else None


def zone_named(name: str) -> datetime.timezone | None:
    """The zone of `+01:00`, `Z` or `CET`; None if it is empty or unknown."""
    east = _seconds_east(name.lower()) if name else np.nan
    return datetime.timezone(datetime.timedelta(seconds=east)) if abs(east) < DAY else None


def _split(text: pa.Array) -> tuple[pa.Array, ...]:
    """The date, the time and the zone of each text."""
    if not flags(pc.match_substring(text, ":")).any():
        return text, *[pa.nulls(len(text), text.type)] * 2
    parts = rf"(?P<date>.+?)(?:(?:[t:]|,? +(?:at )?)(?P<time>{_TIME}) ?(?P<zone>.*))?"
    return tuple(fields(text, parts).values())


def _year_month_day(dates: pa.Array, month_first: bool) -> np.ndarray:
    found = np.full((3, len(dates)), np.nan)
    for pattern in _DATES:
        if not (is_such := flags(pc.match_substring_regex(dates, f"^{_WEEKDAY}{pattern}$"))).any():
            continue
        parts = fields(dates.filter(is_such), _WEEKDAY + pattern)
        named = pc.add(pc.index_in(pc.utf8_slice_codeunits(parts["month"], 0, 3), _MONTHS), 1)
        month = floats(pc.coalesce(named.cast(dates.type), parts["month"]))
        day = floats(parts["day"]) if "day" in parts else np.ones(len(month))
        month, day = (day, month) if month_first and pattern == _NUMERIC else (month, day)
        found[:, is_such] = floats(parts["year"]), month, day
    return found


def _seconds(text: pa.Array, two_fields: str) -> np.ndarray:
    parts = fields(text, _CLOCK)
    days, first, second, third = (floats(parts[k]) for k in ("days", "first", "second", "third"))
    half, is_negative = parts["half"], flags(parts["sign"].is_valid())
    has_half, has_fraction = flags(half.is_valid()), flags(parts["fraction"].is_valid())
    first = np.where(has_half & (first <= 12), first % 12 + 12 * flags(pc.equal(half, "p")), first)
    in_minutes = np.isnan(third) & ~has_half & (has_fraction | (two_fields == MINUTES))
    seconds = np.where(in_minutes, 1, 60) * (60 * first + second) + np.nan_to_num(third)
    seconds += np.nan_to_num(floats(pc.utf8_replace_slice(parts["fraction"], 0, 0, ".")))
    seconds[(second > 59) | (third > 60)] = np.nan
    return np.where(is_negative, -seconds, seconds) + DAY * np.nan_to_num(days)


def _seconds_east(zone: str | None) -> float:
    if offset := re.fullmatch(_OFFSET, zone or "+0"):
        sign, hours, minutes = offset.groups("0")
        return (3600 * int(hours) + 60 * int(minutes)) * (-1 if sign == "-" else 1)
    return 3600 * _HOURS_EAST.get(str(zone), np.nan)


def _of_iso(text: pa.Array) -> np.ndarray:
    """Raises ArrowInvalid unless all are in ISO 8601, and all or none have a zone."""
    sample = text.drop_null()[:100]
    has_zone = flags(pc.match_substring_regex(sample, r":.*[-+Z]")).any()
    sample.cast(kind := pa.timestamp("us", "UTC" if has_zone else None))
    return text.cast(kind).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6 / DAY


def _days(dates: pd.Series) -> np.ndarray:
    ticks = dates.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / 1e6 / DAY)
