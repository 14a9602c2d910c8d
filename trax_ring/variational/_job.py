"""`fit`: a whole experiment from a gin file, for `trax-ring train`."""

import dataclasses
from pathlib import Path

import gin
import jax

from trax_ring._config import configurable
from trax_ring._files import PathLike, atomic_path
from trax_ring._progress import progress_bar
from trax_ring.variational._exp_config import ExpConfig
from trax_ring.variational._experiments import Source, Training
from trax_ring.variational._model import Model
from trax_ring.variational._plots import plot_dictionary, plot_free_energy
from trax_ring.variational._searches import EStepConfig


@configurable
def fit(
    output_dir: PathLike,
    model: Model = gin.REQUIRED,
    search: EStepConfig = gin.REQUIRED,
    train_data: Source = gin.REQUIRED,
    val_data: Source | None = None,
    epochs: int = 40,
    conf: ExpConfig | None = None,
) -> Model:
    """Trains `model`, or resumes, and returns it. The arguments are those of `Training`.

    `output_dir` gets the checkpoints, `log.h5`, `free_energy.png` and, if the model has a `W`,
    `dictionary.png`. Without `conf`, gin's bindings of `ExpConfig` apply.
    """
    folder = Path(output_dir).expanduser()
    conf = dataclasses.replace(conf or ExpConfig(), output=folder / "log.h5", checkpoint_dir=folder)
    training = Training(conf, search, model, train_data, val_data)
    is_chief = jax.process_index() == 0
    final = {}
    with progress_bar(
        "Training", total=conf.restarts * epochs, unit="epoch", shown=is_chief
    ) as bar:
        for log in training.run(epochs):
            final[log.restart] = log.results["train_F"]
            bar.set_postfix(F=final[log.restart], refresh=False)
            bar.update(log.restart * epochs + log.epoch - bar.n)
    if not is_chief:
        return model

    figures = {"free_energy.png": plot_free_energy(folder / "log.h5")}
    if "W" in model.theta:
        figures["dictionary.png"] = plot_dictionary(model.theta["W"])
    for name, figure in figures.items():
        with atomic_path(folder / name) as partial:
            figure.savefig(partial, dpi=120)
    best_of = f", the best of {conf.restarts} restarts" if conf.restarts > 1 else ""
    print(f"Free energy per point: {max(final.values()):.4f}{best_of}.")
    print(f"Wrote log.h5, {' and '.join(figures)} to {folder}.")
    return model
