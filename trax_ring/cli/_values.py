"""The values that flags take, from the text that a user types."""

import argparse
import math
import re


def words(text: str) -> tuple[str, ...]:
    """`thigh,shank`"""
    words = tuple(word.strip() for word in text.split(","))
    if not all(words):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty entry")
    return words


def parents(text: str) -> tuple[int, ...]:
    """`-1,0,0`, with or without brackets"""
    try:
        return tuple(map(int, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as -1,0,1") from None


def moment(text: str) -> float | tuple[float, float]:
    """`2.5`, or from and to as `1,3`"""
    start, comma, end = text.partition(",")
    try:
        return (float(start), float(end)) if comma else float(start)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 2.5 or 1,3") from None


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
