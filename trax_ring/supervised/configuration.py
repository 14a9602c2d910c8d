"""Reading gin files, and running the job that they describe."""

import copy
import importlib.resources
import inspect
import os
import tokenize
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin

from trax_ring import models  # noqa: F401  (registers the models with gin)
from trax_ring._config import configurable
from trax_ring._files import PathLike
from trax_ring.supervised import trainer_lib

__all__ = ["parse", "run", "shipped_configs"]


def shipped_configs() -> list[str]:
    """The names of the gin files that come with the package."""
    return sorted(file.name for file in _shipped_folder().glob("*.gin"))


def parse(files: Sequence[PathLike] | PathLike, bindings: Sequence[str] = ()) -> None:
    """Reads gin files, then single bindings. A shipped file is found by its bare name.

    Any mistake, such as a misspelt name, raises a ValueError of one line.
    """
    for file in [files] if isinstance(files, str | os.PathLike) else files:
        path = _find(file)
        _parse_text(path.read_text(encoding="utf-8-sig"), str(path), path.parent)
    for binding in bindings:
        _parse_text(binding, f"the binding {binding!r}", Path())
    try:
        gin.config.validate_macros_hook(gin.config._CONFIG)
    except ValueError as error:
        raise ValueError(f"A %macro has no value: {' '.join(str(error).split())}") from error


@configurable
def run(output_dir: PathLike, job: Callable[[Any], Any] | None = None) -> Any:
    """Calls `job(output_dir)`: `trainer_lib.train`, unless the configuration binds `run.job`.

    `train.steps` sets the length of any job that takes `steps`, `epochs` or `n_epochs`.
    """
    for_train = gin.get_bindings(trainer_lib.train, resolve_references=False)
    if job is not None:
        lengths = {"steps", "epochs", "n_epochs"} & inspect.signature(job).parameters.keys()
        if unread := sorted(for_train.keys() - ({"steps"} if lengths else set())):
            raise ValueError(
                f"train.{unread[0]} would be ignored, since this configuration's job is "
                f"{job.__name__}. Bind the setting of that job, or of Trainer, instead."
            )
        return job(
            output_dir, **{name: copy.deepcopy(for_train["steps"]) for name in lengths if for_train}
        )
    if "model" not in for_train:
        raise ValueError(
            "The configuration sets no train.model. Give --config_file a file of your own or "
            f"one of: {', '.join(shipped_configs())}."
        )
    return trainer_lib.train(output_dir)


def _shipped_folder() -> Path:
    return Path(str(importlib.resources.files("trax_ring.configs")))


def _find(file: PathLike) -> Path:
    given = Path(file).expanduser()
    for path in (given, _shipped_folder() / given, _shipped_folder() / f"{given}.gin"):
        if path.is_file():
            return path
    raise FileNotFoundError(
        f"There is no config file {file}. Give a path, or one of: {', '.join(shipped_configs())}."
    )


def _parse_text(text: str, source: str, folder: Path) -> None:
    # gin looks for an included file in these places, not beside the file that includes it.
    places = gin.config._LOCATION_PREFIXES
    before = list(places)
    places[:0] = [str(folder), str(_shipped_folder())]
    try:
        gin.parse_config(text)
    except (ValueError, KeyError, SyntaxError, ImportError, OSError, tokenize.TokenError) as error:
        reason = " ".join(str(error).replace("In bindings string", "At").split())
        raise ValueError(f"Cannot use {source}: {reason}") from error
    finally:
        places[:] = before
