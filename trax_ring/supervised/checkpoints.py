"""Opening the checkpoints that the trainer writes."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gin

from trax_ring import layers as tl
from trax_ring import pretrained  # which also registers the models with gin
from trax_ring.core import bases, loading, modes, recipes
from trax_ring.core.stack import as_items, as_values
from trax_ring.data.coding import Coding
from trax_ring.storage import run_folder, weight_files
from trax_ring.storage.files import PathLike
from trax_ring.supervised import _arguments, trainer_lib
from trax_ring.support.gin_state import bindings_set_aside

__all__ = ["load_model", "read"]

# Through these statements a stored configuration could run any installed code.
_FOREIGN_STATEMENT = re.compile(r"^\s*(?!import trax_ring[\w.]*$)(import|from|include)\b.*", re.M)


def read(directory_or_file: PathLike) -> dict[str, Any]:
    """Returns the contents of a checkpoint, or of the last one in a training directory."""
    return weight_files.read(file_of(directory_or_file))


def load_model(
    directory_or_file: PathLike, mode: str = "eval", model: tl.Layer | None = None
) -> tuple[tl.Layer, Any]:
    """Rebuilds a trained model from its checkpoint. Returns it with the signature of its inputs.

    The model must have been set through gin, as `train.model`, come from `pretrained.load`, or be
    trained on `data.from_table` or its kin.
    Modules of your own that it needs are not imported for you: import them first. Any
    other model must be given as `model`, which then gets the weights.
    """
    path = file_of(directory_or_file)
    contents = weight_files.read(path, lazily=True)
    weight_files.check_finished(contents, path)
    if model is None and "model_recipe" in contents and mode == "eval":
        model = recipes.rebuild(contents["model_recipe"], lambda name: None)
    elif (
        model is None and "base" in contents and "train.model" not in contents.get("gin_config", "")
    ):
        model = pretrained.load(path, mode=mode)
    elif model is None:
        model = _bound_model(contents, path, mode)
    signature = as_values(as_items(weight_files.stored_signature(contents))[: model.n_in])
    needs_base = contents.get("base", {}).get("left_out") and bases.base_of(model) is None
    base = pretrained.base_of_run(contents) if needs_base else None
    loading.load_layer(model, path, mode == "predict", signature, base)
    modes.mark_trained(model, str(mode) != "train")
    return model, signature


def coding_of(directory_or_file: PathLike) -> Coding | None:
    """What a run on `data.from_table` or its kin has learned of the data."""
    stored = weight_files.read(file_of(directory_or_file), lazily=True).get("coding")
    return Coding.from_dict(stored) if stored else None


def _bound_model(contents: Mapping[str, Any], path: Path, mode: str) -> tl.Layer:
    with bindings_set_aside():
        try:
            config = _FOREIGN_STATEMENT.sub("", contents.get("gin_config", ""))
            gin.parse_config(config, skip_unknown=True)
            base = contents.get("base")
            if base and gin.get_bindings(pretrained.load).get("name") == base["name"]:
                gin.bind_parameter("pretrained.load.revision", base["revision"])  # not the latest
            bound = gin.get_bindings(trainer_lib.train, resolve_references=False)
            # Copying resolves gin's references; the other bindings may name what is not here.
            return _arguments.model_in_mode(copy.deepcopy(bound["model"]), mode)
        except (KeyError, ValueError) as error:
            raise ValueError(
                f"{path} does not say how to build its model, or names code of your own that is "
                "not imported. Build the model in Python, and call its init_from_file or pass it "
                "to load_model as model=. interop.export_model can then export it."
            ) from error


def file_of(directory_or_file: PathLike) -> Path:
    """The checkpoint that a path stands for."""
    given = Path(directory_or_file).expanduser()
    path = run_folder.checkpoint_in(given) if given.is_dir() else given
    if path is None or not path.exists():
        raise FileNotFoundError(f"There is no checkpoint at {given}. Name a training directory.")
    return path
