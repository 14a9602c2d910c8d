"""A run's evaluations: which batches each one scores, and under which names."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

from trax_ring.core.trees import walk
from trax_ring.data.source import MOST_BATCHES_WITHOUT_LENGTH
from trax_ring.layers.totals import Metric, Unscorable
from trax_ring.support.progress import progress_bar
from trax_ring.support.types import Fields, Key
from trax_ring.train.plan import Evaluation, Plan
from trax_ring.train.scoring import Scorer
from trax_ring.train.state import TrainState

_SAMPLE = 10
"""How many batches are scored of data without an end."""
_MOST_OF_TRAINING = 256  # Scoring all of a longer training set would outlast the training.


class _TooLong(Exception):
    """A pass has not ended within its limit."""


class Evaluator:
    """Scores the present weights on each of a plan's evaluations."""

    def __init__(self, plan: Plan, train_state: TrainState) -> None:
        self._plan, self._train_state = plan, train_state
        self._sampled: set[int] = set()
        # Sets with the same metrics share what is compiled.
        self._scorers = {
            id(each.metrics): Scorer(each.metrics, train_state.layers, plan)
            for each in plan.evaluations
        }

    def open(self, seed: int, key: Key, tell: Callable[[str], None]) -> None:
        """Takes the seed of a run's data, the key of its evaluations, and where messages go."""
        self._seed, self._key, self._tell, self._n_held_out = seed, key, tell, 0

    def directions(self) -> dict[str, bool | None]:
        """Whether higher is better, for each name in `scores`; None if a metric does not say."""
        directions = {}
        for each in self._plan.evaluations:
            scorer = self._scorers[id(each.metrics)]
            for name, stages in scorer.stages.items():
                own = stages.higher_is_better if stages else None
                directions[f"metrics/{each.prefix}{name}"] = False if name in scorer.losses else own
        return directions

    def scores(self, eval_steps: int | None) -> list[tuple[str, dict[str, float]]]:
        """The mode and the metrics of each evaluation, on at most `eval_steps` batches."""
        evaluations, values = self._plan.evaluations, {}
        # The held-out data comes first, as its length sets that of the training data's sample.
        for index, each in sorted(enumerate(evaluations), key=lambda pair: pair[1].mode != "eval"):
            limit = eval_steps if each.n_batches is None else each.n_batches
            if each.metrics and limit != 0:
                values[index] = self._of_first(each, limit) if limit else self._of_all(index)
        return [(evaluations[index].mode, values[index]) for index in sorted(values)]

    def explain(self, task: int, step: int, fields: Fields) -> None:
        """Raises ValueError if a training step failed since its batch cannot be scored."""
        loss, layer = self._plan.tasks[task].loss, self._train_state.layers[task]
        if loss.n_in < 2 and not any(isinstance(part, Metric) for part in walk(layer)):
            return  # nothing here takes targets
        scorer = Scorer({"loss": loss}, [layer], self._plan)
        with self._plan.types(), _located(f"In the batch of step {step}"):
            scorer.explain(self._train_state.current(task)[:2], fields)

    def _of_all(self, index: int) -> dict[str, float]:
        """Scores one whole pass, or a sample of data that has no end or is long training data."""
        each = self._plan.evaluations[index]
        is_held_out = each.mode == "eval"
        if index not in self._sampled:
            with contextlib.suppress(_TooLong):
                return self._of(each, self._whole_pass(each), each.source.length)
            self._sampled.add(index)
            if is_held_out:
                self._tell(
                    f"The {each.prefix}eval data has no end in sight, so its first {_SAMPLE} "
                    "batches are scored. eval_steps or n_eval_batches sets the number."
                )
        return self._of_first(each, _SAMPLE if is_held_out else max(_SAMPLE, self._n_held_out))

    def _whole_pass(self, each: Evaluation) -> Iterator[Fields]:
        source, n_batches = each.source, 0
        for n_batches, fields in enumerate(self._one_pass(each), 1):
            of_held_out = source.length or MOST_BATCHES_WITHOUT_LENGTH
            most = of_held_out if each.mode == "eval" else _MOST_OF_TRAINING
            if source.is_endless or max(n_batches, source.length or 0) > most:
                raise _TooLong
            yield fields
        self._n_held_out = self._n_held_out or n_batches

    def _of_first(self, each: Evaluation, n_batches: int) -> dict[str, float]:
        return self._of(each, itertools.islice(self._one_pass(each), n_batches), n_batches)

    def _one_pass(self, each: Evaluation) -> Iterator[Fields]:
        fields = None
        for fields in each.source.one_pass(self._seed, self._plan.settings.cluster):
            yield fields
        if fields is None:
            raise ValueError(
                "The evaluation data gives no batch. If it is an iterator that was used up, pass "
                "a list instead, or a function that makes a new iterator."
            )

    def _of(
        self, each: Evaluation, batches: Iterator[Fields], total: int | None
    ) -> dict[str, float]:
        label = "Evaluating" if total else "Evaluating to the end (eval_steps sets a limit)"
        bar = progress_bar(label, batches, total=total, shown=self._plan.settings.cluster.is_chief)
        with self._plan.types(), _located(f"In the {each.prefix}{each.mode} data"):
            trees = self._train_state.to_evaluate()
            values = self._scorers[id(each.metrics)].values(trees, bar, self._key)
        return {f"metrics/{each.prefix}{name}": value for name, value in values.items()}


@contextlib.contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except Unscorable as error:
        raise Unscorable(f"{place}: {error}") from None
