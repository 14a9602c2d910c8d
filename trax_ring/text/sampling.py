"""Choosing the next token from a model's logits."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trax_ring.support.checks import check_counts


@dataclasses.dataclass(frozen=True)
class Sampling:
    """A way to choose tokens. The fields mean what they do in a `generation_config.json`."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    suppress_tokens: Sequence[int] = ()

    def __post_init__(self) -> None:
        check_counts(top_k=self.top_k)
        if not 0 <= self.temperature < np.inf:
            raise ValueError(f"temperature must be 0 or more; got {self.temperature}.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1; got {self.top_p}.")

    @classmethod
    def of(cls, config: Mapping[str, Any], **arguments: Any) -> "Sampling":
        """What a model's generation config asks for, apart from the arguments that are given."""
        settings = dict(config)
        given = {name: value for name, value in arguments.items() if value is not None}
        if not settings.pop("do_sample", True) and not given:
            settings["temperature"] = 0
        if unknown := settings.keys() - {field.name for field in dataclasses.fields(cls)}:
            key = min(unknown)
            raise ValueError(
                f"The model's generation config sets {key} to {settings[key]!r}, which trax_ring "
                "does not implement. To generate without that config, set "
                "tokenizer.generation_config = {}, or add --no-generation-config."
            )
        return cls(**settings | given)

    def choose(self, logits: np.ndarray, history: Sequence[int], rng: np.random.Generator) -> int:
        """The token that follows those in `history`, for the logits `[V]`."""
        if not np.isfinite(logits.max()):
            raise ValueError(
                "The model's logits are not finite. Its weights are damaged, or the prompt has a "
                "token beyond its vocabulary: use the model's own tokenizer."
            )
        logits = self._penalized(logits, np.array(history, int))
        best = int(logits.argmax())
        if self.temperature == 0:
            return best
        tokens = np.arange(len(logits))
        if self.top_k and self.top_k < len(logits):
            tokens = np.flatnonzero(logits >= np.partition(logits, -self.top_k)[-self.top_k])
        odds = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self.temperature)
        if self.top_p:
            falling = np.sort(odds)[::-1]
            totals = np.cumsum(falling)
            odds[odds < falling[np.searchsorted(totals, self.top_p * totals[-1])]] = 0
        odds[odds < self.min_p] = 0  # The likeliest token has odds of 1.
        return int(rng.choice(tokens, p=odds / odds.sum()))

    def _penalized(self, logits: np.ndarray, history: np.ndarray) -> np.ndarray:
        logits = logits.copy()
        if (penalty := self.repetition_penalty) != 1:
            logits[history] *= np.where(logits[history] > 0, 1 / penalty, penalty)
        if 0 < (size := self.no_repeat_ngram_size) <= len(history):
            ngrams = np.lib.stride_tricks.sliding_window_view(history, size)
            would_repeat = (ngrams[:, :-1] == ngrams[-1, 1:]).all(1)
            logits[ngrams[would_repeat, -1]] = -np.inf
        logits[[token for token in self.suppress_tokens if token < len(logits)]] = -np.inf
        return logits
