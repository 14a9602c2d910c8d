"""Where RING's time goes: the share of XLA's operations that are matrix products.

python benchmarks/ring_profile.py
"""

import re
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

from trax_ring.motion.published import published_ring

CASES = [("forward", 1, 100), ("gradient", 8, 64), ("gradient", 32, 32)]  # with batch and length
FLOP_PER_BODY_SAMPLE = {"forward": 4.67e6, "gradient": 3 * 4.67e6}


def profile(kind: str, batch_size: int, length: int) -> None:
    layer, x = published_ring([-1, 0, 1, 2]), jnp.ones((batch_size, length, 4, 9))

    def total(weights: object, x: jax.Array) -> jax.Array:
        return layer.pure_fn(x, weights, layer.state, None)[0].sum()

    run = jax.jit(total if kind == "forward" else jax.grad(total))
    jax.block_until_ready(run(layer.weights, x))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(run(layer.weights, x))
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    operations = [
        (event.name, event.duration_ns)
        for plane in trace.planes
        for line in plane.lines
        for event in line.events
        if "hlo_op" in dict(event.stats) and not re.match("while|call|end", event.name)
    ]
    in_products = sum(time for name, time in operations if re.match("dot|ynn", name))
    share = in_products / sum(time for _, time in operations)
    rate = FLOP_PER_BODY_SAMPLE[kind] * x[..., 0].size / in_products
    print(f"{kind}, 4 bodies, batch {batch_size}: products take {share:.0%}, at {rate:.0f} GFLOP/s")


if __name__ == "__main__":
    for case in CASES:
        profile(*case)
