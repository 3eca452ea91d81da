"""DeepConf's offline filter (Fu et al. 2025): the most confident chains vote, weighted by their confidence."""

import math
from itertools import accumulate
from typing import override

from entro_graph.reasoning.strategies.base import register_strategy
from entro_graph.reasoning.strategies.baselines import SelfConsistency
from entro_graph.reasoning.tree import Step
from entro_graph.settings import ReasoningSettings

_WINDOW_TOKENS = 2048


def compute_lowest_group_confidence(path: list[Step]) -> float:
    """A token's confidence is minus its mean top log-probability. Return the lowest mean over a sliding window."""
    totals = [0.0, *accumulate(-step.get("mean_top_logprob", 0.0) for step in path for _ in step["token_ids"])]
    window = min(_WINDOW_TOKENS, len(totals) - 1)
    return min(totals[end] - totals[end - window] for end in range(window, len(totals))) / window


@register_strategy
class DeepConf(SelfConsistency):
    name = "deepconf"

    @override
    def compute_vote_weights(self, paths: list[list[Step]], settings: ReasoningSettings) -> list[float]:
        confidences = [compute_lowest_group_confidence(path) for path in paths]
        # Chains with no answer are left out, or the filter could keep none that votes.
        ranked = sorted(
            (value for value, path in zip(confidences, paths, strict=True) if path[-1].get("answer")), reverse=True
        )
        if not ranked or ranked[0] <= 0:
            return [1.0] * len(paths)
        threshold = ranked[math.ceil(settings.keep_fraction * len(ranked)) - 1]
        return [min(value / ranked[0], 1.0) if value >= threshold else 0.0 for value in confidences]
