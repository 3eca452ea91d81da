"""Changes one part of `adaptive` at a time, on the stored chains of the tuning questions.

python -m benchmarks.candidates --data-directory DIR
"""

import argparse
import math
from pathlib import Path
from typing import override

from benchmarks.orderings import replay_orderings, summarize_runs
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
        return self.has_consensus(tree, settings) or super().should_prune(step, tree, settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-directory", type=Path, required=True)
    directory = parser.parse_args().data_directory
    names = [Adaptive.name, *(candidate.name for candidate in Adaptive.__subclasses__()), "self_consistency"]
    print("| data | strategy | accuracy, % | tokens | passes | AUROC |\n|---|---|---|---|---|---|")
    for dataset in ("gsm8k", "csqa"):
        questions = read_questions(
            dataset, directory, TUNING_INDICES, strategy="self_consistency", max_chains=TUNING_CHAIN_COUNT
        )
        runs = {name: [replay_orderings(question, name, ORDERING_COUNT) for question in questions] for name in names}
        for name, metrics in summarize_runs(runs).items():
            print(
                f"| {dataset} | {name} | {100 * metrics['accuracy']['mean']:.1f} | {metrics['tokens']:.0f} "
                f"| {metrics['passes']:.0f} | {metrics['auroc']:.2f} |"
            )


if __name__ == "__main__":
    main()
