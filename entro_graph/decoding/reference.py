"""The reference back end: one ordinary transformers cache per sequence, for any causal model."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from entro_graph.decoding.sequence import TokenSequence


class ReferenceBackend:
    draft_row_limit = 0  # a recurrent cache cannot undo a rejected draft
    prefetch_row_limit = 0

    def __init__(self, model: Any, context_length: int) -> None:
        self.context_length = context_length
        self.vocabulary_size: int = model.config.get_text_config().vocab_size
        self._model = model
        self._caches: dict[TokenSequence, Any] = {}
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in ("cache", "cache_params") if name in parameters), "past_key_values")
        self._options = {"use_cache": True} | ({"logits_to_keep": 1} if "logits_to_keep" in parameters else {})

    def compute_logits(self, sequences: Sequence[TokenSequence]) -> tuple[list[TokenSequence], Tensor]:
        sequence = sequences[0]  # one at a time, so that a cancellation waits for one forward pass
        first_ids = sequence.token_ids[-1:] if sequence in self._caches else sequence.token_ids
        # Recurrent layers accept only one token at a time once they have a cache.
        inputs = [first_ids, *([token_id] for token_id in sequence.proposed_ids)]
        return [sequence], torch.stack([self._run_model(sequence, token_ids) for token_ids in inputs])

    def commit_tokens(self, sequence: TokenSequence) -> None:
        pass

    def release_sequence(self, sequence: TokenSequence) -> None:
        self._caches.pop(sequence, None)

    def _run_model(self, sequence: TokenSequence, token_ids: list[int]) -> Tensor:
        cache, length = self._caches.get(sequence, (None, 0))
        device = self._model.device
        output = self._model(
            input_ids=torch.tensor([token_ids], device=device),
            position_ids=torch.arange(length, length + len(token_ids), device=device)[None],
            **{self._cache_name: cache, **self._options},
        )
        self._caches[sequence] = (getattr(output, self._cache_name), length + len(token_ids))
        logits: Tensor = output.logits[0, -1]
        return logits
