"""Track IMU recordings: from the sensors' own files to orientations and joint angles."""

from __future__ import annotations

import argparse
import dataclasses
import math
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trax_ring.cli import _values

if TYPE_CHECKING:
    import numpy as np

    from trax_ring.motion.recordings import Recording

_NO_IMU = "-"
_SUFFIXES = {
    "--output": (".csv", ".sto"),
    "--plot": (".png", ".svg", ".pdf"),
    "--report": (".html", ".htm"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the files to read and the options of reading, tracking and writing."""
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help=f"exports, CSV files or folders in the order of the bodies, with {_NO_IMU} for a "
        "body without an IMU; or one .npz",
    )
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", required=True, type=Path, metavar="OUT", help=".csv, or OpenSim's .sto")
    add("--report", type=Path, metavar="OUT.html", help="a page with charts and a 3-D figure")
    add("--plot", type=Path, metavar="OUT.png", help="the angles' plot (default: beside OUT)")
    add("--no-plot", action="store_true", help="write no plot")

    add = parser.add_argument_group("reading").add_argument
    add("--rate", type=float, metavar="HZ", help="of files that state none; others are resampled")
    add("--acc-unit", metavar="UNIT", help="m/s^2 or g, if the files leave it in doubt")
    add("--gyr-unit", metavar="UNIT", help="rad/s or deg/s, likewise")
    add(
        "--align",
        choices=("auto", "clock", "rows"),
        default="auto",
        help="how to line files up (default: by their clocks, unless those prove wrong)",
    )

    add = parser.add_argument_group("bodies and joints").add_argument
    add(
        "--bodies",
        type=_values.words,
        metavar="A,B",
        help=f"the sensors to track and their order, by name or position; {_NO_IMU} has no IMU",
    )
    add("--names", type=_values.words, metavar="A,B", help="new names for the bodies")
    add(
        "--parents",
        type=_values.parents,
        metavar="P,P",
        help="each body's parent, -1 for a root, as in --parents=-1,0,0 (default: a chain)",
    )
    add(
        "--joint-axis",
        type=_values.joint_axis,
        action="append",
        default=[],
        metavar="BODY=AXIS",
        help="a known hinge axis in BODY's sensor frame, as in shank=-y or 1=0,0.6,0.8; repeatable",
    )
    add(
        "--zero-pose",
        type=_values.moment,
        metavar="S[,S]",
        help="the second, or the seconds from and to which, the joint angles are zero",
    )

    add = parser.add_argument_group("estimation").add_argument
    add("--online", action="store_true", help="use only the past, as a live tracker would")
    add(
        "--method",
        choices=("fused", "ring"),
        default="fused",
        help="the network joined with the physics (default), or the bare network",
    )
    add("--low-pass", action="store_true", help="with --method ring, its authors' smoothing")
    add(
        "--weights",
        "--checkpoint",
        metavar="PATH",
        help="a folder written by `trax-ring train`, or imt-ring's wheel or pickle "
        "(default: the published weights, downloaded once)",
    )


def run(args: argparse.Namespace) -> None:
    """Reads, tracks and writes, and prints what a user should know of each."""
    outputs = _outputs(args)

    from trax_ring.motion import report, tracking

    recording = _read(args)
    _protect(outputs.values(), recording.sources)
    names = recording.names
    print(f"Read {', '.join(names)}: {len(recording.acc):,} samples at {recording.rate:g} Hz.")
    for assumption in recording.assumptions:
        print(f"assumed: {assumption}")
    _warn(recording.warnings)

    motion = tracking.track(
        recording.acc,
        recording.gyr,
        recording.rate,
        recording.parents,
        recording.joint_axes,
        args.online,
        method=args.method,
        low_pass=args.low_pass,
        weights=args.weights,
        zero_pose=args.zero_pose,
        progress=True,
    )
    _warn(motion.warnings)
    write = report.write_sto if args.output.suffix.lower() == ".sto" else report.write_csv
    write(outputs["--output"], motion, names)
    print(*report.describe(motion, names, truth=recording.truth), sep="\n")
    if "--plot" in outputs:
        report.plot_angles(outputs["--plot"], motion, names, truth=recording.truth)
    if "--report" in outputs:
        report.write_report(
            outputs["--report"],
            motion,
            names,
            truth=recording.truth,
            warnings=recording.warnings,
            assumptions=recording.assumptions,
            title=args.output.stem,
        )
    print(f"Wrote {', '.join(map(str, outputs.values()))}.")


def _read(args: argparse.Namespace) -> Recording:
    """The recording, with its bodies and joints as the flags describe them."""
    from trax_ring.motion.recordings import read_recording

    recording = read_recording(
        _with_gaps(args.files),
        args.rate,
        acc_unit=args.acc_unit,
        gyr_unit=args.gyr_unit,
        align=args.align,
    )
    if args.bodies:
        recording = recording.select(_with_gaps(args.bodies))
    for flag, given in (("--names", args.names), ("--parents", args.parents)):
        if given and len(given) != len(recording.names):
            raise ValueError(
                f"{flag} lists {len(given)} bodies, but the recording has "
                f"{len(recording.names)}: {', '.join(recording.names)}."
            )
    if args.names and len({name.casefold() for name in args.names}) < len(args.names):
        raise ValueError("--names repeats a name; give each body its own.")
    if args.parents and args.parents != recording.parents:  # the file's axes are of other joints
        recording = dataclasses.replace(recording, parents=args.parents, joint_axes=None)
    recording = dataclasses.replace(recording, names=args.names or recording.names)

    assumptions = list(recording.assumptions)
    if recording.parents is None and len(recording.names) > 1:
        assumptions.append(f"the bodies form the chain {' → '.join(recording.names)}.")
    if recording.joint_axes is not None and recording.joint_axes.any():
        assumptions.append("the hinge axes are those that the file gives.")
    axes = _joint_axes(recording, args.joint_axis)
    return dataclasses.replace(recording, joint_axes=axes, assumptions=tuple(assumptions))


def _joint_axes(recording: Recording, given: Iterable[tuple[str, list[float]]]) -> np.ndarray:
    import numpy as np

    axes = np.zeros((len(recording.names), 3))
    if recording.joint_axes is not None:
        axes[:] = recording.joint_axes
    for name, axis in given:
        body = recording.index(name)
        if (recording.parents[body] if recording.parents else body - 1) < 0:
            raise ValueError(f"{name} is a root and has no joint; name the joint's child body.")
        axes[body] = np.divide(axis, math.hypot(*axis))
    return axes


def _outputs(args: argparse.Namespace) -> dict[str, Path]:
    """The files to write, by flag, once it is clear that they can be written."""
    outputs = {}
    for flag, suffixes in _SUFFIXES.items():
        path = getattr(args, flag.removeprefix("--"))
        if flag == "--plot":
            path = None if args.no_plot else path or args.output.with_suffix(".png")
        if path is None:
            continue
        path = outputs[flag] = path.expanduser()
        if path.is_dir() or path.suffix.lower() not in suffixes:
            raise ValueError(
                f"{flag} {path} must name a file that ends in {' or '.join(suffixes)}."
            )
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise OSError(f"Cannot write {path}: {folder} is not a folder that you may write in.")
    return outputs


def _protect(outputs: Iterable[Path], sources: Sequence[Path]) -> None:
    """Refuses to write over a recording, whether or not it is one of those being read."""
    for path in filter(Path.exists, map(Path.resolve, outputs)):
        if any(map(path.samefile, sources)):
            raise ValueError(f"{path} is one of the input files; choose another name to write to.")
        if path.suffix.lower() == ".csv":
            with path.open("rb") as file:
                start = file.read(4096).lower()
            if re.search(rb"acc|gyr|rad/s|m/s", start) and b"uncertainty_deg" not in start:
                raise ValueError(f"{path} looks like a recording; choose another name to write to.")


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


def _with_gaps(bodies: Iterable[str]) -> list[str | None]:
    return [None if body == _NO_IMU else body for body in bodies]
