"""Releases decoder runs when a call is interrupted."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from entro_graph.decoding.protocol import Decoder

_END = object()


class RunGroup:
    """The decoder runs of one `stream` or `batch` call."""

    def __init__(self, decoder: Decoder, parent: RunGroup | None = None) -> None:
        self._decoder, self._parent = decoder, parent
        self._run_ids: set[str] = set()
        self._is_cancelled = False

    def add_run(self, run_id: str) -> None:
        self._run_ids.add(run_id)
        if self._parent:
            self._parent.add_run(run_id)
        if self._is_cancelled:
            self._decoder.release_run(run_id)

    def release_runs(self) -> None:
        self._is_cancelled = True
        for run_id in list(self._run_ids):
            self._decoder.release_run(run_id)
        if self._parent:
            self._parent._run_ids -= self._run_ids

    def iterate_chunks(self, chunks: Any) -> Iterator[Any]:
        """Yield from the generator `chunks`, and release the runs however the iteration ends."""
        try:
            while True:
                with self.cancel_on_interrupt():
                    chunk = next(chunks, _END)
                if chunk is _END:
                    return
                yield chunk
        finally:
            self.release_runs()
            chunks.close()  # last, since it waits for a running node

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
        self.release_runs()
        raise KeyboardInterrupt
