"""Entro-duction (arXiv 2503.15848): the four-state mapping with ε-greedy sampling."""

import random
from typing import override

from entro_graph.reasoning.metrics import StepMetrics
from entro_graph.reasoning.strategies.base import Decision, Strategy, register_strategy
from entro_graph.reasoning.tree import ACTIONS, Action, Step, Tree, derive_seed
from entro_graph.settings import ReasoningSettings


def recommend_action(parent: StepMetrics, step: StepMetrics) -> Action:
    if step.entropy_variance <= parent.entropy_variance:
        return "deepen"
    return "stop" if step.entropy > parent.entropy else "expand"


def sample_action(recommended_action: Action, epsilon: float, seed: int) -> Action:
    weights = [1 - epsilon if action == recommended_action else epsilon / 2 for action in ACTIONS]
    return random.Random(seed).choices(ACTIONS, weights)[0]


@register_strategy
class Entroduction(Strategy):
    name = "entroduction"
    requires_raw_logits = True

    @override
    def decide_action(self, step: Step, tree: Tree, settings: ReasoningSettings) -> Decision:
        if (parent := tree.get_parent(step)) is None:
            return Decision("deepen", "deepen")
        recommended_action = recommend_action(_get_metrics(parent), _get_metrics(step))
        seed = derive_seed(settings.seed, f"action/{step['id']}")
        return Decision(recommended_action, sample_action(recommended_action, settings.epsilon, seed))


def _get_metrics(step: Step) -> StepMetrics:
    return StepMetrics(step["entropy"] or 0.0, step["entropy_variance"] or 0.0)
