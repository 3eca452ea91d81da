"""A decoder that replays scripted text, for testing graphs without a model."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from datetime import date
from typing import Any

from entro_graph.decoding.protocol import LoadedModel, StepOutput, StepRequest
from entro_graph.decoding.step_builder import ScoredToken, StepBuilder

EOS_TOKEN = "<eos>"
_REPLY_START = "<assistant>"
_TOKEN_PATTERN = re.compile(r"</?\w+>| ?[^\W\d]+|.", re.DOTALL)

type Script = Sequence[str] | Callable[[str], Sequence[str]]


class ScriptedTokenizer:
    """Makes a token of each word, tag, digit and punctuation mark."""

    eos_token_ids = frozenset({0})

    def __init__(self) -> None:
        self._tokens = [EOS_TOKEN]
        self._token_ids = {EOS_TOKEN: 0}
        self._lock = threading.Lock()

    def encode_prompt(
        self, messages: Sequence[Mapping[str, str]], template_kwargs: Mapping[str, Any], today: date
    ) -> list[int]:
        return self.encode("".join(f"{message['role']}: {message['content']}\n" for message in messages) + _REPLY_START)

    def encode(self, text: str) -> list[int]:
        tokens = _TOKEN_PATTERN.findall(text)
        with self._lock:
            for token in tokens:
                if self._token_ids.setdefault(token, len(self._tokens)) == len(self._tokens):
                    self._tokens.append(token)
        return [self._token_ids[token] for token in tokens]

    def decode(self, token_ids: Sequence[int]) -> str:
        return "".join(self._tokens[token_id] for token_id in token_ids)


class ScriptedDecoder:
    """Gives a run's chains the scripted replies in turn, each followed by an EOS token.

    Args:
        replies: The replies, or a function from the prompt's text to them. A fork takes the next
            reply that starts with the text so far.
        conclusion: What the model writes after the prefix of a concluding step.
        value: What it writes after a forced marker. A constraint replaces a token that it forbids.
        get_logit: Maps a token's text to its logit, which decides the metrics.
    """

    def __init__(
        self,
        replies: Script,
        *,
        conclusion: str = "",
        value: str = "",
        get_logit: Callable[[str], float] = lambda _: 0.0,
    ) -> None:
        self.tokenizer = ScriptedTokenizer()
        self.active_runs: dict[str, dict[int, int]] = {}  # the reply index of each seed
        self.submission_count = 0
        self._replies, self._conclusion, self._value, self._get_logit = replies, conclusion, value, get_logit

    def as_model(self, context_length: int = 8192) -> LoadedModel:
        return LoadedModel(
            name="scripted", decoder=self, tokenizer=self.tokenizer, context_length=context_length, backend="scripted"
        )

    def submit_steps(
        self, requests: Sequence[StepRequest], *, run_id: str, deadline: float | None
    ) -> Future[list[StepOutput]]:
        self.submission_count += 1
        future: Future[list[StepOutput]] = Future()
        reply_indices = self.active_runs.setdefault(run_id, {})
        future.set_result([self._replay_step(request, reply_indices) for request in requests])
        return future

    def release_run(self, run_id: str) -> None:
        self.active_runs.pop(run_id, None)

    def close(self) -> None:
        self.active_runs.clear()

    def _replay_step(self, request: StepRequest, reply_indices: dict[int, int]) -> StepOutput:
        step = StepBuilder(request, self.tokenizer)
        token_ids = iter(
            [*request.forced_token_ids, *self.tokenizer.encode(self._get_continuation(request, reply_indices))]
        )
        while step.finish_reason is None:
            token_id = next(token_ids, 0)
            allowed_ids = step.allowed_ids if len(step.tokens) >= len(request.forced_token_ids) else None
            if allowed_ids and token_id not in allowed_ids:
                token_id = 0 if 0 in allowed_ids else allowed_ids[-1]
            logit = self._get_logit(self.tokenizer.decode([token_id]))
            step.add_token(ScoredToken(token_id, logit, -1 / (2 + max(logit, 0)), 0.5, -3 - max(logit, 0)))
        return step.build_output()

    def _get_continuation(self, request: StepRequest, reply_indices: dict[int, int]) -> str:
        if request.forced_token_ids:
            return self._conclusion if self.tokenizer.decode(request.forced_token_ids).endswith("\n") else self._value
        prompt, _, written = self.tokenizer.decode(request.token_ids).rpartition(_REPLY_START)
        replies = self._replies(prompt) if callable(self._replies) else self._replies
        first_index = reply_indices.setdefault(request.seed, len(reply_indices))
        candidates = (replies[(first_index + offset) % len(replies)] for offset in range(len(replies)))
        return next((reply.removeprefix(written) for reply in candidates if reply.startswith(written)), "")
