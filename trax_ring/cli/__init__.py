"""The `trax-ring` command."""

import argparse
import importlib
import os
import re
import sys
from collections.abc import Sequence

import trax_ring
from trax_ring._files import cache_folder

__all__ = ["main"]

_COMMANDS = ("demo", "train", "track", "export", "denoise")
_GIN_ADDITION = re.compile(r"\n  (?:In call to configurable|No values supplied by Gin)")
_CACHE_VARIABLE = "JAX_COMPILATION_CACHE_DIR"


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Bad input gives a message, not a traceback."""
    parser = argparse.ArgumentParser(prog="trax-ring", description=trax_ring.__doc__)
    parser.add_argument("--version", action="version", version=trax_ring.__version__)
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}._{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)

    from trax_ring.layers import LayerError

    if argv is None:  # a process of our own, so the setting disturbs nobody
        _keep_compilations()
    try:
        args.run(args)
    except KeyboardInterrupt:
        print("trax-ring: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        # gin appends lines to an error for each configurable call that it passes through.
        reason, *from_gin = _GIN_ADDITION.split(str(error))
        is_bad_input = isinstance(error, ValueError | OSError | ImportError | LayerError)
        if args.traceback or not (is_bad_input or from_gin):
            raise
        print(f"trax-ring: {reason}", file=sys.stderr)
        return 1
    return 0


def _keep_compilations() -> None:
    """Lets the next command reuse what this one compiles, unless the user has chosen otherwise."""
    import jax

    if _CACHE_VARIABLE in os.environ:
        return
    folder = cache_folder() / "compiled"
    try:
        # Private, since whoever can write to the cache can run code as its owner.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return  # a read-only home only costs time
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
