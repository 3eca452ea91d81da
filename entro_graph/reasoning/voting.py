"""The vote over finished chains."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from entro_graph.reasoning.answers import AnswerFormat

PRUNED = "pruned"
BUDGET_REASONS = frozenset({"max_depth", "max_total_tokens", "max_chain_tokens", "max_time", "context_length"})


@dataclass(frozen=True)
class Chain:
    last_step_id: str
    answer: str | None  # as the chain spelled it
    weight: float
    finish_reason: str
    mean_logprob: float

    @property
    def is_truncated(self) -> bool:
        return self.finish_reason in BUDGET_REASONS


@dataclass(frozen=True)
class VoteResult:
    votes: dict[str, float]  # by descending weight
    keys: dict[str, str]  # from a chain's spelling to its key in `votes`
    winner: Chain | None
    confidence: float
    is_abstention: bool = False


def count_votes(chains: Sequence[Chain], answer_format: AnswerFormat) -> VoteResult:
    """Take the majority. A tie goes to the higher mean token log-probability, or to an abstention."""
    voters = [(chain.answer, chain) for chain in chains if chain.answer is not None and chain.weight > 0]
    keys = answer_format.group_answers([answer for answer, _ in voters])
    groups: dict[str, list[Chain]] = {}
    for answer, chain in voters:
        groups.setdefault(keys[answer], []).append(chain)
    if not groups:
        return VoteResult({}, {}, None, 0.0)

    def get_rank(key: str) -> tuple[float, bool, float]:
        group = groups[key]
        mean_logprob = sum(chain.mean_logprob for chain in group) / len(group)
        return sum(chain.weight for chain in group), answer_format.is_abstention(key), mean_logprob

    votes = {key: get_rank(key)[0] for key in sorted(groups, key=get_rank, reverse=True)}
    winning_key = next(iter(votes))
    winner = max(groups[winning_key], key=lambda chain: (not chain.is_truncated, chain.mean_logprob))
    confidence = votes[winning_key] / (sum(chain.finish_reason != PRUNED for chain in chains) + 1)
    return VoteResult(votes, keys, winner, confidence, answer_format.is_abstention(winning_key))


def select_open_reply(chains: Sequence[Chain]) -> VoteResult:
    """Pick the complete reply that overlaps most with the others. Each chain gives a reply a vote of 0 to 1."""
    replies = [(chain.answer, chain) for chain in chains if chain.answer]
    terms = {reply: _count_terms(reply) for reply, _ in replies}
    support = {
        reply: sum(chain.weight * _compute_overlap(terms[reply], terms[other]) for other, chain in replies)
        for reply in terms
    }
    if not support:
        return VoteResult({}, {}, None, 0.0)
    reply, winner = max(replies, key=lambda item: (not item[1].is_truncated, support[item[0]], item[1].mean_logprob))
    votes = dict(sorted(support.items(), key=lambda item: -item[1]))
    return VoteResult(votes, {}, winner, support[reply] / (len(chains) + 1))


def _count_terms(text: str) -> Counter[str]:
    # Chinese and Japanese have no spaces, so each of their characters is a term.
    return Counter(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold()) or [text])


def _compute_overlap(left: Counter[str], right: Counter[str]) -> float:
    return 2 * (left & right).total() / (left.total() + right.total())
