"""Tracked motion as tables for other programs, and as a plot and a web page for people."""

from trax_ring.motion.report.curves import describe
from trax_ring.motion.report.page import write_report
from trax_ring.motion.report.plot import plot_angles, plot_samples
from trax_ring.motion.report.tables import write_csv, write_sto

__all__ = ["describe", "plot_angles", "plot_samples", "write_csv", "write_report", "write_sto"]
