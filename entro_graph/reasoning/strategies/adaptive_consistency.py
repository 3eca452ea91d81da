"""Adaptive-Consistency (Aggarwal et al. 2023): sample one chain at a time until the leading answer is safe."""

import math
from typing import override

from entro_graph.reasoning.strategies.base import Strategy, register_strategy
from entro_graph.reasoning.tree import Tree
from entro_graph.settings import ReasoningSettings

_MIN_LEAD_PROBABILITY = 0.95


def compute_lead_probability(first_count: int, second_count: int) -> float:
    """Return P(Beta(first_count + 1, second_count + 1) > 1/2), which is a binomial tail for whole counts."""
    trial_count = first_count + second_count + 1
    return sum(math.comb(trial_count, count) for count in range(first_count + 1)) / (1 << trial_count)


@register_strategy
class AdaptiveConsistency(Strategy):
    name = "adaptive_consistency"
    selects_independent_chains = True

    @override
    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        return 1

    @override
    def count_additional_chains(self, tree: Tree, settings: ReasoningSettings) -> int:
        if tree.active_leaves:
            return 0
        return int(compute_lead_probability(*tree.leading_counts) < _MIN_LEAD_PROBABILITY)
