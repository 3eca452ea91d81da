"""Runs labelled questions, and turns their results into calibrated settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from entro_graph.errors import InputError, SettingsError
from entro_graph.evaluation.confidence_fit import (
    MIN_LABEL_COUNT,
    Outcome,
    compute_brier_scores,
    fit_coefficients,
    select_threshold,
)
from entro_graph.evaluation.datasets import Example
from entro_graph.evaluation.runner import evaluate_strategies, read_current_records
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.reasoning.strategies import get_strategy
from entro_graph.settings import Calibration, ReasoningSettings


class CalibrationResult(NamedTuple):
    settings: ReasoningSettings
    label_count: int
    answered_count: int  # of the labelled questions, at the new min_confidence
    brier_scores: tuple[float, float]  # before, and after under cross-validation


def calibrate_settings(
    graph: ReasoningGraph,
    examples: Sequence[Example],
    results_directory: Path,
    *,
    target_error: float | None = None,
    offset: int = 0,
    limit: int | None = None,
    **run_options: Any,
) -> CalibrationResult:
    """Return the graph's settings with a `calibration`. `run_options` go to `evaluate_strategies`."""
    settings, indices = graph.preparer.settings, range(len(examples))[offset:][:limit]
    if settings.calibration or settings.min_confidence:
        raise SettingsError("Calibration computes `calibration` and `min_confidence`. Remove both from the settings.")
    if target_error is not None and not 0 < target_error < 1:
        raise InputError(f"target_error={target_error} is not between 0 and 1. For 5%, pass 0.05.")
    if len(indices) < MIN_LABEL_COUNT:
        raise InputError(f"Calibration needs at least {MIN_LABEL_COUNT} questions, not {len(indices)}.")
    evaluate_strategies(
        graph, examples, [settings.strategy], results_directory, offset=offset, limit=limit, **run_options
    )
    revisions = {settings.strategy: get_strategy(settings).revision}
    # A repeated question has the same seed, so it is no independent sample.
    latest_records = {
        examples[record["index"]].question: (
            Outcome(record["confidence"], record["is_correct"]),
            record.get("status"),
            record["answer"],
        )
        for record in read_current_records(results_directory / "results.jsonl", revisions, indices)
    }
    records = [(outcome, status) for outcome, status, answer in latest_records.values() if answer is not None]
    outcomes = [outcome for outcome, _ in records]
    if len(outcomes) < MIN_LABEL_COUNT:
        raise InputError(f"Only {len(outcomes)} distinct questions were answered; calibration needs {MIN_LABEL_COUNT}.")
    slope, intercept = fit_coefficients(outcomes)
    # The questions ran with the type of their expected answers, so later ones must too.
    settings = settings.override(answer_type=examples[0].answer_type) if settings.detects_answer_type else settings
    calibration = Calibration(slope=slope, intercept=intercept, fitted_for=graph.preparer.describe_vote(settings))
    answered = [outcome for outcome, status in records if status != "truncated"]
    threshold = select_threshold(answered, target_error, len(indices)) if target_error else 0.0
    return CalibrationResult(
        settings.override(
            strategy=settings.strategy,  # explicit, so that the file outlasts a change of the default
            calibration=calibration,
            min_confidence=threshold and calibration.apply(threshold),
        ),
        len(indices),
        sum(outcome.agreement >= threshold for outcome in answered),
        compute_brier_scores(outcomes),
    )
