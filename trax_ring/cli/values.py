"""The values that flags take, from the text that a user types."""

import argparse
import datetime
import math
import re
import zoneinfo
from collections.abc import Callable
from pathlib import Path
from typing import Any

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def path(text: str) -> Path:
    """`~/knee.csv`, which a shell leaves as it is after an `=`"""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def weight_files(given: Path | None) -> list[Path]:
    """What may be read for a flag that takes a checkpoint or a training folder."""
    return [given, *given.glob("model.*pkl*"), *given.glob("model.*.npy.gz")] if given else []


def words(text: str) -> tuple[str, ...]:
    """`thigh,shank`"""
    words = tuple(word.strip() for word in text.split(","))
    if not all(words):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty entry")
    return words


def parents(text: str) -> tuple[int, ...]:
    """`-1,0,0`, with or without brackets"""
    try:
        return tuple(map(int, re.split(r"[,\s]+", text.strip("[](), "))))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as -1,0,1") from None


def seconds(text: str) -> tuple[float, ...]:
    """`0.2,-1.5`"""
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 0.2 or 0.2,-1.5") from None


def moment(text: str) -> float | tuple[float, float]:
    """`2.5`, or from and to as `1,3`"""
    start, comma, end = text.partition(",")
    try:
        return (float(start), float(end)) if comma else float(start)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 2.5 or 1,3") from None


def height(text: str) -> float:
    """`1.72`, `1,72 m` or `172 cm`, in m"""
    if not (number := re.fullmatch(r"(\d+[.,]?\d*) ?(c?m)?", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 1.72 or 172cm")
    return float(number[1].replace(",", ".")) / (100 if number[2] == "cm" else 1)


def date_and_time(text: str) -> datetime.datetime:
    """`2026-05-04 09:30`"""
    try:
        return datetime.datetime.fromisoformat(text.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like '2026-05-04 09:30'") from None


def time_zone(text: str) -> zoneinfo.ZoneInfo:
    """`Europe/Berlin`"""
    try:
        return zoneinfo.ZoneInfo(text)
    except (ValueError, KeyError, OSError):
        raise argparse.ArgumentTypeError(f"{text!r} is no zone such as Europe/Berlin") from None


def joint_axis(text: str) -> tuple[str, list[float]]:
    """`shank=-y` or `shank=0,0.6,0.8`"""
    body, _, axis = text.rpartition("=")
    if letter := re.fullmatch(r"([+-]?)([xyz])", axis.strip().lower()):
        axis = ",".join(f"{letter[1]}1" if name == letter[2] else "0" for name in "xyz")
    try:
        vector = [float(component) for component in axis.split(",")]
    except ValueError:
        vector = []
    if not (body and len(vector) == 3 and 0 < math.hypot(*vector) < math.inf):
        raise argparse.ArgumentTypeError(f"{text!r} is not like shank=-y or shank=0,0.6,0.8")
    return body, vector


def assignment(text: str) -> tuple[str, str]:
    """`zip code=category`"""
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=VALUE")
    return name.strip(), value.strip()


def class_weights(text: str) -> str | dict[str, float]:
    """`balanced`, or `fraud=10,other=1`"""
    if text.lower() == "balanced":
        return "balanced"
    return {name: float(weight) for name, weight in map(assignment, words(text))}


def share_or_path(text: str) -> float | Path:
    """`0.2`, `20%` or `test.csv`"""
    if path(text).exists() or not (number := re.fullmatch(r"(\d*[.,]?\d+) ?(%?)", text)):
        return path(text)
    return float(number[1].replace(",", ".")) / (100 if number[2] else 1)


def add_table_options(add: Callable[..., object]) -> None:
    """Declares the flags that say how to read a table."""
    add(
        "--column", dest="columns", action="append", type=assignment, metavar="NAME=KIND",
        help="read a column as number, category, label, date or duration, or by a format such as "
        "%%d/%%m/%%y or m:ss, or ignore it; repeatable",
    )  # fmt: skip
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add(
        "--day-first",
        action=argparse.BooleanOptionalAction,
        help="whether 01/02/2024 is in February",
    )
    add("--encoding", metavar="NAME", help="that of a text file, such as cp1250")


def table_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for those flags."""
    options = {name: getattr(args, name) for name in ("decimal", "day_first", "encoding")}
    return options | {"columns": dict(args.columns or ()) or None}
