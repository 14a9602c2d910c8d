"""The many forms that Trax's eras allow for the trainer's arguments, each brought to one."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from trax_ring import layers as tl
from trax_ring import optimizers
from trax_ring.supervised import lr_schedules
from trax_ring.supervised._optimizing import Optimizing
from trax_ring.supervised.callbacks import Callback, KeepBest
from trax_ring.supervised.history import History

Schedule = Callable[[int], Any]
_CLASSIFICATION_LOSSES = (
    "CategoryCrossEntropy",
    "CrossEntropyLoss",
    "CrossEntropyLossWithLogSoftmax",
    "CrossEntropySum",
    "WeightedCategoryCrossEntropy",
)


def built(given: Any, kind: Any, name: str) -> Any:
    """`given` if it is of this kind, or else what it returns, as gin's `@Name` needs."""
    is_builder = isinstance(given, type) or (callable(given) and not isinstance(given, kind))
    instance = given() if is_builder else given
    if not isinstance(instance, kind):
        expected = getattr(kind, "__name__", None) or " or ".join(k.__name__ for k in kind)
        raise ValueError(f"{name} must be, or return, an instance of {expected}; got {given!r}.")
    return instance


def model_in_mode(model: Any, mode: str) -> tl.Layer:
    """Builds the model. A finished layer, or a function without `mode`, serves every mode alike."""
    if isinstance(model, tl.Layer) or not callable(model):
        return built(model, tl.Layer, "model")
    parameters = inspect.signature(model).parameters
    takes_mode = "mode" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return built(model(mode=mode) if takes_mode else model(), tl.Layer, "model")


def schedule_of(
    given: Any, optimizer: Any, optimizing: Optimizing, history: Callable[[], History]
) -> Schedule | None:
    """A function of the step, from one, from a number, or from a function that builds one."""
    if given is None:
        has_own_rate = isinstance(optimizer, optimizers.Optimizer) or not optimizing.parameters
        return None if has_own_rate else lr_schedules.multifactor()
    if not callable(given):
        return lambda step: given
    first = next(iter(inspect.signature(given).parameters), None)
    if first == "history":  # early Trax: the schedule may follow the metrics
        return lambda step: given(history())(step)
    return given


def schedule_from_builder(builder: Any) -> Any:
    """Calls `train`'s `lr_schedule_fn`, unless it is the schedule already."""
    if not callable(builder):
        return builder
    parameters = inspect.signature(builder).parameters.values()
    required = [
        p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
    ]
    if required[:1] in (["history"], ["step"], ["count"]):
        return builder
    gin_may_supply_them = hasattr(getattr(builder, "func", builder), "__wrapped__")
    return builder() if gin_may_supply_them or not required else builder


def metrics_of(given: Mapping[str, Any] | None, loss: tl.Layer) -> dict[str, tl.Layer]:
    """The metrics in sorted order. By default the loss, and with a cross-entropy Trax's five."""
    if given is None:
        given = {"loss": loss if loss.n_out == 1 else tl.Serial(loss, tl.Select([0], loss.n_out))}
        if loss.name in _CLASSIFICATION_LOSSES:
            given |= {
                "accuracy": tl.WeightedCategoryAccuracy(),
                "sequence_accuracy": tl.SequenceAccuracy(),
                "neg_log_perplexity": tl.Serial(tl.WeightedCategoryCrossEntropy(), tl.Negate()),
                "weights_per_batch_per_core": tl.Serial(tl.Drop(), tl.Drop(), tl.Sum()),
            }
    return {name: built(given[name], tl.Layer, f"The metric {name!r}") for name in sorted(given)}


def best_keepers(highest: str | None, lowest: str | None) -> list[Callback]:
    """The callbacks behind Trax's arguments for the best checkpoint."""
    wanted = ((highest, True), (lowest, False))
    return [KeepBest(metric, k=1, highest=high, mode="eval") for metric, high in wanted if metric]
