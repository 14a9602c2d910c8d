"""Task streams from users' tables and arrays, and random ones that resemble them."""

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from trax_ring import data
from trax_ring.data.prepared import PreparedInputs
from trax_ring.data.targets import Classes
from trax_ring.meta.tasks import Episode, Tasks
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable

if TYPE_CHECKING:
    from trax_ring.storage.tables import TableLike

_N_HIDDEN = 8


@configurable
def table_tasks(table: "TableLike", target: str, length: int, **options: Any) -> Tasks:
    """Episodes of `length` random rows of a file or DataFrame, with classes or numbers as target.

    The columns are read and scaled as by `data.from_table`, which takes the `options`.
    """
    return _tasks_of(data.from_table(table, target, held_out=0.0, **options), length)


@configurable
def array_tasks(inputs: ArrayLike, targets: ArrayLike, length: int) -> Tasks:
    """`table_tasks` for `inputs` `[N, ...]` and `targets` `[N]`, which are numbers if floats."""
    return _tasks_of(data.from_arrays(inputs, targets, held_out=0.0, scale=True), length)


@configurable
def regression_tasks(length: int, n_inputs: int = 10) -> Tasks:
    """Random regressions, with standardised inputs and targets.

    The inputs are correlated, and some are skewed or binary. The target is a linear function plus
    a small network, of inputs that matter unequally. Noise makes up to 70% of its variance.
    """
    check_counts(2, length=length)
    check_counts(n_inputs=n_inputs)
    shapes = (
        (length, n_inputs), (n_inputs, n_inputs), (3, n_inputs), (n_inputs, 1 + _N_HIDDEN),
        (_N_HIDDEN,), (length,), (3,),
    )  # fmt: skip
    ends = np.cumsum([math.prod(shape) for shape in shapes])

    def episode(key: jax.Array) -> Episode:
        drawn = jnp.split(jax.random.normal(key, (ends[-1],)), ends[:-1])  # one draw compiles fast
        causes, mixing, (sizes, kinds, relevance), kernel, offsets, noise, knobs = (
            part.reshape(shape) for part, shape in zip(drawn, shapes, strict=True)
        )
        coupling, bend, noisiness = jax.scipy.stats.norm.cdf(knobs)
        shared = _standardised(causes @ (mixing * jnp.exp(sizes)[:, None]))
        x = _standardised(coupling * shared + (1 - coupling) * causes)
        x = _standardised(jnp.select([kinds > 1, kinds < -0.7], [x > 0, jnp.exp(x / 2)], x))
        hidden = _standardised(x @ (kernel * jnp.exp(relevance)[:, None]))
        curved = _standardised(jnp.tanh(hidden[:, 1:] + offsets).sum(axis=1))
        signal = _standardised((1 - bend) * hidden[:, 0] + bend * curved)
        y = jnp.sqrt(1 - 0.7 * noisiness) * signal + jnp.sqrt(0.7 * noisiness) * noise
        return x[:, None], y[:, None, None]

    return episode


def _standardised(values: jax.Array) -> jax.Array:
    return (values - values.mean(axis=0)) * jax.lax.rsqrt(values.var(axis=0) + 1e-8)


def _tasks_of(inputs: PreparedInputs, length: int) -> Tasks:
    check_counts(length=length)
    rows, coding = inputs.prepared.training, inputs.prepared.coding
    assert rows.targets is not None
    x = coding.features.encode(rows.read(np.arange(len(rows))))
    y = coding.target.encode(rows.targets)
    if length > len(x):
        raise ValueError(f"An episode of length {length} would repeat some of the {len(x)} rows.")
    if y.size != len(x):
        raise ValueError(f"There must be one target for each row; got the shape {y.shape}.")
    if isinstance(coding.target, Classes):
        y = np.eye(coding.target.n_outputs, dtype=np.float32)[y]

    def episode(key: jax.Array) -> Episode:
        row_key, class_key = jax.random.split(key)
        picked = jax.random.choice(row_key, len(x), (length, 1), replace=False)
        # Classes get new numbers, so that a learner cannot learn them by heart.
        return jnp.asarray(x)[picked], jax.random.permutation(class_key, jnp.asarray(y)[picked], 2)

    return episode
