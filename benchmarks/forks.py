"""Compares a fork before a chain's least likely step with an independent chain, on the tuning questions.

python -m benchmarks.forks --data-directory DIR
"""

import argparse
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, override

from benchmarks.orderings import Runs, format_difference, summarize_runs
from benchmarks.pools import (
    DATA_FILES,
    TUNING_CHAIN_COUNT,
    TUNING_INDICES,
    PooledQuestion,
    read_questions,
    restore_pool,
    save_pool,
)
from entro_graph import create_reasoning_graph
from entro_graph.evaluation.datasets import read_dataset
from entro_graph.evaluation.runner import evaluate_strategies
from entro_graph.reasoning.strategies import Decision, Strategy, register_strategy
from entro_graph.reasoning.tree import Step, Tree, get_branch
from entro_graph.settings import ReasoningSettings

DATASETS = ("gsm8k", "csqa")
FORKED_CHAIN_COUNT = 4
COMPARED_COUNTS = {2: 3, 3: 5, 4: 6}  # chains with a fork each, and the independent chains that cost about as much


@register_strategy
class StoredForks(Strategy):
    """Regrows the stored chains, and expands them at steps that were selected after they had finished."""

    name = "stored_forks"
    fork_points: ClassVar[set[tuple[int | None, str | None]]] = set()  # the question's seed, and a step id

    @override
    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        return FORKED_CHAIN_COUNT

    @override
    def decide_action(self, step: Step, tree: Tree, settings: ReasoningSettings) -> Decision | None:
        return Decision("expand", "expand") if (settings.seed, step["id"]) in self.fork_points else None


def read_independent_chains(dataset: str, data_directory: Path) -> list[PooledQuestion]:
    """Return the stored chains, and register their fork points."""
    questions = read_questions(
        dataset, data_directory, TUNING_INDICES, strategy="self_consistency", max_chains=TUNING_CHAIN_COUNT
    )
    for question in questions:
        for chain in question.chains[:FORKED_CHAIN_COUNT]:
            # A fork before the first step would be an independent chain.
            if steps := [step for step in chain[1:] if step["phase"] == "reasoning"]:
                least_likely = min(steps, key=lambda step: step["mean_logprob"])
                StoredForks.fork_points.add((question.settings.seed, least_likely["parent_id"]))
    return questions


def decode_forks(dataset: str, data_directory: Path, work_directory: Path) -> None:
    read_independent_chains(dataset, data_directory)
    restore_pool(dataset, directory := work_directory / dataset)
    examples, graph = read_dataset(data_directory / DATA_FILES[dataset]), create_reasoning_graph()
    try:
        evaluate_strategies(graph, examples, [StoredForks.name], directory, limit=len(TUNING_INDICES), concurrency=7)
    finally:
        save_pool(dataset, directory)


def find_forks(question: PooledQuestion, forked: PooledQuestion) -> list[list[Step]]:
    """Return each forked chain's fork. A chain of one step has none, and gets another independent chain."""
    forks = {get_branch(chain[0]): chain for chain in forked.chains if "." in get_branch(chain[-1])}
    return [forks.get(str(index), chain) for index, chain in enumerate(question.chains[FORKED_CHAIN_COUNT:])]


def grade_chains(question: PooledQuestion, chains: list[list[Step]]) -> dict[str, Any]:
    tree = Tree({step["id"]: step for chain in chains for step in chain}, question.tree.budget)
    return question.grade_tree(tree, question.settings)


def grade_selections(question: PooledQuestion, groups: list[list[list[Step]]], count: int) -> list[dict[str, Any]]:
    """Return a record for each vote among the chains of `count` groups."""
    return [
        grade_chains(question, [chain for group in selection for chain in group])
        for selection in combinations(groups, count)
    ]


def print_repetition_rates(pairs: list[tuple[PooledQuestion, list[list[Step]]]]) -> None:
    fork_count, rates = 0, []
    for question, forks in pairs:
        for chain, fork in zip(question.chains, forks, strict=False):
            if fork[0]["id"] != chain[0]["id"]:
                continue
            fork_count += 1
            if (answer := chain[-1]["answer"]) and not grade_chains(question, [chain])["is_correct"]:
                others = (other[-1]["answer"] for other in question.chains if other is not chain)
                rates.append((fork[-1]["answer"] == answer, fmean(other == answer for other in others)))
    fork_rate, independent_rate = map(fmean, zip(*rates, strict=True))
    assert fork_count == len(StoredForks.fork_points), "The planner refused an expand."
    print(f"{fork_count} of {len(pairs) * FORKED_CHAIN_COUNT} forks share a step with their chain.")
    print(f"Of {len(rates)} wrong answers, a fork repeats {fork_rate:.0%} and another chain {independent_rate:.0%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--decode", choices=DATASETS, help="add this data set's forks to its pool, with the model")
    parser.add_argument("--work-directory", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    if arguments.decode:
        decode_forks(arguments.decode, arguments.data_directory, arguments.work_directory)
        return
    pairs = [
        (question, find_forks(question, forked))
        for dataset in DATASETS
        for question, forked in zip(
            read_independent_chains(dataset, arguments.data_directory),
            read_questions(dataset, arguments.data_directory, TUNING_INDICES, strategy=StoredForks.name),
            strict=True,
        )
    ]
    print_repetition_rates(pairs)
    print("| chains + forks | tokens | independent chains | tokens | accuracy, points |\n|---|---|---|---|---|")
    for count, independent_count in COMPARED_COUNTS.items():
        runs: dict[str, Runs] = {"forked": [], "independent": []}
        for question, forks in pairs:
            groups = [[chain, fork] for chain, fork in zip(question.chains, forks, strict=False)]
            runs["forked"].append(grade_selections(question, groups, count))
            runs["independent"].append(
                grade_selections(question, [[chain] for chain in question.chains], independent_count)
            )
        forked, independent = summarize_runs(runs).values()
        print(
            f"| {count} + {count} | {forked['tokens']:.0f} | {independent_count} | {independent['tokens']:.0f} "
            f"| {format_difference(forked['differences']['independent'])} |"
        )


if __name__ == "__main__":
    main()
