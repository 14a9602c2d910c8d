"""Requests to stop a run, from callbacks, from signals and from other processes."""

import contextlib
import signal
from collections.abc import Iterator

from trax_ring.parallel.cluster import Cluster
from trax_ring.support import signals


class Stoppable:
    """The part of a run that knows whether it is to stop, and why.

    Attributes:
      stop_reason: Why the run ended early, if it did.
      failed: Whether it ended because something went wrong.
      stop_signal: The signal that asked for it, if one did.
    """

    stop_reason: str | None = None
    failed = False
    stop_signal: signal.Signals | None = None
    _defers_signals = False

    def request_stop(self, reason: str, failed: bool = False) -> None:
        """Ends the loop after the present step, with a checkpoint."""
        self.failed |= failed
        self.stop_reason = self.stop_reason or reason

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[None]:
        """Turns signals into requests to stop, for a block that may hold several `steps`."""
        if self._defers_signals:
            yield
            return
        self._forget_stop()
        self._defers_signals = True
        try:
            with signals.deferred(self._on_signal):
                yield
        finally:
            self._defers_signals = False

    def raise_deferred_signal(self) -> None:
        """Lets a signal that stopped the loop take its usual course, for callers in a loop."""
        if self.stop_signal is not None:
            signal.raise_signal(self.stop_signal)

    def _agree_to_stop(self, cluster: Cluster) -> bool:
        """Whether any process asks to stop. Every process must take part."""
        requests = cluster.from_each_process((self.stop_reason is not None) + self.failed)
        if urgency := max(requests):
            self.request_stop(f"process {requests.index(urgency)} asked to stop", urgency > 1)
        return bool(urgency)

    def _forget_stop(self) -> None:
        self.stop_reason, self.stop_signal, self.failed = None, None, False

    def _on_signal(self, received: signal.Signals) -> None:
        self.stop_signal = received
        self.request_stop(f"received {received.name}")
