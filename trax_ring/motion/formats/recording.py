"""What reading gives: the samples, and an account of how they were understood."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from trax_ring.motion.formats.labels import INSTRUMENTS
from trax_ring.support import pieces

MAX_BYTES = 2**34  # of one file; an archive counts as unpacked
MAX_SAMPLES = 64_000_000  # time steps times bodies


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """How one sensor's samples were read.

    Attributes:
      columns: For "acc", "gyr" and "mag": which columns of which file, and their unit.
      clipped: For "acc" and "gyr": the times at which the instrument was at the end of its range.
      clock: What the times rest on.
      rate: In Hz, before any resampling.
      delay: By how many seconds it started after the first sensor.
      drift: By what share its clock runs faster than the first sensor's.
      aligned_by: What those two rest on; empty for the first sensor.
    """

    columns: Mapping[str, str]
    clipped: Mapping[str, np.ndarray]
    clock: str
    rate: float
    delay: float = 0.0
    drift: float = 0.0
    aligned_by: str = ""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Samples of N bodies at T evenly spaced times.

    Attributes:
      acc: [T, N, 3] specific force in m/s², in the sensor's frame: +9.81 upwards at rest.
      gyr: [T, N, 3] angular velocity in rad/s. Both are NaN in gaps and for a body without IMU.
      rate: Samples per second.
      names: A distinct name for each body.
      assumptions: What the files left unsaid, and what was taken instead.
      warnings: Faults found in the data.
      sources: The files that were read.
      parents: Each body's parent, -1 for a root, if the file gives them.
      joint_axes: [N, 3] hinge axes, zeros where unknown, if the file gives them.
      truth: [T, N, 4] true orientations (wxyz, body→world), NaN where they are not valid,
        if the file gives them.
      mag: [T, N, 3] the magnetic field, in µT or else in the file's arbitrary unit, if any sensor
        has a magnetometer. It is NaN for the others.
      start: The time of the first sample, which is 0 unless the recording was cut.
      sensors: How each body's samples were read; None for a body without an IMU.
      start_time: The date and time of the first sample, if the files tell them. It has a time zone
        only if they state one; Unix time is in UTC.
    """

    acc: np.ndarray
    gyr: np.ndarray
    rate: float
    names: tuple[str, ...]
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    sources: tuple[Path, ...] = ()
    parents: tuple[int, ...] | None = None
    joint_axes: np.ndarray | None = None
    truth: np.ndarray | None = None
    mag: np.ndarray | None = None
    start: float = 0.0
    sensors: tuple[Source | None, ...] = ()
    start_time: pd.Timestamp | None = None

    @property
    def times(self) -> np.ndarray:
        """[T] seconds since the first sample that all sensors cover."""
        return self.start + np.arange(len(self.acc)) / self.rate

    def index(self, body: str | int) -> int:
        """The position of a body, given by its name in any letter case or by that position."""
        return _position(self.names, body)

    def between(self, start: float | None = None, end: float | None = None) -> "Recording":
        """The samples from the second `start` up to, but without, the second `end`."""
        bounds = np.array([-np.inf if start is None else start, np.inf if end is None else end])
        first, last = np.searchsorted(self.times, bounds - 1e-6 / self.rate)
        if last - first < 2 or np.isnan(bounds).any() or (start or 0) < 0:
            raise ValueError(
                f"The recording runs from {self.start:g} to {self.times[-1]:.2f} s; give a start "
                "within it, and an end after that."
            )

        return dataclasses.replace(
            self,
            acc=self.acc[first:last],
            gyr=self.gyr[first:last],
            mag=None if self.mag is None else self.mag[first:last],
            truth=None if self.truth is None else self.truth[first:last],
            start=float(self.times[first]),
            start_time=seconds_after(self.start_time, first / self.rate),
        )

    def gaps(self, body: str | int) -> np.ndarray:
        """[gaps, 2] the seconds from and to which a body has no samples."""
        return self.start + runs(self.is_missing(body)) / self.rate

    def is_missing(self, body: str | int) -> np.ndarray:
        """[T] whether a body has no sample."""
        i = self.index(body)
        return lacks_sample(self.acc[:, i], self.gyr[:, i])

    def describe(self) -> str:
        """Some lines on each body: its columns and units, clock, delay, gaps and clipping."""
        span = f"{self.start:g} to {self.start + len(self.acc) / self.rate:.2f} s"
        lines = [f"{len(self.acc):,} samples at {self.rate:g} Hz, from {span}"]
        if self.start_time:
            lines.append(f"The first is of {self.start_time.isoformat(' ', 'milliseconds')}.")
        for i, name in enumerate(self.names):
            source = self.sensors[i] if self.sensors else None
            facts = self._facts(i, source) if source else {"sensor": "none"}
            lines += ["", name, *(f"  {key:<15}{fact}" for key, fact in facts.items())]
        return "\n".join(lines)

    def _facts(self, body: int, source: Source) -> dict[str, str]:
        facts = {INSTRUMENTS[key]: columns for key, columns in source.columns.items()}
        facts["clock"] = f"{source.clock}; {source.rate:.5g} Hz"
        if source.aligned_by:
            drift = f", drift {1e6 * source.drift:+.0f} ppm" * bool(source.drift)
            facts["delay"] = f"{source.delay:+z.3f} s{drift}, by {source.aligned_by}"
        gaps = [f"{start:.2f} to {end:.2f} s" for start, end in self.gaps(body)]
        more = f" and {len(gaps) - 5} more" if len(gaps) > 5 else ""
        facts["gaps"] = ", ".join(gaps[:5]) + more or "none"
        first, last = self.times[[0, -1]]
        counts = {key: np.sum((t >= first) & (t <= last)) for key, t in source.clipped.items()}
        clipped = [f"{n} samples of the {INSTRUMENTS[key]}" for key, n in counts.items() if n]
        return facts | {"clipping": ", ".join(clipped) or "none"}

    def to_frame(self) -> pd.DataFrame:
        """A row for each of the `times`, which are its index, and columns such as `thigh_acc_x`."""
        instruments = {"acc": self.acc, "gyr": self.gyr, "mag": self.mag}
        columns = {
            f"{name}_{key}_{axis}": samples[:, i, k]
            for i, name in enumerate(self.names)
            for key, samples in instruments.items()
            for k, axis in enumerate("xyz")
            if samples is not None
        }
        return pd.DataFrame(columns, pd.Index(self.times, name="time_s"))

    def select(self, bodies: Sequence[str | int | None]) -> "Recording":
        """The recording of these bodies, in this order. `None` places a body without an IMU.

        A body whose parent is left out becomes a root. With a `None` among the bodies, the
        file's parents and joint axes no longer apply and are dropped.
        """
        places, names = chosen(self.names, bodies)
        kept = [i for i in places if i is not None]

        def picked(samples: np.ndarray) -> np.ndarray:
            samples = samples[:, [i or 0 for i in places]]
            samples[:, [i is None for i in places]] = np.nan
            return samples

        def pick(samples: np.ndarray) -> np.ndarray:
            is_all = places == list(range(len(self.names)))
            return samples if is_all else pieces.mapped(picked, samples)

        parents = axes = None
        if kept == places:
            old = self.parents or range(-1, len(self.names))
            new = tuple(kept.index(old[i]) if old[i] in kept else -1 for i in kept)
            parents = self.parents and new
            if self.joint_axes is not None:
                axes = self.joint_axes[kept] * (np.array(new) >= 0)[:, None]
        return dataclasses.replace(
            self,
            acc=pick(self.acc),
            gyr=pick(self.gyr),
            names=names,
            mag=None if self.mag is None else pick(self.mag),
            sensors=self.sensors and tuple(None if i is None else self.sensors[i] for i in places),
            parents=parents,
            joint_axes=axes,
            truth=None if self.truth is None else pick(self.truth),
        )

    def __repr__(self) -> str:
        seconds = len(self.acc) / self.rate
        return f"Recording({', '.join(self.names)}: {seconds:.1f} s at {self.rate:g} Hz)"


class Notes:
    """Gathers assumptions and warnings. One that holds for several files is said once."""

    def __init__(self, is_strict: bool = True) -> None:
        self._is_strict = is_strict
        self._assumptions: dict[str, dict[str, None]] = collections.defaultdict(dict)
        self._warnings: dict[str, dict[str, None]] = collections.defaultdict(dict)

    def assume(self, subject: str, text: str) -> None:
        self._assumptions[text][subject] = None

    def warn(self, subject: str, text: str) -> None:
        self._warnings[text][subject] = None

    def rule_out(self, subject: str, text: str) -> None:
        """Refuses what physics rules out, unless the user asked for a warning instead."""
        if self._is_strict:
            raise ValueError(f"{subject}: {text} (If all is as it should be, give --no-check.)")
        self.warn(subject, text)

    def added_to(self, recording: Recording) -> Recording:
        assumptions, warnings = (
            tuple(f"{', '.join(subjects)}: {text}" for text, subjects in notes.items())
            for notes in (self._assumptions, self._warnings)
        )
        return dataclasses.replace(recording, assumptions=assumptions, warnings=warnings)


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """The names, with a number after each that repeats an earlier one."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in taken:
            number += 1
            candidate = f"{name}_{number}"
        taken[candidate.casefold()] = candidate
    return tuple(taken.values())


def chosen(
    names: Sequence[str], bodies: Sequence[str | int | None]
) -> tuple[list[int | None], tuple[str, ...]]:
    """The positions among `names` and the names of the chosen bodies, which may be None."""
    places = [None if body is None else _position(names, body) for body in bodies]
    kept = [i for i in places if i is not None]
    if not kept or len(set(kept)) < len(kept):
        raise ValueError(f"Choose at least one body and none twice, not {list(bodies)}.")
    return places, distinct([f"body{k}" if i is None else names[i] for k, i in enumerate(places)])


def _position(names: Sequence[str], body: str | int) -> int:
    positions = {str(i): i for i in range(len(names))}
    if isinstance(body, str):
        positions |= {name.casefold(): i for i, name in enumerate(names)}
    if (key := str(body).strip().casefold()) not in positions:
        raise ValueError(f"There is no body {body!r}; the recording has {', '.join(names)}.")
    return positions[key]


def lacks_sample(acc: np.ndarray, gyr: np.ndarray) -> np.ndarray:
    """[T] whether any of a sensor's six numbers is NaN."""
    return pieces.mapped(lambda a, b: np.isnan(a + b).any(axis=1), acc, gyr)


def seconds_after(moment: pd.Timestamp | None, seconds: float) -> pd.Timestamp | None:
    """A later moment, if this one is known. Seconds since 1970 are exact to 10 µs as floats."""
    if moment is None or np.isnan(seconds):
        return None
    return moment + pd.Timedelta(10 * round(1e5 * seconds), "us")


def runs(flags: np.ndarray, shortest: float = 1) -> np.ndarray:
    """[runs, 2] where each run of true flags starts and ends, if it has `shortest` or more."""
    found = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return found[found[:, 1] - found[:, 0] >= shortest]


def check_samples(subject: str, n_samples: int) -> None:
    """Refuses a recording past the size limit."""
    if n_samples > MAX_SAMPLES:
        raise ValueError(
            f"{subject} comes to more than the limit of {MAX_SAMPLES:,} samples over all sensors; "
            "split it into shorter recordings."
        )
