"""Measures what predicts a wrong chain, on the stored pools of tuning questions.

python -m benchmarks.signals gsm8k csqa --data-directory DIR
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from benchmarks.pools import DATA_FILES, TUNING_QUESTION_COUNT, PooledQuestion, read_questions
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
    "log-probability of the first step": lambda chain, _: chain[0]["mean_logprob"],
    "length": lambda chain, _: -len(get_token_values(chain, "token_ids")),
    "agreement with the other chains": compute_agreement,
}


def grade_chains(question: PooledQuestion, signal_name: str) -> list[dict[str, object]]:
    return [
        {
            "answer": chain[-1]["answer"],
            "is_correct": is_correct_answer(chain[-1]["answer"], question.example, question.settings),
            "confidence": SIGNALS[signal_name](chain, question.chains),
        }
        for chain in question.chains
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", choices=list(DATA_FILES))
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=60)
    parser.add_argument("--chains", type=int, default=8)
    arguments = parser.parse_args()
    indices = range(TUNING_QUESTION_COUNT)[: arguments.limit]
    for dataset in arguments.datasets:
        questions = read_questions(
            dataset, arguments.data_directory, indices, strategy="self_consistency", max_chains=arguments.chains
        )
        # A vote weight needs the second column: a signal that only marks hard questions changes no vote.
        print(f"\n| {dataset}: AUROC | over all chains | within a question |\n|---|---|---|")
        for name in SIGNALS:
            records = [grade_chains(question, name) for question in questions]
            within = [value for value in map(compute_auroc, records) if value is not None]
            overall = compute_auroc([record for question_records in records for record in question_records])
            print(f"| {name} | {overall:.2f} | {fmean(within):.2f} ({len(within)} questions) |")


if __name__ == "__main__":
    main()
