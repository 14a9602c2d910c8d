"""Train what a gin file describes, or resume it."""

import argparse

from trax_ring.cli import values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument(
        "--config_file", "--config-file", action="append", default=[], metavar="NAME.gin",
        help="a gin file: a path, or the name of one that ships with trax_ring; may be repeated",
    )  # fmt: skip
    parser.add_argument(
        "--config", action="append", default=[], metavar="BINDING",
        help="a gin line that overrides the files, such as 'train.steps=100'; may be repeated",
    )  # fmt: skip
    parser.add_argument(
        "--output_dir", "--output-dir", type=values.path, required=True, metavar="DIR",
        help="for checkpoints and logs; a run that is already there is resumed",
    )  # fmt: skip
    many = parser.add_argument_group("several processes")
    many.add_argument("--coordinator", metavar="HOST:PORT", help="an address of process 0")
    many.add_argument(
        "--n_processes", "--num_processes", type=int, help="default: from srun or mpirun"
    )
    many.add_argument("--process_id", type=int, help="from 0; default: from srun or mpirun")
    many.add_argument(
        "--timeout", type=int, metavar="SECONDS",
        help="how long to wait for a late or silent process (default: 60)",
    )  # fmt: skip


def run(args: argparse.Namespace) -> None:
    """Reads the configuration and runs its job."""
    import jax

    from trax_ring.parallel import distributed
    from trax_ring.storage import run_folder
    from trax_ring.supervised import configuration, trainer_lib
    from trax_ring.support import gin_state
    from trax_ring.train import gin_files

    group = {name: getattr(args, name) for name in ("n_processes", "process_id", "timeout")}
    group = {name: value for name, value in group.items() if value is not None}
    if args.coordinator is not None:
        distributed.initialize(args.coordinator, **group)
    elif group:
        raise ValueError(f"--{min(group)} needs --coordinator HOST:PORT, an address of process 0.")
    files = configuration.parse(args.config_file, args.config)
    gin_files.check_macros()
    run_folder.check_files(args.output_dir, trainer_lib.USUAL_FILES, args.force, files)
    result = configuration.run(args.output_dir, force=args.force)
    if getattr(result, "failed", False):
        raise run_folder.failure_in(args.output_dir, result.stop_reason)
    if jax.process_index() == 0 and (unused := gin_state.unused_bindings()):
        raise ValueError(
            f"The run is saved, but {', '.join(unused)} had no effect on it: the job never called "
            "that, or passed a value of its own. Take it out, or bind what the job uses."
        )
