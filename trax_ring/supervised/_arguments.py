"""The many forms that Trax's eras allow for the trainer's arguments, each brought to one."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal

import gin

from trax_ring import data
from trax_ring import layers as tl
from trax_ring.core import mistakes
from trax_ring.core.info import note_of
from trax_ring.core.trees import walk
from trax_ring.data.coding import Coding
from trax_ring.data.targets import Classes, ClassWeights, Numbers, Target
from trax_ring.layers.loss_inputs import Takes, loss_input
from trax_ring.support.config import Given, built
from trax_ring.train.callbacks import Callback, KeepBest
from trax_ring.train.history import History
from trax_ring.train.plan import Schedule

AnyInputs = data.Inputs | data.Source
Auto = Literal["auto"]


def model_in_mode(model: Given[tl.Layer], mode: str) -> tl.Layer:
    """Builds the model. A finished layer follows the mode of each call instead."""
    if callable(model) and not isinstance(model, tl.Layer):
        parameters = inspect.signature(model).parameters.values()
        if any(each.name == "mode" or each.kind is each.VAR_KEYWORD for each in parameters):
            model = model(mode=mode)
    return layer_from(model, "model")


def layer_from(given: Given[tl.Layer], name: str) -> tl.Layer:
    """`given`, or what it builds. A function of arrays is refused with the cure."""
    is_plain = callable(given) and not isinstance(given, tl.Layer | type)
    if is_plain and not _gin_may_supply_arguments(given) and _required_by(given):
        raise ValueError(f"{mistakes.advice_for(given)} {name} must be a layer; got {given!r}.")
    return built(given, tl.Layer, name)


def inputs_for(model: tl.Layer, given: Given[AnyInputs], name: str) -> data.Inputs:
    """Builds the inputs, as `model` needs them."""
    if not (callable(given) or isinstance(given, AnyInputs)):
        raise ValueError(
            f"Wrap the data, as in {name}=data.from_arrays(x, y), data.IndexedInputs(examples) or "
            f"data.Inputs(lambda n_devices: batches): {name} must be an Inputs or Source, not a "
            f"bare {type(given).__name__}."
        )
    inputs = built(given, (data.Inputs, data.Source), name)
    return data.Inputs(inputs) if isinstance(inputs, data.Source) else inputs.suited_to(model)


def schedule_of(given: Any, history: Callable[[], History]) -> Schedule | float | None:
    """`given`, or in early Trax's style the schedule that it builds from the history."""
    if callable(given) and next(iter(inspect.signature(given).parameters), None) == "history":
        return lambda step: given(history())(step)
    return given


def schedule_from_builder(builder: Any) -> Any:
    """Calls `train`'s `lr_schedule_fn`, unless it is the schedule already."""
    if not callable(builder):
        return builder
    required = _required_by(builder)
    if required[:1] in (["history"], ["step"], ["count"]):
        return builder
    return builder() if _gin_may_supply_arguments(builder) or not required else builder


def _required_by(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [
        p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
    ]


def _gin_may_supply_arguments(function: Callable[..., Any]) -> bool:
    try:
        gin.get_bindings(getattr(function, "func", function), resolve_references=False)
    except ValueError:  # gin does not know it
        return False
    return True


def loss_and_metrics(
    loss_fn: Given[tl.Layer] | Auto | None, target: Target | None, n_devices: int
) -> tuple[tl.Layer, dict[str, tl.Layer]]:
    """The loss, and the metrics that go with it by default: with a cross-entropy, Trax's."""
    if loss_fn == "auto" and target:
        return target.loss(), target.metrics()
    loss_fn = tl.WeightedCategoryCrossEntropy if loss_fn == "auto" else loss_fn
    loss = tl.Serial() if loss_fn is None else layer_from(loss_fn, "loss_fn")
    takes, before = loss_input(loss)
    if takes not in (Takes.LOGITS, Takes.LOG_PROBABILITIES):
        return loss, target.metrics() if isinstance(target, Numbers) and loss.n_in > 1 else {}
    usual = {
        "accuracy": tl.WeightedCategoryAccuracy(),
        "sequence_accuracy": tl.SequenceAccuracy(),
        "neg_log_perplexity": tl.Serial(tl.WeightedCategoryCrossEntropy(), tl.Negate()),
        "weights_per_batch_per_core": tl.Metric(
            "WeightsPerCore", lambda _, __, weights: (weights.sum(), n_devices), n_in=3
        ),
    }
    return loss, {name: tl.Serial(before, each) if before else each for name, each in usual.items()}


def with_class_weights(loss: tl.Layer, given: ClassWeights, target: Target | None) -> tl.Layer:
    """`loss`, in which each example counts as much as its class does."""
    if isinstance(target, Classes):
        factors = target.weights(given)
    elif target is None and not isinstance(given, str | Mapping):
        factors = list(given)
    else:
        raise ValueError(
            "class_weights needs data with classes. Unless that comes from data.from_arrays, "
            "from_table or from_images, give a list with the weight of each class."
        )
    if loss.n_in != 3:
        raise ValueError(f"class_weights sets loss weights, which {loss.name} does not take.")
    return tl.Serial(tl.ClassWeights(factors), loss)


def coding_for(coding: Coding | None, loss: tl.Layer) -> Coding | None:
    """The coding that reads a model's outputs as `loss` does."""
    takes_probabilities = any(note_of(part, Takes) is Takes.PROBABILITIES for part in walk(loss))
    if coding and isinstance(coding.target, Classes) and takes_probabilities:
        return Coding(coding.features, dataclasses.replace(coding.target, takes_logits=False))
    return coding


def sorted_metrics(given: Mapping[str, Any]) -> dict[str, tl.Layer]:
    """The metrics as layers, in the order of their names."""
    return {name: layer_from(given[name], f"The metric {name!r}") for name in sorted(given)}


def best_callbacks(highest: str | None, lowest: str | None) -> list[Callback]:
    """The callbacks behind Trax's arguments for the best checkpoint."""
    wanted = ((highest, True), (lowest, False))
    return [KeepBest(metric, k=1, highest=high, mode="eval") for metric, high in wanted if metric]
