"""Show how training runs differ in their settings and scores, and plot their curves together."""

import argparse
import itertools
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path

from trax_ring.cli import values
from trax_ring.storage.files import check_outputs, writing
from trax_ring.support.columns import aligned
from trax_ring.support.progress import progress_bar

_WIDEST_CELL = 44


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument(
        "runs", nargs="+", type=values.path, metavar="RUN", help="a run's folder, or a checkpoint"
    )
    parser.add_argument(
        "--metric", action="append", default=[], metavar="NAME",
        help="show only this metric, such as accuracy; may be repeated",
    )  # fmt: skip
    parser.add_argument(
        "-o", "--output", type=values.path, metavar="OUT.png",
        help="the plot (default: compare.png, or compare_2.png and so on if that exists)",
    )  # fmt: skip


def run(args: argparse.Namespace) -> None:
    """Prints the two tables, and writes the plot."""
    from trax_ring.supervised import checkpoints
    from trax_ring.train import comparison, curves

    plot = args.output or _default_plot(args.force)
    if plot.suffix.lower() not in values.PLOT_SUFFIXES:
        raise ValueError(f"The plot {plot} must end in {' or '.join(values.PLOT_SUFFIXES)}.")
    given = list(dict.fromkeys(path.resolve() for path in args.runs))
    files, labels = [checkpoints.file_of(path) for path in given], _labels(given)
    check_outputs([plot], files, args.force)
    runs = [comparison.StoredRun.read(file) for file in progress_bar("Reading", files)]
    names = comparison.metrics_of(runs, args.metric)
    if names:
        with writing([plot], files, args.force) as [partial]:
            histories = {label: each.history for label, each in zip(labels, runs, strict=True)}
            curves.draw(histories, names, partial)
    differing = list(comparison.differences(runs)) or [["(no recorded difference)"]]
    scores = comparison.scores(runs, names)
    print(_table([["Settings", *labels], *differing, [], ["Scores", *labels], *scores]))
    print(f"\nWrote {plot}." if names else "\nThere is nothing to plot yet.")


def _default_plot(force: bool) -> Path:
    names = itertools.chain(["compare.png"], (f"compare_{n}.png" for n in itertools.count(2)))
    return next(Path(name) for name in names if force or not os.path.lexists(name))


def _labels(paths: Sequence[Path]) -> list[str]:
    """As few of the last parts of the paths as tell them apart."""
    tails = ([str(Path(*path.parts[-n:])) for path in paths] for n in itertools.count(1))
    return next(labels for labels in tails if len(set(labels)) == len(labels))


def _table(rows: Sequence[Sequence[str]]) -> str:
    """Columns of text, in which a long cell goes on in the next lines."""
    wrapped = ([textwrap.wrap(cell, _WIDEST_CELL) for cell in row] or [[""]] for row in rows)
    lines = [line for row in wrapped for line in itertools.zip_longest(*row, fillvalue="")]
    return "\n".join(aligned(lines))
