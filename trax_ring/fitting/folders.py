"""The folder of a fit, which holds the run of one version of the data under one set of choices."""

import contextlib
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trax_ring.fitting import choices
from trax_ring.storage import run_folder, weight_files
from trax_ring.storage.files import atomic_path, check_outputs
from trax_ring.supervised.trainer_lib import USUAL_FILES

GIN_FILE, HELD_OUT_FILE, PAGE_FILE = "fit.gin", "held_out.csv", "report.html"
_OWN_FILES = GIN_FILE, HELD_OUT_FILE, PAGE_FILE
_EVENTS = "*/events.out.tfevents.*"
_COMMIT = re.compile("@[0-9a-f]{40}")
_REPLACED = ".replaced_fit_"


def check(folder: Path, sources: Sequence[Path], force: bool) -> None:
    """Refuses to write over the data, or without `force` over files that are no run's."""
    is_resumed = run_folder.checkpoint_in(folder) is not None
    run_folder.check_files(folder, USUAL_FILES, force, sources)
    check_outputs([folder / name for name in _OWN_FILES], sources, force or is_resumed)


@contextlib.contextmanager
def holding(
    folder: Path, gin_text: str, facts: Mapping[str, str], force: bool
) -> Iterator[dict[str, str]]:
    """Keeps the folder for this fit while it trains. Yields the facts that define its run.

    With `force`, another fit there is moved aside, and is deleted once this one has finished.
    """
    settings = choices.settings_in(gin_text)
    facts = {**facts, weight_files.FIT: f"the checksum {zlib.crc32(settings.encode())}"}
    if difference := _difference(folder, settings, facts):
        if not force:
            raise FileExistsError(
                f"{folder} holds a fit {difference}. Choose another folder, or replace that fit "
                "with force=True (--force)."
            )
        with run_folder.Folder(folder).claimed():
            _move_aside(folder)
    try:
        yield facts
    finally:
        if weight_files.FIT in _facts_in(folder):
            with atomic_path(folder / GIN_FILE) as partial:
                partial.write_text(gin_text, encoding="utf-8")
    for replaced in _replaced_in(folder):
        shutil.rmtree(replaced)


def _facts_in(folder: Path) -> dict[str, str]:
    path = run_folder.checkpoint_in(folder)
    definition = weight_files.read(path, lazily=True).get("definition", {}) if path else {}
    return {subject: parts[0][0] for subject, parts in definition.items() if parts}


def _difference(folder: Path, settings: str, facts: Mapping[str, str]) -> str | None:
    """How the fit in a folder differs, in words. None if it does not, or if there is no fit."""
    stored, file = _facts_in(folder), folder / GIN_FILE
    if not (weight_files.FIT in stored or (stored and file.exists())):
        return None
    changed = {subject for subject, fact in facts.items() if stored.get(subject, fact) != fact}
    if changed - {weight_files.FIT, "batch size"}:
        return "of other data, or of data that was read or split otherwise"
    # The run itself records its base's commit, so the file need not.
    written = file.read_text(encoding="utf-8") if file.exists() else settings
    if changed or _COMMIT.sub("", settings) not in _COMMIT.sub("", written):
        return "with other settings"
    return None


def _replaced_in(folder: Path) -> list[Path]:
    found = folder.glob(f"{_REPLACED}*")
    return [path for path in found if path.name.removeprefix(_REPLACED).isdecimal()]


def _move_aside(folder: Path) -> None:
    aside = folder / f"{_REPLACED}{len(_replaced_in(folder))}"
    # The checkpoint goes last, so that a folder that is half cleared is still known as a fit's.
    names = [*_OWN_FILES, *USUAL_FILES, run_folder.CONFIG_FILE, run_folder.LAST + run_folder.SUFFIX]
    for file in filter(Path.exists, [*folder.glob(_EVENTS), *(folder / name for name in names)]):
        (place := aside / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        file.rename(place)
