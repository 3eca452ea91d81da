"""Collects a step token by token and detects where it ends."""

from typing import NamedTuple

from entro_graph.decoding.protocol import StepFinishReason, StepOutput, StepRequest, Tokenizer

_CONTEXT_TOKEN_COUNT = 6  # covers a UTF-8 character split into byte tokens, and a leading space
_REPLACEMENT_CHARACTER = "\ufffd"


class ScoredToken(NamedTuple):
    token_id: int
    logit: float
    logprob: float
    entropy: float


class StepBuilder:
    def __init__(self, request: StepRequest, tokenizer: Tokenizer) -> None:
        self.request = request
        self.tokens: list[ScoredToken] = []
        self.text = ""
        self.finish_reason: StepFinishReason | None = None
        self._tokenizer = tokenizer
        self._reset_window(list(request.token_ids[-_CONTEXT_TOKEN_COUNT:]))

    def get_allowed_token_ids(self) -> list[int] | None:
        if self.request.constraint is None:
            return None
        sampled_tokens = self.tokens[len(self.request.forced_token_ids) :]
        allowed_ids = self.request.constraint([token.token_id for token in sampled_tokens])
        return None if allowed_ids is None else list(allowed_ids)

    def add_token(self, token: ScoredToken) -> None:
        request = self.request
        self.tokens.append(token)
        is_sampled = len(self.tokens) > len(request.forced_token_ids)
        if is_sampled and token.token_id in self._tokenizer.eos_token_ids:
            self.finish_reason = "eos"
            return
        can_stop = self._append_text(token.token_id) and is_sampled
        criteria = request.stopping_criteria
        if (can_stop and criteria and criteria(self.text, len(self.tokens))) or (
            is_sampled and self.get_allowed_token_ids() == []
        ):
            self.finish_reason = "stop"
        elif len(self.tokens) >= request.max_new_tokens:
            self.finish_reason = "length"

    def build_output(self, decoded_token_count: int | None = None, *, has_logits: bool = True) -> StepOutput:
        return StepOutput(
            token_ids=[token.token_id for token in self.tokens],
            text=self.text,
            token_logprobs=[token.logprob for token in self.tokens],
            token_logits=[token.logit for token in self.tokens] if has_logits else None,
            token_entropies=[token.entropy for token in self.tokens] if has_logits else None,
            finish_reason=self.finish_reason or "deadline",
            decoded_token_count=len(self.tokens) if decoded_token_count is None else decoded_token_count,
        )

    def _reset_window(self, token_ids: list[int]) -> None:
        self._window = token_ids
        self._emitted_length = len(self._tokenizer.decode(token_ids).rstrip(_REPLACEMENT_CHARACTER))

    def _append_text(self, token_id: int) -> bool:
        """Decode the token after its predecessors, and return whether the text ends in a whole character."""
        self._window.append(token_id)
        window_text = self._tokenizer.decode(self._window)
        complete_text = window_text.rstrip(_REPLACEMENT_CHARACTER)
        self.text += complete_text[self._emitted_length :]
        self._emitted_length = max(self._emitted_length, len(complete_text))
        is_complete = complete_text == window_text
        if is_complete and len(self._window) > 4 * _CONTEXT_TOKEN_COUNT:
            self._reset_window(self._window[-_CONTEXT_TOKEN_COUNT:])
        return is_complete
