"""A model with the variables of each of its tasks, living on the devices."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from trax_ring import fastmath, shapes
from trax_ring import layers as tl
from trax_ring._files import PathLike
from trax_ring.layers import _trees
from trax_ring.layers._stack import as_items, as_values
from trax_ring.supervised import _steps
from trax_ring.supervised._cluster import Cluster
from trax_ring.supervised._plan import Plan
from trax_ring.supervised.rules.base import Batch, Objective, Variables


class Learner:
    """Initialises, updates and evaluates. The tasks share the model's weights and state.

    Attributes:
      layers: `Serial(model, loss)` for each task.
      signature: That of the first task's batches, loss weights included.
      templates: The shapes of each task's variables, without a device axis.
    """

    _model: tuple[Any, Any]

    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self._plan, self._cluster = plan, cluster
        self.layers = [tl.Serial(plan.model, task.loss) for task in plan.tasks]
        self.optimizer_names = [task.optimizing.name for task in plan.tasks]
        self._given = _trees.TrainedParts(*self.layers)
        self._train_steps: dict[int, Any] = {}
        self._eval_steps: dict[int, Any] = {}

    def initialize(self, examples: Sequence[Any], key: Any, weights_file: PathLike | None) -> None:
        """Starts afresh from a batch of each task. What was compiled before stays compiled."""
        plan = self._plan
        self.templates: list[Variables] = []
        self._placed: list[Variables] = []
        for i, (task, layer) in enumerate(zip(plan.tasks, self.layers, strict=True)):
            batch = _steps.with_loss_weights(as_items(examples[i]), layer.n_in, plan)
            init_key, rule_key = fastmath.random.split(fastmath.random.fold_in(key, i))
            shared = _trees.TrainedParts(*[plan.model] if i else [])
            layer.init(shapes.signature(batch), init_key)
            self._given.restore()
            shared.restore()
            if i == 0:
                self.signature = shapes.signature(batch)
                if weights_file:
                    inputs = as_values(self.signature[: plan.model.n_in])
                    plan.model.init_from_file(weights_file, input_signature=inputs)
            objective = Objective(layer, task.optimizing)
            variables = task.rule.init(objective, layer.weights, layer.state, batch, rule_key)
            self.templates.append(jax.eval_shape(lambda tree: tree, variables))
            self._placed.append(self._cluster.place(variables))
            if i not in self._train_steps:
                self._train_steps[i] = _steps.training_step(
                    task.rule, objective, plan, self._cluster
                )
        self._keep(0, self._placed[0])

    def update(
        self, task: int, batch: Batch, key: Any, number: int, schedule: Mapping[str, float]
    ) -> _steps.Scalars:
        """Starts one step on the devices, without waiting for it."""
        variables, packed = self._train_steps[task](
            self._current(task), batch, key, np.int32(number), schedule
        )
        self._keep(task, variables)
        return _steps.Scalars(packed, self._cluster)

    def evaluate(self, metrics: Mapping[str, tl.Layer], batch: Batch, key: Any) -> _steps.Scalars:
        """Starts computing `metrics` on one batch, through the evaluation model."""
        if id(metrics) not in self._eval_steps:
            step = _steps.evaluation_step(metrics, self.layers[0], self._plan, self._cluster)
            self._eval_steps[id(metrics)] = step
        weights, state, _ = self._current(0)
        return _steps.Scalars(
            self._eval_steps[id(metrics)](weights, state, batch, key), self._cluster
        )

    def fetch(self, task: int = 0) -> Variables:
        """A task's variables as NumPy arrays. Every process must take part."""
        with self._plan.types():
            return self._cluster.fetch(self._current(task), self.templates[task])

    def copy(self) -> Variables:
        """The first task's variables with their device axis, safe from reuse by the next step."""
        with self._plan.types():
            return self._cluster.place(self.fetch())

    def put(self, task: int, variables: Variables) -> None:
        """Replaces a task's variables."""
        with self._plan.types():
            self._keep(task, self._cluster.place(variables))

    def fetch_model(self) -> tuple[Any, Any]:
        """The model's weights and state, without a device axis."""
        with self._plan.types():
            return jax.device_put(self._cluster.fetch(self._model))

    def update_layers(self) -> None:
        """Gives the plan's layers the present weights and state."""
        weights, state = self.fetch_model()
        for layer in (self._plan.eval_model, self._plan.model):
            layer.weights, layer.state = weights, state

    def put_model(self, weights: Any = None, state: Any = None) -> None:
        """Replaces the model's weights, its state or both."""
        old_weights, old_state = self._model
        like = self.templates[0]
        with self._plan.types():
            place = self._cluster.place
            self._model = (
                old_weights if weights is None else place(_conformed(weights, like.weights[0])),
                old_state if state is None else place(_conformed(state, like.state[0])),
            )

    def _current(self, task: int) -> Variables:
        weights, state, rule_state = self._placed[task]
        return Variables((self._model[0], weights[1]), (self._model[1], state[1]), rule_state)

    def _keep(self, task: int, variables: Variables) -> None:
        self._placed[task] = variables
        self._model = variables.weights[0], variables.state[0]


def _conformed(tree: Any, template: Any) -> Any:
    found = [np.shape(leaf) for leaf in jax.tree.leaves(tree)]
    expected, structure = jax.tree.flatten(template)
    if found != [leaf.shape for leaf in expected]:
        raise ValueError(
            f"These arrays do not fit the model: their shapes are {found}, and the model's, "
            f"without a device axis, are {[leaf.shape for leaf in expected]}."
        )
    pairs = zip(jax.tree.leaves(tree), expected, strict=True)
    return jax.tree.unflatten(structure, [np.asarray(leaf, like.dtype) for leaf, like in pairs])
