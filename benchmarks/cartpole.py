"""How long cartpole.gin runs, when its mean return passes 400, and how well it then plays.

python benchmarks/cartpole.py [--seeds 0 1 2]
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path

import gin

from trax_ring import rl

CONFIG = Path(__file__).parents[1] / "configs" / "cartpole.gin"
TARGET = 400
N_TEST_EPISODES = 30


def measure(seed: int, overrides: list[str]) -> str:
    gin.clear_config()
    bindings = [f"PolicyGradient.random_seed = {seed}", *overrides]
    gin.parse_config_files_and_bindings([str(CONFIG)], bindings, skip_unknown=["run"])
    wall, cpu = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        agent = rl.train_rl(folder)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    # New episodes, since the epoch that ended the run may have been a lucky one.
    fresh = agent.task.collect_trajectories(agent.policy, N_TEST_EPISODES, only_eval=True)
    passed = next((n for n, value in enumerate(agent.avg_returns, 1) if value >= TARGET), None)
    return (
        f"seed {seed}: passed {TARGET} in epoch {passed}; stopped after {agent.current_epoch} "
        f"epochs, {agent.task.n_interactions()} steps, {wall:.1f} s "
        f"({cpu:.1f} s of CPU); then {fresh:.0f} over {N_TEST_EPISODES} new episodes"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--config", action="append", default=[], help="a gin binding")
    args = parser.parse_args()
    for seed in args.seeds:
        print(measure(seed, args.config), flush=True)
