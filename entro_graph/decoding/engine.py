"""The worker thread that batches the requests of all concurrent runs into forward passes."""

import atexit
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Protocol

import torch
from torch import Tensor

from entro_graph.decoding.admission import CLOSED_MESSAGE, Admission
from entro_graph.decoding.drafts import SOURCE_COUNT, propose_drafts
from entro_graph.decoding.protocol import StepOutput, StepRequest, Tokenizer, validate_request
from entro_graph.decoding.sampling import Sampler, SamplingRow
from entro_graph.decoding.sequence import TokenSequence, group_equal_sequences
from entro_graph.errors import DecoderError

_IDLE_TIMEOUT_SECONDS = 1.0  # an idle worker exits, so that an unreferenced model can be freed


class Backend(Protocol):
    """Owns the model and the KV cache. Only the worker thread calls it."""

    context_length: int
    vocabulary_size: int
    draft_row_limit: int  # a pass with this many rows costs about as much as a pass with one
    prefetch_row_limit: int  # beyond this many rows, a pass costs in proportion to its rows

    def compute_logits(self, sequences: Sequence[TokenSequence]) -> tuple[list[TokenSequence], Tensor]:
        """Advance `sequences`, given by priority. Return those that have logits, with a row per input id."""

    def commit_tokens(self, sequence: TokenSequence) -> None:
        """Keep the cache entries of the tokens that the sequence accepted."""

    def release_sequence(self, sequence: TokenSequence) -> None: ...


@dataclass(eq=False)
class _Submission:
    run_id: str
    requests: Sequence[StepRequest]
    deadline: float | None
    future: Future[list[StepOutput]] = field(default_factory=Future)
    sequences: list[TokenSequence] = field(default_factory=list)


class LocalDecoder:
    def __init__(self, backend: Backend, tokenizer: Tokenizer) -> None:
        self.backend = backend
        self._tokenizer = tokenizer
        self._sampler = Sampler()
        self._commands: SimpleQueue[_Submission | str] = SimpleQueue()  # a string releases that run
        self._admission = Admission()
        self._worker: threading.Thread | None = None
        # The worker alone reads the following.
        self._submissions: list[_Submission] = []
        self._paused: dict[str, list[TokenSequence]] = {}
        self._draft_sources: dict[str, deque[TokenSequence]] = {}
        _open_decoders.add(self)

    def submit_steps(
        self, requests: Sequence[StepRequest], *, run_id: str, deadline: float | None
    ) -> Future[list[StepOutput]]:
        for request in requests:
            validate_request(request, self.backend.context_length, self.backend.vocabulary_size)
        submission = _Submission(run_id, requests, deadline)
        with self._admission.lock:
            self._admission.admit_requests(len(requests))
            self._send_command(submission)
        return submission.future

    def release_run(self, run_id: str) -> None:
        with self._admission.lock:
            if not self._admission.is_closed:
                self._send_command(run_id)

    def close(self) -> None:
        with self._admission.lock:
            self._admission.is_closed = True
            self._send_command("")
            worker = self._worker
        if worker and worker is not threading.current_thread():
            worker.join()

    def _send_command(self, command: _Submission | str) -> None:
        self._commands.put(command)
        if self._worker is None:
            self._worker = threading.Thread(target=self._run_worker, name="entro-graph-decoder", daemon=True)
            self._worker.start()

    @torch.inference_mode()
    def _run_worker(self) -> None:
        while self._receive_commands():
            try:
                self._complete_submissions()
                if self._submissions:
                    self._run_forward_pass()
                    self._complete_submissions()
            except BaseException as error:  # the worker must outlive any failure, or later calls would hang
                self._fail_submissions(error)

    def _fail_submissions(self, error: BaseException) -> None:
        for submission in list(self._submissions):
            self._finish_submission(submission, error)

    def _receive_commands(self) -> bool:
        """Apply the queued commands, and return whether the worker keeps running."""
        with suppress(Empty):
            while True:
                should_wait = not self._submissions and not self._admission.is_closed
                command = self._commands.get(should_wait, _IDLE_TIMEOUT_SECONDS)
                if isinstance(command, str):
                    self._cancel_run(command)
                else:
                    self._start_submission(command)
        with self._admission.lock:
            if self._admission.is_closed:
                self._fail_submissions(DecoderError(CLOSED_MESSAGE))
                for run_id in list(self._draft_sources):
                    self._cancel_run(run_id)
            if self._submissions or not self._commands.empty():
                return True
            self._worker = None
            return False

    def _start_submission(self, submission: _Submission) -> None:
        self._submissions.append(submission)
        if self._admission.is_released(submission.run_id):
            self._cancel_run(submission.run_id)
            return
        paused = {id(sequence): sequence for sequence in self._paused.pop(submission.run_id, [])}
        sources = self._draft_sources.setdefault(submission.run_id, deque(maxlen=SOURCE_COUNT))
        try:
            for request in submission.requests:
                key = next((key for key, sequence in paused.items() if sequence.try_continue(request)), None)
                if key is None:
                    sources.append(TokenSequence(request, self._tokenizer))
                submission.sequences.append(sources[-1] if key is None else paused.pop(key))
        except BaseException as error:
            self._finish_submission(submission, error)
        for sequence in paused.values():
            self.backend.release_sequence(sequence)

    def _cancel_run(self, run_id: str) -> None:
        self._admission.mark_released(run_id)
        self._draft_sources.pop(run_id, None)
        for submission in [submission for submission in self._submissions if submission.run_id == run_id]:
            self._finish_submission(submission, None)
        for sequence in self._paused.pop(run_id, []):
            self.backend.release_sequence(sequence)

    def _complete_submissions(self) -> None:
        now = time.monotonic()
        for submission in list(self._submissions):
            if submission.deadline is not None and now >= submission.deadline:
                for step in (sequence.step for sequence in submission.sequences):
                    if step.finish_reason is None and not step.request.ignores_deadline:
                        step.finish_reason = "deadline"
            if submission.future.cancelled():
                self._finish_submission(submission, None)
            elif all(sequence.step.finish_reason for sequence in submission.sequences):
                outputs = [
                    sequence.step.build_output(sequence.decoded_token_count) for sequence in submission.sequences
                ]
                self._finish_submission(submission, outputs)

    def _finish_submission(self, submission: _Submission, result: list[StepOutput] | BaseException | None) -> None:
        """Resolve the future with `result`, or cancel it if `result` is None."""
        self._submissions.remove(submission)
        self._admission.finish_requests(len(submission.requests))
        for sequence in submission.sequences:
            if isinstance(result, list) and sequence.step.request.may_continue:
                self._paused.setdefault(submission.run_id, []).append(sequence)
            else:
                self.backend.release_sequence(sequence)
        with suppress(InvalidStateError):  # the caller may have cancelled the future
            if result is None:
                submission.future.cancel()
            elif isinstance(result, BaseException):
                submission.future.set_exception(result)
            else:
                submission.future.set_result(result)

    def _select_sequences(self) -> dict[TokenSequence, list[TokenSequence]]:
        """Return the unfinished sequences by the one that computes their logits, then prefetches and drafts.

        A sequence prefetches only while its own submission is unfinished, so that the batches of
        a single run do not depend on timing.
        """
        context_length = self.backend.context_length
        sequences = [sequence for submission in self._submissions for sequence in submission.sequences]
        selected = [sequence for sequence in sequences if sequence.step.finish_reason is None]
        prefetching = [sequence for sequence in sequences if sequence.step.finish_reason and sequence.can_prefetch]
        selected += prefetching[: max(self.backend.prefetch_row_limit - len(selected), 0)]
        groups = group_equal_sequences(sequence for sequence in selected if len(sequence.token_ids) < context_length)
        sources = {
            sequence: self._draft_sources[submission.run_id]
            for submission in self._submissions
            for sequence in submission.sequences
            if sequence in groups and not sequence.is_forcing
        }
        forced_count = sum(len(leader.proposed_ids) for leader in groups if leader.is_forcing)
        propose_drafts(sources, self.backend.draft_row_limit - len(groups) - forced_count, context_length)
        for leader, members in groups.items():
            for follower in members[1:]:
                follower.proposed_ids = leader.proposed_ids
                self.backend.release_sequence(follower)  # it finds the leader's pages again when it diverges
        return groups

    def _run_forward_pass(self) -> None:
        groups = self._select_sequences()
        leaders, logits = self.backend.compute_logits(list(groups))
        sequences = [sequence for leader in leaders for sequence in groups[leader]]
        if len(sequences) > len(leaders):
            blocks = logits.split_with_sizes([len(leader.get_input_ids()) for leader in leaders])
            logits = torch.cat([block for leader, block in zip(leaders, blocks, strict=True) for _ in groups[leader]])
        rows = [row for sequence in sequences for row in _create_sampling_rows(sequence)]
        tokens = iter(self._sampler.sample_tokens(logits, rows) if rows else ())
        errors: dict[TokenSequence, Exception] = {}
        for sequence in sequences:
            try:
                sequence.accept_tokens([next(tokens) for _ in sequence.get_input_ids()])
                if sequence in groups:
                    self.backend.commit_tokens(sequence)
            except Exception as error:  # from a caller's stopping criteria, so other runs continue
                errors[sequence] = error
        for submission in list(self._submissions) if errors else ():
            if failed := errors.keys() & set(submission.sequences):
                self._finish_submission(submission, errors[failed.pop()])


def _create_sampling_rows(sequence: TokenSequence) -> list[SamplingRow]:
    request, position = sequence.step.request, len(sequence.token_ids)
    rows = [
        SamplingRow(request.sampling, request.seed, position + index, token_id if sequence.is_forcing else None)
        for index, token_id in enumerate(sequence.proposed_ids)
    ]
    allowed_ids = sequence.step.allowed_ids
    return [*rows, SamplingRow(request.sampling, request.seed, position + len(rows), None, allowed_ids)]


_open_decoders: weakref.WeakSet[LocalDecoder] = weakref.WeakSet()


@atexit.register
def _close_decoders() -> None:
    # The interpreter aborts if it finalizes while a daemon thread is inside torch.
    for decoder in list(_open_decoders):
        if decoder._worker:
            decoder.close()
