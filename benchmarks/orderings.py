"""Runs the real planner and vote on a question's stored chains, taken in a random order."""

import random
from typing import Any

from benchmarks.pools import PooledQuestion
from entro_graph.graph.state import merge_steps
from entro_graph.reasoning.planning import plan_first_iteration, plan_iteration
from entro_graph.reasoning.tree import Tree, get_branch, get_depth
from entro_graph.settings import parse_strategy

_PLANNED_FIELDS = ("id", "parent_id")


def replay_orderings(question: PooledQuestion, strategy: str, ordering_count: int) -> list[dict[str, Any]]:
    """Return a record per ordering. `strategy` must not fork, and gets the same orderings as every other."""
    settings = question.settings.override(**parse_strategy(strategy))
    generator, records = random.Random(question.example.question), []
    for _ in range(ordering_count):
        chains = generator.sample(question.chains, len(question.chains))
        budget, first_steps = plan_first_iteration(
            settings, question.tree.budget["chain_tokens"], question.tree.budget["value_tokens"]
        )
        tree = Tree({step["id"]: step for step in first_steps}, budget)
        while pending := [leaf for leaf in tree.leaves if "token_ids" not in leaf]:
            outputs = {
                step["id"]: chains[int(get_branch(step))][get_depth(step) - 1]
                | {name: step[name] for name in _PLANNED_FIELDS}
                for step in pending
            }
            tree = Tree(merge_steps(tree.steps, [outputs]), budget)
            plan = plan_iteration(tree, settings)
            tree = Tree(merge_steps(tree.steps, [*map(plan.get_updates, plan.get_nodes())]), budget)
        records.append(question.grade_tree(tree, settings))
    return records
