"""Training and decoding of Transformers beside PyTorch and transformers, and attention's memory.

python benchmarks/text_speed.py PYTHON_WITH_TRANSFORMERS [training] [decoding] [memory]
"""

import resource
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from text_sizes import BATCH_SIZE, DECODING, N_NEW_TOKENS, N_STEPS, PROMPT, TRAINING, batch
from turns import compete, print_row, take_turns, typical

from trax_ring import data, models, optimizers, shapes, text
from trax_ring import layers as tl
from trax_ring.supervised import trainer_lib

TORCH = str(Path(__file__).with_name("text_torch.py"))
N_TURNS = 9
NO_DROPOUT = {"dropout": 0.0, "attention_dropout": 0.0, "embedding_dropout": 0.0}
PEERS = {"TransformerLM": "PyTorch", "GPT2": "transformers"}
N_READS, READ_SHAPE = 20, (16, 8192, 768)


def n_in_products(sizes: dict[str, int]) -> int:
    """How many weights each token is multiplied with."""
    width = sizes["d_model"]
    return width * (sizes["n_layers"] * (4 * width + 2 * sizes["d_ff"]) + sizes["vocab_size"])


def trainer_of(model: tl.Layer, examples: tuple[np.ndarray, ...]) -> trainer_lib.Trainer:
    loss, inputs = tl.WeightedCategoryCrossEntropy(), data.Inputs(lambda _: [examples])
    return trainer_lib.Trainer(model, loss, optimizers.Adam(1e-3), None, inputs)


def train(kind: str) -> None:
    dropout = NO_DROPOUT if kind == "GPT2" else {"dropout": 0.0}
    trainer = trainer_of(getattr(models, kind)(**TRAINING, **dropout), batch())
    compete(
        lambda: ([trainer.train_step() for _ in range(N_STEPS)], trainer.run.train_state.current())
    )


def decode() -> None:
    model = models.GPT2(**DECODING)
    model.init(shapes.ShapeDtype((1, 1), np.int32))
    compete(lambda: text.generate_tokens(model, [PROMPT], N_NEW_TOKENS, temperature=0))


def read() -> None:
    """The fastest way found to read memory on all cores: many products with a vector."""
    table, vectors = jax.numpy.ones(READ_SHAPE), jax.numpy.ones(READ_SHAPE[::2])
    multiply = jax.jit(lambda table, vectors: jax.numpy.einsum("pvd,pd->pv", table, vectors))
    compete(lambda: [multiply(table, vectors).block_until_ready() for _ in range(N_READS)])


def memory(length: str) -> None:
    """Prints by how many MiB a training step of one block raises the process's peak."""
    tokens = np.ones((1, int(length)), np.int32)
    model = models.GPT2(64, 256, n_layers=1, n_heads=4, max_len=int(length))
    model.init(shapes.signature(tokens))

    def loss(weights: tuple) -> jax.Array:
        return model.pure_fn(tokens, weights, model.state, model.rng)[0].std()

    step = jax.jit(jax.grad(loss)).lower(model.weights).compile()
    before = resident_now()
    jax.block_until_ready(step(model.weights))
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 - before
    planned = step.memory_analysis().temp_size_in_bytes / 2**20
    print(
        f"    {length} tokens: XLA sets aside {planned:.0f} MiB; the process grows {grown:.0f} MiB"
    )


def resident_now() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def main(python: str, *parts: str) -> None:
    ours = [sys.executable, __file__]
    parts = parts or ("training", "decoding", "memory")
    n_tokens = BATCH_SIZE * TRAINING["max_len"]
    attention = TRAINING["n_layers"] * TRAINING["max_len"] * TRAINING["d_model"]  # a causal half
    for kind, peer in PEERS.items() if "training" in parts else ():
        times = take_turns({"ours": [*ours, "train", kind], peer: [python, TORCH, kind]}, N_TURNS)
        flop = 6 * n_tokens * (n_in_products(TRAINING) + attention)
        print_row(f"A training step of {kind}", times, N_STEPS, flop)
    if "decoding" in parts:
        commands = {"ours": [*ours, "decode"], "transformers": [python, TORCH, "decode"]}
        times = take_turns(commands | {"read": [*ours, "read"]}, N_TURNS)
        bandwidth = N_READS * 4 * np.prod(READ_SHAPE) / times.pop("read")
        print_row("A greedy token", times, N_NEW_TOKENS, 0)
        rate = N_NEW_TOKENS * 4 * n_in_products(DECODING) / times["ours"]
        print(
            f"    {typical(rate) / 1e9:.1f} GB/s of weights, {typical(rate / bandwidth):.0%} of "
            f"the memory's {typical(bandwidth) / 1e9:.1f}"
        )
    if "memory" in parts:
        print("The gradient of one block of width 256, with 4 heads and dropout", flush=True)
        for length in (1024, 2048, 4096, 8192):
            subprocess.run([*ours, "memory", str(length)], check=True)


if __name__ == "__main__":
    job = {"train": train, "decode": decode, "read": read, "memory": memory}.get(sys.argv[1])
    job(*sys.argv[2:]) if job else main(*sys.argv[1:])
