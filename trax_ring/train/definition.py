"""What defines a run, in plain values, so that a resume can be told from another run."""

import contextlib
import inspect
import itertools
import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import optax

from trax_ring import layers as tl
from trax_ring import optimizers
from trax_ring.core import trees
from trax_ring.support.recipes import recipe_of
from trax_ring.train.plan import Plan

Part = tuple[str, dict[str, str]]
"""The name of a layer, or of a piece of an optimizer, and its settings as text."""
Definition = dict[str, list[Part]]

RATE = "learning rate"
"""In the names of the subjects that may change."""
_NOTHING: Part = "nothing", {}
_RATE_PIECES = ("scale", "scale_by_schedule", "scale_by_learning_rate")
# Layers' arguments that do not change what a model computes from its weights.
_NOT_STRUCTURE = re.compile(r"mode|remat|(.+_)?(init|initializer)|head_init_range")


def definition_of(plan: Plan) -> Definition:
    """The parts of the model, and of each task's loss, update rule and optimizer."""
    definition = {"model": _layers(plan.model)}
    for index, task in enumerate(plan.tasks):
        of_task = f" of task {index}" if index else ""
        definition[f"loss{of_task}"] = _layers(task.loss)
        definition[f"update rule{of_task}"] = [(type(task.rule).__name__, {})]
        built = task.optimizing.built
        if isinstance(built, optimizers.Optimizer):
            settings = {**vars(built), **built.opt_params, "learning_rate": None}
            definition[f"optimizer{of_task}"] = [(type(built).__name__, _texts(settings))]
            continue
        definition[f"optimizer{of_task}"] = [("an optax transformation", {})]
        # Another version of optax may put the same optimizer together in another way.
        of_version = f"{of_task} (optax {optax.__version__})"
        for is_rate, part in _pieces(built.update, set()):
            subject = f"{RATE if is_rate else 'optimizer'}{of_version}"
            definition.setdefault(subject, []).append(part)
    facts = plan.settings.defined_by or {}
    return definition | {subject: [(str(fact), {})] for subject, fact in facts.items()}


def differences(stored: Mapping[str, Any], present: Definition) -> Iterator[tuple[str, str]]:
    """Each subject that both know and that differs, with the first difference in words."""
    for subject in (subject for subject in present if subject in stored):
        pairs = itertools.zip_longest(stored[subject], present[subject], fillvalue=_NOTHING)
        for (old_name, old), (new_name, new) in pairs:
            changed = [key for key in old if key in new and old[key] != new[key]]
            if old_name != new_name:
                yield subject, f"{old_name} where this one has {new_name}"
            elif changed:
                key = changed[0]
                yield subject, f"{old_name} with {key}={old[key]} where this one has {new[key]}"
            else:
                continue
            break


def _layers(model: tl.Layer) -> list[Part]:
    return [(layer.name, _arguments(layer)) for layer in trees.walk(model)]


def _arguments(layer: tl.Layer) -> dict[str, str]:
    if (recipe := recipe_of(layer)) is None:
        return {}
    try:
        call = inspect.signature(recipe.builder).bind_partial(*recipe.args, **recipe.kwargs)
    except (TypeError, ValueError):
        return {}
    call.apply_defaults()
    return _texts({k: v for k, v in call.arguments.items() if not _NOT_STRUCTURE.fullmatch(k)})


def _pieces(node: Any, seen: set[int], is_rate: bool = False) -> Iterator[tuple[bool, Part]]:
    """The functions that a transformation is made of, which only their closures tell."""
    if id(node) in seen:
        return
    if inspect.isfunction(node) or inspect.ismethod(node):
        seen.add(id(node))
        name = node.__qualname__.split(".")[0]
        held = vars(node.__self__) if inspect.ismethod(node) else closure_of(node)
        is_rate |= name in _RATE_PIECES
        if name not in ("chain", "with_extra_args_support"):
            yield is_rate, (name, _texts({k: v for k, v in held.items() if not callable(v)}))
        node = held
    if isinstance(node, optax.GradientTransformation):
        node = [node.update]
    if isinstance(node, Mapping | tuple | list):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from _pieces(child, seen, is_rate)


def closure_of(function: Any) -> dict[str, Any]:
    """The variables that a function has closed over, by name."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            variables[name] = cell.cell_contents
    return variables


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    texts = {name.lstrip("_"): _text(value) for name, value in values.items()}
    return {name: text for name, text in texts.items() if text is not None}


def _text(value: Any) -> str | None:
    """A setting in a form that is the same in every process; None if it has no such form."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if value is None or isinstance(value, bool):
        return str(value)
    if isinstance(value, numbers.Real):
        return f"{float(value):.7g}"
    if isinstance(value, str):
        return None if set(value) & set("./\\") else repr(value)  # a file may have moved
    if isinstance(value, tuple | list):
        items = [_text(item) for item in value]
        return None if None in items or not items else f"({', '.join(map(str, items))})"
    if not callable(value) or str(getattr(value, "__module__", "")).startswith("trax_ring"):
        return None
    if (name := getattr(value, "__name__", None)) == "<lambda>":
        return f"a function that uses {' '.join(value.__code__.co_names) or 'no name'}"
    return name
