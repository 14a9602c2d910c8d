"""Training: the one loop, its update rules and what surrounds it."""

import importlib
from typing import Any

__all__ = [
    "EvalTask",
    "Inputs",
    "Loop",
    "TrainTask",
    "Trainer",
    "callbacks",
    "checkpoints",
    "configuration",
    "decoding",
    "distributed",
    "history",
    "inputs",
    "loggers",
    "lr_schedules",
    "rules",
    "train",
    "trainer_lib",
    "training",
]

_MODULE_OF = {
    "EvalTask": "trax_ring.supervised.training",
    "Inputs": "trax_ring.data",
    "Loop": "trax_ring.supervised.training",
    "TrainTask": "trax_ring.supervised.training",
    "Trainer": "trax_ring.supervised.trainer_lib",
    "train": "trax_ring.supervised.trainer_lib",
}


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(importlib.import_module(_MODULE_OF[name]), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
