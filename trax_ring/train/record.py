"""How a run was set up, in words for people: the head of `config.gin`, and what `compare` shows.

Unlike a run's definition, it decides nothing. So it has only what was given, and no defaults.
"""

import dataclasses
import functools
import inspect
import itertools
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from trax_ring import layers as tl
from trax_ring import optimizers
from trax_ring.core import bases, paths, trees
from trax_ring.core.errors import described
from trax_ring.support import gin_state
from trax_ring.support.recipes import Recipe, is_ours, recipe_from_fields, recipe_of
from trax_ring.train import probes
from trax_ring.train.callbacks import Callback
from trax_ring.train.plan import Plan, Task
from trax_ring.train.state import TrainState

Entry = tuple[str, dict[str, str]]
"""A value, or the name of a call and its arguments."""
Record = dict[str, Entry]

START = "first weights"
_N_SAMPLED_RATES = 100
_LONGEST_TEXT = 160
_UNRECORDED_SETTINGS = ("loggers", "n_devices", "devices", "defined_by", "force")


class Recorder:
    """The record of a run whose parts are all built. Only the run's length may still change."""

    def __init__(self, plan: Plan, train_state: TrainState, seed: int, start: str | None) -> None:
        """`start` says where the first weights came from."""
        self._setup = _setup_of(plan, train_state, seed, start)
        self._schedule_of = functools.lru_cache(1)(functools.partial(_schedule_of, plan))
        self._bindings = gin_state.operative_config() if gin_state.is_in_use() else ""

    def record(self, last_step: int | None) -> Record:
        """The record of the run as it heads for `last_step`, if that is known."""
        return self._setup | self._schedule_of(last_step)

    def configuration(self, last_step: int | None) -> str:
        """The text of `config.gin`: the record as lines that gin skips, then gin's bindings."""
        entries = self.record(last_step).items()
        lines = (f"{subject}: {as_text(entry)}" for subject, entry in entries)
        comments = "".join(f"# {' '.join(line.splitlines())}\n" for line in lines)
        return "\n".join(filter(None, [comments, self._bindings]))


def _setup_of(plan: Plan, train_state: TrainState, seed: int, start: str | None) -> Record:
    record = dict(_layers("model", plan.model))
    for task, suffix in _tasks(plan):
        record |= _layers(f"loss{suffix}", task.loss)
        record[f"optimizer{suffix}"] = _optimizer(task, plan.model)
        record[f"update rule{suffix}"] = _entry(task.rule)
    sizes = [leaf.size for leaf in jax.tree.leaves(train_state.templates[0].weights[0])]
    settings, base = plan.settings, bases.base_of(plan.model)
    frozen = [path for path, leaf in paths.leaves(plan.model).items() if leaf.is_frozen]
    facts = {
        START: start,
        "pretrained": base and base.name,
        "weights": f"{sum(sizes):,}",
        "trained weights": f"{sum(sizes[index] for index in train_state.trained):,}",
        "frozen": _text(frozen) if frozen else None,
        "batch": described(train_state.signature),
        "ema": plan.ema,
        "random_seed": seed,
        "n_devices": settings.cluster.n_devices,
        "callbacks": ", ".join(map(_callback, plan.callbacks)) or None,
        **(settings.defined_by or {}),
    }
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if field.name not in _UNRECORDED_SETTINGS and value != field.default:
            facts[field.name] = _text(value)
    return record | {name: (str(fact), {}) for name, fact in facts.items() if fact is not None}


def _schedule_of(plan: Plan, last_step: int | None) -> Record:
    """The length of the run, and the learning rates up to there."""
    record: Record = {} if last_step is None else {"steps": (str(last_step), {})}
    powers = itertools.takewhile(lambda n: n < (last_step or 0), (10**n for n in itertools.count()))
    numbers = sorted({plan.first_step_number, *powers})
    spread = range(
        numbers[0], numbers[0] + (last_step or 1), (last_step or 0) // _N_SAMPLED_RATES + 1
    )
    for task, suffix in _tasks(plan):
        subject = f"learning rate{suffix}"
        if recipe_of(task.schedule):
            record[subject] = _entry(task.schedule)
        elif "learning_rate" in task.parameters(numbers[0]):
            texts = {f"step_{n}": _text(task.parameters(n)["learning_rate"]) for n in numbers}
            rates = [float(task.parameters(n)["learning_rate"]) for n in spread]
            texts["mean"] = _text(sum(rates) / len(rates))
            first, *others = dict.fromkeys(texts.values())
            record[subject] = ("schedule", texts) if others else (first, {})
    return record


def as_text(entry: Entry) -> str:
    """An entry as it would be written in Python."""
    name, arguments = entry
    listed = ", ".join(f"{key}={value}" for key, value in arguments.items())
    return f"{name}({listed})" if listed else name


def _tasks(plan: Plan) -> Iterator[tuple[Task, str]]:
    return zip(plan.tasks, (name and f" of {name}" for name in plan.task_names), strict=True)


def _layers(subject: str, model: tl.Layer) -> Iterator[tuple[str, Entry]]:
    """The call that built `model`, then by path those of the layers that it was given."""
    path_of = {part.layer: part.path for part in reversed(list(paths.outline(model).walk()))}
    waiting: list[Any] = [model]
    while waiting:
        if (layer := waiting.pop()) in path_of:
            path = path_of.pop(layer)
            given = _given(recipe) if (recipe := recipe_of(layer)) else {}
            waiting += reversed(trees.held(given))
            name, arguments = _entry(layer)
            own = {key: text for key, text in arguments.items() if not trees.held(given.get(key))}
            yield paths.joined(subject, "" if layer is model else path), (name, own)


def _optimizer(task: Task, model: tl.Layer) -> Entry:
    built = task.optimizing.built
    if isinstance(built, optimizers.Optimizer) or callable(task.optimizer):
        name, arguments = _entry(built if recipe_of(built) else task.optimizer)
        return name, {key: text for key, text in arguments.items() if key != "learning_rate"}
    if task.optimizer is None:
        return "None", {}
    # A finished transformation tells nothing of itself but by its updates.
    update = probes.first_update(built, model.weights)
    return "optax transformation", {} if update is None else {"first_update": f"{update:.3g}"}


def _callback(callback: Callback) -> str:
    """The fields of a user's own callback may hold a password, so they stay out of the files."""
    return _text(callback) if is_ours(type(callback)) else _name(callback)


def _entry(value: Any) -> Entry:
    recipe = recipe_of(value) or recipe_from_fields(value)
    if isinstance(value, functools.partial):
        recipe = Recipe(value.func, value.args, value.keywords)
    if recipe is None:
        return _name(value), {}
    given = {**_given(recipe), **(recipe.bindings or {})}
    return _name(recipe.builder), {name: _text(each) for name, each in given.items()}


def _given(recipe: Recipe) -> dict[str, Any]:
    """The arguments that differ from their defaults."""
    bound = recipe.arguments()
    try:
        parameters = inspect.signature(recipe.builder).parameters
    except ValueError:  # a built-in function
        return bound

    def is_default(name: str) -> bool:
        if name not in parameters or trees.held(bound[name]):
            return False
        return _text(bound[name]) in (_text(parameters[name].default), "()")

    return {name: value for name, value in bound.items() if not is_default(name)}


def _text(value: Any) -> str:
    """A long text is cut short, and ends with a checksum that still tells it from others."""
    text = _whole_text(value)
    if len(text) > _LONGEST_TEXT:
        return f"{text[: _LONGEST_TEXT // 2]}... (checksum {zlib.crc32(text.encode()):08x})"
    return text


def _whole_text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        is_plain = value.size <= 10 and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)
        return _text(value.tolist()) if is_plain else described(value)
    if isinstance(value, float):
        return f"{value:.7g}"
    if value is None or isinstance(value, str | int | range):
        return repr(value)
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {_text(item)}' for key, item in value.items())}}}"
    return as_text(_entry(value))


def _name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)
