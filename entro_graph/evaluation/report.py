"""Summarises an evaluation, with 95% intervals."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from scipy import stats

type Records = Sequence[Mapping[str, Any]]


def summarize_records(records: Mapping[str, Records]) -> dict[str, Any]:
    """`records` holds each strategy's results for the same questions. The first strategy is the baseline."""
    baseline_name = next(iter(records))
    return {
        "baseline": baseline_name,
        "strategies": {name: _summarize_strategy(results, records[baseline_name]) for name, results in records.items()},
    }


def _summarize_strategy(results: Records, baseline: Records) -> dict[str, Any]:
    correct_flags = [result["is_correct"] for result in results]
    differences = [is_correct - other["is_correct"] for is_correct, other in zip(correct_flags, baseline, strict=True)]
    interval = stats.binomtest(sum(correct_flags), len(correct_flags)).proportion_ci(method="wilson")
    action_counts = sum((Counter(result.get("action_counts", {})) for result in results), Counter[str]())
    return {
        "question_count": len(results),
        "accuracy": fmean(correct_flags),
        "accuracy_interval": [float(interval.low), float(interval.high)],
        "paired_difference": fmean(differences),
        "paired_difference_interval": compute_mean_interval(differences),
        "mean_steps": _compute_mean(results, "step_count"),
        "mean_output_tokens": _compute_mean(results, "output_tokens"),
        "mean_elapsed_seconds": _compute_mean(results, "elapsed_seconds"),
        "confidence_auroc": compute_auroc(results),
        "action_rates": {action: count / action_counts.total() for action, count in sorted(action_counts.items())},
        "unanswered_indices": [
            result["index"] for result in results if result["answer"] is None and "error" not in result
        ],
        "failed_indices": [result["index"] for result in results if "error" in result],
    }


def _compute_mean(results: Records, key: str) -> float | None:
    values = [result[key] for result in results if result.get(key) is not None]
    return fmean(values) if values else None


def compute_mean_interval(values: Sequence[float]) -> list[float] | None:
    if len(set(values)) < 2:
        return None  # with no variance, a t interval would claim certainty
    interval = stats.ttest_1samp(values, 0).confidence_interval()
    return [max(float(interval.low), -1.0), min(float(interval.high), 1.0)]


def compute_auroc(results: Records) -> float | None:
    """Rank the answered questions only: an abstention's confidence is not about an answer."""
    answered = [result for result in results if result["answer"] is not None]
    right, wrong = (
        [result["confidence"] for result in answered if result["is_correct"] == is_correct]
        for is_correct in (True, False)
    )
    if not right or not wrong:
        return None
    return float(stats.mannwhitneyu(right, wrong, method="asymptotic").statistic) / (len(right) * len(wrong))
