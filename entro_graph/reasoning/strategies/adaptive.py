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
_HARD_QUESTION_LOGPROB = -0.5
_MAX_CHAINS_PER_LEADING_VOTE = 3  # with less support than this, more chains rarely find the right answer
_OUTLIER_LENGTH_RATIO = 2
_MIN_OUTLIER_TOKENS = 256  # a chain that answers at once must not make an ordinary one an outlier
_MIN_WEIGHT = 0.9  # near 1, so that the confidence stays on the scale of the other strategies


@register_strategy
class Adaptive(Strategy):
    """The vote waits for every chain but a length outlier, so short chains cannot bias it by finishing first."""

    name = "adaptive"
    revision = 2
    selects_independent_chains = True

    @override
    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        chain_count = min(_SAFE_LEADS[settings.effort].easy, settings.max_chains // 2 + 1)
        return max(chain_count, _count_chains_for_confidence(1.0, settings))

    @override
    def count_additional_chains(self, tree: Tree, settings: ReasoningSettings) -> int:
        first_count, second_count = tree.leading_counts
        active_count = sum(not self.should_prune(leaf, tree, settings) for leaf in tree.active_leaves)
        unstarted_count = self.get_chain_limit(tree, settings) - len(tree.leaves)
        chain_count = min(self._count_chains_for_lead(tree, active_count, settings), unstarted_count)
        if settings.min_confidence and first_count and not second_count:
            weight = _compute_weight(map(tree.get_path, tree.finished_leaves))
            chain_count = max(chain_count, _count_chains_for_confidence(weight, settings) - first_count - active_count)
        return max(chain_count, 0)

    def get_chain_limit(self, tree: Tree, settings: ReasoningSettings) -> int:
        """After two rounds, the vote continues only while the first answer has enough support."""
        return max(sum(_SAFE_LEADS[settings.effort]), _MAX_CHAINS_PER_LEADING_VOTE * tree.leading_counts[0] + 1)

    def is_hard_question(self, tree: Tree) -> bool:
        """Return whether the finished chains disagree, or are unsure of their tokens."""
        paths = map(tree.get_path, tree.finished_leaves)
        return len(tree.answer_counts) > 1 or _compute_logprob(paths) < _HARD_QUESTION_LOGPROB

    @override
    def has_consensus(self, tree: Tree, settings: ReasoningSettings) -> bool:
        return self._count_chains_for_lead(tree, 0, settings) <= 0

    @override
    def should_prune(self, step: Step, tree: Tree, settings: ReasoningSettings) -> bool:
        """Prune a chain that is far longer than every finished one, once half of the chains have answered."""
        if step["phase"] != "reasoning" or step["finish_reason"] in ("eos", "answer"):
            return False
        length = tree.chain_lengths[step["id"]]
        if length <= _MIN_OUTLIER_TOKENS or 2 * tree.answer_counts.total() < len(tree.leaves):
            return False
        return length > _OUTLIER_LENGTH_RATIO * max(tree.chain_lengths[leaf["id"]] for leaf in tree.finished_leaves)

    @override
    def compute_vote_weights(self, paths: list[list[Step]], settings: ReasoningSettings) -> list[float]:
        """Log-probabilities mark a hard question and not its wrong chains, so all chains get one weight."""
        return [_compute_weight(paths)] * len(paths)

    def _count_chains_for_lead(self, tree: Tree, active_count: int, settings: ReasoningSettings) -> int:
        """Return the fewest new chains that could give a safe lead, or one that the rest cannot overturn."""
        (first_count, second_count), safe_leads = tree.leading_counts, _SAFE_LEADS[settings.effort]
        lead = first_count - second_count + active_count  # if every active chain agrees
        safe_lead = safe_leads.hard if self.is_hard_question(tree) else safe_leads.easy
        return min(safe_lead - lead, (settings.max_chains - len(tree.leaves) - lead) // 2 + 1)


def _compute_logprob(paths: Iterable[list[Step]]) -> float:
    return fmean([*map(compute_mean_logprob, paths)] or [0.0])


def _compute_weight(paths: Iterable[list[Step]]) -> float:
    return _MIN_WEIGHT + (1 - _MIN_WEIGHT) * math.exp(min(_compute_logprob(paths), 0))


def _count_chains_for_confidence(weight: float, settings: ReasoningSettings) -> int:
    """Return how many unanimous chains reach `min_confidence`, or 0 if `max_chains` cannot.

    A calibration was fitted on votes that ignored `min_confidence`, so with one it must not change the vote.
    """
    if settings.calibration or settings.min_confidence >= weight:
        return 0
    chain_count = math.floor(settings.min_confidence / (weight - settings.min_confidence)) + 1
    return chain_count if chain_count <= settings.max_chains else 0
