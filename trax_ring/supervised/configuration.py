"""Reading gin files, and running the job that they describe."""

import inspect
from collections.abc import Callable, Set
from pathlib import Path
from typing import Any

import gin

from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike
from trax_ring.supervised import trainer_lib
from trax_ring.support import gin_state
from trax_ring.support.config import configurable, forcing
from trax_ring.train.gin_files import parse, shipped_configs

__all__ = ["parse", "run", "shipped_configs"]


@configurable
def run(output_dir: PathLike, job: Callable[..., Any] | None = None, force: bool = False) -> Any:
    """Calls `job(output_dir)`: `trainer_lib.train`, unless the configuration binds `run.job`.

    `train.steps` sets the length of any job that takes `steps`, `epochs` or `n_epochs`. `force`
    lets it write over files that are named like its reports.
    """
    for_train = gin.get_bindings(trainer_lib.train, resolve_references=False)
    if "output_dir" in for_train:
        raise ValueError("train.output_dir would be ignored. Give the folder as --output_dir.")
    if job is not None:
        return _run_job(job, output_dir, for_train.keys(), force)
    if "model" not in for_train:
        raise ValueError(
            "The configuration sets no train.model. Give --config_file a file of your own or "
            f"one of: {', '.join(shipped_configs())}."
        )
    return trainer_lib.train(output_dir, **forcing(force))


def _run_job(
    job: Callable[..., Any], output_dir: PathLike, for_train: Set[str], force: bool
) -> Any:
    # A job may be any function of the user's, so its parameters are all that it tells of itself.
    parameters = inspect.signature(job).parameters.keys()
    lengths = {"steps", "epochs", "n_epochs"} & parameters
    if unread := sorted(for_train - ({"steps"} if lengths else set())):
        raise ValueError(
            f"train.{unread[0]} would be ignored, since this configuration's job is "
            f"{job.__name__}. Bind the setting of that job, or of Trainer, instead."
        )
    options: dict[str, Any] = {}
    for steps in gin_state.use_bindings(trainer_lib.train, ["steps"]).values():
        options = dict.fromkeys(lengths, steps)
        gin_state.overrule(job, lengths)
    if force and "force" in parameters:
        options["force"] = True
    elif force:
        run_folder.hand_over(Path(output_dir).expanduser())
    return job(output_dir, **options)
