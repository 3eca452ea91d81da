"""Compares `adaptive` with the other votes, on many orderings of the stored chains of held-out questions.

python -m benchmarks.headline gsm8k:100 csqa:100 --data-directory DIR
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.orderings import Runs, replay_orderings, summarize_runs
from benchmarks.pools import RESULTS_DIRECTORY, TUNING_QUESTION_COUNT, PooledQuestion, read_questions
from entro_graph.errors import InputError
from entro_graph.evaluation.confidence_fit import Outcome, fit_coefficients, select_threshold
from entro_graph.settings import Calibration, parse_strategy

TARGET_ERROR = 0.15
BIN_COUNT = 10
SPLITS_PER_ORDERING = 10


def list_strategies(width: int) -> list[str]:
    return [
        *(f"self_consistency@{count}" for count in (16, 8, 4, 2) if count <= width),
        f"adaptive_consistency@{width}",
        *(f"adaptive@{width}:effort={effort}" for effort in ("low", "medium", "high")),
    ]


def collect_runs(dataset: str, count: int, arguments: argparse.Namespace) -> dict[str, Runs]:
    def read_chains(strategy: str) -> list[PooledQuestion]:
        indices = range(TUNING_QUESTION_COUNT, TUNING_QUESTION_COUNT + count)
        return read_questions(dataset, arguments.data_directory, indices, **parse_strategy(strategy))

    questions = read_chains(f"self_consistency@{arguments.chains}")
    runs = {
        name: [replay_orderings(question, name, arguments.orderings) for question in questions]
        for name in list_strategies(arguments.chains)
    }
    # These cannot be reordered, so one stored tree stands for every ordering.
    for name in ("cot", "entroduction", "entroduction:min_chains=1"):
        records = [question.grade_tree(question.tree, question.settings) for question in read_chains(name)]
        runs[name] = [[record] * arguments.orderings for record in records]
    return runs


def measure_calibration(rows: Runs) -> dict[str, Any]:
    """Fit on a random half of the questions, and test on the other half."""
    generator, errors, coverages = random.Random(0), [], []
    predictions: dict[str, list[tuple[float, bool]]] = {"before": [], "after": []}
    for ordering in [*zip(*rows, strict=True)] * SPLITS_PER_ORDERING:
        outcomes = [Outcome(record["confidence"], record["is_correct"]) for record in ordering if record["answer"]]
        generator.shuffle(outcomes)
        train, test = outcomes[::2], outcomes[1::2]
        slope, intercept = fit_coefficients(train)
        calibration = Calibration(slope=slope, intercept=intercept, fitted_for={})
        predictions["before"] += test
        predictions["after"] += [(calibration.apply(agreement), is_correct) for agreement, is_correct in test]
        try:
            threshold = select_threshold(train, TARGET_ERROR, len(train))
        except InputError:
            continue
        answered = [outcome.is_correct for outcome in test if outcome.agreement >= threshold]
        errors.append(1 - fmean(answered or [1]))
        coverages.append(len(answered) / len(test))
    return {
        **{name: summarize_predictions(pairs) for name, pairs in predictions.items()},
        "split_count": len(rows[0]) * SPLITS_PER_ORDERING,
        "certified_count": len(errors),
        "exceeded_count": sum(error > TARGET_ERROR for error in errors),
        "mean_error": fmean(errors) if errors else None,
        "mean_coverage": fmean(coverages) if errors else None,
    }


def summarize_predictions(pairs: list[tuple[float, bool]]) -> dict[str, Any]:
    bins = [[pair for pair in pairs if int(pair[0] * BIN_COUNT) == index] for index in range(BIN_COUNT)]
    return {
        "brier_score": fmean((confidence - is_correct) ** 2 for confidence, is_correct in pairs),
        "bins": [[*map(fmean, zip(*items, strict=True)), len(items) / len(pairs)] for items in bins if items],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", help="NAME:QUESTION_COUNT")
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--chains", type=int, default=16, help="stored chains per question")
    parser.add_argument("--orderings", type=int, default=20)
    parser.add_argument("--name", default="headline", help="of the summary file")
    arguments = parser.parse_args()
    counts = {name: int(count) for name, count in (text.split(":") for text in arguments.datasets)}
    runs = {name: collect_runs(name, count, arguments) for name, count in counts.items()}
    runs["all"] = {
        strategy: [row for dataset in counts for row in runs[dataset][strategy]]
        for strategy in runs[next(iter(counts))]
    }
    calibrated_name = f"adaptive@{arguments.chains}:effort=medium"
    summary = {
        "question_counts": counts,
        "datasets": {name: summarize_runs(values) for name, values in runs.items()},
        "calibration": {name: measure_calibration(runs[name][calibrated_name]) for name in runs},
    }
    (RESULTS_DIRECTORY / f"{arguments.name}.json").write_text(json.dumps(summary) + "\n")


if __name__ == "__main__":
    main()
