"""The one training loop. Describe a run with a `Plan`, open a `Run`, and iterate over its steps."""

from trax_ring.train.batches import Batch
from trax_ring.train.plan import Calendar, Evaluation, Plan, Settings, Task, every
from trax_ring.train.run import Run

__all__ = ["Batch", "Calendar", "Evaluation", "Plan", "Run", "Settings", "Task", "every"]
