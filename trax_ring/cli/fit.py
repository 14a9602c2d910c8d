"""Train a model on a table, on a folder of images for each class, or on text."""

import argparse

from trax_ring.cli import values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    add = parser.add_argument
    add("data", type=values.path, metavar="DATA", help="CSV, Excel, Parquet, text or a folder")
    add("--target", metavar="COLUMN", help="the column of a table to predict")
    add(
        "-o", "--output", dest="output_dir", required=True, type=values.path, metavar="DIR",
        help="for the model and its report; a run that was cut short there is resumed",
    )  # fmt: skip
    add("--epochs", type=int, metavar="N", help="at most this many (default: by the data's size)")
    add("--batch-size", type=int, metavar="N", help="default: by the data's size")
    add(
        "--class-weights", type=values.class_weights, metavar="WEIGHTS",
        help="'balanced', or as in fraud=10,other=1",
    )  # fmt: skip
    add("--seed", type=int, default=0, help="sets the split and the training (default: 0)")
    add = parser.add_argument_group("the held-out part").add_argument
    add(
        "--held-out", type=values.share_or_path, metavar="SHARE_OR_DATA",
        help="a share (default: 0.2), or another table or folder",
    )  # fmt: skip
    add("--group", help="a column, or a pattern in images' paths, whose groups are never split")
    add("--time", metavar="COLUMN", help="hold out the latest rows by this column")
    values.add_table_options(parser.add_argument_group("tables").add_argument)
    add = parser.add_argument_group("text").add_argument
    add(
        "--pretrained", metavar="NAME_OR_DIR",
        help="fine-tune a BERT on a table's text, or a language model on text files",
    )  # fmt: skip
    add("--text", metavar="COLUMN", help="the column of text (default: the one with sentences)")
    add("--length", type=int, metavar="TOKENS", help="how many tokens the model reads at a time")
    add = parser.add_argument_group("images").add_argument
    add("--size", type=int, metavar="PIXELS", help="the side to resize to (default: at most 64)")
    add("--flip", action="store_true", default=None, help="also train on mirrored images")


def run(args: argparse.Namespace) -> None:
    """Trains, and prints the held-out scores."""
    from trax_ring.fitting import training

    options = {
        name: value for name, value in vars(args).items() if name not in ("run", "traceback")
    }
    scores = training.fit(**options | values.table_options(args))
    hint = f"See {args.output_dir / training.PAGE_FILE}"
    if "perplexity" in scores:
        hint = f'Try: trax-ring generate {args.output_dir} "Some words"'
    print(f"\nOn the held-out part:\n{scores}\n\n{hint}")
