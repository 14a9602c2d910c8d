"""Score a trained model on a table, or on a folder of images for each class."""

import argparse

from trax_ring.cli import values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    add = parser.add_argument
    add("directory", type=values.path, metavar="DIR", help="the folder that `fit` wrote")
    add("data", type=values.path, metavar="DATA", help="data that the model has not seen")
    values.add_table_options(add)


def run(args: argparse.Namespace) -> None:
    """Prints the scores."""
    from trax_ring.fitting import evaluate

    print(evaluate(args.directory, args.data, **values.table_options(args)))
