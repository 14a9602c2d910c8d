"""Train what a gin file describes, or resume it."""

import argparse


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
        "--output_dir", "--output-dir", required=True, metavar="DIR",
        help="for checkpoints and logs; a run that is already there is resumed",
    )  # fmt: skip
    many = parser.add_argument_group("several processes")
    many.add_argument("--coordinator", metavar="HOST:PORT", help="an address of process 0")
    many.add_argument(
        "--n_processes", "--num_processes", type=int, help="default: from srun or mpirun"
    )
    many.add_argument("--process_id", type=int, help="from 0; default: from srun or mpirun")
    many.add_argument(
        "--timeout", type=int, default=60, metavar="SECONDS",
        help="how long to wait for a late or silent process (default: %(default)s)",
    )  # fmt: skip


def run(args: argparse.Namespace) -> None:
    """Reads the configuration and runs its job."""
    from trax_ring.supervised import configuration, distributed

    if args.coordinator:
        distributed.initialize(args.coordinator, args.n_processes, args.process_id, args.timeout)
    elif args.n_processes is not None or args.process_id is not None:
        raise ValueError("Several processes need --coordinator HOST:PORT, an address of process 0.")
    configuration.parse(args.config_file, args.config)
    result = configuration.run(args.output_dir)
    if getattr(result, "failed", False):
        raise ValueError(f"Training failed: {result.stop_reason}. The last good weights are saved.")
