"""Runs the speed benchmarks of RING, the trainer, imports and variational EM.

    python benchmarks/speed.py

Trax and imt-ring are installed from your package index into environments of their own, once,
unless you name Pythons that have them. imt-ring needs Python 3.11 or 3.12. Run this on an
otherwise idle machine.
"""

import argparse
import subprocess
import sys
import venv
from pathlib import Path

from trax_ring.storage.files import cache_folder

PEERS = {
    "trax": "trax==1.4.1 optax",
    # The last versions with which imt-ring runs.
    "imt": "imt-ring==1.7.1 jax==0.4.35 jaxlib==0.4.35 dm-haiku==0.0.13 flax==0.10.2 optax==0.2.4 "
    "chex==0.1.87 jaxopt==0.8.3 orbax-checkpoint==0.9.1",
}


def python_with(peer: str) -> str:
    folder = cache_folder() / "peers" / peer
    python, finished = str(folder / "bin" / "python"), folder / "installed"
    if not finished.exists():
        print(f"Installing {PEERS[peer].split()[0]} into {folder}", flush=True)
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[peer].split()], check=True)
        finished.touch()
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", help="a grey photograph for the variational rows")
    parser.add_argument("--trax-python")
    parser.add_argument("--imt-python")
    args = parser.parse_args()
    parts = {
        "ring_speed.py": ["--imt-python", args.imt_python or python_with("imt")],
        "trainer_speed.py": ["--trax-python", args.trax_python or python_with("trax")],
        "variational_speed.py": [args.image] if args.image else [],
    }
    for script, arguments in parts.items():
        print(f"\n{script}", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)


if __name__ == "__main__":
    main()
