"""The report of a fit: one HTML page that needs no other file."""

import base64
import html
import importlib.resources
import io
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from trax_ring.data.coding import ImageFeatures, Slot, TableFeatures, TextFeatures
from trax_ring.data.prepared import Prepared
from trax_ring.data.targets import Classes
from trax_ring.fitting.scores import LATEST, Outcome, Scores, truth_in
from trax_ring.train.history import History

_N_WORST = 12
_MOST_CLASSES = 30
_MOST_COLUMNS = 12
_MOST_POINTS = 5000


class _Html(str):
    """Markup of our own. Any other text is escaped."""


def of_run(
    prepared: Prepared, outcome: Outcome, scores: Scores, history: History, steps_per_epoch: int
) -> str:
    """The page for a model's `outcome` on the held-out part."""
    target = prepared.coding.target
    first = next(iter(scores))
    verdict = "beats" if scores[first] > scores.baseline[first] else "does not beat"
    guess = "the commonest class" if isinstance(target, Classes) else "the mean"
    body = [
        _tag("h1", f"Predicting {target.name}"),
        _tag(
            "p",
            f"On {scores.n_examples:,} held-out examples, which played no part in training, the "
            f"model {verdict} the baseline of always answering with {guess} of the training part.",
        ),
        *_scores(scores),
        *(_confusions(outcome, target) if isinstance(target, Classes) else _residuals(outcome)),
        _tag("h2", "The worst examples"),
        _worst(prepared, outcome),
        _tag("h2", "Training"),
        _tag("p", "The dotted line marks the epoch whose weights are kept."),
        _curves(history, steps_per_epoch),
        _tag("h2", "How the data was understood"),
        _table((), prepared.summary().items(), "notes"),
    ]
    style = importlib.resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{_tag('title', f'Predicting {target.name}')}<style>{style}</style>\n"
        + "\n".join([*body, "</html>\n"])
    )


def _scores(scores: Scores) -> Iterator[str]:
    rows = ((name, f"{x:.4g}", f"{scores.baseline[name]:.4g}") for name, x in scores.items())
    yield _table(("score", "model", "baseline"), rows)
    if scores.latest:
        yield _tag("p", LATEST.format(scores.latest[0]))
        yield from _scores(scores.latest[1])


def _confusions(outcome: Outcome, target: Classes) -> Iterator[str]:
    names = [*target.classes, "(unknown)"]
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (truth_in(outcome).astype(int), outcome.predicted.argmax(1)), 1)
    misses = counts - np.diag(counts.diagonal())
    present = np.flatnonzero(counts.sum(0) + counts.sum(1))
    most_confused = np.argsort(-(misses.sum(0) + misses.sum(1))[present], kind="stable")
    shown = np.sort(present[most_confused[:_MOST_CLASSES]])

    def cell(true: int, chosen: int) -> _Html:
        share = counts[true, chosen] / max(counts[true].sum(), 1)
        colour = f"rgb({'70 140 210' if true == chosen else '230 110 60'} / {0.7 * share**0.5:.2f})"
        return _tag("div", counts[true, chosen] or "·", f'style="background: {colour}"')

    yield _tag("h2", "Which classes are confused")
    cut = f" These are the {len(shown)} classes with the most mistakes." * (
        len(shown) < len(present)
    )
    yield _tag("p", f"A row is a true class, and a column is what the model answered.{cut}")
    rows = ([names[i], *(cell(i, j) for j in shown)] for i in shown)
    yield _table(["", *(names[j] for j in shown)], rows, "confusions")


def _residuals(outcome: Outcome) -> Iterator[str]:
    truth, predicted = truth_in(outcome), outcome.predicted.ravel()
    some = slice(None, None, -(-len(truth) // _MOST_POINTS))
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, values, label in ((left, truth, "truth"), (right, truth - predicted, "residual")):
        axes.scatter(predicted[some], values[some], s=10, alpha=0.5, linewidths=0)
        axes.set(xlabel="prediction", ylabel=label)
    left.axline((predicted[0],) * 2, slope=1, color="grey", linewidth=1)
    right.axhline(0, color="grey", linewidth=1)
    yield _tag("h2", "Residuals")
    yield _tag("p", "A residual is the truth less the prediction.")
    yield _picture_of(figure, "The truth and the residuals against the predictions")


def _worst(prepared: Prepared, outcome: Outcome) -> _Html:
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
    shown: list[list[str]] = [[] for _ in rows]
    if isinstance(features, ImageFeatures):
        header, shown = [*header, "picture"], [[_thumbnail(picture)] for picture in raw]
    elif isinstance(features, TextFeatures):
        header, shown = [*header, "text as read"], [[features.splitter.decode(ids)] for ids in raw]
    elif isinstance(features, TableFeatures):
        slots = [x for x in enumerate(features.slots) if x[1].kind in ("number", "category", "day")]
        header += [slot.column for _, slot in slots[:_MOST_COLUMNS]]
        shown = [[_cell(slot, row[i]) for i, slot in slots[:_MOST_COLUMNS]] for row in raw]
    lines = zip(outcome.examples.names[rows], answers, shown, strict=True)
    return _table(header, ([name, *answer, *cells] for name, answer, cells in lines))


def _cell(slot: Slot, value: float) -> str:
    if np.isnan(value):
        return ""
    if slot.categories:
        return slot.categories[int(value)] if value >= 0 else "(other)"
    return str(np.datetime64(int(value // 1), "D")) if slot.kind == "day" else f"{value:.6g}"


def _curves(history: History, steps_per_epoch: int) -> _Html:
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
    return _picture_of(figure, f"The {' and the '.join(names)} in each epoch")


def _picture_of(figure: Figure, description: str) -> _Html:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return _png(buffer, f'class="plot" alt="{description}"')


def _thumbnail(picture: np.ndarray) -> _Html:
    pixels = np.round(np.broadcast_to(picture, (*picture.shape[:2], 3)) * 255).astype(np.uint8)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "png")
    return _png(buffer, 'class="example" alt="The picture as the model sees it"')


def _png(buffer: io.BytesIO, attributes: str) -> _Html:
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return _Html(f'<img {attributes} src="data:image/png;base64,{encoded}">')


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "") -> _Html:
    lines = ["".join(_tag("th", name) for name in header)] if header else []
    lines += [_tag("th", first) + "".join(_tag("td", x) for x in rest) for first, *rest in rows]
    table = "".join(f"<tr>{line}</tr>\n" for line in lines)
    return _Html(f'<div class="scrolls"><table class="{kind}">{table}</table></div>')


def _tag(name: str, content: object, attributes: str = "") -> _Html:
    text = content if isinstance(content, _Html) else html.escape(str(content))
    return _Html(f"<{name}{' ' * bool(attributes)}{attributes}>{text}</{name}>")
