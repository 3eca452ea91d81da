"""Changes one part of `adaptive` at a time, on the stored chains of the tuning questions.

python -m benchmarks.candidates --data-directory DIR
"""

import argparse
import math
from pathlib import Path
from typing import override

from benchmarks.orderings import Runs, format_difference, replay_orderings, summarize_runs
from benchmarks.pools import TUNING_CHAIN_COUNT, TUNING_INDICES, read_questions
from entro_graph.reasoning.strategies import register_strategy
from entro_graph.reasoning.strategies.adaptive import Adaptive
from entro_graph.reasoning.tree import Step, Tree, compute_mean_logprob
from entro_graph.settings import ReasoningSettings

ORDERING_COUNT = 20


@register_strategy
class NoPruning(Adaptive):
    name = "no_pruning"

    @override
    def should_prune(self, step: Step, tree: Tree, settings: ReasoningSettings) -> bool:
        return False


@register_strategy
class NoWeight(Adaptive):
    name = "no_weight"

    @override
    def compute_vote_weights(self, paths: list[list[Step]], settings: ReasoningSettings) -> list[float]:
        return [1.0] * len(paths)


@register_strategy
class WeightPerChain(Adaptive):
    name = "weight_per_chain"

    @override
    def compute_vote_weights(self, paths: list[list[Step]], settings: ReasoningSettings) -> list[float]:
        return [math.exp(compute_mean_logprob(path)) for path in paths]


@register_strategy
class NoSupportLimit(Adaptive):
    name = "no_support_limit"

    @override
    def get_chain_limit(self, tree: Tree, settings: ReasoningSettings) -> int:
        return settings.max_chains


@register_strategy
class NoChainWhenUnsure(Adaptive):
    name = "no_chain_when_unsure"

    @override
    def is_hard_question(self, tree: Tree) -> bool:
        return len(tree.answer_counts) > 1


@register_strategy
class FourChainsWithCancelling(Adaptive):
    name = "four_chains_with_cancelling"

    @override
    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        return 4

    @override
    def should_prune(self, step: Step, tree: Tree, settings: ReasoningSettings) -> bool:
        first_count, second_count = tree.leading_counts
        is_safe = first_count - second_count >= self.get_safe_lead(tree, settings)
        return is_safe or super().should_prune(step, tree, settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-directory", type=Path, required=True)
    directory = parser.parse_args().data_directory
    names = [Adaptive.name, *(candidate.name for candidate in Adaptive.__subclasses__()), "self_consistency"]
    runs: dict[str, Runs] = {name: [] for name in names}
    for dataset in ("gsm8k", "csqa"):  # in this order, for the AUROC on GSM8K
        for question in read_questions(
            dataset, directory, TUNING_INDICES, strategy="self_consistency", max_chains=TUNING_CHAIN_COUNT
        ):
            for name in names:
                runs[name].append(replay_orderings(question, name, ORDERING_COUNT))
    gsm8k = summarize_runs({name: rows[: len(TUNING_INDICES)] for name, rows in runs.items()})
    print("| strategy | accuracy, % | against adaptive | tokens | passes | AUROC on GSM8K |\n|---|---|---|---|---|---|")
    for name, metrics in summarize_runs(runs).items():
        difference = format_difference(metrics["differences"].get(Adaptive.name))
        print(
            f"| {name} | {100 * metrics['accuracy']['mean']:.1f} | {difference} | {metrics['tokens']:.0f} "
            f"| {metrics['passes']:.0f} | {gsm8k[name]['auroc']:.2f} |"
        )


if __name__ == "__main__":
    main()
