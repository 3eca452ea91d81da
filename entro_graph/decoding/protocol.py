"""The interface between the graph and a decoder."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, Protocol

from entro_graph.errors import DecoderError

TOP_LOGPROB_COUNT = 20  # the most that inference servers return by default

type StepFinishReason = Literal["stop", "eos", "length", "deadline"]
type StoppingCriteria = Callable[[str, int], bool]
"""Takes a step's text and token count so far, and returns whether the step ends there."""
type TokenConstraint = Callable[[Sequence[int]], Sequence[int] | None]
"""Takes the step's sampled ids and returns the ids allowed next: None for any, empty to end the step."""


@dataclass(frozen=True, slots=True)
class SamplingParameters:
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class StepRequest:
    """Continues `token_ids` by one step. A sampled token depends on `seed` and its position only."""

    token_ids: Sequence[int]
    max_new_tokens: int  # includes forced_token_ids
    forced_token_ids: Sequence[int] = ()
    seed: int = 0
    sampling: SamplingParameters = SamplingParameters()
    stopping_criteria: StoppingCriteria | None = None
    constraint: TokenConstraint | None = None
    ignores_deadline: bool = False
    may_continue: bool = False  # the run's next submission may extend this step with the same seed


@dataclass(frozen=True, slots=True, kw_only=True)
class StepOutput:
    """A step's tokens. Scores come from the raw logits, before temperature or any filter."""

    token_ids: list[int]
    text: str
    token_logprobs: list[float]
    token_logits: list[float] | None
    token_entropies: list[float] | None  # over the vocabulary, in nats
    token_top_logprobs: list[float] | None = None  # the mean over the TOP_LOGPROB_COUNT likeliest tokens
    finish_reason: StepFinishReason
    decoded_token_count: int  # tokens computed during this request; prefetch moves them between steps


class Decoder(Protocol):
    def submit_steps(
        self, requests: Sequence[StepRequest], *, run_id: str, deadline: float | None
    ) -> Future[list[StepOutput]]:
        """Start all `requests`. At `deadline` (`time.monotonic`) they return the tokens they have."""

    def release_run(self, run_id: str) -> None:
        """Cancel the run's requests, later ones included, and free its memory."""

    def close(self) -> None:
        """Cancel every run and refuse new ones."""


class Tokenizer(Hashable, Protocol):
    @property
    def eos_token_ids(self) -> frozenset[int]: ...

    def encode_prompt(
        self, messages: Sequence[Mapping[str, str]], template_kwargs: Mapping[str, Any], today: date
    ) -> list[int]:
        """Render a conversation up to the assistant's turn. Message content never yields a control token."""

    def encode(self, text: str) -> list[int]:
        """Encode `text` as the continuation of a reply."""

    def decode(self, token_ids: Sequence[int]) -> str: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class LoadedModel:
    """A decoder with its tokenizer. Graphs that share one instance share forward passes."""

    name: str
    decoder: Decoder
    tokenizer: Tokenizer
    context_length: int
    device: str = "cpu"
    dtype: str = "float32"
    quantization: str = "none"
    backend: str = "paged"
    has_raw_logits: bool = True
    weights_digest: str | None = None  # unknown for a server
    is_caller_object: bool = False

    def get_identity(self) -> dict[str, str | None]:
        """Return what must be equal for stored outputs to hold for this model."""
        return {"model": self.name} | {
            name: getattr(self, name) for name in ("weights_digest", "dtype", "quantization")
        }

    def close(self) -> None:
        self.decoder.close()


def validate_request(request: StepRequest, context_length: int, vocabulary_size: int) -> None:
    if not request.token_ids or not len(request.forced_token_ids) <= request.max_new_tokens > 0:
        raise DecoderError("A request needs token_ids, and a positive max_new_tokens that covers forced_token_ids.")
    # Inside a forward pass, this would fail every request of the batch.
    if not all(type(token_id) is int and 0 <= token_id < vocabulary_size for token_id in {*request.token_ids}):
        raise DecoderError(f"A request holds a token id outside the vocabulary of {vocabulary_size} tokens.")
    if len(request.token_ids) + request.max_new_tokens > context_length:
        raise DecoderError(
            f"{len(request.token_ids)} tokens and max_new_tokens={request.max_new_tokens} exceed "
            f"the context length of {context_length}."
        )
