"""Meta-trains vsml_digits.gin, then compares it with tuned SGD on images that it has never seen.

    python benchmarks/meta_transfer.py FASHION_MNIST [--mnist MNIST] [--seeds 0 1 2]

Both data sets are paths for `meta.read_dataset`. Every learner sees the same episodes of 40 steps.
Figures are the accuracy over the last ten. SGD is tuned on the very episodes that score it.
"""

import argparse
import functools
import itertools
import time
from typing import Any

import gin
import jax
import numpy as np
import pandas as pd

from trax_ring import meta
from trax_ring.supervised import configuration

N_EPISODES = 1024
RATES = (0.003, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 1.0)
KEY = np.array([0, 2021], np.uint32)


def streams(fashion_path: str, mnist_path: str | None) -> dict[str, Any]:
    def four_way(dataset: meta.Dataset) -> Any:
        return meta.classification_tasks(dataset, length=40, n_classes=4)

    def read(path: str) -> Any:
        return four_way(meta.read_dataset(path, size=7, normalization="pixel"))

    digits = four_way(meta.digits_dataset("test", normalization="pixel"))
    fashion = read(fashion_path)
    found = {
        "held-out digits": meta.with_projection(digits, 16),
        "Fashion-MNIST": meta.with_projection(fashion, 16),
        "Fashion-MNIST, 49 pixels": fashion,
        "Fashion-MNIST, random labels": meta.with_random_labels(meta.with_projection(fashion, 16)),
    }
    return found | ({"MNIST": meta.with_projection(read(mnist_path), 16)} if mnist_path else {})


def accuracy(learner: meta.OnlineLearner, weights: Any, episodes: Any) -> jax.Array:
    (logits, labels), _ = learner.pure_fn(episodes, weights, (), KEY)
    return (logits.argmax(-1) == labels.argmax(-1))[:, -10:].mean()


@functools.partial(jax.jit, static_argnums=(0, 1))
def sgd_accuracy(num_layers: int, optimizer: Any, rate: float, episodes: Any) -> jax.Array:
    sizes = {"num_layers": num_layers, "hidden_size": 32} if num_layers > 1 else {}
    learner = meta.SGD(**sizes, optimizer=optimizer, learning_rate=rate, zero_init=True)
    return accuracy(learner, {}, episodes)


def tuned_sgd(episodes: Any) -> tuple[float, str]:
    return max(
        (float(sgd_accuracy(layers, name, rate, episodes)), f"{name} {rate}, {layers} layer(s)")
        for layers, name, rate in itertools.product((1, 2), ("sgd", "adam"), RATES)
    )


def meta_trained(seed: int) -> meta.OnlineLearner:
    configuration.parse("vsml_digits.gin")
    start = time.process_time()
    with meta.Experiment(gin.REQUIRED, random_seed=seed, loggers=[]) as experiment:
        experiment.train()
        first_step = experiment.evaluate().query("inner_step == 0")["accuracy"].mean()
    gin.clear_config()
    seconds = time.process_time() - start
    print(f"seed {seed}: {seconds:.0f} s of CPU; first step {first_step:.3f}", flush=True)
    return experiment.learner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fashion_mnist")
    parser.add_argument("--mnist")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()

    keys = jax.random.split(KEY, N_EPISODES)
    sets = {
        name: jax.jit(jax.vmap(tasks))(keys)
        for name, tasks in streams(args.fashion_mnist, args.mnist).items()
    }
    learners = {seed: meta_trained(seed) for seed in args.seeds}
    score = jax.jit(functools.partial(accuracy, learners[args.seeds[0]]))
    columns = {
        f"VSML, seed {seed}": [float(score(learner.weights, batch)) for batch in sets.values()]
        for seed, learner in learners.items()
    }
    table = pd.DataFrame(columns, index=list(sets))
    table["tuned SGD"], table["its setting"] = zip(*map(tuned_sgd, sets.values()), strict=True)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
