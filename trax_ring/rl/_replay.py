"""Drawing slices of stored trajectories, and batching them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trax_ring.rl._trajectory import TimeStepBatch, Trajectory, combine

Epochs = Mapping[int, list[Trajectory]]


def n_slices(trajectory: Trajectory, max_slice_length: int | None, margin: int) -> int:
    """At how many places a slice may start."""
    return 1 if max_slice_length is None else max(1, len(trajectory) + margin - max_slice_length)


def select(stored: Epochs, epochs: Sequence[int] | None) -> list[list[Trajectory]]:
    """The trajectories of those `epochs` that have any. Negative ones count from the newest."""
    filled = sorted(epoch for epoch, trajectories in stored.items() if trajectories)
    if epochs is not None and filled:
        wanted = {epoch if epoch >= 0 else filled[-1] + 1 + epoch for epoch in epochs}
        filled = [epoch for epoch in filled if epoch in wanted]
    return [stored[epoch] for epoch in filled]


def draw_trajectories(
    stored: Epochs,
    epochs: Sequence[int] | None,
    weigh: Callable[[Trajectory], int],
    uniformly: bool,
    random: Callable[[], float],
) -> Iterator[Trajectory]:
    """Draws for ever from what `stored` holds at the time of each draw.

    An epoch's chance is in proportion to its total weight. Within it, a trajectory's is in
    proportion to its own, unless they are drawn `uniformly`.
    """
    groups: list[list[Trajectory]] = []
    contents = None
    while True:
        # `groups` keeps the last lists alive, so that their ids cannot be taken by new ones.
        current = [(epoch, id(group), len(group)) for epoch, group in stored.items()]
        if current != contents:
            contents, groups = current, select(stored, epochs)
            if not groups:
                raise ValueError(
                    f"There are no trajectories in epochs {epochs or 'at all'}. Collect some "
                    "first, or build the task with initial_trajectories."
                )
            pool = [trajectory for group in groups for trajectory in group]
            weights = [np.array([weigh(trajectory) for trajectory in group]) for group in groups]
            if uniformly:
                weights = [np.full(len(w), w.mean()) for w in weights]
            ends = np.concatenate(weights).cumsum()
        yield pool[ends.searchsorted(random() * ends[-1], "right")]


def stack_slices(
    slices: Sequence[tuple[TimeStepBatch, slice]], min_slice_length: int | None
) -> TimeStepBatch:
    """Stacks a span of each of some trajectories' arrays, as `[B, T, ...]`.

    If they differ in length or fall short of the minimum, zeros pad them to a power of two. A
    field that only some trajectories have is zero for the others.
    """
    sources, spans = zip(*slices, strict=True)
    lengths = {span.stop - span.start for span in spans}
    length = max(*lengths, min_slice_length or 0)
    if lengths != {length}:
        length = 1 << (length - 1).bit_length()

    def stack(fields: Sequence[Any]) -> np.ndarray:
        present = [field for field in fields if field is not None]
        dtype = np.result_type(*{field.dtype for field in present})
        stacked = np.zeros((len(fields), length, *present[0].shape[1:]), dtype)
        for row, (field, span) in enumerate(zip(fields, spans, strict=True)):
            if field is not None:
                stacked[row, : span.stop - span.start] = field[span]
        return stacked

    return combine(stack, sources)
