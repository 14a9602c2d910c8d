"""Opening the checkpoints that the trainer writes."""

import copy
import re
from pathlib import Path
from typing import Any

import gin

from trax_ring import layers as tl
from trax_ring import models  # noqa: F401  (registers the models with gin)
from trax_ring._config import bindings_set_aside
from trax_ring._files import PathLike
from trax_ring.layers import _weight_files
from trax_ring.layers._stack import as_items, as_values
from trax_ring.supervised import _arguments, _folder, trainer_lib

__all__ = ["load_model", "read"]

# Through these statements a stored configuration could run any installed code.
_FOREIGN_STATEMENT = re.compile(r"^\s*(?!import trax_ring[\w.]*$)(import|from|include)\b.*", re.M)


def read(directory_or_file: PathLike) -> dict[str, Any]:
    """Returns the contents of a checkpoint, or of the last one in a training directory."""
    return _weight_files.read(_file_of(directory_or_file))


def load_model(directory_or_file: PathLike, mode: str = "eval") -> tuple[tl.Layer, Any]:
    """Rebuilds a trained model from its checkpoint. Returns it with the signature of its inputs.

    The model must have been set through gin, as `train.model`. Modules of your own that it needs
    are not imported for you: import them first.
    """
    path = _file_of(directory_or_file)
    contents = _weight_files.read(path)
    with bindings_set_aside():
        try:
            config = _FOREIGN_STATEMENT.sub("", contents.get("gin_config", ""))
            gin.parse_config(config, skip_unknown=True)
            bound = gin.get_bindings(trainer_lib.train, resolve_references=False)
            # Copying resolves gin's references; the other bindings may name what is not here.
            model = _arguments.model_in_mode(copy.deepcopy(bound["model"]), mode)
        except (KeyError, ValueError) as error:
            raise ValueError(
                f"{path} does not say how to build its model: train.model was not set through gin, "
                "or names code of your own that is not imported. Build the model in Python and "
                "call its init_from_file."
            ) from error
    signature = as_values(as_items(_weight_files.stored_signature(contents))[: model.n_in])
    model.init_from_file(path, weights_only=mode == "predict", input_signature=signature)
    return model, signature


def _file_of(directory_or_file: PathLike) -> Path:
    given = Path(directory_or_file).expanduser()
    path = _folder.checkpoint_in(given) if given.is_dir() else given
    if path is None or not path.exists():
        raise FileNotFoundError(f"There is no checkpoint at {given}. Name a training directory.")
    return path
