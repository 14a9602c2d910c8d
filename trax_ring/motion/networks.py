"""Trained RING networks from wherever a user has them."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from trax_ring.motion import published
from trax_ring.motion._trained import TrainedRing
from trax_ring.storage import weight_files
from trax_ring.storage.files import PathLike
from trax_ring.storage.run_folder import checkpoint_in
from trax_ring.support.config import configurable

__all__ = ["TrainedRing", "load_ring"]


@configurable
def load_ring(
    parents: Sequence[int],
    weights: PathLike = "100hz",
    wheel_set: str = "rate",
    remat: bool = False,
    mode: str = "eval",
) -> TrainedRing:
    """A trained RING for the graph `parents`, whichever graph it was trained on.

    Args:
      parents: Each body's parent, or -1 for a root.
      weights: "100hz" or "rate" for the published weights; an `imt-ring` wheel or one of its two
        pickles; or a training directory or checkpoint with a RING of any size.
      wheel_set: Which published set to take from a wheel.
      remat: As for `models.RING`.
      mode: As for `models.RING`.
    """
    if weights in published.WEIGHT_SETS:
        return published.published_ring(parents, str(weights), None, remat, mode)
    path = Path(weights).expanduser()
    path = checkpoint_in(path) or path
    if not path.is_file():
        raise ValueError(
            f"There are no weights at {path}. Give '100hz', 'rate', a training directory, "
            "a checkpoint or an imt-ring wheel."
        )
    if name := published.weight_set_in(path):
        return published.published_ring(parents, name, path, remat, mode)
    if path.suffix == ".whl" or zipfile.is_zipfile(path):
        return published.published_ring(parents, wheel_set, path, remat, mode)
    arrays = weight_files.model_arrays(weight_files.read(path), "weights")
    return TrainedRing(parents, arrays, remat, mode)
