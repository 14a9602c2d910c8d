"""Places that a run's metrics and messages go to."""

import json
import math
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gin
from tqdm import tqdm

from trax_ring.storage.files import atomic_path
from trax_ring.support.config import Given, built, configurable
from trax_ring.support.extras import import_extra

__all__ = ["JsonLines", "Logger", "TensorBoard", "Terminal", "Wandb"]


class Logger:
    """Override what you need. Only the chief process logs."""

    output_files: Sequence[str] = ()
    """The files that it writes in the run's folder. A new run refuses to overwrite them."""

    def open(self, output_dir: Path | None, step: int) -> None:
        """Called first. What was logged after `step` is from a killed run, and will come again."""

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        """Takes the 'train' or 'eval' metrics of one report."""

    def message(self, text: str) -> None:
        """Takes news, such as that the run resumed or why it stopped."""

    def close(self) -> None:
        """Called last."""


@configurable
class Terminal(Logger):
    """Prints to standard output, above the progress bar."""

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        names = [name.removeprefix("metrics/") for name in metrics]
        width = max(map(len, names), default=0)
        lines = [
            f"Step {step:6d}: {mode:5} {name:>{width}} | {value: .8f}"
            for name, value in zip(names, metrics.values(), strict=True)
        ]
        self.message("\n".join(lines))

    def message(self, text: str) -> None:
        tqdm.write(text)
        sys.stdout.flush()


@configurable
class TensorBoard(Logger):
    """Writes TensorBoard events into the folders `train` and `eval`."""

    def open(self, output_dir: Path | None, step: int) -> None:
        self._folder, self._first_step = _required(output_dir, self), step + 1
        self._writers: dict[str, Any] = {}

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.proto.summary_pb2 import Summary

        if mode not in self._writers:
            (self._folder / mode).mkdir(parents=True, exist_ok=True)
            # The suffix keeps apart runs that start within one second.
            writer = EventsWriter(str(self._folder / mode / "events"), f".{time.time_ns()}")
            # From a start event on, TensorBoard drops what earlier files have for those steps.
            start = SessionLog(status=SessionLog.START)
            writer.write_event(
                Event(wall_time=time.time(), step=self._first_step, session_log=start)
            )
            self._writers[mode] = writer
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        event = Event(wall_time=time.time(), step=step, summary=Summary(value=values))
        self._writers[mode].write_event(event)
        self._writers[mode].flush()

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()


@configurable
class JsonLines(Logger):
    """Appends one JSON object per report and mode to a file in the output folder.

    An object has `step`, `mode` and the metrics by name; a value that is not finite is null.
    """

    def __init__(self, file_name: str = "metrics.jsonl") -> None:
        self.output_files = (file_name,)

    def open(self, output_dir: Path | None, step: int) -> None:
        self._path = _required(output_dir, self) / self.output_files[0]
        self._last_kept: int | None = step

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        if self._last_kept is not None and self._path.exists():
            self._drop_after(self._last_kept)  # only now, as a run that does nothing writes nothing
        self._last_kept = None
        values = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        with self._path.open("ab") as file:
            file.write(json.dumps({"step": step, "mode": mode, **values}).encode() + b"\n")

    def _drop_after(self, step: int) -> None:
        lines = self._path.read_bytes().splitlines(keepends=True)
        whole = (line for line in lines if line.startswith(b'{"step": ') and line.endswith(b"}\n"))
        kept = [line for line in whole if json.loads(line)["step"] <= step]
        if kept != lines:
            with atomic_path(self._path) as partial:
                partial.write_bytes(b"".join(kept))


@configurable
class Wandb(Logger):
    """Logs to Weights & Biases (the extra `wandb`). A resumed run continues the same one there.

    Keyword arguments, such as `project`, go to `wandb.init`.

    Attributes:
      run: This logger's own run there, while it is open. Unless another was active when it
        opened, that is also `wandb.run`.
    """

    output_files = ("wandb_id.txt",)

    def __init__(self, **init_arguments: Any) -> None:
        self._wandb = import_extra("wandb", "wandb")
        self._init_arguments = init_arguments
        self.run: Any = None

    def open(self, output_dir: Path | None, step: int) -> None:
        if self.run is not None:
            raise ValueError(
                "This Wandb logger serves a run that is still open. Close that run, or give each "
                "run a Wandb() of its own."
            )
        id_file = _required(output_dir, self) / self.output_files[0]
        earlier = (
            {"id": id_file.read_text(), "resume": "allow"} if step and id_file.exists() else {}
        )
        defaults = {"dir": output_dir, "config": {"gin": gin.config_str()}, **earlier}
        self.run = self._start(defaults | self._init_arguments)
        # Our own step axis, since wandb's drops the steps that a resumed run repeats.
        self.run.define_metric("*", step_metric="step")
        with atomic_path(id_file) as partial:
            partial.write_text(self.run.id)

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        self.run.log({"step": step, **{f"{mode}/{name}": value for name, value in metrics.items()}})

    def close(self) -> None:
        run, self.run = self.run, None
        run.finish()

    def _start(self, arguments: dict[str, Any]) -> Any:
        # Only a run that starts while none is active can become `wandb.run`. If one is active
        # without being `wandb.run`, the first call returns it untouched.
        if self._wandb.run is None:
            run = self._wandb.init(**({"reinit": "return_previous"} | arguments))
            if run is self._wandb.run:
                return run
        return self._wandb.init(**({"reinit": "create_new"} | arguments))


def file_loggers() -> list[Logger]:
    """What a run with a folder logs to by default, besides the terminal."""
    return [TensorBoard(), JsonLines()]


def new_loggers(given: Sequence[Given[Logger]] | None, writes_files: bool) -> list[Logger]:
    """Builds the loggers that were given, or else the default ones."""
    if given is None:
        return [Terminal(), *(file_loggers() if writes_files else ())]
    return [built(each, Logger, "A logger") for each in given]


def _required(output_dir: Path | None, logger: Logger) -> Path:
    if output_dir is None:
        raise ValueError(f"The logger {type(logger).__name__} needs an output_dir.")
    return output_dir
