"""Reinforcement learning: tasks that keep trajectories, and agents that learn from them."""

from trax_ring.rl import distributions, task, training
from trax_ring.rl.task import RLTask, Trajectory
from trax_ring.rl.training import (
    Agent,
    PolicyAgent,
    PolicyGradient,
    PolicyGradientTrainer,
    train_rl,
)

__all__ = [
    "Agent",
    "PolicyAgent",
    "PolicyGradient",
    "PolicyGradientTrainer",
    "RLTask",
    "Trajectory",
    "distributions",
    "task",
    "train_rl",
    "training",
]
