"""Tree of thoughts (Yao et al. 2023) as a beam search: the model scores each branch, and the best ones split."""

from typing import override

from entro_graph.reasoning.strategies.base import Decision, Strategy, register_strategy
from entro_graph.reasoning.tree import Step, Tree
from entro_graph.settings import ReasoningSettings


@register_strategy
class TreeOfThoughts(Strategy):
    """The beam holds `min_chains` chains, and narrows by one for each that finishes."""

    name = "tree_of_thoughts"
    scoring_text = "Is every step so far correct and useful? Yes or No: Yes"

    @override
    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        return 2 * settings.min_chains

    @override
    def should_prune(self, step: Step, tree: Tree, settings: ReasoningSettings) -> bool:
        if "score" not in step:
            return False
        ranked = sorted((leaf for leaf in tree.active_leaves if "score" in leaf), key=lambda leaf: -leaf["score"])
        return step not in ranked[: max(settings.min_chains - tree.answer_counts.total(), 0)]

    @override
    def decide_action(self, step: Step, tree: Tree, settings: ReasoningSettings) -> Decision:
        return Decision("expand", "expand")
