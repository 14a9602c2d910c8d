"""A model with the variables of each of its tasks, living on the devices."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_ring import fastmath, shapes
from trax_ring import layers as tl
from trax_ring.core import bases, fixed_modes, loading, modes, ownership, scopes, trees
from trax_ring.core.stack import as_values
from trax_ring.layers.loss_inputs import refuse_probabilities
from trax_ring.shapes import Signature
from trax_ring.storage import shards, weight_files
from trax_ring.storage.files import PathLike
from trax_ring.support.types import Fields, Key, Tree
from trax_ring.train import masks, memory, placement, steps
from trax_ring.train.averaging import MovingAverage
from trax_ring.train.batches import Batch, refuse_ids_as_weights
from trax_ring.train.plan import Plan
from trax_ring.train.rules.base import Objective, Variables


class TrainState:
    """Initialises and updates. The tasks share the model's weights and state.

    Whole arrays are handed out as copies. Sharded ones are lent as they are, and the next step
    leaves them to whoever still holds them; the plan's layers then have only their shapes. If there
    is a moving average, it stands for the weights everywhere but in `current`.

    Attributes:
      layers: `Serial(model, loss)` for each task.
      signature: That of the first task's batches, loss weights included.
      objectives: What each task's rule is given.
      templates: The shapes of each task's variables.
      specs: How they lie on the devices.
      start: Where the first weights came from: a file's name, 'given' for any, or 'drawn'.
      trained: The indices, among the leaves of the model's weights, of those that any task trains.
      average: Their moving average, if the plan has one.
    """

    _model: tuple[Tree, Tree]

    def __init__(self, plan: Plan) -> None:
        self._plan, self._cluster = plan, plan.settings.cluster
        self._is_cut = plan.settings.cuts_weights
        fixed_modes.pair(plan.model, plan.eval_model)
        self.layers = [tl.Serial(plan.model, task.loss) for task in plan.tasks]
        for task in plan.tasks:
            is_identity = isinstance(task.loss, tl.Serial) and not task.loss.sublayers
            scorer = plan.model if is_identity else task.loss
            if scorer.n_out != 1:
                raise ValueError(
                    f"The loss {scorer.name} has {scorer.n_out} outputs, and only one can be "
                    "minimised. Add them up with tl.Add, or pick one with tl.Select."
                )
            if task.rule.needs_shares and (self._is_cut or plan.settings.accumulate > 1):
                raise ValueError(
                    f"{type(task.rule).__name__} runs on each device with all the weights, so "
                    "shard_weights, tensor_parallel and accumulate do not apply to it."
                )
        self._given: trees.TrainedParts | None = trees.TrainedParts(*self.layers)
        self._train_steps: dict[int, Any] = {}

    def initialize(
        self, examples: Sequence[Fields], key: Key, weights_file: PathLike | None
    ) -> None:
        """Starts afresh from a batch of each task. What was compiled before stays compiled."""
        plan, settings = self._plan, self._plan.settings
        if (given := self._given) is None:
            raise ValueError("A sharded run keeps no copy of its first weights. Build a new one.")
        self.start = Path(weights_file).name if weights_file else "given" if given else "drawn"
        self.objectives: list[Objective] = []
        self.templates: list[Variables] = []
        self.specs: list[Variables] = []
        self._starts: list[tuple[Batch, Any]] = []
        self._placed: list[Variables] = []
        for i, (task, layer) in enumerate(zip(plan.tasks, self.layers, strict=True)):
            batch = plan.batch_for(task.loss, examples[i])
            if settings.has_weights is None:
                refuse_ids_as_weights(batch, plan.model, task.loss)
            init_key, rule_key = fastmath.random.split(fastmath.random.fold_in(key, i))
            shared = trees.TrainedParts(*[plan.model] if i else [])
            ownership.mark(layer)  # or what an earlier start has trained would stay too
            given.restore()
            shared.restore()
            init = functools.partial(self._init_in_shards, layer) if self._is_cut else layer.init
            signature = shapes.signature(tuple(batch))
            init(signature, init_key)
            refuse_probabilities(plan.model, task.loss, tuple(batch))
            if i == 0:
                self.signature = signature
                if weights_file:
                    self._load_weights(weights_file)
            trainable = masks.trainable_mask(layer, task)
            objective = Objective(layer, task.optimizing, trainable, settings.accumulate)
            self.objectives.append(objective)
            self._starts.append((batch, rule_key))
            self._place_first_variables(i)
            if i not in self._train_steps:
                self._train_steps[i] = steps.training_step(plan, task, objective, self.specs[i])
        self._set_variables(0, self._placed[0])
        self.trained = masks.trained_indices(plan, [each.trainable for each in self.objectives])
        self.average = None
        if plan.ema:
            self.average = MovingAverage(
                plan.ema, self.trained, self.specs[0].weights[0], self._cluster
            )
            self.average.start(self._model[0])
        self._is_lent = False
        if self._is_cut:
            self._given = None if given else given
            self.update_layers()

    def first_variables(self, index: int, trainable: Tree = None) -> Variables:
        """What a task's rule starts from, or would if these were the weights that it trains."""
        layer = self.layers[index]
        return self._rule_init(index, trainable)(layer.weights, layer.state)

    def first_shapes(self, index: int, trainable: Tree = None) -> Variables:
        """The shapes of `first_variables`."""
        layer = self.layers[index]
        if self._is_cut:
            return jax.eval_shape(self._rule_init(index, trainable), layer.weights, layer.state)
        return _shapes_of(self.first_variables(index, trainable))

    def footprint(self, task: int, *arguments: Any) -> memory.Footprint:
        """What `start_step` needs with these arguments. The step is compiled now, not again."""
        variables = self.current(task)
        compiled = self._train_steps[task].lower(variables, *arguments).compile()
        return memory.footprint_of(compiled, variables.weights, variables.rule_state)

    def start_step(
        self,
        task: int,
        fields: Fields,
        key: Key,
        numbers: np.ndarray,
        schedule: Mapping[str, float],
    ) -> steps.Scalars:
        """Starts one step on the devices, without waiting for it."""
        if self._is_lent:
            self._take_back()
        variables, packed = self._train_steps[task](
            self.current(task), fields, key, numbers, schedule
        )
        self._set_variables(task, variables)
        if self.average:
            self.average.update(self._model[0], packed)
        return steps.Scalars(packed)

    def current(self, task: int = 0) -> Variables:
        """A task's variables on the devices, which the next step uses up."""
        weights, state, rule_state = self._placed[task]
        return Variables((self._model[0], weights[1]), (self._model[1], state[1]), rule_state)

    def fetch(self, task: int = 0, holds: bool = True) -> Variables:
        """A task's variables as NumPy arrays, or in their shards. Every process must take part.

        Unless the caller `holds` them, the next step may use up those in shards.
        """
        self._is_lent |= self._is_cut and holds
        with self._plan.types():
            weights, state, rule_state = self.current(task)
            variables = Variables((self._given_weights(), weights[1]), state, rule_state)
            return self._cluster.fetch(variables, self.templates[task], self._is_cut)

    def fetch_beside_average(self) -> dict[str, Any] | None:
        """What a resume needs besides the average as `fetch` gives it, if there is one."""
        if not self.average:
            return None
        weights, means = jax.tree.leaves(self._model[0]), self.average.means
        arrays = {
            "weights": {i: weights[i] for i in means},
            "averages": {i: mean for i, mean in means.items() if mean.dtype != weights[i].dtype},
        }
        with self._plan.types():
            fetched = self._cluster.fetch(arrays, leaves_shards=self._is_cut)
            return fetched | {"n_updates": int(self._cluster.fetch(self.average.n_updates))}

    def put_average(self, weights: Tree, n_updates: int) -> None:
        """Replaces the average, if there is one."""
        if self.average:
            self.average.start(self._on_devices(weights, self.specs[0].weights[0]), n_updates)

    def to_evaluate(self) -> tuple[Tree, Tree]:
        """The weights and the state on the devices, each as `(model, *losses)`."""
        weights, states = ([each[field][1] for each in self._placed] for field in (0, 1))
        return (self._given_weights(), *weights), (self._model[1], *states)

    def put(self, task: int, variables: Variables) -> None:
        """Replaces a task's variables."""
        if self._is_cut:  # There may be no room for the old beside the new.
            self._strip_layers()
            self._set_variables(task, self.templates[task])
        self._set_variables(task, self._on_devices(variables, self.specs[task]))

    def fetch_model(self) -> tuple[Tree, Tree]:
        """The model's weights and state, which further steps leave as they are."""
        self._is_lent |= self._is_cut
        with self._plan.types():
            model = self._given_weights(), self._model[1]
            return model if self._is_cut else jax.device_put(self._cluster.fetch(model))

    def update_layers(self) -> None:
        """Gives the plan's layers the present weights and state, and has them answer in 'eval'."""
        weights, state = self.fetch_model()
        for layer in (self._plan.eval_model, self._plan.model):
            layer.weights, layer.state = weights, state
            modes.mark_trained(layer)

    @contextlib.contextmanager
    def updating_layers(self) -> Iterator[None]:
        """`update_layers` after a block. Its error is told, even if it cost the devices' arrays."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(RuntimeError):
                self.update_layers()
            raise
        self.update_layers()

    def put_model(self, weights: Tree = None, state: Tree = None) -> None:
        """Replaces the model's weights and their average, its state, or both."""
        self._model = self.placed_model(weights, state)
        if self.average and weights is not None:
            self.average.start(self._model[0], self.average.n_updates)

    def placed_model(self, weights: Tree, state: Tree) -> tuple[Tree, Tree]:
        """Weights and state as they would lie on the devices. None stands for the present ones."""
        like, specs = self.templates[0], self.specs[0]
        new = [
            old if tree is None else self._on_devices(_conformed(tree, like[i][0]), specs[i][0])
            for i, (old, tree) in enumerate(zip(self._model, (weights, state), strict=True))
        ]
        return new[0], new[1]

    def _given_weights(self) -> Tree:
        return self.average.in_place_of(self._model[0]) if self.average else self._model[0]

    def _set_variables(self, task: int, variables: Variables) -> None:
        self._placed[task] = variables
        self._model = variables.weights[0], variables.state[0]

    def _on_devices(self, tree: Tree, specs: Tree) -> Tree:
        with self._plan.types():
            if not self._is_cut:
                return self._cluster.place(shards.read(tree))
            self._is_lent = True  # Arrays that lie right already are taken as they are.
            shardings = self._cluster.shardings(specs)
            return self._cluster.reshard(shards.read(tree, shardings), shardings)

    def _rule_init(self, index: int, trainable: Tree) -> Callable[[Tree, Tree], Variables]:
        task, layer = self._plan.tasks[index], self.layers[index]
        trainable = self.objectives[index].trainable if trainable is None else trainable
        objective = Objective(layer, task.optimizing, trainable, self._plan.settings.accumulate)
        return lambda weights, state: task.rule.init(
            objective, weights, state, *self._starts[index]
        )

    def _place_first_variables(self, index: int) -> None:
        layer, cluster = self.layers[index], self._cluster
        whole = None if self._is_cut else self.first_variables(index)
        like = self.first_shapes(index) if whole is None else _shapes_of(whole)
        specs = placement.variable_specs(like, self.objectives[index], self._plan.settings, cluster)
        self.templates.append(like)
        self.specs.append(specs)
        if whole is None:
            in_shards = jax.jit(
                self._rule_init(index, None), out_shardings=cluster.shardings(specs)
            )
            self._placed.append(in_shards(layer.weights, layer.state))
        else:
            self._placed.append(cluster.place(whole))

    def _init_in_shards(self, layer: tl.Layer, signature: Signature, key: Key) -> None:
        """`layer.init`, compiled so that each device draws only its shards."""
        cluster, settings = self._cluster, self._plan.settings
        found: dict[str, Any] = {}

        def drawn() -> list[jax.Array]:
            with scopes.opened() as scope:
                built = layer.init(signature, key)
                shardings = cluster.shardings(placement.weight_specs(layer, settings, cluster))
            scope.commit("signature")
            shardings = shardings, jax.tree.map(lambda _: cluster.whole, built[1])
            # What the layers had before is no part of the program.
            given = jax.tree.map(lambda x: _NEW if scopes.is_traced(x) else x, built)
            found.update(given=given, shardings=shardings)
            pairs = zip(*map(jax.tree.leaves, (built, shardings)), strict=True)
            return [
                jax.lax.with_sharding_constraint(*pair) for pair in pairs if scopes.is_traced(pair)
            ]

        new = iter(jax.jit(drawn)())
        built = jax.tree.map(lambda x: next(new) if x is _NEW else x, found["given"])
        layer.weights, layer.state = cluster.reshard(built, found["shardings"])

    def _load_weights(self, file: PathLike) -> None:
        model = self._plan.model
        if not self._is_cut:
            model.init_from_file(file, input_signature=as_values(self.signature[: model.n_in]))
            return
        contents = bases.completed(weight_files.read(file, lazily=True), model, file)
        for field in ("weights", "state") if "flat_state" in contents else ("weights",):
            old, arrays = getattr(model, field), weight_files.model_arrays(contents, field)
            new = loading.pour_into(model, field, arrays, old, file)
            setattr(
                model, field, self._on_devices(new, jax.tree.map(lambda x: x.sharding.spec, old))
            )

    def _strip_layers(self) -> None:
        for layer, like in zip(self.layers, self.templates, strict=True):
            layer.weights = like.weights
        self._plan.eval_model.weights = self.templates[0].weights[0]

    def _take_back(self) -> None:
        """Copies one array at a time, so that one which nobody else holds is freed at once."""
        self._strip_layers()
        own = [
            v._replace(weights=(None, v.weights[1]), state=(None, v.state[1])) for v in self._placed
        ]
        arrays, structure = jax.tree.flatten((self._model, own))
        del own, self._model, self._placed
        for i in range(len(arrays)):
            arrays[i] = jax.device_put(
                arrays[i], arrays[i].sharding, may_alias=False
            ).block_until_ready()
        self._model, self._placed = jax.tree.unflatten(structure, arrays)
        self._is_lent = False


_NEW = object()


def _shapes_of(tree: Tree) -> Tree:
    return jax.eval_shape(lambda same: same, tree)


def _conformed(tree: Tree, template: Tree) -> Tree:
    found = [np.shape(leaf) for leaf in jax.tree.leaves(tree)]
    expected, structure = jax.tree.flatten(template)
    if found != [leaf.shape for leaf in expected]:
        raise ValueError(
            f"These arrays do not fit the model: their shapes are {found}, and the model's, "
            f"without a device axis, are {[leaf.shape for leaf in expected]}."
        )
    pairs = zip(jax.tree.leaves(tree), expected, strict=True)
    typed = [
        x if hasattr(x, "dtype") and x.dtype == y.dtype else np.asarray(x, y.dtype)
        for x, y in pairs
    ]
    return jax.tree.unflatten(structure, typed)
