"""Settling each instrument's unit, and warning of faults in the samples."""

from collections.abc import Mapping, Sequence

import numpy as np

from trax_ring.motion.recordings import _units
from trax_ring.motion.recordings._columns import INSTRUMENTS
from trax_ring.motion.recordings._recording import Notes
from trax_ring.motion.recordings._sensors import Stream

_CHOICES = {"acc": "m/s^2 or g", "gyr": "rad/s or deg/s"}
# No instrument saturates below these: 2 g and 125 deg/s, less some calibration.
_SMALLEST_RANGE = {"acc": 1.9 * _units.GRAVITY, "gyr": 120 * _units.DEGREE}


def given_factor(quantity: str, unit: str | None) -> float | None:
    """The size in SI units of a unit that the user gave, if they gave one."""
    size = None if unit is None else _units.factor(quantity, unit)
    if unit is not None and size is None:
        raise ValueError(
            f"The {INSTRUMENTS[quantity]}'s unit is {_CHOICES[quantity]}, not {unit!r}."
        )
    return size


def unit_factors(
    quantity: str,
    streams: Sequence[Stream],
    evident: Sequence[str | None],
    given: str | None,
    notes: Notes,
) -> list[float]:
    """What turns each stream into SI units: by the user, the file, its vendor, or physics.

    `evident` is the unit that each stream's samples point to, if any.
    """
    instrument = INSTRUMENTS[quantity]
    flag = f"--{quantity}-unit ({quantity}_unit= in Python)"
    silent = {e for s, e in zip(streams, evident, strict=True) if e and not s.unit and not s.vendor}
    factors = []
    for stream, shown in zip(streams, evident, strict=True):
        name, unit = stream.path.name, given or stream.unit
        if (
            given
            and stream.unit
            and _units.factor(quantity, stream.unit) != given_factor(quantity, given)
        ):
            notes.warn(name, f"the {instrument} is labelled {stream.unit} but read as {given}.")
        elif not unit and stream.vendor:
            unit = stream.vendor.units[quantity]
            notes.assume(name, f"the {instrument} is in {unit}, as {stream.vendor.name} documents.")
        elif not unit and shown:
            unit = shown
            notes.assume(
                name, f"the {instrument} is in {unit}, the only unit that fits the samples."
            )
        elif not unit and quantity == "gyr" and len(silent) == 1:
            [unit] = silent
            notes.assume(name, f"a {instrument} that hardly tilts is in {unit}, like the others.")
        size = _units.factor(quantity, unit)
        if size is None:
            fault = (
                f"is in the unknown unit {unit!r}"
                if unit
                else "has no unit, and its samples do not settle it"
            )
            raise ValueError(
                f"{stream.path}: the {instrument} {fault}; give {_CHOICES[quantity]} with {flag}."
            )
        factors.append(size)
    return factors


def check_physics(
    name: str, acc: np.ndarray, gyr: np.ndarray, rate: float, trusted: bool, notes: Notes
) -> None:
    """Checks [T, 3] samples in SI units against gravity. With `trusted` units it only warns."""
    if _units.evident_acc_unit(acc) != "m/s^2":
        fault = (
            f"the acceleration is typically {_units.typical_magnitude(acc):.3g} m/s², where "
            "gravity alone gives 9.81; it must include gravity, and --acc-unit must name its unit."
        )
        if not trusted:
            raise ValueError(f"{name}: {fault}")
        notes.warn(name, fault)
        return
    evident = _units.evident_gyr_unit(acc, gyr, rate)
    if evident == "deg/s":
        notes.warn(name, "the gyroscope turns far faster than gravity does; try --gyr-unit deg/s.")
    elif not evident and _units.evident_gyr_unit(acc, gyr / _units.DEGREE, rate) == "rad/s":
        notes.warn(name, "the gyroscope turns far slower than gravity does; try --gyr-unit rad/s.")


def warn_of_gaps(name: str, acc: np.ndarray, gyr: np.ndarray, rate: float, notes: Notes) -> None:
    """Warns of the stretches in which [T, 3] samples are NaN."""
    missing = np.isnan(acc + gyr).any(axis=1)
    starts, ends = np.flatnonzero(np.diff(missing, prepend=False, append=False)).reshape(-1, 2).T
    if len(starts):
        longest = np.argmax(ends - starts)
        notes.warn(
            name,
            f"no samples in {len(starts)} gap(s), the longest from {starts[longest] / rate:.2f} to "
            f"{ends[longest] / rate:.2f} s; the motion there and just after is uncertain.",
        )


def warn_of_clipping(name: str, samples: Mapping[str, np.ndarray], notes: Notes) -> None:
    """Warns where [n, 3] samples in SI units pile up at their largest value."""
    for quantity, values in samples.items():
        clipped, limit = np.zeros(values.shape, bool), 0.0
        for signed in (values, -values):
            peak = np.nanmax(signed, axis=0)
            at_peak = signed >= 0.995 * peak
            # A smooth crest has more samples just under its top than at it; a cut one has fewer.
            just_under = (signed >= 0.95 * peak).sum(axis=0) - at_peak.sum(axis=0)
            piled = (at_peak.sum(axis=0) > 2 * just_under + 2) & (at_peak[1:] & at_peak[:-1]).any(0)
            piled &= peak >= _SMALLEST_RANGE[quantity]
            clipped |= at_peak & piled
            limit = max(limit, peak[piled].max(initial=0))
        if clipped.any():
            in_g = f"{limit / _units.GRAVITY:.3g} g"
            size = in_g if quantity == "acc" else f"{limit / _units.DEGREE:.0f} deg/s"
            notes.warn(
                name,
                f"the {INSTRUMENTS[quantity]} clips at {size} in {clipped.any(axis=1).sum()} "
                "samples; record with a wider range.",
            )
