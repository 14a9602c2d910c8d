"""Which weights each of a run's tasks trains."""

import itertools

import jax

from trax_ring import layers as tl
from trax_ring.core import paths, trees
from trax_ring.support.types import Tree
from trax_ring.train.plan import Plan, Task


def trainable_mask(layer: tl.Layer, task: Task) -> Tree:
    """A tree like the weights of `layer`, a model and its loss, with True where `task` trains."""
    of_model, of_loss = tl.trainable_mask(layer)
    if task.trains is not None:
        leaves = paths.leaves(model := layer.sublayers[0])
        chosen = {leaves[path] for path in paths.select(model, leaves, task.trains)}
        of_model = jax.tree.map(lambda x: x in chosen and not x.is_frozen, paths.leaf_tree(model))
        if not any(jax.tree.leaves(of_model)):
            raise ValueError(f"{task.name} is frozen, so its loss has nothing to train.")
    return of_model, of_loss


def trained_indices(plan: Plan, masks: list[Tree]) -> list[int]:
    """Where the weights that any task trains are among the model's. None may be forgotten."""
    by_array = zip(*(jax.tree.leaves(of_model) for of_model, _ in masks), strict=True)
    trained = [index for index, flags in enumerate(by_array) if any(flags)]
    if any(task.trains is not None for task in plan.tasks):
        _refuse_shared_by_losses(plan)
        leaves = jax.tree.leaves(paths.leaf_tree(plan.model))
        covered = {leaves[index] for index in trained}
        for path, leaf in paths.leaves(plan.model).items():
            if not (leaf.is_frozen or leaf in covered):
                raise ValueError(
                    f"No loss trains {path}. Add it to the paths of one, or pass it to tl.freeze "
                    "if it is to stay as it is."
                )
    return trained


def _refuse_shared_by_losses(plan: Plan) -> None:
    """Each task keeps the weights of its loss to itself, so two would train two copies."""
    in_model = set(trees.walk(plan.model))
    for first, second in itertools.combinations(plan.tasks, 2):
        for part in set(trees.walk(first.loss)) & set(trees.walk(second.loss)) - in_model:
            if not all(leaf.is_frozen for leaf in paths.leaves(part).values()):
                raise ValueError(
                    f"Two losses use the weights of {part.name}, which is not in the model. Put it "
                    "into the model, and let the losses take its outputs."
                )
