"""From accelerometer and gyroscope samples to orientations and joint angles.

docs/estimator.md describes the method.
"""

from trax_ring.motion.tracking._compare import align_heading, orientation_errors
from trax_ring.motion.tracking._online import Tracker
from trax_ring.motion.tracking._result import Motion
from trax_ring.motion.tracking._track import track

__all__ = ["Motion", "Tracker", "align_heading", "orientation_errors", "track"]
