"""People: clinical joint angles and gait from sensors strapped on anyhow.

docs/people.md describes the conventions and the method.
"""

from trax_ring.motion.human.anatomy import SEGMENTS, segment_named
from trax_ring.motion.human.angles import joint_angles
from trax_ring.motion.human.calibration import Calibration, Mounting
from trax_ring.motion.human.clips import Clip, Simulated
from trax_ring.motion.human.findings import Finding
from trax_ring.motion.human.live import Tracker
from trax_ring.motion.human.movements import posed, steps, walk
from trax_ring.motion.human.opensim import write_mot
from trax_ring.motion.human.page import write_report
from trax_ring.motion.human.result import Result
from trax_ring.motion.human.tables import overview, write_angles, write_table
from trax_ring.motion.human.trials import Trial, find_trials, read_trial
from trax_ring.motion.human.whole_recording import track

__all__ = [
    "SEGMENTS",
    "Calibration",
    "Clip",
    "Finding",
    "Mounting",
    "Result",
    "Simulated",
    "Tracker",
    "Trial",
    "find_trials",
    "joint_angles",
    "overview",
    "posed",
    "read_trial",
    "segment_named",
    "steps",
    "track",
    "walk",
    "write_angles",
    "write_mot",
    "write_report",
    "write_table",
]
