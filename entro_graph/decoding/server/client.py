"""Requests tokens from `/v1/completions`, and reads the replies of vLLM and llama.cpp."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import openai

from entro_graph.decoding.protocol import TOP_LOGPROB_COUNT, SamplingParameters, Tokenizer
from entro_graph.decoding.step_builder import REPLACEMENT_CHARACTER
from entro_graph.errors import DecoderError, OverloadedError

_MAX_CONNECTIONS = 512
_MIN_SCORE = -1e4


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    base_url: str
    api_key: str | None = field(repr=False)
    max_retries: int
    request_timeout: float


class ServerToken(NamedTuple):
    """The scores are log-probabilities or logits: the server's mode decides, and the reply does not say."""

    token_id: int
    score: float
    top_scores: list[float]


class Completion(NamedTuple):
    tokens: list[ServerToken]
    text: str
    has_stopped: bool


class CompletionClient:
    def __init__(self, options: ServerOptions, tokenizer: Tokenizer) -> None:
        self.model_id = ""
        self._options, self._tokenizer = options, tokenizer
        # With no key of its own, the client would send OPENAI_API_KEY to this server.
        self._client = openai.AsyncOpenAI(
            base_url=options.base_url,
            api_key=options.api_key or "none",
            max_retries=options.max_retries,
            timeout=options.request_timeout,
            default_headers={"OpenAI-Organization": openai.omit, "OpenAI-Project": openai.omit},  # type: ignore[dict-item]
        )
        self._connections = asyncio.Semaphore(_MAX_CONNECTIONS)  # waiting here does not count as a timeout

    async def list_models(self) -> list[dict[str, Any]]:
        reply = await self._send(self._client.get("/models", cast_to=object))
        if not isinstance(reply, dict) or not reply.get("data"):
            raise DecoderError(f"{self._options.base_url} lists no models. base_url usually ends in /v1.")
        return list(reply["data"])

    async def read_metrics(self) -> str:
        """Return vLLM's Prometheus page, or nothing if the server has none."""
        url = str(self._client.base_url.join("../metrics"))
        try:
            return await self._client.with_options(max_retries=0).get(url, cast_to=str)
        except openai.APIError:
            return ""

    async def complete(
        self,
        token_ids: Sequence[int],
        max_tokens: int,
        sampling: SamplingParameters,
        *,
        seed: int = 0,
        logit_bias: Mapping[int, int] | None = None,
        rank: int | None = None,
    ) -> Completion:
        body = {
            "model": self.model_id,
            "prompt": list(token_ids),
            "max_tokens": max_tokens,
            "seed": seed,
            "logprobs": TOP_LOGPROB_COUNT,
            # A server fills in any sampling parameter that is missing, from the model's or its own defaults.
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "repeat_penalty": 1.0,  # llama.cpp's name
            "frequency_penalty": 0.0,
            "presence_penalty": 0.0,
            "stop_token_ids": sorted(self._tokenizer.eos_token_ids),
            "return_tokens_as_token_ids": True,
        } | ({"logit_bias": {str(token_id): bias for token_id, bias in logit_bias.items()}} if logit_bias else {})
        headers = {} if rank is None else {"X-data-parallel-rank": str(rank)}
        async with self._connections:
            # The typed method spends longer on checking a long prompt than a GPU does on decoding a token.
            request = self._client.post("/completions", body=body, cast_to=object, options={"headers": headers})
            reply = await self._send(request)
        try:
            choice = reply["choices"][0]
            return Completion(
                self._parse_tokens(choice["logprobs"] or {}), choice["text"], choice["finish_reason"] == "stop"
            )
        except (IndexError, KeyError, TypeError, ValueError):
            raise DecoderError(
                f"{self._options.base_url} returned no token ids with log-probabilities. "
                "base_url must end in /v1, on a vLLM or llama.cpp server."
            ) from None

    async def close(self) -> None:
        await self._client.close()

    async def _send(self, request: Any) -> Any:
        try:
            return await request
        except (openai.APIError, ValueError) as error:
            error_type = OverloadedError if isinstance(error, openai.RateLimitError) else DecoderError
            detail = str(error).replace(self._options.api_key, "[API key]") if self._options.api_key else str(error)
        # Raised out here, so that it has no context: the client's exception holds the request's headers.
        raise error_type(f"The request to {self._options.base_url} failed: {detail:.500}")

    def _parse_tokens(self, logprobs: Mapping[str, Any]) -> list[ServerToken]:
        if "tokens" in logprobs:  # vLLM
            rows = zip(logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
            return [_create_token(int(name.split("token_id:")[1]), score, [*top.values()]) for name, score, top in rows]
        tokens = []
        for entry in logprobs.get("content", ()):
            token_ids = [entry["id"]]
            # llama.cpp lists only the last token of a character, with the text of them all.
            if REPLACEMENT_CHARACTER in self._tokenizer.decode(token_ids):
                token_ids = self._tokenizer.encode(entry["token"]) or token_ids
            top_scores = [other["logprob"] for other in entry["top_logprobs"]]
            tokens += [_create_token(token_id, entry["logprob"], top_scores) for token_id in token_ids]
        return tokens


def _create_token(token_id: int, score: float | None, top_scores: list[float | None]) -> ServerToken:
    score, *others = (_MIN_SCORE if value is None else max(value, _MIN_SCORE) for value in (score, *top_scores))
    return ServerToken(token_id, score, sorted(others, reverse=True)[:TOP_LOGPROB_COUNT] or [score])


def compute_log_total(scores: Sequence[float]) -> float:
    maximum = max(scores)
    return maximum + math.log(sum(math.exp(score - maximum) for score in scores))
