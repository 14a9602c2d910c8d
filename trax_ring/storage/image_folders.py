"""The images below a folder, with an account of everything else that is there."""

import collections
import os
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from PIL import Image

from trax_ring.storage import images, run_folder
from trax_ring.storage.images import ImageHeader
from trax_ring.storage.ledger import Ledger
from trax_ring.support.progress import progress_bar

MAX_FILES = 5_000_000

# Pillow knows these by their headers, but has no decoder of its own for them.
_UNDECODED = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")
# These need a plugin. Without it they are refused, which is better than being passed over.
_OF_PLUGINS = (".avif", ".heic", ".heif", ".jxl")
# These are recognised under any name. TIFF is not, since a camera's raw file begins like one.
_SELF_EVIDENT = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "JPEG2000")


def listed(source: Path, ledger: Ledger) -> list[ImageHeader]:
    """The pages of one file, or all images below a folder in the order of their paths."""
    if source.is_file():
        return headers_in(source.parent, [source.name], ledger)
    return headers_in(source, files_below(source, ledger), ledger)


def headers_in(root: Path, files: Sequence[str], ledger: Ledger) -> list[ImageHeader]:
    """The pages of these files, by their headers. One that is no image after all is refused."""
    if not files:
        raise ValueError(
            f"{root} holds no images in a format that Pillow reads, such as PNG, JPEG or TIFF."
        )
    if not ledger.n_read:
        ledger.unit = "images"
    folder, bar = str(root), progress_bar("Checking images", files)
    with images.expecting_large_images():
        return [header for file in bar for header in images.pages(folder, file, ledger)]


def pass_over(reason: str, name: str, ledger: Ledger) -> None:
    """Counts a file or folder that is not opened."""
    ledger.unit = "images and other entries"
    ledger.n_read += 1
    ledger.set_aside(reason, name)


def is_hidden(name: str) -> bool:
    """Whether a file or folder so named is the system's or a program's."""
    return name.startswith((".", "__MACOSX"))


def files_below(root: Path, ledger: Ledger, but: Container[Path] = ()) -> list[str]:
    """The paths from `root` of the files that are meant as images. The ledger gets the rest.

    The resolved folders in `but` are accounted for elsewhere.
    """
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}.")
    suffixes, files, folders = _suffixes(), [], []
    for name, entry in _entries(root, ledger, but):
        if entry.is_dir():
            folders.append(name)
        elif not entry.is_file():
            pass_over("a broken link, or no regular file", name, ledger)
        elif name[name.rfind(".") :].lower() in suffixes or _looks_like_an_image(entry.path):
            files.append(name)
        else:
            pass_over("not an image", name, ledger)
        if len(files) > MAX_FILES:
            raise ValueError(f"{root} holds more images than the limit of {MAX_FILES:,}.")
    parents = set(map(Path, {file.rpartition("/")[0] for file in files}))
    filled = {Path(), *parents, *(above for parent in parents for above in parent.parents)}
    for name in folders:
        if Path(name) not in filled and Path(name).parent in filled:
            pass_over("a folder without images", f"{name}/", ledger)
    return sorted(files)


def _entries(root: Path, ledger: Ledger, but: Container[Path]) -> Iterator[tuple[str, os.DirEntry]]:
    """Each visible file and folder once. Links are followed last, so a folder keeps its name."""
    seen = {root.resolve(), *root.resolve().parents}
    waiting = collections.deque(_children(root, ""))
    while waiting:
        name, entry = waiting.popleft()
        if is_hidden(entry.name):
            pass_over("hidden", name, ledger)
        elif not entry.is_dir():
            yield name, entry
        elif (real := Path(entry).resolve()) in but:
            continue
        elif real in seen:
            pass_over("a link to a folder that is read already, or lies above", name, ledger)
        elif run_folder.checkpoint_in(real):
            pass_over("the folder of a run", name, ledger)
        else:
            seen.add(real)
            yield name, entry
            children = _children(Path(entry), f"{name}/")
            waiting.extend(child for child in children if child[1].is_symlink())
            waiting.extendleft(child for child in children[::-1] if not child[1].is_symlink())


def _children(folder: Path, start: str) -> list[tuple[str, os.DirEntry]]:
    with os.scandir(folder) as entries:
        in_order = sorted(entries, key=lambda entry: (entry.is_symlink(), entry.name))
    return [(start + entry.name, entry) for entry in in_order]


def _suffixes() -> set[str]:
    known = Image.registered_extensions().items()
    decoded = {suffix for suffix, kind in known if kind in Image.OPEN and kind not in _UNDECODED}
    return decoded.union(_OF_PLUGINS)


def _looks_like_an_image(path: str) -> bool:
    try:
        with images.expecting_large_images(), Image.open(path, formats=_SELF_EVIDENT):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
