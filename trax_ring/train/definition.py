"""What defines a run, in plain values, so that a resume can be told from another run.

Each layer, update rule and optimizer is known by its recipe. Code that a recipe can only name, such
as a user's function, is known by its results; see `probes`.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from trax_ring import layers as tl
from trax_ring import optimizers
from trax_ring.core import trees
from trax_ring.support import recipes
from trax_ring.train import probes
from trax_ring.train.plan import Plan
from trax_ring.train.rules.base import UpdateRule

Part = tuple[str, dict[str, Any]]
"""The name of a layer, rule or optimizer, and its settings as text."""
Definition = dict[str, list[Part]]

RATE = "learning rate"
"""The one subject that may change."""
_NOTHING: Part = "nothing", {}
# What a part may hold beside its settings. No argument has such a name.
_OUTPUTS, _FUNCTIONS, _UPDATES = "probed outputs", "probed functions", "probed updates"


def definition_of(plan: Plan) -> Definition:
    """The parts of the model, and of each task's loss, update rule and optimizer.

    Call it once the layers are initialised, so that they know the shapes of their inputs.
    """
    definition = {"model": list(map(_layer, trees.walk(plan.model)))}
    for index, task in enumerate(plan.tasks):
        of_task = f" of task {index}" if index else ""
        definition[f"loss{of_task}"] = list(map(_layer, trees.walk(task.loss)))
        definition[f"update rule{of_task}"] = [_rule(task.rule)]
        definition[f"optimizer{of_task}"] = [_optimizer(task.optimizing.built, plan.model)]
    facts = plan.settings.defined_by or {}
    return definition | {subject: [(str(fact), {})] for subject, fact in facts.items()}


def differences(stored: Mapping[str, Any], present: Definition) -> Iterator[tuple[str, str]]:
    """Each subject that both know and that differs, with the first difference in words."""
    for subject in (subject for subject in present if subject in stored):
        pairs = itertools.zip_longest(stored[subject], present[subject], fillvalue=_NOTHING)
        found = (each for old, new in pairs for each in _differences(subject, old, new))
        yield from itertools.islice(found, 1)


def _differences(subject: str, stored: Part, present: Part) -> Iterator[tuple[str, str]]:
    (name, old), (new_name, new) = stored, present
    if name != new_name:
        yield subject, f"{name} where this one has {new_name}"
    inputs = [each for each in new.get(_OUTPUTS, ()) if each in old.get(_OUTPUTS, ())][:1]
    # A function that gives the same outputs may have a new name.
    skipped = {_OUTPUTS, _FUNCTIONS, _UPDATES, *(new[_FUNCTIONS] if inputs else ())}
    for key in old:
        if key in new and key not in skipped and old[key] != new[key]:
            yield subject, f"{name} with {key}={old[key]} where this one has {new[key]}"
    for each in inputs:
        if not probes.have_same_outputs(old[_OUTPUTS][each], new[_OUTPUTS][each]):
            yield subject, f"{name} with other outputs than this one's for the same inputs"
    if old.get(_UPDATES) and new.get(_UPDATES):
        ratios = probes.rate_ratios(old[_UPDATES], new[_UPDATES])
        if ratios is None:
            yield subject, f"{name} whose updates differ from this one's by more than the rate"
        for step, ratio in (ratios or {}).items():
            rate = f"{ratio:.3g} times this run's rate" if 1e-9 < ratio < 1e9 else "another rate"
            yield RATE, f"{rate} at step {step}"


def _layer(layer: tl.Layer) -> Part:
    code = _given_code(layer)
    names = {key: getattr(value, "__name__", "") for key, value in code.items()}
    settings: dict[str, Any] = recipes.settings_of(layer)
    settings |= {key: name for key, name in names.items() if name.isidentifier()}
    functions = [key for key, value in code.items() if not isinstance(value, type)]
    if layer.sublayers:  # which get what it was given, and are probed for themselves
        runs_foreign_code = not recipes.is_ours(type(layer).forward)
    else:
        runs_foreign_code = bool(functions) or not recipes.is_ours(type(layer))
    if runs_foreign_code:
        settings |= {_OUTPUTS: probes.probe_layer(layer), _FUNCTIONS: functions}
    return layer.name, settings


def _given_code(layer: tl.Layer) -> dict[str, Any]:
    """The arguments by which code from outside this package came into `layer`."""

    def is_foreign(value: Any) -> bool:
        return callable(value) and not isinstance(value, tl.Layer) and not recipes.is_ours(value)

    code: dict[str, Any] = {}
    for recipe in recipes.calls_of(layer):
        arguments = recipes.essential_arguments(layer, recipe)
        code = {key: value for key, value in arguments.items() if is_foreign(value)} | code
        if recipes.is_ours(recipe.builder):
            break
    return code


def _rule(rule: UpdateRule) -> Part:
    settings: dict[str, Any] = {}
    for recipe in recipes.calls_of(rule):
        for name, value in recipes.essential_arguments(rule, recipe).items():
            settings[name] = value
            if dataclasses.is_dataclass(value) and not isinstance(value, type):
                settings[name] = type(value).__name__
                for field in dataclasses.fields(value):
                    settings[f"{name}.{field.name}"] = getattr(value, field.name, None)
    return type(rule).__name__, recipes.as_texts(settings)


def _optimizer(built: Any, model: tl.Layer) -> Part:
    if not isinstance(built, optimizers.Optimizer):
        return "an optax transformation", {_UPDATES: probes.probe_optimizer(built, model.weights)}
    parameters = recipes.as_texts(built.opt_params)
    # A subclass may take the rate under any name.
    rate = parameters.pop("learning_rate", None)
    arguments = {key: text for key, text in recipes.settings_of(built).items() if text != rate}
    return type(built).__name__, arguments | parameters
