"""Trax's APIs to the training loop and to decoding, under Trax's module paths."""

import sys

from trax_ring.data import Inputs
from trax_ring.parallel import distributed
from trax_ring.supervised import checkpoints, configuration, inputs, trainer_lib, training
from trax_ring.supervised.trainer_lib import Trainer, train
from trax_ring.supervised.training import EvalTask, Loop, TrainTask
from trax_ring.text import decoding
from trax_ring.train import callbacks, history, loggers, lr_schedules, rules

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

# These are the very modules, so that `import trax_ring.supervised.callbacks` finds them too.
for _module in (callbacks, decoding, distributed, history, loggers, lr_schedules, rules):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
