"""Truncated variational autoencoders: binary latents, a neural decoder, and no encoder."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from trax_ring import fastmath, shapes
from trax_ring import layers as tl
from trax_ring.core import trees
from trax_ring.core.products import full_precision
from trax_ring.support.config import configurable
from trax_ring.variational import built_in
from trax_ring.variational.built_in import BuiltIn, start
from trax_ring.variational.joint import Joint


class _DecoderJoint(Joint):
    def __init__(self, decode: Callable[[Any], Any], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.decode = decode
        self.constant = jnp.full(len(self.data), self.log_prior_of_silence)

    def mean(self, states: jax.Array, q: jax.Array) -> jax.Array:
        return jnp.einsum("bs,bsd->bd", q, self.decode(self.bits(states)))

    def statistics(self, states: jax.Array, q: jax.Array) -> Any:
        return {"s": self.codes(states, q.astype(float)).sum(axis=0)}


class _GaussianJoint(_DecoderJoint):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.constant += self.gaussian_constant

    def lpj(self, states: jax.Array) -> jax.Array:
        bits = self.bits(states)
        return bits @ self.log_odds - self.squared_errors(self.decode(bits)) / (2 * self.sigma2)

    def statistics(self, states: jax.Array, q: jax.Array) -> Any:
        errors = self.squared_errors(self.decode(self.bits(states)))
        return {**super().statistics(states, q), "squared_error": jnp.sum(q.astype(float) * errors)}


class _BernoulliJoint(_DecoderJoint):
    def lpj(self, states: jax.Array) -> jax.Array:
        bits = self.bits(states)
        on = self.decode(bits)
        chances = jnp.where(self.data[:, None] > 0, on, 1 - on)
        likelihood = jnp.log(jnp.maximum(chances, jnp.finfo(self.dtype).eps))
        return bits @ self.log_odds + self.sum_observed(likelihood)


class _Network(NamedTuple):
    """The arguments that describe a decoder."""

    W_init: Any
    b_init: Any
    activation: Callable[[], tl.Layer] | None
    external_model: tl.Layer | None


class _TVAE(BuiltIn):
    """The weights are a pair: the decoder's, and a dict with `pies` and any `sigma2`."""

    _gives_probabilities = False

    def __init__(
        self,
        shape: Sequence[int] | None,
        network: _Network,
        starts: dict[str, Any],
        options: dict[str, Any],
        precision: Any,
        optimizer: optax.GradientTransformation | None,
    ) -> None:
        self._net_shape = sizes = _net_shape(shape, network)
        n_latents = sizes[-1]
        theta = {
            "pies": start("pies", starts["pies"], (n_latents,), built_in.sparse_prior(n_latents))
        }
        if "sigma2" in starts:
            theta["sigma2"] = start("sigma2", starts["sigma2"], (1,), 0.01)
        super().__init__(n_latents, sizes[0], theta, precision)
        self._options = {"net_shape": sizes, **options}
        self._given_optimizer = optimizer
        self._is_external = network.external_model is not None
        decoder = network.external_model or self._perceptron(network)
        self._sublayers = (decoder, tl.Layer(name="Prior"))
        decoder.weights = jax.tree.map(self._in_precision, decoder.weights)
        self._given_parts = trees.TrainedParts(decoder)

    @property
    def net_shape(self) -> tuple[int, ...]:
        """The widths from the data to the latent units."""
        return self._net_shape

    @property
    def learns_by_gradient(self) -> bool:
        return True

    def init_weights_and_state(self, input_signature: Any) -> None:
        decoder, latents = self.sublayers[0], shapes.ShapeDtype((1, self.shape[1]))
        decoder.init(latents, use_cache=True)
        outputs = decoder.output_signature(latents)
        if getattr(outputs, "shape", None) != (1, self.shape[0]):
            raise ValueError(
                f"The decoder must map [batch, {self.shape[1]}] to [batch, {self.shape[0]}]; "
                f"for a batch of 1 it gives {outputs}."
            )
        self._given_parts.restore()
        self.weights = jax.tree.map(self._in_precision, decoder.weights), self._drawn()

    def parameter_names(self) -> Any:
        leaves, structure = jax.tree.flatten(self._ready_weights()[0])
        names = [
            f"decoder_{index}" if self._is_external else f"{'Wb'[index % 2]}_{index // 2}"
            for index in range(len(leaves))
        ]
        return jax.tree.unflatten(structure, names), super().parameter_names()

    def joint(self, weights: Any, state: Any, data: Any, has_missing: bool) -> Joint:
        decode = functools.partial(self._decode, weights, state)
        return self._joint_type(decode, weights[1], data, has_missing, self.shape[1])

    def descend(self, weights: Any, gradients: Any, slots: Any) -> tuple[Any, Any]:
        old, analytical = weights[1], self._analytical()
        gradients = gradients[0], gradients[1] | {name: 0 * old[name] for name in analytical}
        (decoder, moved), slots = super().descend(weights, gradients, slots)
        kept = {name: old[name] for name in analytical}
        return (decoder, self._like(old, self._constrained(moved, old) | kept)), slots

    def m_step(self, weights: Any, sums: Any, n_points: Any, rng: Any) -> Any:
        decoder, old = weights
        new = {"pies": sums["s"] / n_points}
        if "sigma2" in old:
            new["sigma2"] = sums["squared_error"] / (n_points * self.shape[0])
            if self._options["clamp_sigma_updates"]:
                new["sigma2"] = jnp.clip(new["sigma2"], 0.99 * old["sigma2"], 1.01 * old["sigma2"])
        new = self._constrained(new, old)
        return decoder, self._like(old, old | {name: new[name] for name in self._analytical()})

    def _analytical(self) -> list[str]:
        options = {"pies": "analytical_pi_updates", "sigma2": "analytical_sigma_updates"}
        return [name for name in self._starts if self._options[options[name]]]

    def _constrained(self, new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
        limits = {"pies": built_in.probabilities, "sigma2": built_in.variance}
        return {name: limits[name](new[name], old[name]) for name in old}

    def _optimizer(self) -> optax.GradientTransformation:
        low, high = self._options["min_lr"], self._options["max_lr"]
        half_cycle = self._options["cycliclr_step_size_up"]

        def triangle(step: Any) -> Any:
            return high - (high - low) * jnp.abs(step % (2 * half_cycle) - half_cycle) / half_cycle

        return self._given_optimizer or optax.adam(lambda step: triangle(step.astype(float)))

    def _perceptron(self, network: _Network) -> tl.Layer:
        layers: list[tl.Layer] = []
        for index, width in enumerate(self._net_shape[-2::-1]):
            dense = tl.Dense(width, tl.GlorotNormalInitializer(), _zeros)
            if network.W_init is not None:
                dense.weights = np.array(network.W_init[index]), np.ravel(network.b_init[index])
            layers += [dense, (network.activation or tl.Relu)()]
        return tl.Serial(*layers[:-1], [tl.Sigmoid()] if self._gives_probabilities else [])

    def _decode(self, weights: Any, state: Any, bits: Any) -> jax.Array:
        flat, key = bits.reshape(-1, bits.shape[-1]), fastmath.random.get_prng(0)
        outputs, _ = self.sublayers[0].pure_fn(flat, weights[0], state[0], key)
        return outputs.reshape(*bits.shape[:-1], -1).astype(bits.dtype)

    def expected_data(self, states: Any) -> np.ndarray:
        weights = self._ready_weights()
        with jax.enable_x64(), full_precision():
            return np.asarray(self._decode(weights, self.state, np.asarray(states, self.precision)))

    def _awaits_init(self) -> bool:
        return not self.weights[1]


@configurable
class GaussianTVAE(_TVAE):
    """s_h ~ Bernoulli(pies_h), and y ~ N(decoder(s), sigma2 I).

    Give `shape`, or `W_init` with `b_init`, or `external_model` with `shape=(D, H)`.

    Args:
      shape: `(D, ..., H1, H0)`, the widths of a perceptron from the data to the latent units.
      precision: The type of the parameters and of the arithmetic.
      min_lr: Adam's rate at the start of each cycle.
      max_lr: Its rate in the middle.
      cycliclr_step_size_up: Batches from one to the other.
      pi_init: `[H]` or a number; by default 1 / H.
      W_init: The matrices from the latent side on, `[H0, H1]` first; by default Xavier-normal.
      b_init: Their biases; by default zero.
      sigma2_init: `[1]` or a number; by default 0.01.
      analytical_sigma_updates: False leaves sigma2 to the optimizer.
      analytical_pi_updates: False leaves pies to the optimizer.
      activation: Builds the layer between two matrices; by default `tl.Relu`.
      clamp_sigma_updates: Limits the analytical change of sigma2 to 1% per epoch.
      external_model: Any layer from `[batch, H]` to `[batch, D]`. It starts from the weights
        that it has, if any. Its state stays fixed, so build it in 'eval' mode.
      optimizer: An optax transformation, instead of Adam with the cyclic rate.
    """

    _joint_type = _GaussianJoint

    def __init__(
        self,
        shape: Sequence[int] | None = None,
        precision: Any = "float64",
        min_lr: float = 0.001,
        max_lr: float = 0.01,
        cycliclr_step_size_up: int = 400,
        pi_init: Any = None,
        W_init: Sequence[Any] | None = None,
        b_init: Sequence[Any] | None = None,
        sigma2_init: Any = None,
        analytical_sigma_updates: bool = True,
        analytical_pi_updates: bool = True,
        activation: Callable[[], tl.Layer] | None = None,
        clamp_sigma_updates: bool = False,
        external_model: tl.Layer | None = None,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        options = _cycle(min_lr, max_lr, cycliclr_step_size_up) | {
            "analytical_sigma_updates": analytical_sigma_updates,
            "analytical_pi_updates": analytical_pi_updates,
            "clamp_sigma_updates": clamp_sigma_updates,
        }
        network = _Network(W_init, b_init, activation, external_model)
        starts = {"pies": pi_init, "sigma2": sigma2_init}
        super().__init__(shape, network, starts, options, precision, optimizer)

    def _sample(self, states: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return self._with_noise(self.expected_data(states), generator)


@configurable
class BernoulliTVAE(_TVAE):
    """s_h ~ Bernoulli(pies_h), and y_d ~ Bernoulli(decoder(s)_d).

    The arguments are those of `GaussianTVAE`. The perceptron ends in a sigmoid, and an
    `external_model` must give probabilities too.
    """

    _joint_type = _BernoulliJoint
    _gives_probabilities = True

    def __init__(
        self,
        shape: Sequence[int] | None = None,
        precision: Any = "float64",
        min_lr: float = 0.001,
        max_lr: float = 0.01,
        cycliclr_step_size_up: int = 400,
        pi_init: Any = None,
        W_init: Sequence[Any] | None = None,
        b_init: Sequence[Any] | None = None,
        analytical_pi_updates: bool = True,
        activation: Callable[[], tl.Layer] | None = None,
        external_model: tl.Layer | None = None,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        options = _cycle(min_lr, max_lr, cycliclr_step_size_up)
        options["analytical_pi_updates"] = analytical_pi_updates
        network = _Network(W_init, b_init, activation, external_model)
        super().__init__(shape, network, {"pies": pi_init}, options, precision, optimizer)

    def check_data(self, data: Any) -> None:
        super().check_data(data)
        self._require_binary(data)

    def _sample(self, states: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        on = self.expected_data(states)
        return (generator.random(on.shape) < on).astype(np.uint8)


def _cycle(min_lr: float, max_lr: float, half_cycle: int) -> dict[str, Any]:
    if not 0 <= min_lr <= max_lr or half_cycle < 1:
        raise ValueError(
            "The learning rate needs 0 <= min_lr <= max_lr and cycliclr_step_size_up >= 1; got "
            f"{min_lr}, {max_lr} and {half_cycle}."
        )
    return {"min_lr": min_lr, "max_lr": max_lr, "cycliclr_step_size_up": half_cycle}


def _net_shape(shape: Sequence[int] | None, network: _Network) -> tuple[int, ...]:
    W, b = network.W_init, network.b_init
    if W is None and b is None:
        if shape is None or len(shape) < 2 or min(shape) < 1:
            raise ValueError(
                f"A TVAE needs shape=(D, ..., H), or W_init with b_init; got shape={shape}."
            )
        return tuple(shape)
    if W is None or b is None or network.external_model is not None:
        raise ValueError("Give W_init and b_init together, and without an external_model.")
    widths = (len(W[0]), *(np.size(bias) for bias in b))
    if [np.shape(matrix) for matrix in W] != list(itertools.pairwise(widths)):
        raise ValueError(
            f"W_init of shapes {[np.shape(matrix) for matrix in W]} and b_init of sizes "
            f"{list(widths[1:])} do not make a chain from the latent units to the data."
        )
    if shape is not None and tuple(shape) != widths[::-1]:
        raise ValueError(f"shape is {tuple(shape)}, but W_init has the widths {widths[::-1]}.")
    return widths[::-1]


def _zeros(shape: Sequence[int], rng: Any) -> np.ndarray:
    return np.zeros(shape, np.float32)
