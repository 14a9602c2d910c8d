"""The cosine between the ES estimate and the backprop gradient, for VSML's 2,384 meta-parameters.

    python benchmarks/meta_es_gradient.py [--pairs 20000]

For a smooth loss, P pairs and D weights, it should be near sqrt(P / (P + D)).
"""

import argparse
from typing import Any

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from trax_ring import data, meta
from trax_ring.supervised import rules, trainer_lib


def step_taken(rule: rules.UpdateRule, episode: Any) -> np.ndarray:
    """The gradient, as the change that plain descent at rate 1 makes."""
    learner = meta.VSMLRNN(init_rand_proportion=0)  # so that the loss does not depend on a key
    inputs = data.KeyedInputs(lambda key: episode, batch_size=1)
    trainer = trainer_lib.Trainer(
        learner, meta.MetaLoss(), optax.sgd(1.0), None, inputs,
        random_seed=0, n_devices=1, update_rule=rule, loggers=[],
    )  # fmt: skip
    before, _ = ravel_pytree(trainer.model_weights)
    trainer.train_step()
    return np.asarray(before - ravel_pytree(trainer.model_weights)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=20000)
    pairs = parser.parse_args().pairs
    tasks = meta.with_projection(meta.classification_tasks(meta.digits_dataset(), 10, 4), 4)
    episode = jax.jit(tasks)(jax.random.PRNGKey(0))
    true = step_taken(rules.Backprop(), episode)
    found = step_taken(rules.EvolutionStrategies(0.01, pairs, chunk_size=64), episode)
    cosine = true @ found / np.linalg.norm(true) / np.linalg.norm(found)
    expected = np.sqrt(pairs / (pairs + true.size))
    print(f"{pairs} pairs, {true.size} weights: cosine {cosine:.3f} (expected {expected:.3f})")


if __name__ == "__main__":
    main()
