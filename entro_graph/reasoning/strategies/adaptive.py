"""A sequential vote: start only the chains that it needs, and stop once the leading answer is safe."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple, override

from entro_graph.reasoning.strategies.base import Strategy, register_strategy
from entro_graph.reasoning.tree import Step, Tree, compute_mean_logprob
from entro_graph.settings import Effort, ReasoningSettings


class _SafeLead(NamedTuple):
    """The lead over the second answer at which the vote ends."""

    easy: int
    hard: int  # on a hard question, each chain is weaker evidence


_SAFE_LEADS: dict[Effort, _SafeLead] = {"low": _SafeLead(2, 2), "medium": _SafeLead(2, 3), "high": _SafeLead(4, 4)}
_UNSURE_LOGPROB = -0.5
_MAX_CHAINS_PER_LEADING_VOTE = 3  # with less support than this, more chains rarely find the right answer
_OUTLIER_LENGTH_RATIO = 2
_MIN_OUTLIER_TOKENS = 256  # a chain that answers at once must not make an ordinary one an outlier
_MIN_WEIGHT = 0.9  # near 1, so that the confidence stays on the scale of the other strategies
_MIN_UNSURE_WEIGHT = 0.8  # so that the extra chain does not rank an unsure vote above a sure one


@register_strategy
class Adaptive(Strategy):
    """The vote waits for every chain but a length outlier, since the first to finish are a biased sample."""

    name = "adaptive"
    revision = 2
    selects_independent_chains = True

    @override
    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        return 1 if _is_greedy(settings) else min(_SAFE_LEADS[settings.effort].easy, settings.max_chains // 2 + 1)

    @override
    def count_additional_chains(self, tree: Tree, settings: ReasoningSettings) -> int:
        if _is_greedy(settings):
            return 0
        active_count = sum(not self.should_prune(leaf, tree, settings) for leaf in tree.active_leaves)
        unstarted_count = self.get_chain_limit(tree, settings) - len(tree.leaves)
        lead_count = min(self._count_chains_for_lead(tree, active_count, settings), unstarted_count)
        return max(lead_count, _count_chains_for_confidence(tree, active_count, settings), 0)

    def get_chain_limit(self, tree: Tree, settings: ReasoningSettings) -> int:
        """After two rounds, the vote continues only while the first answer has enough support."""
        return max(sum(_SAFE_LEADS[settings.effort]), _MAX_CHAINS_PER_LEADING_VOTE * tree.leading_counts[0] + 1)

    def get_safe_lead(self, tree: Tree, settings: ReasoningSettings) -> int:
        safe_leads = _SAFE_LEADS[settings.effort]
        return safe_leads.hard if self.is_hard_question(tree) else safe_leads.easy

    def is_hard_question(self, tree: Tree) -> bool:
        """Return whether the finished chains disagree, or are unsure of their tokens."""
        paths = map(tree.get_path, tree.finished_leaves)
        return len(tree.answer_counts) > 1 or _compute_logprob(paths) < _UNSURE_LOGPROB

    @override
    def has_consensus(self, tree: Tree, settings: ReasoningSettings) -> bool:
        return self._count_chains_for_lead(tree, 0, settings) <= 0

    @override
    def should_prune(self, step: Step, tree: Tree, settings: ReasoningSettings) -> bool:
        """Prune a chain that is far longer than every finished one, if most have answered and it can be replaced."""
        if step["phase"] != "reasoning" or step["finish_reason"] in ("eos", "answer"):
            return False
        chain_count, length = len(tree.leaves), tree.chain_lengths[step["id"]]
        if chain_count >= min(2 * tree.answer_counts.total(), settings.max_chains):
            return False
        # Thinking and JSON chains have larger budgets, and vary more in length.
        if length <= max(_MIN_OUTLIER_TOKENS, tree.budget["total_tokens"] // settings.max_chains // 2):
            return False
        return length > _OUTLIER_LENGTH_RATIO * max(tree.chain_lengths[leaf["id"]] for leaf in tree.finished_leaves)

    @override
    def compute_vote_weights(self, paths: list[list[Step]], settings: ReasoningSettings) -> list[float]:
        """All chains get one weight: it orders the confidences, and a weight per chain gained no accuracy."""
        return [_compute_weight(paths)] * len(paths)

    def _count_chains_for_lead(self, tree: Tree, active_count: int, settings: ReasoningSettings) -> int:
        """Return the fewest new chains that could give a safe lead, or one that the rest cannot overturn."""
        first_count, second_count = tree.leading_counts
        lead = first_count - second_count + active_count  # if every active chain agrees
        return min(self.get_safe_lead(tree, settings) - lead, (settings.max_chains - len(tree.leaves) - lead) // 2 + 1)


def _is_greedy(settings: ReasoningSettings) -> bool:
    """Greedy chains are copies, whose agreement means nothing."""
    return settings.temperature == 0 or settings.top_k == 1


def _compute_logprob(paths: Iterable[list[Step]]) -> float:
    return fmean([*map(compute_mean_logprob, paths)] or [0.0])


def _compute_weight(paths: Iterable[list[Step]]) -> float:
    logprob = min(_compute_logprob(paths), 0)
    min_weight = _MIN_UNSURE_WEIGHT if logprob < _UNSURE_LOGPROB else _MIN_WEIGHT
    return round(min_weight + (1 - _MIN_WEIGHT) * math.exp(logprob), 3)  # further digits depend on the batch


def _count_chains_for_confidence(tree: Tree, active_count: int, settings: ReasoningSettings) -> int:
    """Return how many new chains bring a unanimous vote to `min_confidence`, or 0 if `max_chains` cannot."""
    # A calibration was fitted on votes that ignored min_confidence.
    if not settings.min_confidence or settings.calibration or len(tree.answer_counts) != 1:
        return 0
    if (margin := _compute_weight(map(tree.get_path, tree.finished_leaves)) - settings.min_confidence) <= 0:
        return 0
    vote_count = tree.answer_counts.total()
    unanswered_count = len(tree.finished_leaves) - vote_count
    chain_count = math.floor(settings.min_confidence * (unanswered_count + 1) / margin) + 1 - vote_count - active_count
    return chain_count if len(tree.leaves) + chain_count <= settings.max_chains else 0
