"""From accelerometer and gyroscope samples to orientations and joint angles.

docs/estimator.md describes the method.
"""

from trax_ring.motion.tracking.calibration import Calibration
from trax_ring.motion.tracking.compare import align_heading, orientation_errors
from trax_ring.motion.tracking.findings import Finding
from trax_ring.motion.tracking.online import Tracker
from trax_ring.motion.tracking.result import Motion
from trax_ring.motion.tracking.whole_recording import track

__all__ = [
    "Calibration",
    "Finding",
    "Motion",
    "Tracker",
    "align_heading",
    "orientation_errors",
    "track",
]
