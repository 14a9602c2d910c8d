"""Gait, turns, standing up and sitting down from one sensor on the lower back or the pelvis.

docs/lumbar.md describes the method and its limits.
"""

from trax_ring.motion.human.trunk.analysis import NOTHING, Mobility, aheads, analyse
from trax_ring.motion.human.trunk.clinical import timed_tests

__all__ = ["NOTHING", "Mobility", "aheads", "analyse", "timed_tests"]
