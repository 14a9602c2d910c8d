"""Between a run and the contents of its checkpoint. docs/checkpoints.md describes the keys."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gin
import jax
import numpy as np

from trax_ring.core import bases, loading, recipes, scopes
from trax_ring.core.info import note_of
from trax_ring.core.trees import walk
from trax_ring.layers.loss_inputs import Takes
from trax_ring.parallel.layouts import is_in_shards
from trax_ring.storage import weight_files
from trax_ring.support.types import Array, Tree
from trax_ring.train.averaging import with_leaves
from trax_ring.train.definition import Definition
from trax_ring.train.history import History
from trax_ring.train.plan import Plan
from trax_ring.train.rules.base import Variables
from trax_ring.train.state import TrainState


@dataclasses.dataclass
class Progress:
    """What a run has done so far, apart from its arrays."""

    seed: int
    step: int = 0
    history: History = dataclasses.field(default_factory=History)
    unreported: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    """The total and count of each training metric since the last report."""
    data_positions: dict[str, int] = dataclasses.field(default_factory=dict)
    changes: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    """Each step at which a resume changed the learning rate, and how."""
    marked_model: list[list[Array]] | None = None
    """The flat weights and state that a callback has set aside."""
    is_finished: bool = False
    """Whether it has reached its last step, or a callback has ended it."""
    task_steps: dict[int, int] = dataclasses.field(default_factory=dict)
    """How many of the steps each task has taken."""

    def add(self, name: str, value: float, weight: float = 1) -> None:
        """Counts a step's value towards the next report."""
        total, count = self.unreported.get(name, (0.0, 0))
        self.unreported[name] = total + weight * value, count + weight

    def take_means(self) -> dict[str, float]:
        """The means of what was added since they were last taken."""
        unreported, self.unreported = self.unreported, {}
        return {name: total / count for name, (total, count) in unreported.items()}


def pack(
    progress: Progress,
    train_state: TrainState,
    opt_params: Mapping[str, Any],
    definition: Definition,
) -> dict[str, Any]:
    """The checkpoint of a run, in plain containers. Every process must take part."""
    variables = [train_state.fetch(i, holds=False) for i in range(len(train_state.layers))]
    first = variables[0]
    with scopes.opened():
        layer = train_state.layers[0]
        layer.weights, layer.state = first.weights, first.state
        paths = loading.places(layer.sublayers[0])
    contents = {
        "version_timestamp": "Jun-18-2020",  # the format of Trax's whose keys these include
        "step": progress.step,
        "flat_weights": flat(first.weights),
        "flat_state": flat(first.state),
        "weight_names": [
            jax.tree_util.keystr(keys) for keys, _ in jax.tree.leaves_with_path(first.weights)
        ],
        "paths": paths,
        "n_model_arrays": {
            "weights": len(flat(first.weights[0])),
            "state": len(flat(first.state[0])),
        },
        "slots": _plain(first.rule_state),
        "definition": definition,
        "trainable": [jax.tree.leaves(objective.trainable) for objective in train_state.objectives],
        "changes": list(progress.changes),
        "other_tasks": [_plain((v.weights[1], v.state[1], v.rule_state)) for v in variables[1:]],
        "opt_params": {name: np.asarray(value) for name, value in opt_params.items()},
        **weight_files.signature_fields(train_state.signature),
        "history": progress.history.to_dict(),
        "is_finished": progress.is_finished,
        "seed": progress.seed,
        "unreported": dict(progress.unreported),
        "data_positions": progress.data_positions,
        "marked_model": progress.marked_model,
        "task_steps": dict(progress.task_steps),
        "ema": train_state.fetch_beside_average(),
        "gin_config": gin.config_str(),
    }
    return bases.referring_to_base(contents, layer.sublayers[0])


def flat(tree: Tree) -> list[Array]:
    """`weight_files.flatten`, which leaves sharded arrays on their devices."""
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: node is None)
    return [x if x is None or is_in_shards(x) else np.asarray(x) for x in leaves]


def loss_takes(plan: Plan) -> str | None:
    """What the run's loss declares that it takes, which says what the model's outputs mean."""
    declared = (note_of(part, Takes) for part in walk(plan.tasks[0].loss))
    return next((takes.value for takes in declared if takes), None)


def for_prediction(plan: Plan) -> dict[str, Any]:
    """The keys with which the checkpoint alone can predict, and say what its outputs mean."""
    contents: dict[str, Any] = {"loss_takes": loss_takes(plan)}
    if plan.coding is None:
        return contents
    contents["coding"] = plan.coding.to_dict()
    with contextlib.suppress(ValueError):  # A model with code of its own must be given again.
        contents["model_recipe"] = recipes.describe(plan.eval_model, {})
    return contents


def progress_in(contents: Mapping[str, Any], default_seed: int) -> Progress:
    """The progress that a checkpoint records. Trax's record no seed."""
    return Progress(
        default_seed if contents["seed"] is None else contents["seed"],
        contents["step"],
        History.from_dict(contents["history"]),
        contents["unreported"],
        contents["data_positions"],
        contents["changes"],
        contents["marked_model"],
        contents["is_finished"],
        contents["task_steps"],
    )


def restore(train_state: TrainState, contents: Mapping[str, Any], path: Path) -> None:
    """Puts a checkpoint's arrays on the devices, once all of them are known to fit."""
    first, *others = train_state.templates
    layer = train_state.layers[0]
    weights = loading.pour_into(layer, "weights", contents["flat_weights"], first.weights, path)
    state = loading.pour_into(layer, "state", contents["flat_state"], first.state, path)
    in_training, average, n_updates = _beside_average(train_state, weights[0], contents, path)
    weights = in_training, weights[1]
    slots, other_tasks, masks = contents["slots"], contents["other_tasks"], contents["trainable"]
    if len(other_tasks) != len(others):
        raise ValueError(
            f"{path} has {1 + len(other_tasks)} tasks, and this run {1 + len(others)}."
        )
    restored = [Variables(weights, state, _rule_state(train_state, 0, masks[0], slots, path))]
    for task, (stored, like) in enumerate(zip(other_tasks, others, strict=True), 1):
        arrays, trees = jax.tree.leaves(stored), (like.weights[1], like.state[1])
        n_own = len(jax.tree.leaves(trees))
        own_weights, own_state = _poured(arrays[:n_own], trees, path)
        rule_state = _rule_state(train_state, task, masks[task], arrays[n_own:], path)
        restored.append(Variables((weights[0], own_weights), (state[0], own_state), rule_state))
    for task, variables in enumerate(restored):
        train_state.put(task, variables)
    train_state.put_average(average, n_updates)


def _beside_average(
    train_state: TrainState, weights: Tree, contents: Mapping[str, Any], path: Path
) -> tuple[Tree, Tree, int]:
    """From the model's stored weights: those that train on, their average, and its updates."""
    if (ema := contents["ema"]) is None:
        return weights, weights, 0
    like = jax.tree.leaves(train_state.templates[0].weights[0])
    # What has been frozen since stays as the run gave it.
    own = {i: array for i, array in ema["weights"].items() if i in train_state.trained}
    in_training = _poured(own, {i: like[i] for i in own}, path)
    return (
        with_leaves(weights, in_training),
        with_leaves(weights, ema["averages"]),
        ema["n_updates"],
    )


def _rule_state(
    train_state: TrainState, task: int, was_trainable: list[bool], stored: Tree, path: Path
) -> Tree:
    """Weights that are now frozen lose their slots, and those that no longer are get new ones."""
    is_trainable, structure = jax.tree.flatten(train_state.objectives[task].trainable)
    if was_trainable == is_trainable:
        return _poured(stored, train_state.templates[task].rule_state, path)
    like = train_state.first_shapes(task, jax.tree.unflatten(structure, was_trainable)).rule_state
    found = dict(jax.tree.leaves_with_path(_poured(stored, like, path)))
    return jax.tree.map_with_path(found.get, train_state.first_variables(task).rule_state)


def _poured(stored: Tree, template: Tree, path: Path) -> Tree:
    expected, structure = jax.tree.flatten(template)
    what = "optimizer state"
    fitted = weight_files.pour(jax.tree.leaves(stored), expected, what, path)
    return jax.tree.unflatten(structure, fitted)


def _plain(tree: Tree) -> Tree:
    """The same leaves in the same order, with a tuple for each node of a custom class."""
    if tree is None or isinstance(tree, np.ndarray | jax.Array):
        return tree
    if type(tree) is dict and all(isinstance(key, str) for key in tree):
        return {key: _plain(child) for key, child in tree.items()}
    return tuple(map(_plain, jax.tree.leaves(tree, is_leaf=lambda node: node is not tree)))
