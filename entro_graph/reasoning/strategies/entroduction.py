"""Entro-duction (arXiv 2503.15848): the four-state mapping with ε-greedy sampling."""

import random
from typing import override

from entro_graph.reasoning.metrics import StepMetrics
from entro_graph.reasoning.strategies.base import Decision, Strategy, register_strategy
from entro_graph.reasoning.tree import ACTIONS, Action, Step, Tree, derive_seed
from entro_graph.settings import Ablation, ReasoningSettings


def recommend_action(parent: StepMetrics, step: StepMetrics, ablation: Ablation = "none") -> Action:
    is_entropy_up = step.entropy > parent.entropy
    if ablation == "entropy_only":
        return "stop" if is_entropy_up else "deepen"
    if step.entropy_variance <= parent.entropy_variance:
        return "deepen"
    return "stop" if is_entropy_up and ablation != "variance_only" else "expand"


def sample_action(recommended_action: Action, epsilon: float, seed: int) -> Action:
    weights = [1 - epsilon if action == recommended_action else epsilon / 2 for action in ACTIONS]
    return random.Random(seed).choices(ACTIONS, weights)[0]


@register_strategy
class Entroduction(Strategy):
    name = "entroduction"
    requires_raw_logits = True

    @override
    def decide_action(self, step: Step, tree: Tree, settings: ReasoningSettings) -> Decision:
        if (parent := tree.get_parent(step)) is None or settings.ablation == "no_adjustment":
            return Decision("deepen", "deepen")
        seed = derive_seed(settings.seed, f"action/{step['id']}")
        if settings.ablation == "random":
            rates = [max(1 - settings.expand_rate - settings.stop_rate, 0), settings.expand_rate, settings.stop_rate]
            return Decision(None, random.Random(seed).choices(ACTIONS, rates)[0])
        recommended_action = recommend_action(_get_metrics(parent), _get_metrics(step), settings.ablation)
        action = sample_action(recommended_action, settings.epsilon, seed)
        return Decision(
            recommended_action, "deepen" if (action, settings.ablation) == ("expand", "no_expand") else action
        )


def _get_metrics(step: Step) -> StepMetrics:
    return StepMetrics(step["entropy"] or 0.0, step["entropy_variance"] or 0.0)
