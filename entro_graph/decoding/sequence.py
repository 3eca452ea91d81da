"""A chain's token stream inside a local decoder."""

from collections import deque
from collections.abc import Iterable

from entro_graph.decoding.protocol import StepRequest, Tokenizer
from entro_graph.decoding.step_builder import ScoredToken, StepBuilder

_KEY_LENGTH = 32


class TokenSequence:
    """Serves consecutive steps of one chain, and can decode ahead of the step that is requested."""

    def __init__(self, request: StepRequest, tokenizer: Tokenizer) -> None:
        self.token_ids = list(request.token_ids)  # grows by every scored token, prefetched ones included
        self.proposed_ids = list(request.forced_token_ids)  # forced or drafted; scored in the next pass
        self.step = StepBuilder(request, tokenizer)
        self.decoded_token_count = 0
        self._prefetched: deque[ScoredToken] = deque()
        self._tokenizer = tokenizer

    @property
    def is_forcing(self) -> bool:
        return not self.step.tokens and bool(self.step.request.forced_token_ids)

    @property
    def can_prefetch(self) -> bool:
        return (
            self.step.request.may_continue
            and self.step.request.constraint is None
            and self.step.finish_reason != "deadline"
            and self.token_ids[-1] not in self._tokenizer.eos_token_ids
            and len(self._prefetched) < self.step.request.max_new_tokens
        )

    def get_input_ids(self) -> list[int]:
        """Return the tokens whose logits the next pass computes: the last one, then the proposed ones."""
        return [self.token_ids[-1], *self.proposed_ids]

    def accept_tokens(self, tokens: list[ScoredToken]) -> None:
        """Take one token per input row, up to the first that differs from the proposal."""
        for token, proposed_id in zip(tokens, [*self.proposed_ids, None], strict=True):
            if self.step.finish_reason is None:
                self.step.add_token(token)
            elif self.can_prefetch:
                self._prefetched.append(token)
            else:
                break
            self.token_ids.append(token.token_id)
            self.decoded_token_count += 1
            if token.token_id != proposed_id:
                break
        self.proposed_ids = []

    def try_continue(self, request: StepRequest) -> bool:
        """Start `request` on this stream if it extends the last step with the same sampling."""
        previous = self.step.request
        consumed_count = len(self.token_ids) - len(self._prefetched)
        if (
            request.forced_token_ids
            or request.constraint
            or (request.seed, request.sampling) != (previous.seed, previous.sampling)
            or list(request.token_ids) != self.token_ids[:consumed_count]
        ):
            return False
        self.step = StepBuilder(request, self._tokenizer)
        self.decoded_token_count = 0
        self.proposed_ids = []
        while self._prefetched and self.step.finish_reason is None:
            self.step.add_token(self._prefetched.popleft())
        return True


def group_equal_sequences(sequences: Iterable[TokenSequence]) -> dict[TokenSequence, list[TokenSequence]]:
    """Group sequences with equal tokens under the first of them: one row of logits serves them all."""
    groups: dict[TokenSequence, list[TokenSequence]] = {}
    leaders: dict[tuple[int, ...], TokenSequence] = {}
    for sequence in sequences:
        leader = sequence
        if not (sequence.is_forcing or sequence.step.request.constraint):
            # The key is short, since hashing a long prompt on every pass would be slow.
            leader = leaders.setdefault((len(sequence.token_ids), *sequence.token_ids[-_KEY_LENGTH:]), sequence)
        is_equal = leader is sequence or leader.token_ids == sequence.token_ids
        groups.setdefault(leader if is_equal else sequence, []).append(sequence)
    return groups
