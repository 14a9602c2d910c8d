"""From accelerometer and gyroscope samples to orientations and joint angles."""

from trax_ring.motion.tracking._result import Motion

__all__ = ["Motion"]
