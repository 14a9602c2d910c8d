"""What tracking a person yields."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from trax_ring.motion.human import days, repetitions, trunk
from trax_ring.motion.human.calibration import Calibration
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.gait import strides, summary


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The motion of a person over T samples. Times are seconds since the first of them.

    Attributes:
      angles: Name → [T] in rad, with clinical signs and zero when standing. NaN in gaps, and
        throughout if `warnings` says that the sign or the zero could not be found.
      strides: One row for each stride of a walk. It has the `side`, `l` or `r`; `start_s` and
        `end_s`, at which the foot rests; the `length_m` and `rise_m` between those places and the
        foot's `turn_rad` to the left; the events `previous_contact_s`, `toe_off_s` and
        `contact_s`; `duration_s` from contact to contact, `stance_share` and `speed_m_s`; and its
        `bout`. Its `kind` is steady, starting, stopping or turning, and its `activity` walking,
        running or stairs. Its `quality` is measured or doubtful, and `doubt` says why. `used`
        says whether `gait` rests on it. Whatever could not be measured is NaN.
      turns: From a lumbar or pelvis sensor, one row for each turn of the body: `start_s`, `end_s`,
        `angle_rad` to the left and `peak_rad_s`.
      transitions: Likewise for each `kind` sit_to_stand and stand_to_sit: `start_s`, `end_s`,
        `rise_m`, the trunk's `lean_rad` and `peak_speed_m_s`.
      calibration: How the sensors sit, for this person's other trials and for live use.
      orientations: Segment → [T, 4], segment to world, wxyz. Segments that no chain of sensors
        joins, such as two feet alone, share their heading only if `mag` was given.
      rate: Samples per second.
      seconds: How long the recording lasts.
      start_time: The date and time of its first sample, if that was given.
      coverage: For each second, the share that is `recorded_s`, and that a sensor is `worn_s`.
      sensors: The segments that carry one. A thigh without one is inferred if its shank has one.
      inferred: The name of each angle that such a thigh goes into → [T], its 95% bound in rad.
      findings: What the quality checks found, and what was taken for granted or chosen.
    """

    angles: dict[str, np.ndarray]
    strides: pd.DataFrame
    turns: pd.DataFrame
    transitions: pd.DataFrame
    calibration: Calibration
    orientations: dict[str, np.ndarray]
    rate: float
    seconds: float
    start_time: pd.Timestamp | None
    coverage: pd.DataFrame
    sensors: tuple[str, ...]
    inferred: dict[str, np.ndarray]
    findings: tuple[Finding, ...] = ()

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What was taken for granted or chosen, in sentences."""
        return tuple(str(finding) for finding in self.findings if finding.is_assumption)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the quality checks found and what to do about it, in sentences."""
        return tuple(str(finding) for finding in self.findings if not finding.is_assumption)

    @property
    def doubts(self) -> dict[str, tuple[Finding, ...]]:
        """The name of each figure that failed a quality check → the findings that say why."""
        names = dict.fromkeys(name for finding in self.findings for name in finding.figures)
        return {name: tuple(f for f in self.findings if name in f.figures) for name in names}

    @property
    def time(self) -> np.ndarray:
        """[T], seconds since the first sample."""
        return np.arange(round(self.seconds * self.rate)) / self.rate

    @cached_property
    def repetitions(self) -> pd.DataFrame:
        """One row for each repetition of an exercise.

        It has the `angle` that moves most; `start_s`, `peak_s` and `end_s`; that angle's `peak_rad`
        and `range_rad`; and the range of every angle, as in `knee_flexion_l_range_rad`.
        """
        return repetitions.find(self.angles, self.rate, self.bouts)

    @cached_property
    def tests(self) -> pd.DataFrame:
        """One row for each phase of a timed up-and-go or of repeated sit-to-stands.

        It has the `test`, its `number`, the `phase`, `start_s`, `end_s` and `duration_s`.
        """
        return trunk.timed_tests(self.transitions, self.turns, self.strides)

    @cached_property
    def bouts(self) -> pd.DataFrame:
        """One row for each walk.

        It has `bout`, `start_s`, `end_s`, `strides`, `steps`, `distance_m`, `speed_m_s` and
        `cadence_steps_min`.
        """
        return strides.bouts(self.strides)

    @cached_property
    def days(self) -> pd.DataFrame:
        """One row for each day, from midnight if there is a `start_time`.

        It has its `start`, `recorded_s` and `worn_s`; its `steps`, `bouts`, `walking_s` and
        `sit_to_stands`; and the `speed_m_s` and `cadence_steps_min` of all level walking.
        """
        return days.totals(self.coverage, self.strides, self.transitions, self.start_time, "D")

    @cached_property
    def hours(self) -> pd.DataFrame:
        """The same for each hour."""
        return days.totals(self.coverage, self.strides, self.transitions, self.start_time, "h")

    @cached_property
    def activity(self) -> str:
        """What `gait` sums up: walking, running or stairs. It is empty without strides."""
        return strides.main_activity(self.strides)

    @cached_property
    def figures(self) -> pd.DataFrame:
        """For each key of `gait`, its `value`, its 95% `margin`, and how many `strides` give it."""
        return summary.figures(self.strides, self.activity)

    def figures_of(self, activity: str) -> pd.DataFrame:
        """The `figures` of walking, running or stairs."""
        if activity not in strides.ACTIVITIES:
            raise ValueError(f"{activity!r} is none of {', '.join(strides.ACTIVITIES)}.")
        return summary.figures(self.strides, activity)

    @property
    def gait(self) -> dict[str, float]:
        """Speed, cadence, and each side's means, variability and asymmetry, in steady strides."""
        return dict(self.figures.value.items())

    def cycles(self, angle: str) -> np.ndarray:
        """[strides, 101], an angle in rad at each percent of its side's steady cycles.

        An angle of the trunk follows the right foot's cycles, or the left's if there are no others.
        """
        if angle not in self.angles:
            raise ValueError(f"There is no angle {angle!r}, only {', '.join(self.angles)}.")
        cycles = self.strides[self.strides.used].dropna(subset="duration_s")
        own = cycles[cycles.side == (angle[-1] if angle[-2] == "_" else cycles.side.max())]
        starts, ends = own.previous_contact_s, own.contact_s
        return summary.over_cycles(self.angles[angle], self.rate, starts, ends)

    def __repr__(self) -> str:
        return (
            f"Result({len(self.angles)} angles over {self.seconds:.1f} s, "
            f"{len(self.strides)} strides, {len(self.repetitions)} repetitions, "
            f"{len(self.warnings)} warnings)"
        )
