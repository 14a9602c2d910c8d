"""What a classifier's outputs mean, in the terms of a `config.json`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from trax_ring.core.bases import Training
from trax_ring.layers.loss_inputs import Takes

PROBLEM_TYPES = SOFTMAX, SIGMOID, REGRESSION = (
    "single_label_classification",
    "multi_label_classification",
    "regression",
)
_BY_LOSS: Mapping[str | None, str] = {
    Takes.LOGITS: SOFTMAX,
    Takes.BINARY_LOGITS: SIGMOID,
    Takes.NUMBERS: REGRESSION,
}


@dataclasses.dataclass(frozen=True)
class Outputs:
    """The answers `logits @ matrix + offset`, with their names and their `problem_type`."""

    labels: list[str]
    problem_type: str | None
    matrix: np.ndarray
    offset: float = 0.0

    @classmethod
    def of(cls, width: int, config: Mapping[str, Any], training: Training | None) -> "Outputs":
        """Those of a head with `width` logits. Its latest training overrules its config."""
        same, labels = np.eye(width), labels_in(config or {"num_labels": width})
        target = training.coding["target"] if training and training.coding else {}
        if classes := target.get("classes"):
            # One logit for two classes is that of the second, against zero for the first.
            matrix = np.array([[0.0, 1.0]]) if width == 1 else same[:, : len(classes)]
            are_ids = config.get("id2label") and list(classes) == list(map(str, range(width)))
            return cls(labels if are_ids else list(classes), SOFTMAX, matrix)
        if target:
            names = (
                [target["name"]] if width == 1 else [f"{target['name']}_{i}" for i in range(width)]
            )
            return cls(names, REGRESSION, same * target["scale"], target["center"])
        loss_takes = training.loss_takes if training else None
        return cls(labels, _BY_LOSS.get(loss_takes, config.get("problem_type")), same)

    def config(self) -> dict[str, Any]:
        """The keys that tell transformers all this."""
        return {
            "id2label": dict(enumerate(self.labels)),
            "label2id": {name: i for i, name in enumerate(self.labels)},
            **({"problem_type": self.problem_type} if self.problem_type else {}),
        }

    def folded(self, weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The head `[outputs, inputs]` that gives the answers themselves."""
        new_weight, new_bias = self.matrix.T @ weight, bias @ self.matrix + self.offset
        return new_weight.astype(weight.dtype), new_bias.astype(bias.dtype)


def labels_in(config: Mapping[str, Any]) -> list[str]:
    """The names of the classes in a config."""
    names = {int(i): label for i, label in (config.get("id2label") or {}).items()}
    return [names.get(i, f"LABEL_{i}") for i in range(len(names) or config.get("num_labels", 2))]
