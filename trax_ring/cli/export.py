"""Export a trained model, or the published RING, to Keras, a SavedModel or ONNX."""

import argparse
import importlib
import os
from pathlib import Path
from typing import Any

from trax_ring.cli import values
from trax_ring.storage.files import writing

_FORMAT_OF_SUFFIX = {".keras": "keras", ".onnx": "onnx"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the model to read, the form to give it and the place to write it."""
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "directory",
        nargs="?",
        type=values.path,
        metavar="DIR",
        help="a training directory or checkpoint",
    )
    source.add_argument(
        "--published",
        nargs="?",
        const="100hz",
        choices=("100hz", "rate"),
        help="RING with its authors' weights instead (default: 100hz)",
    )
    add = parser.add_argument
    add(
        "-o",
        "--output",
        required=True,
        type=values.path,
        metavar="PATH",
        help="the file or folder",
    )
    add(
        "--format",
        type=str.lower,
        choices=("keras", "savedmodel", "onnx"),
        help="needed unless PATH ends in .keras or .onnx",
    )
    add("--step", action="store_true", help="one time step, with the state as input and output")
    add(
        "--parents",
        type=values.parents,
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
        help="a module or .py file that defines parts of the model; repeatable",
    )


def run(args: argparse.Namespace) -> None:
    """Writes the model, and prints its inputs and outputs."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    from trax_ring.interop import exporting

    output = args.output
    form = args.format or _FORMAT_OF_SUFFIX.get(output.suffix)
    if form is None:
        raise ValueError(f"{output} names no format. Add --format keras, savedmodel or onnx.")
    exporting.check_target(output, form)
    if args.modules and (args.published or args.parents):
        raise ValueError("--import would be ignored: a RING is built without code of yours.")
    with writing([output], values.weight_files(args.directory), args.force) as [partial]:
        for module in args.modules:
            _import(module, args.directory)
        layer, signature, coding = _model(args)
        interface = exporting.export_model(
            layer,
            signature,
            partial,
            form,
            step=args.step,
            batch_size=args.batch_size,
            length=args.length,
            coding=coding,
        )
    print(f"Wrote {output}\n{interface}")


def _import(module: str, checkpoint: Path) -> None:
    from trax_ring.train.gin_files import make_importable

    folders = [Path(), checkpoint if checkpoint.is_dir() else checkpoint.parent]
    if module.endswith(".py"):
        module, folders = Path(module).stem, [values.path(module).parent]
    make_importable(module, *folders)
    importlib.import_module(module)


def _model(args: argparse.Namespace) -> tuple[Any, Any, Any]:
    """The layer, the signature of its inputs, and the preprocessing of its data, if any."""
    if not (args.published or args.parents):
        from trax_ring.supervised import checkpoints

        return *checkpoints.load_model(args.directory), checkpoints.coding_of(args.directory)

    from trax_ring import shapes
    from trax_ring.motion import networks

    parents = args.parents or (-1, 0)
    ring = networks.load_ring(parents, args.published or args.directory)
    return ring, shapes.ShapeDtype((1, 1, len(parents), ring.n_features)), None
