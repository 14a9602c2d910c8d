"""Turning the signals that end a job into a request to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")


@contextlib.contextmanager
def deferred(on_signal: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Calls `on_signal` for the first signal in the block. A second Ctrl-C interrupts at once."""
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread may handle signals
        return
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        on_signal(signal.Signals(number))

    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    previous = {number: signal.getsignal(number) for number in numbers}
    # Under nohup, SIGHUP is meant to be ignored. None is a handler from outside Python.
    taken = [
        number
        for number, handler in previous.items()
        if handler is not None and not (handler is signal.SIG_IGN and number.name == "SIGHUP")
    ]
    for number in taken:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, previous[number])
