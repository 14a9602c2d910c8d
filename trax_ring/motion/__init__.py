"""Motion tracking from inertial sensors.

Quaternions are wxyz and body→world, with z up. Accelerations are in m/s², rates of turn in rad/s.
"""

from trax_ring.motion import features, metrics, quaternions, recipe, report, simulator
from trax_ring.motion.networks import load_ring
from trax_ring.motion.published import published_ring
from trax_ring.motion.recipe import make_optimizer
from trax_ring.motion.recordings import Recording, read_recording
from trax_ring.motion.tracking import Motion, Tracker, align_heading, orientation_errors, track

__all__ = [
    "Motion",
    "Recording",
    "Tracker",
    "align_heading",
    "features",
    "load_ring",
    "make_optimizer",
    "metrics",
    "orientation_errors",
    "published_ring",
    "quaternions",
    "read_recording",
    "recipe",
    "report",
    "simulator",
    "track",
]
