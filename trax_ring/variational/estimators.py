"""The models as scikit-learn transformers, for pipelines and searches."""

import warnings
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from sklearn.cluster import kmeans_plusplus
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_non_negative

from trax_ring.core.products import full_precision
from trax_ring.variational import sssc
from trax_ring.variational._estimator import EMEstimator
from trax_ring.variational.bsc import BSC
from trax_ring.variational.built_in import BuiltIn
from trax_ring.variational.mixtures import GMM, PMM
from trax_ring.variational.noisy_or import NoisyOR
from trax_ring.variational.tvae import GaussianTVAE

__all__ = [
    "Autoencoder",
    "BinarySparseCoding",
    "EMEstimator",
    "GaussianMixture",
    "NoisyORCoding",
    "PoissonMixture",
    "SparseCoding",
]

_ROWS_TO_START_FROM = 2000


class SparseCoding(EMEstimator):
    """Each row is a weighted sum of up to 16 components, plus noise: SSSC. Codes are weights."""

    _build = sssc.FewUnitsSSSC
    _max_active = sssc.FEW_UNITS

    def _trained_model(self, data: np.ndarray) -> BuiltIn:
        return sssc.FewUnitsSSSC(*self._sizes, observed_share=np.isfinite(data).mean())

    def _starts(self, filled: np.ndarray, seed: int) -> dict[str, Any]:
        # Where noise is low EM hardly turns the components, so they start from an L1 solution.
        sample = np.random.default_rng(seed).permutation(filled)[:_ROWS_TO_START_FROM]
        learning = MiniBatchDictionaryLearning(
            self.n_components, max_iter=30, batch_size=64, fit_algorithm="cd", random_state=seed
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            atoms = learning.fit(sample).components_
        pies = min(2 / self.n_components, 0.5)
        W = atoms.T * np.sqrt(filled.shape[1] / 2)
        return {"W_init": W, "sigma2_init": 0.3, "mus_init": 0.0, "pies_init": pies}


class BinarySparseCoding(EMEstimator):
    """Each row is a plain sum of a few components, plus noise: BSC. Codes are probabilities."""

    _build = BSC
    _is_centred = False


class GaussianMixture(EMEstimator):
    """Each row is one of the components, plus noise of one strength. Codes are probabilities."""

    _build = GMM

    def _starts(self, filled: np.ndarray, seed: int) -> dict[str, Any]:
        centres = _spread_rows(filled, self.n_components, seed)
        return {"W_init": centres.T, "sigma2_init": 0.1}


class PoissonMixture(EMEstimator):
    """Each row holds counts, whose rates are one of the components. Codes are probabilities."""

    _build = PMM
    _is_centred = _is_scaled = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _starts(self, filled: np.ndarray, seed: int) -> dict[str, Any]:
        return {"W_init": (_spread_rows(filled, self.n_components, seed) + filled.mean(0)).T / 2}

    def _checked(self, X: ArrayLike, reset: bool) -> np.ndarray:
        data = super()._checked(X, reset)
        check_non_negative(np.nan_to_num(data), type(self).__name__)
        return data


class NoisyORCoding(EMEstimator):
    """Each row is binary, and any of a few components may set an entry. Codes are probabilities.

    Args:
      binarize: If given, values above it count as 1 and the others as 0.
    """

    _build = NoisyOR
    _is_centred = _is_scaled = False

    def __init__(
        self,
        n_components: int = 8,
        *,
        binarize: float | None = None,
        epochs: int = 50,
        n_init: int = 1,
        random_state: Any = None,
    ) -> None:
        super().__init__(n_components, epochs=epochs, n_init=n_init, random_state=random_state)
        self.binarize = binarize

    def _decoded(self, codes: np.ndarray) -> np.ndarray:
        off = np.ones((len(codes), self.n_features_in_))
        for chances, component in zip(codes.T, self.theta_["W"].T, strict=True):
            off *= 1 - np.outer(chances, component)
        return 1 - off

    def _checked(self, X: ArrayLike, reset: bool) -> np.ndarray:
        data = super()._checked(X, reset)
        if self.binarize is not None:
            return np.where(np.isnan(data), np.nan, data > self.binarize)
        if not np.isin(np.nan_to_num(data), (0, 1)).all():
            raise ValueError("NoisyORCoding needs values of 0 or 1. Give binarize a threshold.")
        return data


class Autoencoder(EMEstimator):
    """A network turns a binary code into each row, plus noise: TVAE. Codes are probabilities.

    Args:
      hidden_sizes: The widths of its hidden layers, from the code to the row.
    """

    def __init__(
        self,
        n_components: int = 8,
        *,
        hidden_sizes: tuple[int, ...] = (64,),
        epochs: int = 50,
        n_init: int = 1,
        random_state: Any = None,
    ) -> None:
        super().__init__(n_components, epochs=epochs, n_init=n_init, random_state=random_state)
        self.hidden_sizes = hidden_sizes

    @staticmethod
    def _build(*sizes: int, **starts: Any) -> BuiltIn:
        return GaussianTVAE(sizes, **starts)

    def _sizes_for(self, n_features: int) -> tuple[int, ...]:
        return n_features, *reversed(self.hidden_sizes), self.n_components

    def _decoded(self, codes: np.ndarray) -> np.ndarray:
        with jax.enable_x64(), full_precision():
            joint: Any = self._model.joint(
                self._weights, self._model.state, self.mean_[None], False
            )
            return np.asarray(joint.decode(codes[None])[0])


def _spread_rows(data: np.ndarray, n_rows: int, seed: int) -> np.ndarray:
    """Rows that lie far apart. If there are too few, some come twice."""
    enough = np.resize(data, (max(len(data), n_rows), data.shape[1]))
    return kmeans_plusplus(enough, n_rows, random_state=seed)[0]
