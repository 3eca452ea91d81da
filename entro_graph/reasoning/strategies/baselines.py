"""Strategies that decide nothing."""

from typing import override

from entro_graph.reasoning.strategies.base import Strategy, register_strategy
from entro_graph.settings import ReasoningSettings


@register_strategy
class ChainOfThought(Strategy):
    name = "cot"

    @override
    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        return 1

    @override
    def get_temperature(self, settings: ReasoningSettings) -> float:
        return 0.0


@register_strategy
class SelfConsistency(Strategy):
    name = "self_consistency"
    selects_independent_chains = True

    @override
    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        return settings.max_chains
