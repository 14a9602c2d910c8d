"""Remove noise from an image, or fill in parts of it, by sparse coding of the image itself."""

import argparse
import dataclasses

from trax_ring.cli import values
from trax_ring.storage.files import writing

_SETTINGS = ("patch_size", "n_atoms", "epochs", "refinements", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("image", type=values.path, metavar="IN.png", help="grey or colour")
    parser.add_argument("-o", "--output", type=values.path, required=True, metavar="OUT.png")
    parser.add_argument(
        "--mask", type=values.path, metavar="MASK.png",
        help="an image of the same size, white where pixels are to be filled in, black elsewhere",
    )  # fmt: skip
    parser.add_argument("--patch-size", type=int, metavar="PIXELS", help="default: 8")
    parser.add_argument("--atoms", type=int, dest="n_atoms", metavar="N", help="default: up to 256")
    parser.add_argument("--epochs", type=int, metavar="N", help="default: 30")
    parser.add_argument("--refinements", type=int, metavar="N", help="default: 8")
    parser.add_argument("--seed", type=int, help="default: 0")


def run(args: argparse.Namespace) -> None:
    """Denoises the image, and writes it with the depth, transparency and resolution it had."""
    import numpy as np

    from trax_ring import variational
    from trax_ring.cli import images

    settings = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    with writing([args.output], filter(None, [args.image, args.mask]), args.force) as [partial]:
        image = images.read(args.image)
        missing = images.read_mask(args.mask) if args.mask else None
        images.check_fits(image, args.output)
        result = variational.denoise(image.pixels, missing, **settings)

        restored, dtype = result.image, image.pixels.dtype
        if dtype.kind != "f":
            restored = np.clip(np.rint(restored), np.iinfo(dtype).min, np.iinfo(dtype).max)
        image = dataclasses.replace(image, pixels=restored.astype(dtype))
        partial.write_bytes(images.encoded(image, args.output))
    print(f"Removed noise of standard deviation {result.noise_std:.3g}. Wrote {args.output}.")
