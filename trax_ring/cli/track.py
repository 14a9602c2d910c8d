"""Track IMU recordings: from the sensors' own files to orientations and joint angles."""

from __future__ import annotations

import argparse
import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from trax_ring.cli import reading, values
from trax_ring.storage.files import writing

if TYPE_CHECKING:
    import numpy as np

    from trax_ring.motion.formats import Recording

_SUFFIXES = {
    "--output": (".csv", ".sto"),
    "--plot": values.PLOT_SUFFIXES,
    "--report": (".html", ".htm"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the files to read and the options of reading, tracking and writing."""
    reading.add_arguments(parser)
    output = parser.add_argument_group("output")
    add = output.add_argument
    add(
        "-o",
        "--output",
        required=True,
        type=values.path,
        metavar="OUT",
        help=".csv, or OpenSim's .sto",
    )
    add(
        "--report",
        type=values.path,
        metavar="OUT.html",
        help="a page with charts and a 3-D figure",
    )
    add = output.add_mutually_exclusive_group().add_argument
    add(
        "--plot",
        type=values.path,
        metavar="OUT.png",
        help="the angles' plot (default: beside OUT)",
    )
    add("--no-plot", action="store_true", help="write no plot")

    add = parser.add_argument_group("bodies and joints").add_argument
    add("--names", type=values.words, metavar="A,B", help="new names for the bodies")
    add(
        "--parents",
        type=values.parents,
        metavar="P,P",
        help="each body's parent, -1 for a root, as in --parents=-1,0,0 (default: a chain)",
    )
    add(
        "--joint-axis",
        type=values.joint_axis,
        action="append",
        default=[],
        metavar="BODY=AXIS",
        help="a known hinge axis in BODY's sensor frame, as in shank=-y or 1=0,0.6,0.8; repeatable",
    )
    add(
        "--zero-pose",
        type=values.moment,
        metavar="S[,S]",
        help="the second, or the seconds from and to which, the joint angles are zero",
    )

    add = parser.add_argument_group("estimation").add_argument
    add("--online", action="store_true", help="use only the past, as a live tracker would")
    add("--no-mag", action="store_true", help="leave out the magnetometers, which find north")
    add(
        "--method",
        choices=("fused", "ring"),
        default="fused",
        help="the physics, with the network for hidden bodies (default), or the bare network",
    )
    add("--low-pass", action="store_true", help="with --method ring, its authors' smoothing")
    add(
        "--weights",
        "--checkpoint",
        metavar="PATH",
        help="a folder written by `trax-ring train`, or imt-ring's wheel or pickle "
        "(default: the published weights, downloaded if needed); 'rate' helps loose sensors",
    )


def run(args: argparse.Namespace) -> None:
    """Reads, tracks and writes, and prints what a user should know of each."""
    outputs = _outputs(args)
    recording = _read(args)
    inputs = [*recording.sources, *values.weight_files(args.weights and values.path(args.weights))]
    with writing(list(outputs.values()), inputs, args.force) as partials:
        joints = _track(args, recording, dict(zip(outputs, partials, strict=True)))
    print(*joints, f"Wrote {', '.join(map(str, outputs.values()))}.", sep="\n")


def _track(args: argparse.Namespace, recording: Recording, outputs: dict[str, Path]) -> list[str]:
    """Fills the outputs, and returns a line on each joint."""
    from trax_ring.motion import report, tracking

    names = recording.names
    print(f"Read {', '.join(names)}: {len(recording.acc):,} samples at {recording.rate:g} Hz.")
    reading.tell(recording)

    motion = tracking.track(
        recording.acc,
        recording.gyr,
        recording.rate,
        recording.parents,
        recording.joint_axes,
        args.online,
        mag=None if args.no_mag or args.method == "ring" else recording.mag,
        method=args.method,
        low_pass=args.low_pass,
        weights=args.weights,
        zero_pose=_zero_pose(args.zero_pose, recording),
        progress=True,
    )
    reading.warn(motion.warnings)
    write = report.write_sto if args.output.suffix.lower() == ".sto" else report.write_csv
    write(outputs["--output"], motion, names, start=recording.start)
    if "--plot" in outputs:
        report.plot_angles(
            outputs["--plot"], motion, names, truth=recording.truth, start=recording.start
        )
    if "--report" in outputs:
        report.write_report(
            outputs["--report"],
            motion,
            names,
            truth=recording.truth,
            warnings=recording.warnings,
            assumptions=recording.assumptions,
            title=args.output.stem,
            start=recording.start,
        )
    return report.describe(motion, names, truth=recording.truth)


def _read(args: argparse.Namespace) -> Recording:
    """The recording, with its bodies and joints as the flags describe them."""
    recording = reading.read(args)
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
    if args.zero_pose is not None and max(recording.parents or [len(recording.names) - 2]) < 0:
        raise ValueError("--zero-pose would be ignored: these bodies have no joint.")
    axes = _joint_axes(recording, args.joint_axis)
    return dataclasses.replace(recording, joint_axes=axes, assumptions=tuple(assumptions))


def _zero_pose(
    given: float | tuple[float, float] | None, recording: Recording
) -> float | tuple[float, float] | None:
    """In seconds from the first sample that is tracked."""
    if given is None or not recording.start:
        return given
    first, last = given if isinstance(given, tuple) else (given, given)
    if first < recording.start - 1 / recording.rate or last > recording.times[-1]:
        raise ValueError("--zero-pose must lie between --start and --end.")
    first, last = (max(second - recording.start, 0) for second in (first, last))
    return (first, last) if isinstance(given, tuple) else first


def _joint_axes(recording: Recording, given: Iterable[tuple[str, list[float]]]) -> np.ndarray:
    import numpy as np

    axes = np.zeros((len(recording.names), 3))
    if recording.joint_axes is not None:
        axes[:] = recording.joint_axes
    seen = set()
    for name, axis in given:
        if (body := recording.index(name)) in seen:
            raise ValueError(f"--joint-axis names {recording.names[body]} twice; give it once.")
        seen.add(body)
        if (recording.parents[body] if recording.parents else body - 1) < 0:
            raise ValueError(f"{name} is a root and has no joint; name the joint's child body.")
        axes[body] = np.divide(axis, math.hypot(*axis))
    return axes


def _outputs(args: argparse.Namespace) -> dict[str, Path]:
    """The files to write, by flag."""
    outputs = {}
    for flag, suffixes in _SUFFIXES.items():
        path = getattr(args, flag.removeprefix("--"))
        if flag == "--plot":
            path = None if args.no_plot else path or args.output.with_suffix(".png")
        if path is None:
            continue
        outputs[flag] = path
        if path.is_dir() or path.suffix.lower() not in suffixes:
            raise ValueError(
                f"{flag} {path} must name a file that ends in {' or '.join(suffixes)}."
            )
    return outputs
