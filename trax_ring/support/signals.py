"""Putting off the signals that end a process, so that a run can save first."""

import contextlib
import contextvars
import signal
import threading
from collections.abc import Callable, Iterator

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")
_noted: contextvars.ContextVar[list[signal.Signals]] = contextvars.ContextVar("noted")


@contextlib.contextmanager
def deferred(on_signal: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Calls `on_signal` for each signal in the block. A second Ctrl-C interrupts at once."""
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread may handle signals
        return
    received: list[int] = []
    noted, has_ended = _noted.get([]), False

    def handle(number: int, _frame: object) -> None:
        if has_ended:  # Generators' blocks can end in any order, so another may have put this back.
            signal.signal(number, previous[signal.Signals(number)])
            signal.raise_signal(number)
            return
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        noted.append(signal.Signals(number))
        on_signal(signal.Signals(number))

    numbers = [number for number in signal.Signals if number.name in _NAMES and _may_take(number)]
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        has_ended = True
        for number, handler in previous.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)


@contextlib.contextmanager
def noting_deferred() -> Iterator[list[signal.Signals]]:
    """Yields a list that gets each signal which code in the block puts off."""
    token = _noted.set([])
    try:
        yield _noted.get()
    finally:
        _noted.reset(token)


def _may_take(number: signal.Signals) -> bool:
    """Under nohup, SIGHUP is meant to be ignored. None is a handler from outside Python."""
    handler = signal.getsignal(number)
    return handler is not None and not (handler is signal.SIG_IGN and number.name == "SIGHUP")
