"""`Model`: a layer that explains data by binary latent units."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from trax_ring import fastmath, shapes
from trax_ring import layers as tl
from trax_ring.core import modes, scopes, trees
from trax_ring.core.products import full_precision
from trax_ring.support.checks import check_counts
from trax_ring.support.recipes import incidental
from trax_ring.variational import bits
from trax_ring.variational.joint import Joint

MOST_UNITS_TO_ENUMERATE = 20
_STATES_PER_CALL = 2**16


@incidental("W_init", "b_init", "pi_init", "pies_init", "sigma2_init", "mus_init", "Psi_init")
class Model(tl.Layer):
    """A generative model p(y, s) of points y with D entries and states s with H binary units.

    For a model of your own, subclass this and write `log_joint` in `jax.numpy`, reading
    `self.theta`. It is then trained by one Adam step per batch. Two more things are optional:
    `expected_data` for reconstruction, and `update_param_batch` with `update_param_epoch` for an
    M-step in closed form, which replaces Adam.

    As a layer it maps data `[N, D]` to each point's exact negative log-likelihood `[N]`.

    Args:
      H: The number of latent units.
      D: The number of entries of a point.
      theta: Each parameter's first value, or a function from a random key to one.
      precision: float32 or float64, the type of the parameters.
    """

    single_cause = False
    """Whether exactly one unit is active, as in a mixture."""

    def __init__(
        self, H: int, D: int, theta: Mapping[str, Any], precision: Any = np.float64
    ) -> None:
        super().__init__()
        check_counts(H=H, D=D)
        self._shape = int(D), int(H)
        self._starts = dict(theta)
        self._precision = _float_type(precision)
        self._options: dict[str, Any] = {}

    @property
    def shape(self) -> tuple[int, int]:
        """`(D, H)`."""
        return self._shape

    @property
    def precision(self) -> np.dtype:
        """The type of the parameters."""
        return self._precision

    @property
    def config(self) -> dict[str, Any]:
        """The settings, as the log stores them."""
        sizes = dict(zip("DH", self.shape, strict=True))
        return {**sizes, **self._options, "precision": self.precision.name}

    @property
    def theta(self) -> dict[str, Any]:
        """The parameters by name. A model that has none yet draws them first."""
        weights, names = self._ready_weights(), jax.tree.leaves(self.parameter_names())
        return dict(zip(names, jax.tree.leaves(weights), strict=True))

    def log_joint(self, data: Any, states: Any) -> Any:
        """log p(y, s) `[N, S]` for `data` `[N, D]` and `states` `[N, S, H]` of zeros and ones."""
        raise NotImplementedError(f"{self.name} must define log_joint(data, states).")

    def expected_data(self, states: Any) -> Any:
        """The mean of y given `states` `[..., H]`, as `[..., D]`."""
        raise ValueError(
            f"To reconstruct or fill in data, {self.name} must define expected_data(states)."
        )

    def update_param_batch(self, data: Any, states: Any, q: Any) -> Any:
        """Sums over these points, each weighted by its posterior `q` `[N, S]`, for the M-step."""
        return ()

    def update_param_epoch(self, sums: Any, n_points: Any) -> Mapping[str, Any]:
        """New values for some or all of `theta`, from the totals of `update_param_batch`."""
        return {}

    def free_energy(self, data: Any, states: Any) -> float:
        """The free energy per point: a lower bound on the mean log-likelihood."""
        lpj, constant = self._scored(data, states)
        return float(np.mean(np.logaddexp.reduce(lpj + constant, axis=1)))

    def data_estimator(self, data: Any, states: Any) -> np.ndarray:
        """`[N, D]`: the posterior mean of the noise-free data, missing entries included."""
        return self._evaluate(_posterior_means, data, states)

    def log_likelihood(self, data: Any) -> np.ndarray:
        """`[N]`: the exact log p(y), as a sum over all states. For up to 20 latent units."""
        self.check_data(data)
        with jax.enable_x64():
            return np.asarray(self._exact(self._ready_weights(), np.asarray(data)))

    def init_weights_and_state(self, input_signature: Any) -> None:
        self.weights = self._drawn()

    def forward(self, inputs: Any) -> Any:
        return -self._exact(self.weights, inputs)

    def _awaits_init(self) -> bool:
        return trees.awaits_init(self)

    def _forward_abstract(self, input_signature: Any) -> tuple[Any, Any]:
        """Without tracing `forward`, so that models too large to enumerate can be initialised."""
        return shapes.ShapeDtype(input_signature.shape[:1]), shapes.signature(self.state)

    # What `rules.VariationalEM` calls; see its `LatentModel`.

    @property
    def learns_by_gradient(self) -> bool:
        """Whether an optimizer step follows each batch."""
        return type(self).update_param_epoch is Model.update_param_epoch

    def check_data(self, data: Any) -> None:
        """Raises ValueError unless `data` is `[N, D]`, with values that the model can explain."""
        data = np.asarray(data)
        if data.dtype.kind not in "biuf":
            raise ValueError(f"The data must be real numbers; got the type {data.dtype}.")
        if data.ndim != 2 or data.shape[1] != self.shape[0] or not len(data):
            raise ValueError(
                f"{self.name} needs data of shape (N, {self.shape[0]}), one point per row; "
                f"got {data.shape}."
            )
        self._refuse(data, np.isinf(data), "finite data (NaN marks a missing value)")

    def parameter_names(self) -> Any:
        """A tree like the weights, with each array's name in `theta`."""
        return {name: name for name in self._starts}

    def joint(self, weights: Any, state: Any, data: Any, has_missing: bool) -> Joint:
        """The log-joint of `data` `[B, D]` at these weights, as a function of packed states."""
        return _UsersJoint(self, weights, data)

    def m_step(self, weights: Any, sums: Any, n_points: Any, rng: Any) -> Any:
        """The weights at the end of an epoch."""
        changed = self._with_weights(weights, self.update_param_epoch, sums, n_points)
        return self._like(weights, {**weights, **changed})

    def init_optimizer(self, weights: Any) -> Any:
        """The optimizer's first slots."""
        return self._optimizer().init(weights)

    def descend(self, weights: Any, gradients: Any, slots: Any) -> tuple[Any, Any]:
        """One optimizer step that spares frozen layers. Returns weights and slots."""
        changes, slots = self._optimizer().update(gradients, slots, weights)
        moved = optax.apply_updates(weights, changes)
        mask = tl.trainable_mask(self)
        return jax.tree.map(lambda free, a, b: a if free else b, mask, moved, weights), slots

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.adam(1e-3)

    def _drawn(self) -> dict[str, Any]:
        keys = fastmath.random.split(self.rng, len(self._starts))
        return {
            name: self._in_precision(start(key) if callable(start) else start)
            for (name, start), key in zip(self._starts.items(), keys, strict=True)
        }

    def _in_precision(self, array: Any) -> Any:
        """As a NumPy array, which stays float64 whatever JAX's mode is."""
        if isinstance(array, jax.core.Tracer):
            return jnp.asarray(array, jax.dtypes.canonicalize_dtype(self.precision))
        return np.array(array, self.precision)

    def _ready_weights(self) -> Any:
        if self._awaits_init():
            self.init(shapes.ShapeDtype((1, self.shape[0])))
        return self.weights

    def _like(self, old: Any, new: Any) -> Any:
        return jax.tree.map(lambda a, b: jnp.asarray(b, a.dtype).reshape(a.shape), old, new)

    def _with_weights(self, weights: Any, method: Callable[..., Any], *arguments: Any) -> Any:
        with scopes.opened():
            self.weights = weights
            return method(*arguments)

    def _refuse(self, data: np.ndarray, is_wrong: np.ndarray, needed: str) -> None:
        if is_wrong.any():
            row, column = np.unravel_index(is_wrong.argmax(), data.shape)
            raise ValueError(
                f"{self.name} needs {needed}, but entry {column} of point {row} is "
                f"{data[row, column]}."
            )

    def _exact(self, weights: Any, data: Any) -> jax.Array:
        return _log_likelihoods(self, modes.fingerprint(self), weights, self.state, data)

    def _scored(self, data: Any, states: Any) -> tuple[np.ndarray, np.ndarray]:
        """The lpj `[N, S]`, and the constant `[N, 1]` that makes it the log-joint."""
        terms = self._evaluate(_lpj_and_constant, data, states)
        return terms[:, :-1], terms[:, -1:]

    def _evaluate(self, quantity: Callable[..., Any], data: Any, states: Any) -> np.ndarray:
        """`quantity(joint, packed states)` in float64, on NumPy arrays of any length."""
        self.check_data(data)
        data, states = np.asarray(data), np.asarray(states)
        if states.ndim != 3 or (len(states), states.shape[2]) != (len(data), self.shape[1]):
            raise ValueError(
                f"The states must have shape ({len(data)}, S, {self.shape[1]}); got {states.shape}."
            )
        weights, packed = self._ready_weights(), bits.pack_on_host(states)
        has_missing = bool(np.isnan(data).any())
        compiled = functools.partial(
            _on_chunk, self, modes.fingerprint(self), quantity, has_missing
        )
        size = max(_STATES_PER_CALL // states.shape[1], 1)
        chunks = [slice(start, start + size) for start in range(0, len(data), size)]
        with jax.enable_x64():
            return np.concatenate(
                [compiled(weights, self.state, data[c], packed[c]) for c in chunks]
            )


class _UsersJoint(Joint):
    """Calls a subclass's own methods, with the data as they are and unpacked states."""

    def __init__(self, model: Model, weights: Any, data: Any) -> None:
        super().__init__(weights, data, False, model.shape[1])
        self.constant = jnp.zeros(len(data), self.dtype)
        self._model = model
        self._call = functools.partial(model._with_weights, weights)

    def lpj(self, states: jax.Array) -> jax.Array:
        log_joint = self._call(self._model.log_joint, self.data, self.bits(states))
        if log_joint.shape != states.shape[:2]:
            raise ValueError(
                f"{self._model.name}.log_joint must return one value per point and state, "
                f"{states.shape[:2]} here; got {log_joint.shape}."
            )
        return log_joint

    def mean(self, states: jax.Array, q: jax.Array) -> jax.Array:
        return jnp.einsum("bs,bsd->bd", q, self._call(self._model.expected_data, self.bits(states)))

    def statistics(self, states: jax.Array, q: jax.Array) -> Any:
        return self._call(self._model.update_param_batch, self.data, self.bits(states), q)


def all_states(n_latents: int) -> np.ndarray:
    """All 2^H states, packed, in counting order with the first unit most significant."""
    numbers = np.arange(2**n_latents, dtype=np.uint32)[:, None]
    return bits.pack_on_host(bits.unpack_on_host(numbers, n_latents)[:, ::-1])


def one_hot_states(n_latents: int) -> np.ndarray:
    """The H states with one active unit, packed."""
    return bits.pack_on_host(np.eye(n_latents, dtype=bool))


def _float_type(precision: Any) -> np.dtype:
    if precision not in ("float32", "float64", np.float32, np.float64, jnp.float32, jnp.float64):
        raise ValueError(f"precision must be 'float32' or 'float64'; got {precision!r}.")
    return np.dtype(precision)


# The model's fingerprint has JAX compile again when training has changed its mode.
@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
@full_precision()
def _on_chunk(
    model: Model,
    fingerprint: Hashable,
    quantity: Any,
    has_missing: bool,
    weights: Any,
    state: Any,
    data: Any,
    states: Any,
) -> jax.Array:
    return quantity(model.joint(weights, state, data, has_missing), states)


def _lpj_and_constant(joint: Joint, states: jax.Array) -> jax.Array:
    return jnp.column_stack([joint.lpj(states), joint.constant]).astype(jnp.float64)


def _posterior_means(joint: Joint, states: jax.Array) -> jax.Array:
    return joint.mean(states, jax.nn.softmax(joint.lpj(states)))


@functools.partial(jax.jit, static_argnums=(0, 1))
@full_precision()
def _log_likelihoods(
    model: Model, fingerprint: Hashable, weights: Any, state: Any, data: Any
) -> jax.Array:
    n_latents = model.shape[1]
    if model.single_cause:
        blocks = one_hot_states(n_latents)[None]
    elif n_latents <= MOST_UNITS_TO_ENUMERATE:
        blocks = all_states(n_latents).reshape(-1, min(2**n_latents, 4096), 1)
    else:
        raise ValueError(
            f"The exact likelihood is a sum over 2^{n_latents} states, and the limit is "
            f"2^{MOST_UNITS_TO_ENUMERATE}. Use the free energy from Testing as a lower bound."
        )

    def of_point(point: jax.Array) -> jax.Array:
        joint = model.joint(weights, state, point[None], True)
        lpj = jax.lax.map(lambda block: joint.lpj(block[None]), blocks)
        return jax.nn.logsumexp(lpj) + joint.constant[0]

    return jax.lax.map(of_point, data)
