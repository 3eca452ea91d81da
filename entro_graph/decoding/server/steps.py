"""Decodes one step on a server, which knows nothing of step boundaries, forced tokens or constraints."""

import asyncio
import hashlib
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean

from entro_graph.decoding.protocol import SamplingParameters, StepOutput, StepRequest, Tokenizer
from entro_graph.decoding.server.client import CompletionClient, ServerToken, compute_log_total
from entro_graph.decoding.step_builder import REPLACEMENT_CHARACTER, ScoredToken, StepBuilder
from entro_graph.errors import DecoderError

CHUNK_TOKENS = 32  # what follows a step's end starts the chain's next step, so only a stop wastes any
_MAX_BIASED_TOKENS = 1024  # vLLM's limit
_MAX_CHARACTER_TOKENS = 4  # llama.cpp returns only whole characters
_MAX_REJECTIONS = 64
_BIAS = 100
_NO_BIAS_MESSAGE = "The server returns tokens that a request rules out. It must support logit_bias."
_UNKNOWN_TOKEN_SCORE = 0.0


@dataclass(frozen=True, kw_only=True)
class Server:
    client: CompletionClient
    tokenizer: Tokenizer
    context_length: int
    vocabulary_size: int
    returns_logits: bool
    has_raw_logits: bool
    rank_count: int


class ServerStep:
    def __init__(self, server: Server, request: StepRequest, rank: int | None, prefetched: deque[ScoredToken]) -> None:
        self.prefetched = prefetched
        self._server, self._request, self._rank = server, request, rank
        self._step = StepBuilder(request, server.tokenizer)
        self._decoded_count = 0

    async def decode(self, deadline: float | None) -> StepOutput:
        has_deadline = deadline is not None and not self._request.ignores_deadline
        with suppress(TimeoutError):
            async with asyncio.timeout((deadline or 0) - time.monotonic() if has_deadline else None):
                await self._force_tokens()
                while self._step.finish_reason is None:
                    self._step.add_token(await self._sample_token())
        self._step.finish_reason = self._step.finish_reason or "deadline"
        output = self._step.build_output(self._decoded_count, has_logits=self._server.has_raw_logits)
        return replace(output, token_entropies=None)  # they need the whole vocabulary

    async def _force_tokens(self) -> None:
        """Score each forced token by a request of its own, since prompt scores are never raw logits."""
        forced_ids = list(self._request.forced_token_ids)
        replies = await asyncio.gather(
            *(
                self._complete(forced_ids[:index], 1, SamplingParameters(), {token_id: _BIAS})
                for index, token_id in enumerate(forced_ids)
            )
        )
        for token_id, tokens in zip(forced_ids, replies, strict=True):
            if tokens and tokens[0].token_id == token_id:
                self._step.add_token(tokens[0])
            elif REPLACEMENT_CHARACTER in self._server.tokenizer.decode([token_id]):  # llama.cpp skips such a part
                self._step.add_token(_create_unscored_token(token_id))
            else:
                raise DecoderError(_NO_BIAS_MESSAGE)

    async def _sample_token(self) -> ScoredToken:
        """Take the next unconstrained token if it is allowed, and otherwise sample among the allowed ones."""
        step, request = self._step, self._request
        written_ids = [token.token_id for token in step.tokens]
        if not self.prefetched:
            needed_count = CHUNK_TOKENS if request.may_continue else request.max_new_tokens - len(written_ids)
            free_count = self._server.context_length - len(request.token_ids) - len(written_ids)
            count = min(CHUNK_TOKENS, max(needed_count, _MAX_CHARACTER_TOKENS), free_count)
            self.prefetched += await self._complete(written_ids, count, request.sampling, {})
        if not self.prefetched:
            raise DecoderError("The server returned no tokens.")
        token, rejected_ids = self.prefetched.popleft(), []
        while not step.allows_token(token.token_id):
            self.prefetched.clear()
            rejected_ids.append(token.token_id)
            assert step.allowed_ids is not None
            if len(rejected_ids) > _MAX_REJECTIONS:
                raise DecoderError(_NO_BIAS_MESSAGE)
            bias = dict.fromkeys(rejected_ids, -_BIAS)
            if len(step.allowed_ids) <= _MAX_BIASED_TOKENS:
                bias = dict.fromkeys(map(int, step.allowed_ids), _BIAS)
            tokens = await self._complete(written_ids, 1, request.sampling, bias)
            token = tokens[0] if tokens else _create_unscored_token(int(step.allowed_ids[0]))
        return token

    async def _complete(
        self, written_ids: list[int], count: int, sampling: SamplingParameters, logit_bias: dict[int, int]
    ) -> list[ScoredToken]:
        token_ids = [*self._request.token_ids, *written_ids]
        # A server restarts its generator for each request, so one seed would repeat its random numbers.
        digest = hashlib.blake2b(f"{self._request.seed}:{len(token_ids)}:{len(logit_bias)}".encode(), digest_size=4)
        completion = await self._server.client.complete(
            token_ids,
            count,
            sampling,
            seed=int.from_bytes(digest.digest()) >> 1,
            logit_bias=logit_bias,
            rank=self._rank,
        )
        tokens, eos_ids = (
            [self._score_token(token) for token in completion.tokens],
            self._server.tokenizer.eos_token_ids,
        )
        if completion.has_stopped and not (tokens and tokens[-1].token_id in eos_ids):
            tokens.append(_create_unscored_token(min(eos_ids)))
        self._decoded_count += len(tokens)
        return tokens

    def _score_token(self, token: ServerToken) -> ScoredToken:
        # From logits, log-probabilities are normalised over the top tokens, which hold nearly all the mass.
        log_total = compute_log_total(token.top_scores) if self._server.returns_logits else 0.0
        return ScoredToken(
            token.token_id, token.score, token.score - log_total, 0.0, fmean(token.top_scores) - log_total
        )


def _create_unscored_token(token_id: int) -> ScoredToken:
    return ScoredToken(token_id, _UNKNOWN_TOKEN_SCORE, _UNKNOWN_TOKEN_SCORE, 0.0)
