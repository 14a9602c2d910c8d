"""The report of a fit: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from trax_ring.data.coding import ImageFeatures, Slot, TableFeatures, TextFeatures
from trax_ring.data.prepared import Prepared
from trax_ring.data.targets import Classes
from trax_ring.fitting.scores import LATEST, Outcome, Scores, truth_in
from trax_ring.storage.pages import write_page
from trax_ring.train.history import History

_N_WORST = 12
_MOST_CLASSES = 30
_MOST_COLUMNS = 12
_MOST_POINTS = 5000


class _Table(NamedTuple):
    head: list[str]
    rows: list[Sequence[object]]
    is_cut: bool = False


class _Confusion(NamedTuple):
    """A cell of the confusion matrix."""

    n_examples: int
    share: float  # of the true class
    is_correct: bool


class _Png(NamedTuple):
    file: io.BytesIO
    description: str

    @property
    def url(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.file.getvalue()).decode()}"


def write(
    path: Path,
    prepared: Prepared,
    outcome: Outcome,
    scores: Scores,
    history: History,
    steps_per_epoch: int,
) -> None:
    """Writes the page for a model's `outcome` on the held-out part."""
    target = prepared.coding.target
    first = next(iter(scores))
    write_page(
        path,
        __package__,
        title=f"Predicting {target.name}",
        n_examples=scores.n_examples,
        beats_baseline=scores[first] > scores.baseline[first],
        scores=_score_tables(scores),
        confusions=_confusions(outcome, target) if isinstance(target, Classes) else None,
        residuals=None if isinstance(target, Classes) else _residuals(outcome),
        worst=_worst(prepared, outcome),
        curves=_curves(history, steps_per_epoch),
        summary=prepared.summary(),
    )


def _score_tables(scores: Scores, introduction: str = "") -> Iterator[tuple[str, list[list[str]]]]:
    rows = [[name, f"{x:.4g}", f"{scores.baseline[name]:.4g}"] for name, x in scores.items()]
    yield introduction, rows
    if scores.latest:
        column, on_latest = scores.latest
        yield from _score_tables(on_latest, LATEST.format(column))


def _confusions(outcome: Outcome, target: Classes) -> _Table:
    names = [*target.classes, "(unknown)"]
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (truth_in(outcome).astype(int), outcome.predicted.argmax(1)), 1)
    misses = counts - np.diag(counts.diagonal())
    present = np.flatnonzero(counts.sum(0) + counts.sum(1))
    most_confused = np.argsort(-(misses.sum(0) + misses.sum(1))[present], kind="stable")
    shown = np.sort(present[most_confused[:_MOST_CLASSES]])

    def cell(true: int, chosen: int) -> _Confusion:
        count = counts[true, chosen]
        return _Confusion(count, count / max(counts[true].sum(), 1), true == chosen)

    return _Table(
        head=["", *(names[j] for j in shown)],
        rows=[[names[i], *(cell(i, j) for j in shown)] for i in shown],
        is_cut=len(shown) < len(present),
    )


def _residuals(outcome: Outcome) -> _Png:
    truth, predicted = truth_in(outcome), outcome.predicted.ravel()
    some = slice(None, None, -(-len(truth) // _MOST_POINTS))
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, values, label in ((left, truth, "truth"), (right, truth - predicted, "residual")):
        axes.scatter(predicted[some], values[some], s=10, alpha=0.5, linewidths=0)
        axes.set(xlabel="prediction", ylabel=label)
    left.axline((predicted[0],) * 2, slope=1, color="grey", linewidth=1)
    right.axhline(0, color="grey", linewidth=1)
    return _image_of(figure, "The truth and the residuals against the predictions")


def _worst(prepared: Prepared, outcome: Outcome) -> _Table:
    features, target = prepared.coding.features, prepared.coding.target
    truth, predicted = truth_in(outcome), outcome.predicted
    if isinstance(target, Classes):
        ids, names = truth.astype(int), [*target.classes, "(unknown)"]
        of_truth = np.where(ids < 0, 0, predicted[np.arange(len(ids)), ids])
        rows = np.argsort(of_truth, kind="stable")[:_N_WORST]
        answers = [
            (names[ids[i]], f"{names[predicted[i].argmax()]} ({predicted[i].max():.0%})")
            for i in rows
        ]
    else:
        rows = np.argsort(-abs(truth - predicted.ravel()), kind="stable")[:_N_WORST]
        answers = [(f"{truth[i]:.6g}", f"{predicted.ravel()[i]:.6g}") for i in rows]
    raw, header = outcome.examples.read(rows), [outcome.examples.unit, "truth", "prediction"]
    shown: list[list[str | _Png]] = [[] for _ in rows]
    if isinstance(features, ImageFeatures):
        header, shown = [*header, "image"], [[_thumbnail(image)] for image in raw]
    elif isinstance(features, TextFeatures):
        decode = features.loaded_tokenizer.decode
        header, shown = [*header, "text as read"], [[decode(ids)] for ids in raw]
    elif isinstance(features, TableFeatures):
        slots = [x for x in enumerate(features.slots) if x[1].kind in ("number", "category", "day")]
        header += [slot.column for _, slot in slots[:_MOST_COLUMNS]]
        shown = [[_cell(slot, row[i]) for i, slot in slots[:_MOST_COLUMNS]] for row in raw]
    lines = zip(outcome.examples.names[rows], answers, shown, strict=True)
    return _Table(header, [[name, *answer, *cells] for name, answer, cells in lines])


def _cell(slot: Slot, value: float) -> str:
    if np.isnan(value):
        return ""
    if slot.categories:
        return slot.categories[int(value)] if value >= 0 else "(other)"
    return str(np.datetime64(int(value // 1), "D")) if slot.kind == "day" else f"{value:.6g}"


def _curves(history: History, steps_per_epoch: int) -> _Png:
    names = ["loss", "accuracy" if history.get("eval", "metrics/accuracy") else "rmse"]
    best_step = min(history.get("eval", "metrics/loss"), key=lambda point: point[1])[0]
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), names, strict=True):
        for mode, label in (("train", "training"), ("eval", "validation")):
            steps, values = np.array(history.get(mode, f"metrics/{name}")).T
            axes.plot(steps / steps_per_epoch, values, label=label)
        axes.axvline(best_step / steps_per_epoch, color="grey", linestyle=":")
        axes.set(xlabel="epoch", ylabel=name)
        axes.legend()
    return _image_of(figure, f"The {' and the '.join(names)} in each epoch")


def _image_of(figure: Figure, description: str) -> _Png:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return _Png(buffer, description)


def _thumbnail(image: np.ndarray) -> _Png:
    pixels = np.round(np.broadcast_to(image, (*image.shape[:2], 3)) * 255).astype(np.uint8)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "png")
    return _Png(buffer, "The image as the model sees it")
