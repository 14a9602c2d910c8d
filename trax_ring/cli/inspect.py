"""Say how IMU recordings are understood: sensors, columns, units, rate, gaps and delays."""

from __future__ import annotations

import argparse
import contextlib
from typing import TYPE_CHECKING

from trax_ring.cli import reading, values
from trax_ring.storage.files import writing

if TYPE_CHECKING:
    from trax_ring.motion.formats import Recording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the files to read and how to read them, and the plot."""
    reading.add_arguments(parser)
    parser.add_argument("--plot", type=values.path, metavar="OUT.png", help="plot the samples")


def run(args: argparse.Namespace) -> None:
    """Describes the recording. One that is refused is described as far as it can be, too."""
    if args.plot and args.plot.suffix.lower() not in values.PLOT_SUFFIXES:
        raise ValueError(f"--plot {args.plot} must end in {' or '.join(values.PLOT_SUFFIXES)}.")
    try:
        recording = reading.read(args)
    except ValueError:
        if unchecked := _unchecked(args):
            _show(args, unchecked)
        raise
    _show(args, recording)


def _unchecked(args: argparse.Namespace) -> Recording | None:
    """The recording read without the physical checks, and if need be aligned by rows."""
    for align in (args.align, "rows"):
        with contextlib.suppress(ValueError):
            return reading.read(argparse.Namespace(**vars(args) | {"check": False, "align": align}))
    return None


def _show(args: argparse.Namespace, recording: Recording) -> None:
    if args.plot:
        from trax_ring.motion.report import plot_samples

        with writing([args.plot], recording.sources, args.force) as [partial]:
            plot_samples(partial, recording)
    print(recording.describe(), end="\n\n" if recording.assumptions else "\n")
    reading.tell(recording)
    if args.plot:
        print(f"Wrote {args.plot}.")
