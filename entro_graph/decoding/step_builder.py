"""Collects a step token by token and detects where it ends."""

from collections.abc import Sequence
from typing import NamedTuple

from entro_graph.decoding.protocol import StepFinishReason, StepOutput, StepRequest, Tokenizer

_CONTEXT_TOKEN_COUNT = 4  # decoding after a few predecessors keeps a token's leading space
_MAX_WINDOW_LENGTH = 24
REPLACEMENT_CHARACTER = "\ufffd"


class ScoredToken(NamedTuple):
    token_id: int
    logit: float
    logprob: float
    entropy: float
    top_logprob: float = 0.0


class StepBuilder:
    def __init__(self, request: StepRequest, tokenizer: Tokenizer) -> None:
        self.request = request
        self.tokens: list[ScoredToken] = []
        self.text = ""
        self.finish_reason: StepFinishReason | None = None
        self.allowed_ids = self._compute_allowed_ids()  # for the next sampled token
        self._tokenizer = tokenizer
        self._reset_window(request.token_ids)

    def _compute_allowed_ids(self) -> Sequence[int] | None:
        if self.request.constraint is None:
            return None
        sampled_tokens = self.tokens[len(self.request.forced_token_ids) :]
        return self.request.constraint([token.token_id for token in sampled_tokens])

    def allows_token(self, token_id: int) -> bool:
        """Return whether `token_id` may come next."""
        if forced_ids := self.request.forced_token_ids[len(self.tokens) :]:
            return token_id == forced_ids[0]
        return self.allowed_ids is None or token_id in self.allowed_ids

    def add_token(self, token: ScoredToken) -> None:
        request = self.request
        self.tokens.append(token)
        is_sampled = len(self.tokens) > len(request.forced_token_ids)
        if is_sampled and token.token_id in self._tokenizer.eos_token_ids:
            self.finish_reason = "eos"
            return
        can_stop = self._append_text(token.token_id) and is_sampled
        criteria = request.stopping_criteria
        if is_sampled:
            self.allowed_ids = self._compute_allowed_ids()
        is_exhausted = self.allowed_ids is not None and len(self.allowed_ids) == 0
        if (can_stop and criteria and criteria(self.text, len(self.tokens))) or is_exhausted:
            self.finish_reason = "stop"
        elif len(self.tokens) >= request.max_new_tokens:
            self.finish_reason = "length"

    def build_output(self, decoded_token_count: int | None = None, *, has_logits: bool = True) -> StepOutput:
        assert self.finish_reason is not None
        return StepOutput(
            token_ids=[token.token_id for token in self.tokens],
            text=self.text,
            token_logprobs=[token.logprob for token in self.tokens],
            token_logits=[token.logit for token in self.tokens] if has_logits else None,
            token_entropies=[token.entropy for token in self.tokens] if has_logits else None,
            token_top_logprobs=[token.top_logprob for token in self.tokens],
            finish_reason=self.finish_reason,
            decoded_token_count=len(self.tokens) if decoded_token_count is None else decoded_token_count,
        )

    def _reset_window(self, token_ids: Sequence[int]) -> None:
        """Keep the last few of `token_ids`, from the start of a character."""
        for length in range(_CONTEXT_TOKEN_COUNT, _MAX_WINDOW_LENGTH):
            self._window = list(token_ids[-length:])
            if not (text := self._tokenizer.decode(self._window)).startswith(REPLACEMENT_CHARACTER):
                break
        self._emitted_length = len(text.rstrip(REPLACEMENT_CHARACTER))

    def _append_text(self, token_id: int) -> bool:
        """Decode the token after its predecessors, and return whether the text ends in a whole character."""
        self._window.append(token_id)
        window_text = self._tokenizer.decode(self._window)
        complete_text = window_text.rstrip(REPLACEMENT_CHARACTER)
        self.text += complete_text[self._emitted_length :]
        self._emitted_length = max(self._emitted_length, len(complete_text))
        is_complete = complete_text == window_text
        if is_complete and len(self._window) > _MAX_WINDOW_LENGTH:
            self._reset_window(self._window)
        return is_complete
