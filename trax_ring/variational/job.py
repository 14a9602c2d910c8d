"""`fit`: a whole experiment from a gin file, for `trax-ring train`."""

import dataclasses
from pathlib import Path

import gin
import jax

from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike, atomic_path
from trax_ring.support.config import configurable
from trax_ring.variational.exp_config import ExpConfig
from trax_ring.variational.experiments import Callbacks, Loggers, Points, Training
from trax_ring.variational.model import Model
from trax_ring.variational.plots import plot_dictionary, plot_free_energy
from trax_ring.variational.searches import EStepConfig


@configurable
def fit(
    output_dir: PathLike,
    model: Model = gin.REQUIRED,
    search: EStepConfig = gin.REQUIRED,
    train_data: Points = gin.REQUIRED,
    val_data: Points | None = None,
    epochs: int = 40,
    conf: ExpConfig | None = None,
    force: bool = False,
    callbacks: Callbacks = None,
    loggers: Loggers = None,
) -> Model:
    """Trains `model`, or resumes, and returns it. The arguments are those of `Training`.

    `output_dir` gets the checkpoints, `log.h5`, `free_energy.png` and, if the model has a `W`,
    `dictionary.png`. Without `conf`, gin's bindings of `ExpConfig` apply. `force` writes
    over a `log.h5` that is not this run's.
    """
    folder = Path(output_dir).expanduser()
    conf = conf or ExpConfig()
    if conf.output or conf.checkpoint_dir:
        raise ValueError(
            "fit writes to its output_dir, so ExpConfig's output and checkpoint_dir would be "
            "ignored. Leave them out."
        )
    conf = dataclasses.replace(conf, checkpoint_dir=folder, force=force or conf.force)
    run_folder.check_files(folder, ["free_energy.png", "dictionary.png"], conf.force)
    training = Training(
        conf, search, model, train_data, val_data, callbacks=callbacks, loggers=loggers
    )
    logs = list(training.run(epochs))
    if jax.process_index() > 0:
        return model
    if training.stop_reason:
        print(f"Stopped: {training.stop_reason}. Run it again to go on.")
    if not logs:  # stopped in the warm-up
        return model

    plots = {"free_energy.png": lambda: plot_free_energy(folder / "log.h5")}
    if "W" in model.theta:
        plots["dictionary.png"] = lambda: plot_dictionary(model.theta["W"])
    has_trained = any(log.runtime is not None for log in logs)
    for name, plot in plots.items():
        if has_trained or not (folder / name).exists():
            with atomic_path(folder / name) as partial:
                plot().savefig(partial, dpi=120)
    final = {log.restart: log.results["train_F"] for log in logs}
    best_of = f", the best of {len(final)} restarts" if len(final) > 1 else ""
    print(f"Free energy per point: {max(final.values()):.4f}{best_of}.")
    print(f"{folder} has log.h5, {' and '.join(plots)}.")
    return model
