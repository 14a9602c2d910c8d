"""The `trax-ring` command."""

import argparse
import atexit
import codecs
import contextlib
import gc
import importlib
import io
import re
import sys
from collections.abc import Sequence

import trax_ring
from trax_ring.cli.cache import keeping_compilations
from trax_ring.support import signals

__all__ = ["main"]

_COMMANDS = (
    "fit",
    "evaluate",
    "predict",
    "generate",
    "demo",
    "train",
    "compare",
    "inspect",
    "track",
    "gait",
    "export",
    "denoise",
)
_WRITING_NOTHING = ("evaluate", "generate")
_FORCE = "write over existing files, though never an input"
_GIN_ADDITION = re.compile(r"\n  (?:In call to configurable|No values supplied by Gin)")
_IN_ASCII = {"→": "->", "°": " deg", "²": "^2", "µ": "u", "×": "x", "−": "-", "±": "+-"}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Bad input gives a message, not a traceback."""
    _tolerate_narrow_encodings()
    if argv is None:
        # Looking for garbage among the libraries' many objects would slow the start and the end.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    parser = argparse.ArgumentParser(prog="trax-ring", description=trax_ring.__doc__)
    parser.add_argument("--version", action="version", version=trax_ring.__version__)
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        if name not in _WRITING_NOTHING:
            command.add_argument("--force", action="store_true", help=_FORCE)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)

    try:
        # JAX's settings are ours to choose only in a process of our own.
        cache = keeping_compilations() if argv is None else contextlib.nullcontext()
        with cache, signals.noting_deferred() as received:
            args.run(args)
    except KeyboardInterrupt:
        print("trax-ring: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        # gin appends lines to an error for each configurable call that it passes through.
        reason, *from_gin = _GIN_ADDITION.split(str(error))
        is_bad_input = isinstance(error, ValueError | OSError | ImportError | MemoryError)
        if args.traceback or not (is_bad_input or from_gin):
            raise
        print(f"trax-ring: {reason}", file=sys.stderr)
        return 1
    if received:  # A run saves and returns after a signal, but its work is not done.
        print(f"trax-ring: interrupted by {received[0].name}", file=sys.stderr)
        return 128 + received[0]
    return 0


def _tolerate_narrow_encodings() -> None:
    """Spells out what an output cannot encode, as a pipe on Windows cannot an arrow."""

    def spelt_out(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        character = error.object[error.start]
        return _IN_ASCII.get(character, ascii(character)[1:-1]), error.start + 1

    codecs.register_error(__name__, spelt_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=__name__)
