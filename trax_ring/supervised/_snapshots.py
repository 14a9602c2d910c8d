"""Between a run and the contents of its checkpoint. docs/checkpoints.md describes the keys."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gin
import jax
import numpy as np

from trax_ring import _pickles
from trax_ring.layers import _weight_files
from trax_ring.supervised._learner import Learner
from trax_ring.supervised.history import History
from trax_ring.supervised.rules.base import Variables


@dataclasses.dataclass
class Progress:
    """What a run has done so far, apart from its arrays."""

    seed: int
    step: int = 0
    history: History = dataclasses.field(default_factory=History)
    unreported: dict[str, tuple[float, int]] = dataclasses.field(default_factory=dict)
    """The sum and count of each training metric since the last report."""
    data_positions: dict[str, int] = dataclasses.field(default_factory=dict)


def pack(progress: Progress, learner: Learner, opt_params: Mapping[str, Any]) -> dict[str, Any]:
    """The checkpoint of a run, in plain containers. Every process must take part."""
    variables = [learner.fetch(i) for i in range(len(learner.layers))]
    first = variables[0]
    return {
        "format_version": _weight_files.FORMAT_VERSION,
        "version_timestamp": "Jun-18-2020",  # the format of Trax's whose keys these include
        "step": progress.step,
        "flat_weights": _weight_files.flatten(first.weights),
        "flat_state": _weight_files.flatten(first.state),
        "weight_names": [
            jax.tree_util.keystr(keys) for keys, _ in jax.tree.leaves_with_path(first.weights)
        ],
        "n_model_arrays": {
            "weights": len(_weight_files.flatten(first.weights[0])),
            "state": len(_weight_files.flatten(first.state[0])),
        },
        "slots": _plain(first.rule_state),
        "optimizers": learner.optimizer_names,
        "other_tasks": [_plain((v.weights[1], v.state[1], v.rule_state)) for v in variables[1:]],
        "opt_params": {name: np.asarray(value) for name, value in opt_params.items()},
        **_weight_files.signature_fields(learner.signature),
        "history": progress.history.to_dict(),
        "seed": progress.seed,
        "unreported": progress.unreported,
        "data_positions": progress.data_positions,
        "gin_config": gin.config_str(),
    }


def progress_in(contents: Mapping[str, Any], path: Path, default_seed: int) -> Progress:
    """The progress that a checkpoint records. Trax's have a step and a history only."""
    if "step" not in contents:
        raise ValueError(f"{path} holds weights but no run. Pass it as init_checkpoint instead.")
    history = contents.get("history") or {"_values": {}}
    if isinstance(history, _pickles.StoredHistory):
        history = vars(history)
    return Progress(
        contents.get("seed", default_seed),
        int(contents["step"]),
        History.from_dict(history),
        contents.get("unreported", {}),
        contents.get("data_positions", {}),
    )


def restore(learner: Learner, contents: Mapping[str, Any], path: Path) -> None:
    """Puts a checkpoint's arrays on the devices, once all of them are known to fit."""
    first, *others = learner.templates
    layer = learner.layers[0]
    weights = _weight_files.pour_into(
        layer, "weights", contents["flat_weights"], first.weights, path
    )
    state = _weight_files.pour_into(layer, "state", contents["flat_state"], first.state, path)
    if "slots_per_task" in contents:
        slots, *other_tasks = _trax_loop_slots(contents["slots_per_task"], path, learner.templates)
    else:
        slots, other_tasks = contents.get("slots", ()), contents.get("other_tasks", [])
    if len(other_tasks) != len(others):
        raise ValueError(
            f"{path} has {1 + len(other_tasks)} tasks, and this run {1 + len(others)}."
        )
    if contents.get("optimizers", learner.optimizer_names) != learner.optimizer_names:
        raise ValueError(
            f"{path} holds the optimizer state of {', '.join(contents['optimizers'])}, "
            f"and this run uses {', '.join(learner.optimizer_names)}."
        )
    restored = [Variables(weights, state, _poured(slots, first.rule_state, path))]
    for stored, like in zip(other_tasks, others, strict=True):
        own = _poured(stored, (like.weights[1], like.state[1], like.rule_state), path)
        restored.append(Variables((weights[0], own[0]), (state[0], own[1]), own[2]))
    for task, variables in enumerate(restored):
        learner.put(task, variables)


def _trax_loop_slots(stored: Any, path: Path, templates: Sequence[Variables]) -> Any:
    if not isinstance(stored, int):
        return stored
    files = [_weight_files.side_file_of(path, f"opt_slots{i}") for i in range(len(templates))]
    return [_weight_files.read_side_file(file) for file in files]


def _poured(stored: Any, template: Any, path: Path) -> Any:
    expected, structure = jax.tree.flatten(template)
    what = "optimizer state"
    fitted = _weight_files.pour(jax.tree.leaves(stored), expected, what, path)
    return jax.tree.unflatten(structure, fitted)


def _plain(tree: Any) -> Any:
    """The same leaves in the same order, with a tuple for each node of a custom class."""
    if tree is None or isinstance(tree, np.ndarray):
        return tree
    if type(tree) is dict and all(isinstance(key, str) for key in tree):
        return {key: _plain(child) for key, child in tree.items()}
    return tuple(map(_plain, jax.tree.leaves(tree, is_leaf=lambda node: node is not tree)))
