"""The files of a pretrained model, in a folder or on the hub. No pickle or code is ever read."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from trax_ring.data.vocabularies import read_json
from trax_ring.storage import run_folder, weight_files
from trax_ring.storage.files import PathLike

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
TOKENIZER_CONFIG, ADAPTER = "tokenizer_config.json", "adapter_config.json"
TOKENIZER_FILES = (
    "tokenizer.json",
    TOKENIZER_CONFIG,
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
)
CHAT_FILES = ("chat_template.jinja", "additional_chat_templates/*.jinja")
IMAGE_FILES = ("preprocessor_config.json", "processor_config.json")
COMPANIONS = (*TOKENIZER_FILES, *CHAT_FILES, *IMAGE_FILES, "generation_config.json")
"""Patterns of the small files that say how to prepare a model's input and read its output."""


@dataclasses.dataclass(frozen=True)
class Source:
    """A model's folder. For one from the hub, that is in the cache, and fills as files are read.

    Attributes:
      run: If the model was found as the base of a run, what that run recorded of it.
    """

    name: str
    revision: str | None
    folder: Path
    run: Mapping[str, Any] | None = None

    @classmethod
    def find(cls, name: PathLike, revision: str | None = None) -> "Source":
        """The folder of that name if there is one, else the hub's model; for a run, its base."""
        if run := run_at(name):
            return cls.of_run(run["base"])
        folder = Path(name).expanduser()
        if folder.is_dir() and revision is None:
            return cls(str(folder.resolve()), None, folder.resolve())
        if not isinstance(name, str) or name.startswith((".", "/", "~")) or folder.is_file():
            raise FileNotFoundError(f"{name} is no folder. Name the one that holds {CONFIG}.")
        name, _, in_name = name.partition("@")
        files = [CONFIG, INDEX, ADAPTER, *COMPANIONS]
        folder = _downloaded(name, revision or in_name or None, files, tqdm_class=_Hidden)
        return cls(name, folder.name, folder)

    @classmethod
    def of_run(cls, record: Mapping[str, Any]) -> "Source":
        """The base that a checkpoint refers to, at the commit that it was trained on."""
        if record["revision"] is None and not Path(record["name"]).is_dir():
            raise FileNotFoundError(
                f"The model started from the one in {record['name']}, which is gone. Put that "
                "folder back, or a link to where it is now."
            )
        return dataclasses.replace(cls.find(record["name"], record["revision"]), run=record)

    @property
    def predates_facts(self) -> bool:
        """Whether this is the base of an early run, whose tokenizer followed fewer settings."""
        return self.run is not None and not self.run.get("facts")

    def has(self, file: str) -> bool:
        """Whether the model has this file."""
        return (self.folder / file).is_file()

    def files(self, patterns: Iterable[str]) -> list[str]:
        """The model's files that match."""
        found = (path for pattern in patterns for path in sorted(self.folder.glob(pattern)))
        return [path.relative_to(self.folder).as_posix() for path in found if path.is_file()]

    def json(self, file: str) -> dict[str, Any]:
        """The contents of a JSON file; nothing if the model has no such file."""
        return read_json(self.folder / file) if self.has(file) else {}

    def config(self) -> dict[str, Any]:
        """The description of the model."""
        if self.has(ADAPTER) and not self.run:  # A run knows the weights that it started from.
            raise ValueError(
                f"{self.name} has a PEFT adapter, which transformers would apply and trax_ring "
                "does not. Save the model that PEFT's merge_and_unload gives to a new folder, and "
                f"load that. For the model without its adapter, move {ADAPTER} away."
            )
        if not self.has(CONFIG):
            raise FileNotFoundError(f"{self.name} has no {CONFIG}, so it is no pretrained model.")
        return self.json(CONFIG)

    def tensors(self) -> "Tensors":
        """The weights, which are downloaded now if need be."""
        shards = {} if self.has(WEIGHTS) else self.json(INDEX).get("weight_map", {})
        files = sorted({Path(file).name for file in shards.values()}) or [WEIGHTS]
        if self.revision and not all(map(self.has, files)):
            _downloaded(self.name, self.revision, files)
        if missing := [file for file in files if not self.has(file)]:
            raise FileNotFoundError(
                f"{self.name} has no {missing[0]}. Weights in a pickle, such as pytorch_model.bin, "
                "are not read since they can run code: save them again as safetensors."
            )
        return Tensors([self.folder / file for file in files])


class Tensors:
    """The arrays of safetensors files by name. Each is read only when it is asked for."""

    def __init__(self, files: Sequence[Path]) -> None:
        import safetensors

        self._open = functools.partial(safetensors.safe_open, framework="numpy")
        self.files: dict[str, Path] = {}
        for file in files:
            try:
                with self._open(file) as opened:
                    self.files |= dict.fromkeys(opened.keys(), file)
            except safetensors.SafetensorError as error:
                raise ValueError(f"{file} is cut off or damaged ({error}).") from error

    def __getitem__(self, name: str) -> np.ndarray:
        # A file that stayed open would keep all that was read of it in memory.
        with self._open(self.files[name]) as opened:
            return opened.get_tensor(name)


def pinned(name: PathLike, run: PathLike | None = None) -> str:
    """A name that will always mean this model: its absolute folder, or `name@commit` on the hub.

    If the folder `run` holds a run that started from this model, the commit is that run's.
    """
    if (local := Path(name).expanduser()).exists():
        return str(local.resolve())
    path = checkpoint_at(run) if run else None
    base = weight_files.read(path, lazily=True).get("base", {}) if path else {}
    source = Source.find(name, base["revision"] if base.get("name") == name else None)
    return f"{source.name}@{source.revision}"


def checkpoint_at(name: PathLike) -> Path | None:
    """The checkpoint that `name` is, or that it holds in place of a model's files."""
    path = Path(name).expanduser()
    if path.is_dir():
        return None if (path / CONFIG).exists() else run_folder.checkpoint_in(path)
    return path if path.name.endswith(".pkl.gz") and path.exists() else None


def run_at(name: PathLike) -> dict[str, Any] | None:
    """The contents of that checkpoint, which must be of a pretrained model."""
    if (path := checkpoint_at(name)) is None:
        return None
    contents = weight_files.read(path, lazily=True)
    weight_files.check_finished(contents, path)
    if "base" not in contents:
        raise ValueError(
            f"{path} is not of a model from pretrained.load. Build that model in Python, and call "
            "its init_from_file."
        )
    return contents


class _Hidden(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


def _downloaded(name: str, revision: str | None, files: list[str], **options: Any) -> Path:
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=files, **options
            )
        )
    except Exception as error:  # The errors of its HTTP client change with the library's version.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise FileNotFoundError(
            f"{name} is no folder here, and the Hugging Face hub did not give it ({reason}). Check "
            "the name and the connection, and try again if a download broke off. A gated model "
            "needs `hf auth login`."
        ) from error
