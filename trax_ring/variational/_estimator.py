"""What scikit-learn's interface to every model shares."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import numpy as np
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from trax_ring import shapes
from trax_ring.core.products import full_precision
from trax_ring.support.checks import check_counts
from trax_ring.support.progress import progress_bar
from trax_ring.train.rules.variational_em import VariationalEM
from trax_ring.variational import plots, searches
from trax_ring.variational.built_in import BuiltIn
from trax_ring.variational.runs import WholeData, em_run, weights_after

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_PER_CALL = 256
_MOST_UNITS_TO_ENUMERATE = 5
_WARM_UP = 3


class _Posterior(NamedTuple):
    codes: Any
    means: Any
    free_energies: Any


class EMEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A model with binary latent units, fitted by variational EM. NaN marks a missing value.

    Args:
      n_components: The number of latent units.
      epochs: EM iterations.
      n_init: Runs from different starts, of which the one with the best score is kept.
      random_state: Fixes the result.

    Attributes:
      mean_, scale_: The model explains `(X - mean_) / scale_`.
      theta_: Its parameters by name.
    """

    _build: Callable[..., BuiltIn]
    _is_centred = _is_scaled = True
    _max_active: int | None = None

    def __init__(
        self, n_components: int = 8, *, epochs: int = 50, n_init: int = 1, random_state: Any = None
    ) -> None:
        self.n_components = n_components
        self.epochs = epochs
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Learns the parameters from the rows of `X`."""
        check_counts(n_components=self.n_components, epochs=self.epochs, n_init=self.n_init)
        data = self._checked(X, reset=True)
        if (is_empty := np.isnan(data).all(axis=0)).any():
            raise ValueError(f"Column {is_empty.argmax()} has no values. Leave it out.")
        self.mean_ = np.nanmean(data, axis=0) * self._is_centred
        spread = np.sqrt(np.nanmean(np.square(data - self.mean_))) if self._is_scaled else 1
        self.scale_ = float(spread or 1)
        self._sizes = self._sizes_for(data.shape[1])
        self._n_features_out = self.n_components
        data = (data - self.mean_) / self.scale_
        seeds = check_random_state(self.random_state).randint(2**31 - 1, size=self.n_init)
        found = list(self._runs(data, seeds.tolist()))
        scores = [self._posterior(data, w).free_energies.sum() for w in found] if found[1:] else [0]
        self._weights = found[np.argmax(scores)]
        names = jax.tree.leaves(self._model.parameter_names())
        self.theta_ = dict(zip(names, jax.tree.leaves(self._weights), strict=True))
        return self

    @property
    def components_(self) -> np.ndarray:
        """`[n_components, n_features]`: what each unit adds to a point, or a mixture's means."""
        codes = np.eye(self._n_features_out + 1, self._n_features_out)
        *alone, silent = self.inverse_transform(codes)
        return np.array(alone) - (0 if self._model.single_cause else silent)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """`[N, n_components]`: each row's code, the posterior mean of the latent units."""
        return self._inferred(X)[1].codes

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """`[N, n_features]`: the points, free of noise, that these codes stand for."""
        check_is_fitted(self, "theta_")
        codes = check_array(X, dtype=np.float64)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(f"A code has {self._n_features_out} entries; got {codes.shape[1]}.")
        return self._decoded(codes) * self.scale_ + self.mean_

    def impute(self, X: ArrayLike) -> np.ndarray:
        """`X` with each NaN replaced by its posterior mean."""
        data, posterior = self._inferred(X)
        means = posterior.means * self.scale_ + self.mean_
        return np.where(np.isnan(data), means, np.asarray(X, np.float64))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """`[N]`: a lower bound on the log-likelihood of each row's observed values."""
        data, posterior = self._inferred(X)
        return posterior.free_energies - np.isfinite(data).sum(axis=1) * np.log(self.scale_)

    def score(self, X: ArrayLike, y: None = None) -> float:
        """The mean of `score_samples`. Higher is better."""
        return float(self.score_samples(X).mean())

    def plot_dictionary(self, shape: tuple[int, int] | None = None) -> "Figure":
        """`components_` as tiles of `shape`: by default square, or else one row high."""
        return plots.plot_dictionary(self.components_.T, shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "theta_")

    def _sizes_for(self, n_features: int) -> tuple[int, ...]:
        return self.n_components, n_features

    def _starts(self, filled: np.ndarray, seed: int) -> dict[str, Any]:
        """The model's `*_init` arguments. What they leave open starts near the data's mean."""
        return {}

    def _trained_model(self, data: np.ndarray) -> BuiltIn:
        return self._build(*self._sizes)

    def _decoded(self, codes: np.ndarray) -> np.ndarray:
        return codes @ self.theta_["W"].T

    @property
    def _model(self) -> BuiltIn:
        """A shared, untrained model. The estimator keeps none, since models do not pickle."""
        return _template(self._build, self._sizes)

    def _checked(self, X: ArrayLike, reset: bool) -> np.ndarray:
        return validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")

    def _search(self, n_generations: int) -> searches.EStepConfig:
        n_units = self._n_features_out
        if self._model.single_cause:
            return searches.FullEMSingleCauseConfig(n_units)
        if n_units <= _MOST_UNITS_TO_ENUMERATE:
            return searches.FullEMConfig(n_units)
        return searches.PursuitConfig(16, 3, 4, n_generations, self._max_active)

    def _runs(self, data: np.ndarray, seeds: list[int]) -> Iterator[Any]:
        """The weights at the end of each run. The runs share what is compiled."""
        filled = np.where(np.isnan(data), np.nanmean(data, axis=0), data)
        rule = VariationalEM(self._search(2), warmup_steps=_WARM_UP)
        model = self._trained_model(data)
        run = em_run(model, rule, WholeData(data), n_devices=1, callbacks=(), loggers=[])
        for seed in seeds:
            start = self._build(*self._sizes, **self._starts(filled, seed))
            start.init_from_data(data, jax.random.PRNGKey(seed))
            with run.open(seed=seed):
                run.train_state.put_model(weights=start.weights)
                weights = weights_after(run, _WARM_UP + self.epochs)
            if run.failed:
                raise ValueError(f"EM failed: {run.stop_reason}. Try fewer n_components.")
            yield weights

    def _inferred(self, X: ArrayLike) -> tuple[np.ndarray, _Posterior]:
        check_is_fitted(self, "theta_")
        data = self._checked(X, reset=False)
        return data, self._posterior((data - self.mean_) / self.scale_, self._weights)

    def _posterior(self, data: np.ndarray, weights: Any) -> _Posterior:
        model, search = self._model, self._search(self._max_active or self._n_features_out)
        states = search.initial_states(model, _ROWS_PER_CALL, jax.random.key(0))
        has_missing, parts = bool(np.isnan(data).any()), []
        for start in progress_bar("Coding", range(0, len(data), _ROWS_PER_CALL)):
            rows = np.resize(data[start : start + _ROWS_PER_CALL], (_ROWS_PER_CALL, data.shape[1]))
            with jax.enable_x64():
                parts.append(_infer(model, search, has_missing, weights, rows, states))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(data)], *parts)


@functools.lru_cache(maxsize=32)
def _template(build: Any, sizes: tuple[int, ...]) -> BuiltIn:
    model = build(*sizes)
    model.init(shapes.ShapeDtype((1, model.shape[0])), jax.random.PRNGKey(0))
    return model


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
@full_precision()
def _infer(
    model: BuiltIn, search: Any, has_missing: bool, weights: Any, rows: Any, states: Any
) -> _Posterior:
    joint = model.joint(weights, model.state, rows, has_missing)
    # All rows draw the same numbers, so that a row's result does not depend on its place.
    keys = jax.random.key(0)[None].repeat(len(rows))
    states, lpj, _ = search.improve(joint, states, joint.lpj(states), keys)
    q = jax.nn.softmax(lpj)
    free_energies = jax.nn.logsumexp(lpj, axis=1) + joint.constant
    return _Posterior(joint.codes(states, q), joint.mean(states, q), free_energies)
