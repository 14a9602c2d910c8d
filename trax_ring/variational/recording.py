"""What an experiment writes into its log after each step, and in which rows."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from trax_ring.support.types import Tree
from trax_ring.train.rules.variational_em import SPLITS
from trax_ring.variational import bits
from trax_ring.variational.exp_config import ExpConfig
from trax_ring.variational.log import Entry
from trax_ring.variational.model import Model
from trax_ring.variational.searches import EStepConfig, FullEMSingleCauseConfig


class Recorder:
    """Turns the update rule's state into results and into entries of the log.

    Args:
      data: The points of each split, by its name in the log: 'train', 'valid' or 'test'.
    """

    def __init__(
        self, conf: ExpConfig, search: EStepConfig, model: Model, data: Mapping[str, np.ndarray]
    ) -> None:
        self._conf, self._search, self._model, self._data = conf, search, model, data

    def rows(self, step: int) -> range:
        """The rows of the log that a step fills. Epoch 0 repeats the last row of a warm-up."""
        epoch = step - self._conf.n_opening_steps
        if epoch < 0:
            return range(step - 1, step)
        row = self._conf.warmup_Esteps + epoch
        return range(row - 1 if epoch == 0 and row > 0 else row, row + 1)

    def settings(self, groups: Mapping[str, Mapping[str, object]]) -> dict[str, object]:
        """The constant part of the log, from the fields of each group."""
        return {
            f"{group}/{name}": value
            for group, fields in groups.items()
            for name, value in fields.items()
            if self._is_logged(group)
        }

    def results(self, rule_state: Tree) -> dict[str, float]:
        """The free energy and the new states per point, for each split."""
        return {
            f"{split}_{short}": float(kept[name])
            for split, kept in self._by_split(rule_state)
            for short, name in (("F", "free_energy"), ("subs", "substitutions"))
        }

    def entry(self, step: int, rule_state: Tree) -> Entry:
        """What `step` adds to the log, with the model's present parameters."""
        series = {name: _cast(x, np.float32) for name, x in self.results(rule_state).items()}
        latest: dict[str, np.ndarray] = {}
        for split, kept in self._by_split(rule_state):
            latest |= self._latest(step, split, kept)
        theta = {f"theta/{name}": value for name, value in self._model.theta.items()}
        (latest if self._conf.log_only_latest_theta else series).update(theta)
        parts = ({k: v for k, v in part.items() if self._is_logged(k)} for part in (series, latest))
        return Entry(self.rows(step), *parts)

    def _by_split(self, rule_state: Tree) -> list[tuple[str, Tree]]:
        return [(split, rule_state[name]) for split, name in zip(self._data, SPLITS, strict=False)]

    def _latest(self, step: int, split: str, kept: Tree) -> dict[str, np.ndarray]:
        points, precision = kept["points"].rows, self._model.precision
        latest = {f"{split}_lpj": _cast(points["lpj"], precision)}
        states_type = precision if isinstance(self._search, FullEMSingleCauseConfig) else np.uint8
        for name, key in (("states", f"{split}_states"), ("best_states", f"best_{split}_states")):
            if name in points and self._is_logged(key):
                states = bits.unpack_on_host(points[name], self._model.shape[1])
                latest[key] = states.astype(states_type, copy=False)
        if self._conf.keep_best_states:
            latest[f"best_{split}_F"] = _cast(kept["best_free_energy"], np.float32)
        if any(number < step for number in self._conf.reconstructing_steps):
            estimate, known = points["reconstruction"], self._data[split]
            if split == "train" and "n_missing" in kept and self._conf.data_transform is None:
                estimate = np.where(np.isnan(known), estimate, known)
            latest[f"{split}_reconstruction"] = _cast(estimate, precision)
        return latest

    def _is_logged(self, key: str) -> bool:
        return key.split("/")[0] not in self._conf.log_blacklist


def _cast(values: ArrayLike, dtype: np.dtype | type[np.floating]) -> np.ndarray:
    limit = float(np.finfo(dtype).max)
    return np.asarray(np.clip(values, -limit, limit), dtype)
