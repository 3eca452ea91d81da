"""Runs the steps of all concurrent runs as tasks of one event loop."""

import asyncio
import threading
import weakref
import zlib
from collections import deque
from collections.abc import Coroutine, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from entro_graph.decoding.admission import Admission
from entro_graph.decoding.protocol import StepOutput, StepRequest, validate_request
from entro_graph.decoding.server.steps import Server, ServerStep
from entro_graph.decoding.step_builder import ScoredToken


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run_loop, name="entro-graph-client", daemon=True).start()

    def submit[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def stop_after(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self.submit(coroutine).add_done_callback(lambda _: self._loop.call_soon_threadsafe(self._loop.stop))

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # cancels what is left, and closes the loop
            runner.get_loop().run_forever()


@dataclass
class _Run:
    futures: set[Future[list[StepOutput]]] = field(default_factory=set)
    prefetched: dict[Hashable, deque[ScoredToken]] = field(default_factory=dict)


class ServerDecoder:
    def __init__(self, server: Server, loop: LoopThread) -> None:
        self._server, self._loop = server, loop
        self._admission = Admission()
        self._runs: dict[str, _Run] = {}
        # A model that is dropped without `close` must not keep its thread and connections.
        self._disconnect = weakref.finalize(self, lambda: loop.stop_after(server.client.close()))

    def submit_steps(
        self, requests: Sequence[StepRequest], *, run_id: str, deadline: float | None
    ) -> Future[list[StepOutput]]:
        for request in requests:
            validate_request(request, self._server.context_length, self._server.vocabulary_size)
        with self._admission.lock:
            self._admission.admit_requests(len(requests))
            run = self._runs.setdefault(run_id, _Run())
            # Each data-parallel rank has its own prefix cache, and a tree's chains share their prefixes.
            rank = zlib.crc32(run_id.encode()) % self._server.rank_count if self._server.rank_count > 1 else None
            run.futures.add(future := self._loop.submit(self._decode_steps(requests, run, rank, deadline)))
            future.add_done_callback(run.futures.discard)
            future.add_done_callback(lambda _: self._admission.finish_requests(len(requests)))
            if self._admission.is_released(run_id):
                self.release_run(run_id)
        return future

    def release_run(self, run_id: str) -> None:
        with self._admission.lock:
            self._admission.mark_released(run_id)
            for future in list(self._runs.pop(run_id, _Run()).futures):
                future.cancel()

    def close(self) -> None:
        with self._admission.lock:
            self._admission.is_closed = True
            for run_id in list(self._runs):
                self.release_run(run_id)
        self._disconnect()

    async def _decode_steps(
        self, requests: Sequence[StepRequest], run: _Run, rank: int | None, deadline: float | None
    ) -> list[StepOutput]:
        steps = [
            ServerStep(self._server, request, rank, run.prefetched.pop(_get_stream_key(request, ()), deque()))
            for request in requests
        ]
        tasks = [asyncio.create_task(step.decode(deadline)) for step in steps]
        try:
            outputs = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        run.prefetched = {
            _get_stream_key(request, output.token_ids): step.prefetched
            for request, step, output in zip(requests, steps, outputs, strict=True)
            if request.may_continue
        }
        return outputs


def _get_stream_key(request: StepRequest, new_ids: Sequence[int]) -> Hashable:
    return request.seed, request.sampling, (*request.token_ids, *new_ids), tuple(request.forced_token_ids)
