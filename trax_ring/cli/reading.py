"""The files and flags with which every command reads sensors' recordings."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from trax_ring.cli import values

if TYPE_CHECKING:
    from trax_ring.motion.formats import Recording

_NO_IMU = "-"
_OPTIONS = (
    "start end acc_unit gyr_unit time_unit acc_axes gyr_axes mag_axes format encoding align delays "
    "check"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the files, and the options of `read_recording`."""
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help=f"exports, folders or zip files in the order of the bodies, with {_NO_IMU} for a "
        "body without an IMU; or one .npz",
    )
    parser.add_argument(
        "--bodies",
        type=values.words,
        metavar="A,B",
        help=f"the sensors and their order, by name or position; {_NO_IMU} has no IMU",
    )
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `options` reads."""
    add = parser.add_argument_group("what to read").add_argument
    add("--start", type=float, metavar="S", help="leave out what lies before this second")
    add("--end", type=float, metavar="S", help="leave out what lies from this second on")

    add = parser.add_argument_group("how to read the files").add_argument
    add("--rate", type=float, metavar="HZ", help="of files that state none; others are resampled")
    add("--acc-unit", metavar="UNIT", help="such as m/s^2, g or '1/16384 g'")
    add("--gyr-unit", metavar="UNIT", help="such as rad/s, deg/s or '0.061 deg/s'")
    add("--time-unit", metavar="UNIT", help="such as ms or '1/32768 s'")
    add("--acc-axes", metavar="X,Y,Z", help="the columns that are the sensor's axes: y,-x,z")
    add("--gyr-axes", metavar="X,Y,Z", help="likewise, as in --gyr-axes=-x,-y,-z")
    add("--mag-axes", metavar="X,Y,Z", help="likewise")
    add(
        "--format", type=values.path, metavar="FILE.toml", help="a declaration of the files' format"
    )
    add("--encoding", metavar="NAME", help="that of text files, such as cp1250")
    add(
        "--align",
        choices=("auto", "clock", "rows"),
        default="auto",
        help="how to line files up (default: as their clocks and their motion show)",
    )
    add(
        "--delays",
        type=values.seconds,
        metavar="S,S",
        help="by how many seconds each sensor after the first started later than that one",
    )
    add(
        "--no-check",
        dest="check",
        action="store_false",
        help="only warn of samples that physics rules out",
    )


def read(args: argparse.Namespace) -> Recording:
    """The recording that the files and flags describe."""
    from trax_ring.motion.formats import read_recording

    bodies = args.bodies and _with_gaps(args.bodies)
    return read_recording(_with_gaps(args.files), bodies=bodies, **options(args))


def options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `read_recording` that say how to read any file."""
    return {option: getattr(args, option) for option in ("rate", *_OPTIONS.split())}


def tell(recording: Recording) -> None:
    """Prints what was assumed, and the warnings."""
    for assumption in recording.assumptions:
        print(f"assumed: {assumption}")
    warn(recording.warnings)


def warn(warnings: Iterable[str]) -> None:
    """Prints warnings to standard error."""
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


def _with_gaps(bodies: Iterable[str]) -> list[str | None]:
    return [None if body == _NO_IMU else body for body in bodies]
