"""Meta-learning of online learners: VSML, its baselines, task streams and experiments."""

from trax_ring.meta._baselines import FWP, SGD, FWMemory, HebbianFW, MetaRNN
from trax_ring.meta._datasets import Dataset, digits_dataset, read_dataset
from trax_ring.meta._evaluation import MetaLoss, plot_accuracy, summarize
from trax_ring.meta._experiment import Experiment, evaluate_experiment, train_experiment
from trax_ring.meta._online import Feedback, OnlineLearner, Problem
from trax_ring.meta._tasks import (
    classification_tasks,
    few_shot_tasks,
    random_tasks,
    sum_tasks,
    with_label_permutation,
    with_padding,
    with_pixel_permutation,
    with_projection,
    with_random_labels,
)
from trax_ring.meta._vsml import VSMLRNN

__all__ = [
    "FWP",
    "SGD",
    "VSMLRNN",
    "Dataset",
    "Experiment",
    "FWMemory",
    "Feedback",
    "HebbianFW",
    "MetaLoss",
    "MetaRNN",
    "OnlineLearner",
    "Problem",
    "classification_tasks",
    "digits_dataset",
    "evaluate_experiment",
    "few_shot_tasks",
    "plot_accuracy",
    "random_tasks",
    "read_dataset",
    "sum_tasks",
    "summarize",
    "train_experiment",
    "with_label_permutation",
    "with_padding",
    "with_pixel_permutation",
    "with_projection",
    "with_random_labels",
]
