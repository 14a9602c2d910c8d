"""Write a trained model's predictions for a table or for images."""

import argparse

from trax_ring.cli import values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    add = parser.add_argument
    add("directory", type=values.path, metavar="DIR", help="the folder that `fit` wrote")
    add("data", type=values.path, metavar="DATA", help="a table, an image, or a folder of them")
    add("-o", "--output", required=True, type=values.path, metavar="OUT.csv")
    add(
        "--keep", action="append", default=[], metavar="COLUMN",
        help="a column to copy beside the predictions, such as an id; repeatable",
    )  # fmt: skip
    values.add_table_options(add)


def run(args: argparse.Namespace) -> None:
    """Writes the predictions."""
    from trax_ring.fitting import Ledger, predict

    options = {"keep": args.keep, "force": args.force, **values.table_options(args)}
    predict(args.directory, args.data, args.output, ledger=(ledger := Ledger()), **options)
    print(f"{ledger}\nWrote {args.output}")
