"""Export a trained model, or the published RING, to Keras, a SavedModel or ONNX."""

import argparse
import importlib
import os
from pathlib import Path
from typing import Any

from trax_ring.cli import _values

_FORMAT_OF_SUFFIX = {".keras": "keras", ".onnx": "onnx"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the model to read, the form to give it and the place to write it."""
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "directory", nargs="?", type=Path, metavar="DIR", help="a training directory or checkpoint"
    )
    source.add_argument(
        "--published",
        nargs="?",
        const="100hz",
        choices=("100hz", "rate"),
        help="RING with its authors' weights instead (default: 100hz)",
    )
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="PATH", help="the file or folder")
    add(
        "--format",
        type=str.lower,
        choices=("keras", "savedmodel", "onnx"),
        help="needed unless PATH ends in .keras or .onnx",
    )
    add("--step", action="store_true", help="one time step, with the state as input and output")
    add(
        "--parents",
        type=_values.parents,
        metavar="P,P",
        help="a RING's graph, as in --parents=-1,0,0 (default: as trained; -1,0 if published)",
    )
    add("--batch-size", type=int, metavar="N", help="fix axis 0 (default: free, if possible)")
    add("--length", type=int, metavar="N", help="fix axis 1, the time (default: likewise)")
    add(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module on PYTHONPATH that defines parts of the model; repeatable",
    )


def run(args: argparse.Namespace) -> None:
    """Writes the model, and prints its inputs and outputs."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    from trax_ring.interop import exporting

    output = args.output.expanduser()
    form = args.format or _FORMAT_OF_SUFFIX.get(output.suffix)
    if form is None:
        raise ValueError(f"{output} names no format. Add --format keras, savedmodel or onnx.")
    exporting.check_target(output, form)
    for module in args.modules:
        importlib.import_module(module)
    interface = exporting.export_model(
        *_model_and_signature(args),
        output,
        form,
        step=args.step,
        batch_size=args.batch_size,
        length=args.length,
    )
    print(f"Wrote {output}\n{interface}")


def _model_and_signature(args: argparse.Namespace) -> tuple[Any, Any]:
    if not (args.published or args.parents):
        from trax_ring.supervised import checkpoints

        return checkpoints.load_model(args.directory)

    from trax_ring import shapes
    from trax_ring.motion import networks

    parents = args.parents or (-1, 0)
    ring = networks.load_ring(parents, args.published or args.directory)
    return ring, shapes.ShapeDtype((1, 1, len(parents), ring.n_features))
