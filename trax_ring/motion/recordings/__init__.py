"""Reading IMU recordings as sensors export them, into SI units on one regular time grid."""

from trax_ring.motion.recordings._reader import read_recording
from trax_ring.motion.recordings._recording import Recording

__all__ = ["Recording", "read_recording"]
