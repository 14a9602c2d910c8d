"""Tracked motion as tables for other programs, and as a plot and a web page for people."""

from trax_ring.motion.report._curves import describe
from trax_ring.motion.report._page import write_report
from trax_ring.motion.report._plot import plot_angles
from trax_ring.motion.report._tables import write_csv, write_sto

__all__ = ["describe", "plot_angles", "write_csv", "write_report", "write_sto"]
