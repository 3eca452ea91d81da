"""Stores decoded steps, so that strategies which grow the same chains decode them once."""

import hashlib
import json
import threading
from array import array
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from typing import Any

from entro_graph.decoding.protocol import LoadedModel, StepOutput, StepRequest
from entro_graph.decoding.step_builder import ScoredToken, StepBuilder
from entro_graph.files.json_lines import JsonLinesFile

_SCORE_SCALE = 1000  # scores are stored as whole thousandths, far below the rounding of 16-bit activations


class SamplePool:
    """Maps a request to the tokens that it produced. A prompt is stored only as part of a hash."""

    def __init__(self, file: JsonLinesFile) -> None:
        self._file, self._lock = file, threading.Lock()
        # Arrays take a tenth of the memory of lists.
        self._steps = {record["key"]: array("i", _flatten_columns(record)) for record in file.read_records()}

    def replay_step(self, request: StepRequest, model: LoadedModel) -> StepOutput | None:
        """Return None unless the stored tokens reach the end of the requested step."""
        values = self._steps.get(_compute_key(request), array("i"))
        step, token_count = StepBuilder(request, model.tokenizer), len(values) // len(ScoredToken._fields)
        for index in range(token_count):
            token_id, *scores = values[index::token_count]
            if not step.allows_token(token_id):
                return None
            step.add_token(ScoredToken(token_id, *(score / _SCORE_SCALE for score in scores)))
            if step.finish_reason:
                return step.build_output(has_logits=model.has_raw_logits)
        return None

    def store_step(self, request: StepRequest, output: StepOutput) -> None:
        columns = (output.token_logits, output.token_logprobs, output.token_entropies, output.token_top_logprobs)
        scores = [
            [round(value * _SCORE_SCALE) for value in column or [0] * len(output.token_ids)] for column in columns
        ]
        record = {"key": (key := _compute_key(request)), "token_ids": output.token_ids, "scores": scores}
        values = array("i", _flatten_columns(record))
        with self._lock:
            if len(values) > len(self._steps.get(key, ())):
                self._steps[key] = values
                self._file.append_record(record)


def _flatten_columns(record: dict[str, Any]) -> list[int]:
    return [value for column in (record["token_ids"], *record["scores"]) for value in column]


def _compute_key(request: StepRequest) -> str:
    sampling = [request.seed, *map(float, astuple(request.sampling))] if request.sampling.temperature else None
    fields = [list(request.token_ids), list(request.forced_token_ids), sampling, request.constraint is not None]
    return hashlib.blake2b(json.dumps(fields).encode(), digest_size=8).hexdigest()


@dataclass
class PooledDecoder:
    """Decodes with `model` what `pool` lacks, or everything unless `should_replay`, and stores it."""

    model: LoadedModel
    pool: SamplePool
    should_replay: bool

    def as_model(self) -> LoadedModel:
        return replace(self.model, decoder=self)

    def submit_steps(
        self, requests: Sequence[StepRequest], *, run_id: str, deadline: float | None
    ) -> Future[list[StepOutput]]:
        outputs = [self.pool.replay_step(request, self.model) if self.should_replay else None for request in requests]
        missing = [request for request, output in zip(requests, outputs, strict=True) if output is None]
        future: Future[list[StepOutput]] = Future()

        def merge_outputs(decoding: Future[list[StepOutput]]) -> None:
            with suppress(InvalidStateError):  # the caller may have cancelled the future
                if decoding.cancelled():
                    future.cancel()
                    return
                try:
                    decoded = map(self._store_step, missing, decoding.result(), strict=True)
                    merged = [output or next(decoded) for output in outputs]
                except Exception as error:
                    future.set_exception(error)
                else:
                    future.set_result(merged)

        self.model.decoder.submit_steps(missing, run_id=run_id, deadline=deadline).add_done_callback(merge_outputs)
        return future

    def release_run(self, run_id: str) -> None:
        self.model.decoder.release_run(run_id)

    def close(self) -> None:
        self.model.decoder.close()

    def _store_step(self, request: StepRequest, output: StepOutput) -> StepOutput:
        """Return `output` with its scores rounded as stored, so that a replay takes the same decisions."""
        self.pool.store_step(request, output)
        replayed = self.pool.replay_step(request, self.model)
        if replayed is None or (replayed.token_ids != output.token_ids and not self.should_replay):
            return output
        return replace(replayed, decoded_token_count=output.decoded_token_count)
