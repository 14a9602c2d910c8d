"""From tables to sensors: which three columns are an instrument, and which instruments a sensor."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trax_ring.motion.formats import labels, units, vendors
from trax_ring.motion.formats.recording import Notes
from trax_ring.motion.formats.table import NoSamplesError, Table, only_orientations

_AXIS_SETS = ("xyz", "123", "012")
_INCREMENTS = {"dv": "acc", "dq": "gyr"}


@dataclasses.dataclass(frozen=True, eq=False)
class Channel:
    """Three columns of one table that hold x, y and z of a quantity, as `Column` describes."""

    table: Table
    quantity: str
    positions: tuple[int, ...]
    unit: str
    rank: int
    words: tuple[str, ...]

    @property
    def instrument(self) -> str:
        """The quantity, with increments counted as what they are increments of."""
        return _INCREMENTS.get(self.quantity, self.quantity)

    def __str__(self) -> str:
        names = ", ".join(self.table.columns[i].label for i in self.positions)
        return f"{names} of {self.table.place.name}"


@dataclasses.dataclass(eq=False)
class SensorLayout:
    """The channels of one sensor, or of the part of it that one table holds.

    Attributes:
      words: Those that its labels and its file's name have beside the quantity.
    """

    table: Table
    words: tuple[str, ...]
    channels: list[Channel]
    name: str = ""

    def of(self, instrument: str) -> list[Channel]:
        """The channels of an instrument, the likeliest first."""
        found = (channel for channel in self.channels if channel.instrument == instrument)
        return sorted(found, key=lambda channel: channel.rank)

    @property
    def folder(self) -> Path:
        return self.table.place.absolute().parent


def channels_in(tables: Sequence[Table]) -> list[list[Channel]]:
    """The channels of those of a file's tables that have any, in the order of their columns."""
    if found := list(filter(None, map(_channels_in, tables))):
        return found
    header = [column.label for column in tables[0].columns.values()]
    if refusal := only_orientations(tables[0].place, tables[0].name, tables[0].preamble):
        raise refusal
    raise NoSamplesError(
        f"{tables[0].place} does not say what its columns x, y and z measure; label them acc_x or "
        f"gyr_x and so on. {vendors.template(header, len(header))}"
    )


def _channels_in(table: Table) -> list[Channel]:
    named, rank, _ = labels.parse_name(table.name)
    groups: dict[tuple[object, ...], dict[str, int]] = collections.defaultdict(dict)
    for i, column in table.columns.items():
        if column.axis:
            key: tuple[object, ...] = (column.quantity, _folded(column.words), column.rank)
            while column.axis in groups[key]:  # another spelling, such as `ax` beside `acc_x`
                key = (*key, None)
            groups[key][column.axis] = i
    has_quantities = any(key[0] for key in groups)
    channels = []
    for axes in groups.values():
        first = table.columns[min(axes.values())]
        is_dq = first.quantity == "dq"
        order = next((s for s in _AXIS_SETS if set(s) == axes.keys() - {"0" * is_dq}), "")
        implied = "" if has_quantities else named or units.quantity_of(first.unit)
        quantity = first.quantity or implied
        if quantity in ("acc", "gyr") and len(missing := set("xyz") - axes.keys()) == 1:
            raise ValueError(
                f"{table.place} has {first.label} but no {labels.INSTRUMENTS[quantity]} column "
                f"for {missing.pop()}; all three axes are needed."
            )
        if not (order and quantity):
            continue
        positions = tuple(axes[axis] for axis in order)
        spelt = {table.columns[i].unit for i in positions} - {""}
        if len({unit.casefold() for unit in spelt}) > 1:
            raise ValueError(f"{table.place} mixes the units {sorted(spelt)} in one instrument.")
        own_rank = first.rank + rank * (named == quantity) + (quantity in _INCREMENTS)
        unit = min(spelt, default="")
        channels.append(Channel(table, quantity, positions, unit, own_rank, first.words))
    return channels


def find_sensors(tables: Iterable[list[Channel] | None], notes: Notes) -> list[SensorLayout | None]:
    """The sensors in the order of their files and columns. A None stays in its place.

    Each gyroscope makes a sensor. Every other channel joins the gyroscope whose labels and file's
    name are most like its own.
    """
    parts: list[SensorLayout | None] = []
    for channels in tables:
        parts += [None] if channels is None else _parts(channels)
    hosts: list[SensorLayout] = []
    for part in filter(None, parts):
        if not part.of("gyr"):
            continue
        twin = next((host for host in hosts if _is_variant(part, host)), None)
        if twin and part.of("gyr")[0].rank == twin.of("gyr")[0].rank:
            notes.warn(str(part.of("gyr")[0]), f"passed over, for {twin.table.place.name}.")
        elif twin:
            twin.channels += part.channels
        else:
            hosts.append(part)
    guests = [part for part in filter(None, parts) if not part.of("gyr")]
    joined = _join(guests, hosts)
    hosts = _complete(hosts, [guest for guest in guests if guest not in joined], notes)

    for host in hosts:
        others = (_folded(g.words) for g in guests if joined.get(g) is host and g.of("acc"))
        common = _folded(host.words).intersection(*others)
        host.name = _name(host, [word for word in host.words if word.casefold() in common])
    _tell_apart(hosts)
    in_order = [joined.get(part, part) if part else None for part in parts]
    return [
        s for i, s in enumerate(in_order) if s is None or (s in hosts and s not in in_order[:i])
    ]


def clock_columns(channel: Channel, others: Sequence[Channel]) -> list[int]:
    """The time and counter columns that may be a channel's, given the others of its table."""
    own, columns = _folded(channel.words), channel.table.columns
    names = {word for other in others for word in _folded(other.words)}
    found: dict[tuple[str, str], int] = {}
    for i, column in columns.items():
        is_foreign = (_folded(column.words) & names) - own
        if column.role in ("time", "counter") and not is_foreign:
            key = (column.quantity, column.label.casefold())
            if key not in found or i < channel.positions[0]:  # of like ones, the nearest before it
                found[key] = i

    def closeness(i: int) -> int:
        of_instrument = {channel.instrument: 1, "": 0}.get(columns[i].quantity, -1)
        return of_instrument + len(own & _folded(columns[i].words))

    # Another instrument's clock serves only a channel that has none of its own.
    has_own = any(closeness(i) > 0 and columns[i].role == "time" for i in found.values())
    fitting = [i for (of, _), i in found.items() if of in ("", channel.instrument) or not has_own]
    return sorted(fitting, key=closeness, reverse=True)


def _folded(words: Iterable[str]) -> frozenset[str]:
    return frozenset(word.casefold() for word in words)


def _parts(channels: Sequence[Channel]) -> Iterator[SensorLayout]:
    table = channels[0].table
    by_words = collections.defaultdict(list)
    for channel in channels:
        by_words[_folded(channel.words)].append(channel)
    is_whole = {"acc", "gyr"} <= {channel.instrument for channel in channels}
    for group in by_words.values():
        of_file = () if is_whole else labels.parse_name(table.name)[2]
        yield SensorLayout(table, (*of_file, *group[0].words), group)


def _is_variant(part: SensorLayout, host: SensorLayout) -> bool:
    """Whether two lone gyroscopes are one, as in Gyroscope.csv and GyroscopeUncalibrated.csv."""
    is_alike = (part.folder, _folded(part.words)) == (host.folder, _folded(host.words))
    is_lone = not (part.of("acc") or host.of("acc"))
    is_other_kind = part.of("gyr")[0].rank != host.of("gyr")[0].rank
    return is_alike and is_lone and (is_other_kind or not part.table.file.is_named)


def _join(
    guests: Sequence[SensorLayout], hosts: Sequence[SensorLayout]
) -> dict[SensorLayout, SensorLayout]:
    """Gives each guest to the host that it is most like, unless another is more like that host."""

    def likeness(guest: SensorLayout, host: SensorLayout) -> tuple[bool, bool, float]:
        a, b = _folded(guest.words), _folded(host.words)
        shared_words = len(a & b) / len(a | b) if a | b else 1
        return guest.table is host.table, guest.folder == host.folder, shared_words

    joined = {}
    for instrument in ("acc", "gravity", "mag"):
        wanting = [host for host in hosts if not host.of(instrument)]
        offering = [guest for guest in guests if guest.of(instrument) and guest not in joined]
        for guest in offering:
            marks = sorted((likeness(guest, host), i) for i, host in enumerate(hosts))
            if not marks or (marks[1:] and marks[-1][0] == marks[-2][0]):
                continue
            mark, host = marks[-1][0], hosts[marks[-1][1]]
            is_near = any(mark[:2]) or len(hosts) == 1
            if is_near and host in wanting and mark == max(likeness(g, host) for g in offering):
                joined[guest] = host
                host.channels += guest.channels
    return joined


def _complete(
    hosts: Sequence[SensorLayout], strays: Sequence[SensorLayout], notes: Notes
) -> list[SensorLayout]:
    """The hosts that have an accelerometer. A lone instrument that the user named is refused."""
    complete = [host for host in hosts if host.of("acc")]
    for host in (host for host in hosts if host not in complete):
        if host.table.file.is_named or not any(other.folder == host.folder for other in complete):
            raise _lacking(host, "acc", " (with gravity: free acceleration will not do)")
        notes.warn(str(host.of("gyr")[0]), "passed over, for want of an accelerometer.")
    used = {channel.table for host in hosts for channel in host.channels}
    for stray in strays:
        if not hosts or (stray.of("acc") and stray.table.file.is_named and stray.table not in used):
            raise _lacking(stray, "gyr", "")
        if any(channel.rank <= 0 for channel in stray.of("acc")):
            notes.warn(str(stray.of("acc")[0]), "passed over, for want of a gyroscope.")
    return complete


def _lacking(part: SensorLayout, missing: str, hint: str) -> ValueError:
    instrument, label = labels.INSTRUMENTS[missing], missing.title()
    whose = f" for {'_'.join(part.channels[0].words)}" if part.channels[0].words else ""
    return ValueError(
        f"{part.table.place} has no {instrument} columns{whose}, such as {label}_X, {label}_Y, "
        f"{label}_Z{hint}; export them too, add the {instrument}'s own file, or declare other "
        "labels with --format."
    )


def _name(sensor: SensorLayout, words: Sequence[str]) -> str:
    """By its labels, if they name it, or else by its file or its folder."""
    tables = {channel.table for channel in sensor.channels if channel.instrument in ("acc", "gyr")}
    folder = sensor.folder.resolve()
    outer = folder.stem if folder.is_file() else folder.name
    return "_".join(words) or (sensor.table.name if len(tables) == 1 else "") or outer


def _tell_apart(sensors: Sequence[SensorLayout]) -> None:
    """Names sensors after their files or folders too, where their names are alike."""
    counts = collections.Counter(sensor.name for sensor in sensors)
    for sensor in sensors:
        if counts[sensor.name] > 1:
            is_of_file = sensor.name == sensor.table.name or not sensor.channels[0].words
            outer = sensor.folder.resolve().stem if is_of_file else sensor.table.name
            sensor.name = f"{outer}_{sensor.name}"
