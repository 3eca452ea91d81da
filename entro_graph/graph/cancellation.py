"""Releases decoder runs when a call is interrupted."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from entro_graph.decoding.protocol import Decoder


class RunGroup:
    """The decoder runs of one `stream` or `batch` call."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._run_ids: set[str] = set()
        self._is_cancelled = False

    def add_run(self, run_id: str) -> None:
        self._run_ids.add(run_id)
        if self._is_cancelled:
            self.release_run(run_id)

    def release_run(self, run_id: str) -> None:
        self._run_ids.discard(run_id)
        self._decoder.release_run(run_id)

    @contextmanager
    def cancel_on_interrupt(self) -> Iterator[None]:
        """Cancel the runs as soon as Ctrl-C arrives.

        A `finally` block would be too late: LangGraph first waits for its threads, which wait for the decoder.
        """
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, self._handle_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _handle_interrupt(self, _signal_number: int, _frame: FrameType | None) -> None:
        self._is_cancelled = True
        for run_id in list(self._run_ids):
            self.release_run(run_id)
        raise KeyboardInterrupt
