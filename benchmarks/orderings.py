"""Runs the real planner and vote on a question's stored chains, taken in random orders."""

import random
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from statistics import fmean
from typing import Any

from benchmarks.pools import PooledQuestion
from entro_graph.evaluation.report import compute_auroc, compute_mean_interval
from entro_graph.graph.state import merge_steps
from entro_graph.reasoning.planning import plan_first_iteration, plan_iteration
from entro_graph.reasoning.tree import Step, Tree, get_branch, get_depth
from entro_graph.settings import parse_strategy

_PLANNED_FIELDS = ("id", "parent_id")

type Runs = list[list[dict[str, Any]]]  # [question][ordering]


class _DecoderCounts:
    """Counts as if every chain decoded one token per pass, and prefetched while it waits for the longest step."""

    def __init__(self, chains: list[list[Step]]) -> None:
        self.pass_count = 0
        self.token_counts = Counter[int]()
        self._step_ends = [[*accumulate(len(step["token_ids"]) for step in chain)] for chain in chains]

    def decode_steps(self, steps: Iterable[Step]) -> None:
        depths = {int(get_branch(step)): get_depth(step) for step in steps}
        count = max(
            0, *(self._step_ends[index][depth - 1] - self.token_counts[index] for index, depth in depths.items())
        )
        self.pass_count += count
        for index in depths:
            self.token_counts[index] = min(self.token_counts[index] + count, self._step_ends[index][-1])


def replay_orderings(question: PooledQuestion, strategy: str, ordering_count: int) -> list[dict[str, Any]]:
    """Return a record per ordering. `strategy` must not fork, and gets the same orderings as every other."""
    settings, stored_budget = question.settings.override(**parse_strategy(strategy)), question.tree.budget
    budget, first_steps = plan_first_iteration(settings, stored_budget["chain_tokens"], stored_budget["value_tokens"])
    generator, records = random.Random(question.example.question), []
    for _ in range(ordering_count):
        chains = generator.sample(question.chains, len(question.chains))
        tree, counts = Tree({step["id"]: step for step in first_steps}, budget), _DecoderCounts(chains)
        while pending := [leaf for leaf in tree.leaves if "token_ids" not in leaf]:
            counts.decode_steps(pending)
            outputs = {
                step["id"]: chains[int(get_branch(step))][get_depth(step) - 1]
                | {name: step[name] for name in _PLANNED_FIELDS}
                for step in pending
            }
            tree = Tree(merge_steps(tree.steps, [outputs]), budget)
            plan = plan_iteration(tree, settings)
            tree = Tree(merge_steps(tree.steps, [*map(plan.get_updates, plan.get_nodes())]), budget)
        decoded = {"output_tokens": counts.token_counts.total(), "pass_count": counts.pass_count}
        records.append(question.grade_tree(tree, settings) | decoded)
    return records


def summarize_runs(runs: dict[str, Runs]) -> dict[str, Any]:
    """A question's mean over the orderings is one sample, so the intervals do not shrink with more orderings."""
    accuracies = {name: [fmean(record["is_correct"] for record in row) for row in rows] for name, rows in runs.items()}

    def compare_strategies(name: str, baseline: str) -> dict[str, Any]:
        values = [left - right for left, right in zip(accuracies[name], accuracies[baseline], strict=True)]
        return {"mean": fmean(values), "interval": compute_mean_interval(values)}

    return {
        name: {
            "accuracy": {"mean": fmean(accuracies[name]), "interval": compute_mean_interval(accuracies[name])},
            "differences": {baseline: compare_strategies(name, baseline) for baseline in runs if baseline != name},
            "tokens": fmean(record["output_tokens"] for row in rows for record in row),
            "passes": fmean(record.get("pass_count", 0) for row in rows for record in row) or None,
            "auroc": fmean(value for value in map(compute_auroc, zip(*rows, strict=True)) if value is not None),
        }
        for name, rows in runs.items()
    }


def format_difference(difference: dict[str, Any] | None) -> str:
    if difference is None or difference["interval"] is None:
        return "" if difference is None else "0"
    mean, low, high = (f"{100 * value:+.1f}" for value in (difference["mean"], *difference["interval"]))
    return f"{mean} ({low} to {high})".replace("-", "−")
