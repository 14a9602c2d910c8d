"""What reading gives: the samples, and an account of how they were understood."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

MAX_BYTES = 2**30  # of one file; an archive counts as unpacked
MAX_SAMPLES = 20_000_000  # time steps times bodies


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

    @property
    def times(self) -> np.ndarray:
        """[T] seconds since the first sample."""
        return np.arange(len(self.acc)) / self.rate

    def index(self, body: str | int) -> int:
        """The position of a body, given by its name in any letter case or by that position."""
        positions = {str(i): i for i in range(len(self.names))}
        if isinstance(body, str):
            positions |= {name.casefold(): i for i, name in enumerate(self.names)}
        try:
            return positions[str(body).strip().casefold()]
        except KeyError:
            raise ValueError(
                f"There is no body {body!r}; the recording has {', '.join(self.names)}."
            ) from None

    def select(self, bodies: Sequence[str | int | None]) -> "Recording":
        """The recording of these bodies, in this order. `None` places a body without an IMU.

        A body whose parent is left out becomes a root. With a `None` among the bodies, the
        file's parents and joint axes no longer apply and are dropped.
        """
        chosen = [None if body is None else self.index(body) for body in bodies]
        kept = [i for i in chosen if i is not None]
        if not kept or len(set(kept)) < len(kept):
            raise ValueError(f"Choose at least one body and none twice, not {list(bodies)}.")

        def pick(samples: np.ndarray) -> np.ndarray:
            picked = samples[:, [i or 0 for i in chosen]]
            picked[:, [i is None for i in chosen]] = np.nan
            return picked

        parents = axes = None
        if kept == chosen:
            old = self.parents or range(-1, len(self.names))
            new = tuple(kept.index(old[i]) if old[i] in kept else -1 for i in kept)
            parents = self.parents and new
            if self.joint_axes is not None:
                axes = self.joint_axes[kept] * (np.array(new) >= 0)[:, None]
        return dataclasses.replace(
            self,
            acc=pick(self.acc),
            gyr=pick(self.gyr),
            names=distinct(
                [f"body{k}" if i is None else self.names[i] for k, i in enumerate(chosen)]
            ),
            parents=parents,
            joint_axes=axes,
            truth=None if self.truth is None else pick(self.truth),
        )

    def __repr__(self) -> str:
        seconds = len(self.acc) / self.rate
        return f"Recording({', '.join(self.names)}: {seconds:.1f} s at {self.rate:g} Hz)"


class Notes:
    """Gathers assumptions and warnings. One that holds for several files is said once."""

    def __init__(self) -> None:
        self._assumptions: dict[str, dict[str, None]] = collections.defaultdict(dict)
        self._warnings: dict[str, dict[str, None]] = collections.defaultdict(dict)

    def assume(self, subject: str, text: str) -> None:
        self._assumptions[text][subject] = None

    def warn(self, subject: str, text: str) -> None:
        self._warnings[text][subject] = None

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


def check_samples(subject: str, n_samples: int) -> None:
    """Refuses a recording past the size limit."""
    if n_samples > MAX_SAMPLES:
        raise ValueError(
            f"{subject} comes to more than the limit of {MAX_SAMPLES:,} samples over all sensors; "
            "split it into shorter recordings."
        )
