"""A run's evaluations: which batches each one scores, and under which names."""

import contextlib
from collections.abc import Callable, Iterator

from trax_ring.core.trees import walk
from trax_ring.layers.totals import Metric, Unscorable
from trax_ring.parallel.cluster import Cluster
from trax_ring.support.progress import progress_bar
from trax_ring.support.types import Batch, Key
from trax_ring.train.feeds import Feeds
from trax_ring.train.plan import Plan
from trax_ring.train.scoring import Scorer
from trax_ring.train.state import TrainState


class Evaluations:
    """Scores the train state's present weights on the evaluation feeds."""

    def __init__(self, plan: Plan, cluster: Cluster, train_state: TrainState, feeds: Feeds) -> None:
        self._plan, self._cluster, self._train_state, self._feeds = (
            plan,
            cluster,
            train_state,
            feeds,
        )
        self._told: set[int] = set()
        # Sets with the same metrics share what is compiled.
        self._scorers = {
            id(each.metrics): Scorer(each.metrics, train_state.layers[0], plan, cluster)
            for each in plan.evaluations
        }

    def directions(self) -> dict[str, bool | None]:
        """Whether higher is better, for each name in `scores`; None if a metric does not say."""
        directions = {}
        for each in self._plan.evaluations:
            for name, stages in self._scorers[id(each.metrics)].stages.items():
                is_loss = any(each.metrics[name] is task.loss for task in self._plan.tasks)
                own = stages.higher_is_better if stages else None
                directions[f"metrics/{each.prefix}{name}"] = False if is_loss else own
        return directions

    def scores(
        self, eval_steps: int | None, key: Key, tell: Callable[[str], None]
    ) -> list[tuple[str, dict[str, float]]]:
        """The mode and the metrics of each evaluation, on at most `eval_steps` batches."""
        scores = []
        for index, each in enumerate(self._plan.evaluations):
            limit = eval_steps if each.n_batches is None else each.n_batches
            if not each.metrics or limit == 0:
                continue
            n_batches = limit or self._feeds.n_to_score(index)
            if not limit and self._feeds.is_truncated(index) and index not in self._told:
                self._told.add(index)
                tell(
                    f"The {each.prefix}{each.mode} data has no end in sight, so its first "
                    f"{n_batches} batches are scored. eval_steps or n_eval_batches sets the number."
                )
            batches = progress_bar(
                "Evaluating",
                self._feeds.evaluation[index].one_pass(n_batches),
                total=n_batches,
                shown=self._cluster.is_chief,
            )
            with self._plan.types(), _located(f"In the {each.prefix}{each.mode} data"):
                trees = self._train_state.current()[:2]
                values = self._scorers[id(each.metrics)].values(trees, batches, key)
            scores.append((each.mode, {f"metrics/{each.prefix}{k}": v for k, v in values.items()}))
        return scores

    def explain(self, task: int, step: int, batch: Batch) -> None:
        """Raises ValueError if a training step failed since its batch cannot be scored."""
        loss, layer = self._plan.tasks[task].loss, self._train_state.layers[task]
        if loss.n_in < 2 and not any(isinstance(part, Metric) for part in walk(layer)):
            return  # nothing here takes targets
        scorer = Scorer({"loss": loss}, layer, self._plan, self._cluster)
        with self._plan.types(), _located(f"In the batch of step {step}"):
            scorer.explain(self._train_state.current(task)[:2], batch)


@contextlib.contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except Unscorable as error:
        raise Unscorable(f"{place}: {error}") from None
