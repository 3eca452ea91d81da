"""What every decoder checks before it accepts a submission."""

import threading
from collections import OrderedDict

from entro_graph.errors import DecoderError, OverloadedError

MAX_WAITING_REQUESTS = 16384
CLOSED_MESSAGE = "The model is closed. Call load_model again."
_RELEASED_RUN_HISTORY = 4096


class Admission:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # reentrant, since a signal handler or finalizer may release a run
        self.is_closed = False
        self._waiting_count = 0
        self._released_runs: OrderedDict[str, None] = OrderedDict()

    def admit_requests(self, count: int) -> None:
        with self.lock:
            if self.is_closed:
                raise DecoderError(CLOSED_MESSAGE)
            if self._waiting_count + count > MAX_WAITING_REQUESTS:
                raise OverloadedError(
                    f"The decoder has {self._waiting_count} chains waiting, and its limit is "
                    f"{MAX_WAITING_REQUESTS}. Retry later, or lower the concurrency."
                )
            self._waiting_count += count

    def finish_requests(self, count: int) -> None:
        with self.lock:
            self._waiting_count -= count

    def mark_released(self, run_id: str) -> None:
        """Remember the run for a while, since a cancelled caller's thread may still submit."""
        with self.lock:
            self._released_runs[run_id] = None
            if len(self._released_runs) > _RELEASED_RUN_HISTORY:
                self._released_runs.popitem(last=False)

    def is_released(self, run_id: str) -> bool:
        return run_id in self._released_runs
