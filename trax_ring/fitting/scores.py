"""How good a model's answers are, beside those of a guess that ignores the input."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from trax_ring.data.prepared import RawExamples
from trax_ring.data.targets import UNKNOWN, Classes, Target

LATEST = (
    "On the latest rows by {!r}, after training on the earlier ones. "
    "If you will predict the future, believe these:"
)
_LEAST_PROBABILITY = 1e-15


class Outcome(NamedTuple):
    """Examples, and for each the probabilities of the classes, or the numbers."""

    examples: RawExamples
    predicted: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Scores(Mapping[str, float]):
    """Scores by name: 'accuracy', 'balanced_accuracy', 'log_loss' and for two classes 'auc'; or
    'r2', 'rmse' and 'mae'; or for a language model 'perplexity' and 'accuracy'.

    Attributes:
      baseline: The same for always answering with the training part's class shares, or its mean.
        For a language model, the same before fine-tuning.
      n_unknown: How many examples are of a class that training never saw. They count as misses.
      latest: For a table with dates, a column of them, and the scores of a second model on the
        rows that are latest by it, after training on the earlier ones.
    """

    model: Mapping[str, float]
    baseline: Mapping[str, float]
    n_examples: int
    n_unknown: int = 0
    unit: str = "examples"
    latest: "tuple[str, Scores] | None" = None

    def __getitem__(self, name: str) -> float:
        return self.model[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.model)

    def __len__(self) -> int:
        return len(self.model)

    def __repr__(self) -> str:
        lines = [f"{f'{self.n_examples:,} {self.unit}':<20}{'model':>10}{'baseline':>10}"]
        lines += [f"{k:<20}{x:>10.4g}{self.baseline[k]:>10.4g}" for k, x in self.model.items()]
        if self.n_unknown:
            lines.append(f"{self.n_unknown:,} are of classes that training never saw, and missed.")
        if self.latest:
            lines += ["", LATEST.format(self.latest[0]), repr(self.latest[1])]
        return "\n".join(lines)


def scores_of(outcomes: Iterable[Outcome], target: Target) -> Scores:
    """The scores over all `outcomes`, of which only a few numbers per example are kept."""
    if not isinstance(target, Classes):
        pairs = [(np.ravel(truth_in(outcome)), outcome.predicted.ravel()) for outcome in outcomes]
        truth, predicted = map(np.concatenate, zip(*pairs, strict=True))
        return Scores(_of_numbers(truth, predicted), _of_numbers(truth, target.mean), len(truth))
    digests = [_summary(truth_in(outcome).astype(int), outcome.predicted) for outcome in outcomes]
    ids, *digest = map(np.concatenate, zip(*digests, strict=True))
    shares = np.array(target.counts) / sum(target.counts)
    guess = np.full(len(ids), shares.argmax()), shares[ids], np.zeros(len(ids))
    scores = (_of_classes(len(shares), ids, *each) for each in (digest, guess))
    return Scores(next(scores), next(scores), len(ids), int((ids == UNKNOWN).sum()))


def truth_in(outcome: Outcome) -> np.ndarray:
    """The right answers."""
    assert outcome.examples.targets is not None
    return outcome.examples.targets


def _summary(ids: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, ...]:
    of_truth = probabilities[np.arange(len(ids)), ids]
    return ids, probabilities.argmax(1), of_truth, probabilities[:, -1].copy()


def _of_classes(
    n_classes: int, ids: np.ndarray, chosen: np.ndarray, of_truth: np.ndarray, of_last: np.ndarray
) -> dict[str, float]:
    hits, is_known = chosen == ids, ids != UNKNOWN
    present = np.unique(ids, return_inverse=True)[1]
    scores = {
        "accuracy": hits.mean(),
        "balanced_accuracy": np.mean(np.bincount(present, hits) / np.bincount(present)),
    }
    if is_known.any():
        scores["log_loss"] = -np.log(of_truth[is_known].clip(_LEAST_PROBABILITY)).mean(dtype=float)
    if n_classes == len(np.unique(ids[is_known])) == 2:
        from sklearn.metrics import roc_auc_score

        scores["auc"] = roc_auc_score(ids[is_known], of_last[is_known])
    return {name: float(score) for name, score in scores.items()}


def _of_numbers(truth: np.ndarray, predicted: np.ndarray | float) -> dict[str, float]:
    errors, variance = predicted - truth.astype(float), float(truth.var(dtype=float))
    mean_square = float(np.mean(errors**2))
    r2 = 1 - mean_square / variance if variance else float("nan")
    return {"r2": r2, "rmse": mean_square**0.5, "mae": float(np.abs(errors).mean())}
