"""A sequential vote: start only the chains that it is certain to need, and stop once the leading answer is safe."""

from typing import NamedTuple, override

from entro_graph.reasoning.strategies.base import Strategy, register_strategy
from entro_graph.reasoning.tree import Tree
from entro_graph.settings import Effort, ReasoningSettings


class _SafeLead(NamedTuple):
    """The lead over the second answer at which the vote ends."""

    unanimous: int
    disputed: int  # a disagreement marks a hard question, on which each chain is weaker evidence


_SAFE_LEADS: dict[Effort, _SafeLead] = {"low": _SafeLead(2, 2), "medium": _SafeLead(2, 3), "high": _SafeLead(4, 4)}


def _count_needed_chains(lead: int, safe_lead: int, unstarted_count: int) -> int:
    """Return the fewest new chains that could end the vote: by a safe lead, or one that the rest cannot overturn."""
    return max(min(safe_lead - lead, (unstarted_count - lead) // 2 + 1), 0)


@register_strategy
class Adaptive(Strategy):
    """The vote can end only when every started chain has finished, so short chains cannot bias it."""

    name = "adaptive"
    selects_independent_chains = True
    stops_at_consensus = True

    @override
    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        return _count_needed_chains(0, _SAFE_LEADS[settings.effort].unanimous, settings.max_chains)

    @override
    def count_additional_chains(self, tree: Tree, settings: ReasoningSettings) -> int:
        first_count, second_count = tree.leading_counts
        safe_lead = _SAFE_LEADS[settings.effort]
        return _count_needed_chains(
            first_count - second_count + len(tree.active_leaves),  # the lead if every active chain agrees
            safe_lead.disputed if second_count else safe_lead.unanimous,
            settings.max_chains - len(tree.leaves),
        )
