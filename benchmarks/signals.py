"""Measures what predicts a wrong chain, on the stored chains of tuning and of held-out questions.

python -m benchmarks.signals --data-directory DIR
"""

import argparse
import operator
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.pools import TUNING_CHAIN_COUNT, TUNING_INDICES, TUNING_QUESTION_COUNT, PooledQuestion, read_questions
from entro_graph.evaluation.grading import is_correct_answer
from entro_graph.evaluation.report import compute_auroc
from entro_graph.reasoning.tree import Step


def get_token_values(chain: list[Step], field: str) -> list[float]:
    return [value for step in chain for value in step[field]]


def compute_agreement(chain: list[Step], chains: list[list[Step]]) -> float:
    return fmean(other[-1]["answer"] == chain[-1]["answer"] for other in chains if other is not chain)


# Each is signed so that a higher value should mean a correct chain.
SIGNALS: dict[str, Callable[[list[Step], list[list[Step]]], float]] = {
    "the paper's entropy": lambda chain, _: -fmean(step["entropy"] for step in chain),
    "the paper's variance": lambda chain, _: -fmean(step["entropy_variance"] for step in chain),
    "entropy over the vocabulary": lambda chain, _: -fmean(get_token_values(chain, "token_entropies")),
    "log-probability": lambda chain, _: fmean(get_token_values(chain, "token_logprobs")),
    "log-probability of the worst step": lambda chain, _: min(step["mean_logprob"] for step in chain),
    "length": lambda chain, _: -len(get_token_values(chain, "token_ids")),
    "agreement with the other chains": compute_agreement,
}


def measure_signals(questions: list[PooledQuestion]) -> dict[str, tuple[float | None, float]]:
    """Return each signal's AUROC over all chains, and its mean within the questions that have both outcomes.

    A vote weight needs the second: a signal that only marks hard questions changes no vote.
    """
    records: dict[str, list[list[dict[str, Any]]]] = {name: [] for name in SIGNALS}
    for question in questions:
        answers = [chain[-1]["answer"] for chain in question.chains]
        grades = [
            {"answer": answer, "is_correct": is_correct_answer(answer, question.example, question.settings)}
            for answer in answers
        ]
        for name, compute_signal in SIGNALS.items():
            values = [{"confidence": compute_signal(chain, question.chains)} for chain in question.chains]
            records[name].append([*map(operator.or_, grades, values, strict=True)])
    return {
        name: (
            compute_auroc([record for row in rows for record in row]),
            fmean(value for value in map(compute_auroc, rows) if value is not None),
        )
        for name, rows in records.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-directory", type=Path, required=True)
    directory = parser.parse_args().data_directory
    splits = {"tuning": TUNING_INDICES, "held out": range(TUNING_QUESTION_COUNT, TUNING_QUESTION_COUNT + 100)}
    columns = {
        f"{dataset}, {split}": measure_signals(
            read_questions(dataset, directory, indices, strategy="self_consistency", max_chains=TUNING_CHAIN_COUNT)
        )
        for dataset in ("gsm8k", "csqa")
        for split, indices in splits.items()
    }
    print(f"| signal | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name in SIGNALS:
        print(f"| {name} | {' | '.join('{:.2f} ({:.2f})'.format(*column[name]) for column in columns.values())} |")


if __name__ == "__main__":
    main()
