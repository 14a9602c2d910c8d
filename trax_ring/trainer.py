"""`python -m trax_ring.trainer`: the same as `trax-ring train`, under Trax's name."""

import sys

from trax_ring import cli

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(cli.main())
