"""From channels to SI units on a sensor's axes: by the user, the file, its vendor or physics."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from trax_ring.motion.formats import faults, signs, units
from trax_ring.motion.formats.clocks import Clock
from trax_ring.motion.formats.labels import INSTRUMENTS, WITHOUT_GRAVITY
from trax_ring.motion.formats.physics import Evidence, Mismatch
from trax_ring.motion.formats.recording import Notes
from trax_ring.motion.formats.sensors import Channel, SensorLayout
from trax_ring.motion.formats.streams import Sensor, Stream, StreamReader
from trax_ring.motion.formats.vendors import EXAMPLE_UNITS, Vendor

_GRAVITY_RANGE = (0.6, 3)  # in g: the typical size of acceleration that includes it
_OF_INCREMENTS = {"dv": "m/s^2", "dq": "rad/s"}


@dataclasses.dataclass(frozen=True)
class _Reading:
    """A channel's stream on the sensor's axes, and the unit that it is in, if that is known.

    Attributes:
      is_signed: False for acceleration that may as well be -1 g upwards at rest.
    """

    channel: Channel
    stream: Stream
    clock: Clock
    unit: str
    remark: str = ""
    is_signed: bool = True

    @functools.cached_property
    def in_si(self) -> Stream:
        size = units.factor(self.channel.instrument, self.unit) or 1
        return self.stream.turned(size * np.eye(3))


@dataclasses.dataclass(frozen=True)
class _Draft:
    """A sensor whose accelerometer is settled."""

    layout: SensorLayout
    acc: _Reading
    gyr: _Reading
    evidence: Evidence


def calibrated(
    layouts: Sequence[SensorLayout | None], reader: StreamReader, given: Vendor, notes: Notes
) -> list[Sensor | None]:
    """The sensors in SI units, checked against physics. One whose columns are empty is None."""
    calibrator = _Calibrator(reader, given, notes)
    drafts = [calibrator.draft(layout) if layout else None for layout in layouts]
    evident = [draft.evidence.unit() if draft and not draft.gyr.unit else None for draft in drafts]
    shown = set(evident) - {None}
    sensors: list[Sensor | None] = []
    for draft, unit in zip(drafts, evident, strict=True):
        if draft and not draft.gyr.unit:
            name = draft.gyr.channel.table.place.name
            if unit:
                notes.assume(
                    name, f"the gyroscope is in {unit}, the only unit that fits the samples."
                )
            elif len(shown) == 1:
                [unit] = shown
                notes.assume(name, f"a gyroscope that hardly tilts is in {unit}, like the others.")
            if not unit or draft.gyr.channel.unit:
                raise _open_unit(draft)
            draft = dataclasses.replace(draft, gyr=dataclasses.replace(draft.gyr, unit=unit))
        sensors.append(calibrator.sensor(draft) if draft else None)
    return sensors


def check_samples_in_si(name: str, acc: Stream, gyr: Stream, notes: Notes) -> None:
    """Checks a sensor whose units come from a convention, and not from its file."""
    if fault := _size_fault(acc):
        notes.rule_out(name, fault)
    elif mismatch := Evidence(acc, gyr, faults.clipping_level(gyr)).mismatch(1):
        notes.rule_out(name, _explained(mismatch, "rad/s", "x,y,z", 1 / gyr.period))


class _Calibrator:
    def __init__(self, reader: StreamReader, given: Vendor, notes: Notes) -> None:
        self._reader, self._given, self._notes = reader, given, notes

    def draft(self, layout: SensorLayout) -> _Draft | None:
        """The first of the sensor's accelerations that has gravity in it, or can be given it."""
        gyr = next(self._readings(layout, "gyr"), None)
        first, drafts, sound = None, [], []
        for acc in self._readings(layout, "acc"):
            first = first or acc
            if gyr and (whole := self._with_gravity(acc, layout)):
                whole = _on_clock_of(gyr, whole)
                evidence = Evidence(whole.in_si, gyr.stream, faults.clipping_level(gyr.stream))
                drafts.append(_Draft(layout, whole, gyr, evidence))
                if not _size_fault(whole.in_si) and evidence.has_gravity():
                    sound.append(drafts[-1])
                    is_last = acc.channel.rank > 0 or not faults.clips("acc", whole.in_si)
                    if is_last and whole.is_signed:
                        break
        sound = [draft for draft in sound if draft.acc.is_signed] or sound
        if sound:  # of a sensor with two accelerometers, the first that does not clip
            return sound[-1] if sound[-1].acc.channel.rank <= 0 else sound[0]
        if not (gyr or first):
            return None
        if not (gyr and first):
            empty = "acc" if gyr else "gyr"
            raise ValueError(
                f"{layout.of(empty)[0].table.place}: the {INSTRUMENTS[empty]} columns of "
                f"{layout.name} have no rows with all three axes."
            )
        if drafts:
            return drafts[0]
        size = _typical_size(first.stream)
        raise ValueError(
            f"{first.channel.table.place}: the accelerometer {_unit_fault(first.channel)}, and "
            f"typically reads {size:.4g}. It must include gravity. If it does, give its unit with "
            f"--acc-unit (acc_unit= in Python), which seems to be about '1/{size:.4g} g'."
        )

    def sensor(self, draft: _Draft) -> Sensor:
        """The sensor in SI units, unless physics objects."""
        name, gyr = draft.layout.name, draft.gyr
        self._check_sign(draft.acc)
        readings = {"acc": draft.acc, "gyr": gyr}
        if mag := self._magnetometer(draft):
            readings["mag"] = mag
        for reading in readings.values():
            self._account_for(reading)
        streams = {instrument: reading.in_si for instrument, reading in readings.items()}

        scale = units.factor("gyr", gyr.unit) or 1
        mismatch = draft.evidence.mismatch(scale)
        if fault := _size_fault(streams["acc"]):
            self._notes.rule_out(name, fault)
        elif gyr.clock.has_guessed_unit and (mismatch or not draft.evidence.confirms(scale)):
            raise ValueError(
                f"{gyr.channel.table.place} gives its time stamps no unit. They could be "
                f"{gyr.clock.basis}, at {1 / gyr.clock.period:.4g} Hz, but the motion does not "
                "confirm that; give the unit with --time-unit (time_unit= in Python)."
            )
        elif mismatch:
            axes = self._axes(gyr.channel)
            self._notes.rule_out(name, _explained(mismatch, gyr.unit, axes, 1 / gyr.clock.period))
        columns = {
            instrument: f"{r.channel}, in {r.unit or 'an arbitrary unit'}{r.remark}"
            for instrument, r in readings.items()
        }
        return Sensor(name, streams, gyr.clock, draft.acc.clock, columns, gyr.channel.table.origin)

    def _readings(self, layout: SensorLayout, instrument: str) -> Iterator[_Reading]:
        for channel in layout.of(instrument):
            if found := self._reader.read(channel):
                stream, clock = found
                if axes := self._axes(channel):
                    stream = stream.turned(units.axes_matrix(axes))
                yield _Reading(channel, stream, clock, self._stated_unit(channel))

    def _axes(self, channel: Channel) -> str:
        instrument = channel.instrument.replace("gravity", "acc")
        return self._given.axes.get(instrument) or channel.table.vendor.axes.get(instrument, "")

    def _stated_unit(self, channel: Channel) -> str:
        if channel.quantity not in INSTRUMENTS:
            return _OF_INCREMENTS.get(channel.quantity, "")
        quantity = channel.quantity
        options = (
            self._given.units.get(quantity, ""),
            channel.unit,
            channel.table.vendor.units.get(quantity, ""),
        )
        return next((unit for unit in options if units.factor(quantity, unit)), "")

    def _with_gravity(self, acc: _Reading, layout: SensorLayout) -> _Reading | None:
        """The reading with a unit, and with the file's gravity added if it lacks that."""
        for gravity in self._readings(layout, "gravity"):
            unit = _unit_by_size(gravity.stream)
            values = gravity.stream.at(acc.stream.thinned().times).T
            along = np.nansum(acc.stream.thinned().values * values) / np.nansum(values**2)
            ratio = (units.factor("acc", unit) or 0) / (units.factor("acc", acc.unit or unit) or 1)
            # With gravity in it and no unit stated, it could be in g beside gravity in m/s².
            full = ratio if acc.unit else min(1, (units.factor("acc", unit) or 0) / units.GRAVITY)
            if not (unit and abs(along) < 0.6 * full):
                continue
            table = acc.channel.table
            is_told = table.vendor.reversed_in and gravity.channel.table is table
            is_signed = is_told or acc.channel.rank >= WITHOUT_GRAVITY or self._axes(acc.channel)
            whole = dataclasses.replace(
                acc,
                stream=acc.stream.plus(gravity.stream, ratio),
                unit=acc.unit or unit,
                remark=f", plus {gravity.channel}",
                is_signed=bool(is_signed),
            )
            return self._upright(whole)
        unit = acc.unit or ("" if acc.channel.unit else _unit_by_size(acc.stream))
        return self._upright(dataclasses.replace(acc, unit=unit)) if unit else None

    def _upright(self, acc: _Reading) -> _Reading:
        """With the other sign, if its unit shows that it has Apple's."""
        if not self._is_reversed(acc):
            return acc
        return dataclasses.replace(acc, stream=acc.stream.turned(-np.eye(3)))

    def _is_reversed(self, reading: _Reading) -> bool:
        channel = reading.channel
        size = units.factor("acc", channel.table.vendor.reversed_in)
        is_open = channel.instrument == "acc" and not self._axes(channel)
        return bool(is_open and size and size == units.factor("acc", reading.unit))

    def _check_sign(self, acc: _Reading) -> None:
        """No motion shows the sign of acceleration, so a file that contradicts it is refused."""
        table, axes = acc.channel.table, self._axes(acc.channel) or "x,y,z"
        if not acc.is_signed:
            raise ValueError(
                f"{table.place} has acceleration and gravity apart, but not their sign, which no "
                "motion shows. Give --acc-axes x,y,z for Android or a standardised recording, and "
                "--acc-axes=-x,-y,-z for Apple (acc_axes= in Python)."
            )
        if "acc" not in self._given.axes and signs.points_down(acc.channel, acc.stream, acc.clock):
            axes = "-x,-y,-z" if self._is_reversed(acc) else axes
            raise ValueError(
                f"{table.place}: by its own orientations, the acceleration is -1 g upwards at "
                f"rest. If the sensor reads so, as LPMS's and Apple's do, give "
                f"--acc-axes={_composed('-x,-y,-z', axes)}. If the orientations' z axis points "
                f"down instead, as in NED, give --acc-axes={axes} (acc_axes= in Python)."
            )

    def _magnetometer(self, draft: _Draft) -> _Reading | None:
        """Nothing needs it, so a fault in it only leaves it out."""
        try:
            mag = next(self._readings(draft.layout, "mag"), None)
            mag = mag and _on_clock_of(draft.gyr, mag)
        except ValueError as error:
            self._notes.warn(draft.layout.name, f"left out the magnetometer. {error}")
            return None
        if not (mag and mag.stream.thinned().values.any()):
            return None
        scale = units.factor("gyr", draft.gyr.unit) or 1
        is_stated = "mag" in self._given.axes
        if not is_stated and (axes := draft.evidence.better_axes(mag.stream, scale)):
            self._notes.warn(
                draft.layout.name,
                "left out the magnetometer, whose axes are not the gyroscope's. They fit with "
                f"--mag-axes={_composed(axes, self._axes(mag.channel))}, or with all three "
                "reversed, which turns north around.",
            )
            return None
        return mag

    def _account_for(self, reading: _Reading) -> None:
        """Says what was taken that the labels do not state."""
        channel, vendor = reading.channel, reading.channel.table.vendor
        key, name = channel.instrument, channel.table.place.name
        assume = functools.partial(self._notes.assume, name)
        subject, unit = f"the {INSTRUMENTS[key]}", reading.unit
        labelled = units.factor(key, channel.unit)
        if channel.quantity in _OF_INCREMENTS:
            assume(f"{subject} is its increments, divided by the time step.")
        elif key in self._given.units:
            if labelled and labelled != units.factor(key, unit):
                self._notes.warn(name, f"{subject} is labelled {channel.unit} but read as {unit}.")
        elif not labelled and key in vendor.units:
            assume(f"{subject} is in {unit}, as declared for {vendor.name}.")
        elif not labelled and key == "acc":
            assume(f"{subject} is in {unit}, the only unit that fits the samples.")
        if reading.remark:
            assume("the acceleration lacks gravity, so the recorded gravity is added.")
        if self._is_reversed(reading):
            assume(f"{subject}'s axes are -x,-y,-z, as they are in {unit} for {vendor.name}.")
        if key not in self._given.axes and vendor.axes.get(key, "x,y,z") != "x,y,z":
            assume(f"{subject}'s axes are {vendor.axes[key]}, as declared for {vendor.name}.")


def _typical_size(stream: Stream) -> float:
    return float(np.nanmedian(np.linalg.norm(stream.thinned().values, axis=1)))


def _unit_by_size(acc: Stream) -> str:
    low, high = _GRAVITY_RANGE
    size = _typical_size(acc) / units.GRAVITY
    in_g = {unit: size * (units.factor("acc", unit) or 0) for unit in ("m/s^2", "g", "mg")}
    return next((unit for unit in in_g if low < in_g[unit] < high), "")


def _size_fault(acc: Stream) -> str:
    low, high = _GRAVITY_RANGE
    if low < (size := _typical_size(acc)) / units.GRAVITY < high:
        return ""
    return (
        f"the acceleration is typically {size:.3g} m/s², where gravity alone gives 9.81; it must "
        "include gravity, and --acc-unit must name its unit."
    )


def _on_clock_of(gyr: _Reading, reading: _Reading) -> _Reading:
    """Another instrument on the gyroscope's clock. It is refused if it cannot be put there."""
    clock, leader = reading.clock, gyr.clock
    if clock.is_dated != leader.is_dated and clock.started and leader.started:
        shift = (leader.times[0] - leader.started) - (clock.times[0] - clock.started)
        stream = dataclasses.replace(reading.stream, times=reading.stream.times + shift)
        clock = dataclasses.replace(clock, times=clock.times + shift)
        reading = dataclasses.replace(reading, stream=stream, clock=clock)
    own, other = reading.stream.times, gyr.stream.times
    is_as_long = abs((own[-1] - own[0]) - (other[-1] - other[0])) < 0.1
    is_timed = reading.clock.kind == gyr.clock.kind == "time stamps"
    is_apart = min(own[-1], other[-1]) <= max(own[0], other[0])
    if reading.clock is not gyr.clock and (is_apart or not (is_timed or is_as_long)):
        raise ValueError(
            f"{reading.channel.table.place} and {gyr.channel.table.place} do not cover the same "
            "time; one sensor's files need time stamps of one clock, or the same number of rows."
        )
    return reading


def _unit_fault(channel: Channel) -> str:
    return f"is in the unknown unit {channel.unit!r}" if channel.unit else "has no unit"


def _open_unit(draft: _Draft) -> ValueError:
    channel, clue, fault = draft.gyr.channel, "", _unit_fault(draft.gyr.channel)
    unit = "deg/s" if draft.evidence.peak > 30 else "rad/s"
    if mismatch := draft.evidence.mismatch(units.factor("gyr", unit) or 1):
        clue = f" In {unit}, {_explained(mismatch, unit, 'x,y,z', 1 / draft.gyr.clock.period)}"
    return ValueError(
        f"{channel.table.place}: the gyroscope {fault}, and its samples do not settle it; give "
        f"one such as {EXAMPLE_UNITS['gyr']} with --gyr-unit (gyr_unit= in Python).{clue}"
    )


def _composed(axes: str, earlier: str) -> str:
    """The axes in the file, for `axes` of samples that were read on the `earlier` ones."""
    matrix = units.axes_matrix(axes) @ units.axes_matrix(earlier or "x,y,z")
    return ",".join("-" * int(row.sum() < 0) + "xyz"[np.abs(row).argmax()] for row in matrix)


def _explained(mismatch: Mismatch, unit: str, axes: str, rate: float) -> str:
    """The likely cause and its cure, for a gyroscope that was read in this unit on these axes."""
    if mismatch.gravity:
        return (
            f"gravity comes out as {mismatch.gravity:.2f} g; give the right unit with --acc-unit."
        )
    if mismatch.axes:
        better = _composed(mismatch.axes, axes)
        return (
            "the gyroscope's axes are not the accelerometer's. They fit with "
            f"--gyr-axes={better}; if it is the accelerometer's that are wrong, give --acc-axes."
        )
    if not mismatch.scale:
        return (
            "the gyroscope does not explain how gravity turns. The acceleration may lack gravity, "
            "the gyroscope may be off or another sensor's, or the units or the rate may be wrong."
        )
    speed = "slowly" if mismatch.scale > 1 else "fast"
    pace = f"{max(mismatch.scale, 1 / mismatch.scale):.3g} times too {speed}"
    size = mismatch.scale * (units.factor("gyr", unit) or 1)
    for common in ("rad/s", "deg/s"):
        if np.isclose(size, units.factor("gyr", common) or 0):
            return (
                f"the gyroscope turns {pace} for gravity; give --gyr-unit {common}, unless it is "
                f"the rate of {rate:.4g} Hz that is wrong (see --rate and --time-unit)."
            )
    return (
        f"the gyroscope turns about {pace} for gravity. Either the rate is about "
        f"{rate / mismatch.scale:.3g} Hz and not {rate:.4g} (see --rate and --time-unit), or it "
        f"needs about --gyr-unit '{size / units.DEGREE:.3g} deg/s'."
    )
