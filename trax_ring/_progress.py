"""The one kind of progress bar."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

_PATIENCE_SECONDS = 1


def progress_bar(
    label: str, items: Iterable[Any] | None = None, *, shown: bool = True, **options: Any
) -> tqdm:
    """A bar that appears once the work proves long, only on a terminal, and is gone after it."""
    disable = None if shown else True
    return tqdm(items, label, delay=_PATIENCE_SECONDS, leave=False, disable=disable, **options)
