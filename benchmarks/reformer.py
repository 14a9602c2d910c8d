"""Reformer's memory, by depth and on a long sequence, and its speed beside real Trax's.

    python benchmarks/reformer.py depth   # activations from 2 to 16 blocks, reversible and plain
    python benchmarks/reformer.py long    # a training step on 16,384 tokens at the default sizes
    python benchmarks/reformer.py speed   # needs the `trax` extra

Each row runs in a process of its own, whose peak of resident memory is read on Linux.
"""

import argparse
import functools
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import turns

ATTENTIONS = ("LSHSelfAttention", "SelfAttention")
VOCABULARY = 256


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def tokens_of(length: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, VOCABULARY, (1, length), np.int32)


def gradient_of(model: Any) -> Any:
    import jax

    def loss(weights: Any, state: Any, x: Any, key: Any) -> jax.Array:
        return sum((y**2).mean() for y in jax.tree.leaves(model.pure_fn(x, weights, state, key)[0]))

    return jax.jit(jax.grad(loss))


def depth(combinator: str, n_blocks: str) -> list[float]:
    """The megabytes that XLA reserves for a gradient, and by which running it grows the process."""
    import jax

    from trax_ring import layers as tl
    from trax_ring import shapes

    def block() -> list[tl.Layer]:
        attention = tl.LSHSelfAttention(2, 64, 64, causal=True, chunk_len=64)
        feed_forward = tl.LayerNorm(), tl.Dense(512), tl.Relu(), tl.Dropout(0.1), tl.Dense(128)
        return [
            tl.ReversibleHalfResidual(tl.LayerNorm(), attention_layer=attention),
            tl.ReversibleSwap(),
            tl.ReversibleHalfResidual(*feed_forward),
            tl.ReversibleSwap(),
        ]

    model = tl.Serial(tl.Dup(), getattr(tl, combinator)([block() for _ in range(int(n_blocks))]))
    x = np.random.default_rng(0).normal(size=(1, 16384, 128)).astype(np.float32)
    arguments = *model.init(shapes.signature(x)), x, model.rng
    compiled = gradient_of(model).lower(*arguments).compile()
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh, without the compiler's
    before = resident_megabytes()
    jax.block_until_ready(compiled(*arguments))
    return [compiled.memory_analysis().temp_size_in_bytes / 1e6, peak_megabytes() - before]


def long(attention: str) -> list[float]:
    """The peak megabytes and the seconds of a whole process that trains for one step."""
    from trax_ring import data, models, optimizers
    from trax_ring import layers as tl
    from trax_ring.supervised import trainer_lib

    start, tokens = time.perf_counter(), tokens_of(16384)
    model = models.ReformerLM(VOCABULARY, max_len=16384, attention_type=getattr(tl, attention))
    inputs = data.Inputs(lambda _: iter(lambda: (tokens, tokens), None))
    trainer_lib.train(
        None, model, inputs=inputs, optimizer=optimizers.Adam, steps=1, eval_steps=0, loggers=[]
    )
    return [peak_megabytes(), time.perf_counter() - start]


def speed(library: str, attention: str) -> None:
    from trax_ring import interop

    root = interop.import_trax() if library == "trax" else __import__("trax_ring")
    model = root.models.ReformerLM(
        VOCABULARY, 256, 1024, n_layers=2, n_heads=4, attention_type=getattr(root.layers, attention)
    )
    tokens = tokens_of(2048)
    arrays = model.init(root.shapes.signature(tokens))
    turns.compete(functools.partial(gradient_of(model), *arrays, tokens, model.rng))


def command(*row: object) -> list[str]:
    return [sys.executable, __file__, "row", *map(str, row)]


def measured(*row: object) -> list[float]:
    output = subprocess.run(command(*row), stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["depth", "long", "speed", "row"])
    parser.add_argument("row", nargs="*", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.table == "row":
        measure = {"depth": depth, "long": long, "speed": speed}[args.row[0]]
        print(json.dumps(measure(*args.row[1:])))
    elif args.table == "depth":
        print("blocks  reversible: XLA MB  resident MB  plain: XLA MB  resident MB")
        for n in (2, 4, 8, 16):
            row = measured("depth", "ReversibleSerial", n) + measured("depth", "Serial", n)
            print("{:6}{:20.0f}{:13.0f}{:15.0f}{:13.0f}".format(n, *row), flush=True)
    elif args.table == "long":
        for attention in ATTENTIONS:
            megabytes, seconds = measured("long", attention)
            print(f"{attention}: {megabytes:.0f} MB, {seconds:.0f} s with compiling", flush=True)
    else:
        for attention in ATTENTIONS:
            commands = {name: command("speed", name, attention) for name in ("trax_ring", "trax")}
            for name, seconds in turns.take_turns(commands, 5).items():
                print(f"{attention}, {name}: {turns.typical(seconds):.2f} s", flush=True)


if __name__ == "__main__":
    main()
