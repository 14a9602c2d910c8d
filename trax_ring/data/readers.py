"""`Inputs` from a user's own arrays, tables and images.

Each reader is imported when it is called, since pandas and Pillow are slow to load.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from trax_ring.data.prepared import PreparedInputs
from trax_ring.data.vocabularies import Tokenizer
from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_counts, check_unset
from trax_ring.support.config import Given, built, configurable

if TYPE_CHECKING:
    from trax_ring.storage.tables import TableLike

__all__ = ["from_arrays", "from_images", "from_table"]


@configurable
def from_arrays(
    x: ArrayLike,
    y: ArrayLike,
    batch_size: int = 32,
    *,
    held_out: float | tuple[ArrayLike, ArrayLike] = 0.2,
    validation: float = 0.0,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    scale: bool = False,
    seed: int = 0,
) -> PreparedInputs:
    """Examples `x[i]` with targets `y[i]`: numbers if `y` holds floats, and otherwise classes.

    Args:
      held_out: The share that is kept from training, the same of each class; or a pair `(x, y)`.
      validation: A share of the rest to evaluate on, so that choices made during training, such
        as when to stop, leave the held-out part unseen.
      groups: A value for each row, such as a patient. A group is never split.
      times: A value for each row. The latest rows are set aside.
      scale: Standardise `x` along its last axis, and numbers in `y`, as the training part asks.
      seed: Sets the split.
    """
    from trax_ring.data import arrays

    prepared = arrays.prepare(x, y, held_out, validation, groups, times, scale, seed)
    return PreparedInputs(prepared, batch_size)


@configurable
def from_table(
    path: "TableLike",
    target: str,
    batch_size: int = 32,
    *,
    held_out: "float | TableLike" = 0.2,
    validation: float = 0.0,
    group: str | None = None,
    time: str | None = None,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    tokenizer: Given[Tokenizer] | None = None,
    text: str | None = None,
    length: int | None = None,
    seed: int = 0,
) -> PreparedInputs:
    """The rows of a CSV, Excel or Parquet file or of a DataFrame, each as one vector of floats.

    Args:
      target: The column to predict.
      held_out, validation, seed: As in `from_arrays`. `held_out` may be another table.
      group: A column whose groups are never split. It is not a feature.
      time: A column of dates or numbers. The latest rows are set aside.
      columns: By name, what overrules how a column was understood: 'number', 'category', 'label',
        'date', 'duration' or 'ignore', or a format such as '%d/%m/%y' or 'm:ss'.
      decimal: The decimal mark, '.' or ',', if the cells do not show it.
      day_first: Whether 01/02/2024 is in February, if the cells do not show it.
      encoding: That of a text file, such as 'cp1250', if it is not found rightly.
      tokenizer: That of a pretrained BERT. A row then becomes the tokens of one column instead.
      text: That column; by default the only one with several words in a cell.
      length: To how many tokens a text is cut. By default 99% fit, up to 256 tokens.
    """
    from trax_ring.data import tables, text_columns
    from trax_ring.storage.locales import Locale

    reading = None
    if tokenizer is None:
        check_unset(from_table, "without a pretrained model's tokenizer", text=text, length=length)
    else:
        check_counts(3, length=length)
        reading = text_columns.TextOptions(built(tokenizer, Tokenizer, "tokenizer"), text, length)

    prepared = tables.prepare(
        path,
        target,
        held_out=held_out,
        validation=validation,
        group=group,
        time=time,
        kinds=columns or {},
        locale=Locale(decimal, day_first, encoding=encoding),
        seed=seed,
        text=reading,
    )
    return PreparedInputs(prepared, batch_size)


@configurable
def from_images(
    folder: PathLike,
    batch_size: int = 64,
    *,
    held_out: float | PathLike | None = None,
    validation: float = 0.0,
    group: str | None = None,
    size: int | Sequence[int] | None = None,
    shift: float = 0.08,
    flip: bool = False,
    seed: int = 0,
) -> PreparedInputs:
    """Images in a folder for each class, as standardised arrays `[height, width, channels]`.

    Args:
      held_out: A share, or another such folder. By default a fifth; but if `folder` holds `train`
        and `test` or `val`, those are the parts.
      validation, seed: As in `from_arrays`.
      group: A regular expression for the part of an image's path that names its group.
      size: The side, or the height and width, that each image is stretched to. By default the
        commonest size, shrunk to at most 64 pixels.
      shift: Training images are moved at random by up to this share of their size.
      flip: Whether they are also mirrored at random, which suits photographs but not writing.
    """
    from trax_ring.data import images, pixels

    if size is not None:
        size = (size, size) if isinstance(size, int) else size
        check_counts(**dict(zip(("height", "width"), size, strict=True)))
    if not 0 <= shift < 1:
        raise ValueError(f"shift is a share from 0 to below 1; got {shift}.")
    prepared = images.prepare(
        folder, held_out=held_out, validation=validation, group=group, size=size, seed=seed
    )
    jitter = pixels.Jitter(shift, flip) if shift or flip else None
    return PreparedInputs(prepared, batch_size, jitter)
