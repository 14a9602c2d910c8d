"""Train a small RING, then track a simulated recording with the published one. Needs no files."""

import argparse
from pathlib import Path

from trax_ring.cli import values
from trax_ring.storage.files import writing
from trax_ring.support.checks import check_counts

_NAMES = ("thigh", "shank")
_RATE = 100.0
_SECONDS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument(
        "-o", "--output", type=values.path, default=Path("trax_ring_demo"), metavar="DIR",
        help="the folder for the checkpoint, the recording and the plots (default: %(default)s)",
    )  # fmt: skip
    parser.add_argument("--steps", type=int, help="training steps (default: as in ring_small.gin)")


def run(args: argparse.Namespace) -> None:
    """Runs both halves and says where their results are."""
    from trax_ring.storage import run_folder
    from trax_ring.supervised import trainer_lib

    check_counts(**{"--steps": args.steps})
    training = args.output / "training"
    run_folder.check_files(training, trainer_lib.USUAL_FILES, args.force)
    outputs = [args.output / name for name in ("recording.npz", "angles.png", "report.html")]
    if folder := next(filter(Path.is_dir, outputs), None):
        raise ValueError(f"{folder} is a folder. Choose another place with -o.")
    with writing(outputs, force=args.force) as partials:
        _train(training, args.steps, args.force)
        _track(training, *partials)
    recording, plot, page = outputs
    print(f"   Wrote {plot} and {page}.\nNext, try: trax-ring track {recording} -o angles.csv")


def _train(folder: Path, steps: int | None, force: bool) -> None:
    import gin

    from trax_ring.supervised import configuration

    print("1. Training a small RING from ring_small.gin, on motion simulated as it goes.")
    length = [] if steps is None else [f"steps = {steps}"]
    configuration.parse("ring_small.gin", [*length, "train.n_devices = 1", "train.loggers = []"])
    try:
        state, wanted = configuration.run(folder, force=force), gin.query_parameter("%steps")
    finally:
        gin.clear_config()
    if state.interrupted:
        raise KeyboardInterrupt
    if state.failed or state.step < wanted:
        raise InterruptedError(
            f"Training stopped: {state.stop_reason}. Run the demo again to go on."
        )
    errors = state.history.get("eval", "metrics/mae_deg")
    (first_step, first), (last_step, last) = errors[0], errors[-1]
    print(
        f"   Error on held-out motion: {first:.1f}° at step {first_step}, "
        f"{last:.1f}° at step {last_step}.\n"
        f"   Wrote {folder / 'model.pkl.gz'} and {folder / 'learning_curve.png'}."
    )


def _track(fallback_weights: Path, recording: Path, plot: Path, page: Path) -> None:
    import jax
    import numpy as np

    from trax_ring.motion import report, tracking
    from trax_ring.motion.published import published_ring
    from trax_ring.motion.simulator import Mechanism, Simulator, preset

    print(f"2. Tracking {_SECONDS} s of a simulated hinge with the published weights.")
    swings = preset("expSlow", T=_SECONDS, ang0_min=0, ang0_max=0)
    simulate = Simulator(Mechanism(joint_axes=(0, 1, 0)), swings, rates=_RATE)
    true = jax.tree.map(np.asarray, simulate(jax.random.PRNGKey(0)))
    weights = None
    try:
        published_ring(simulate.parents)
    except OSError as error:
        print(f"   {error}\n   Going on with the small network from step 1 instead.")
        weights = fallback_weights

    motion = tracking.track(true.acc, true.gyr, _RATE, joint_axes=true.joint_axes, weights=weights)
    tilt, joint = np.degrees(tracking.orientation_errors(motion.quaternions, true.quaternions)).T
    print(f"   Mean error against the truth: joint {joint.mean():.2f}°, tilt {tilt.mean():.2f}°.")

    sensors = {"acc": true.acc, "gyr": true.gyr, "rate": _RATE, "joint_axes": true.joint_axes}
    np.savez(recording, **sensors, quat=true.quaternions, names=_NAMES)
    report.plot_angles(plot, motion, _NAMES, truth=true.quaternions)
    report.write_report(page, motion, _NAMES, truth=true.quaternions, title="A simulated hinge")
