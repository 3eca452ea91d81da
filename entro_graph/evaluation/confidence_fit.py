"""Fits confidence to labelled results, and picks a threshold with a guaranteed error rate."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from entro_graph.errors import InputError

MIN_LABEL_COUNT = 10
FAILURE_PROBABILITY = 0.1
# Fixed before any data is seen, so that the bound can count them. Two unanimous chains give 0.6 to 0.67.
AGREEMENT_THRESHOLDS = (0.0, 0.4, 0.5, 0.6, 0.65, 0.7, 0.8, 0.9)
_MIN_SLOPE = 1e-3  # a higher agreement must give a higher confidence, or a threshold would not carry over
_FOLD_COUNT = 10
_MAX_LABEL_FACTOR = 1000


class Outcome(NamedTuple):
    agreement: float
    is_correct: bool


def fit_coefficients(outcomes: Sequence[Outcome]) -> tuple[float, float]:
    """Return the slope and the intercept of Platt scaling, from the agreement to the log-odds of being correct."""
    agreements, labels = np.array(outcomes, dtype=float).T
    # Platt's smoothed targets keep the fit finite when the labels are separable, or all alike.
    correct_count, wrong_count = labels.sum(), len(labels) - labels.sum()
    targets = np.where(labels, (correct_count + 1) / (correct_count + 2), 1 / (wrong_count + 2))
    # An answer that no chain supports is wrong. Without this point, labels with one agreement would give a flat curve.
    agreements, targets = np.append(agreements, 0), np.append(targets, 0)
    regression = LogisticRegression(alpha=0.01).fit(
        np.tile(agreements, 2)[:, None], np.repeat([1, 0], len(targets)), np.concatenate([targets, 1 - targets])
    )
    if (slope := float(regression.coef_[0, 0])) < _MIN_SLOPE:
        return _MIN_SLOPE, float(special.logit(targets.mean()))
    return slope, float(regression.intercept_[0])


def compute_brier_scores(outcomes: Sequence[Outcome]) -> tuple[float, float]:
    """Return the score of the agreement, and of the fit under cross-validation."""
    agreements, labels = np.array(outcomes, dtype=float).T
    predictions = np.empty(len(labels))
    for train, test in KFold(_FOLD_COUNT, shuffle=True, random_state=0).split(labels):
        slope, intercept = fit_coefficients([outcomes[index] for index in train])
        predictions[test] = special.expit(slope * agreements[test] + intercept)
    return float(np.mean((agreements - labels) ** 2)), float(np.mean((predictions - labels) ** 2))


def select_threshold(outcomes: Sequence[Outcome], target_error: float, label_count: int) -> float:
    """Return the lowest agreement above which the error is at most `target_error`, with 90% probability."""
    agreements, labels = np.array(outcomes, dtype=float).reshape(-1, 2).T
    is_answered = agreements >= np.array(AGREEMENT_THRESHOLDS)[:, None]  # [threshold, outcome]
    totals, errors = is_answered.sum(1), (is_answered * (1 - labels)).sum(1)
    # Row 0 tests the labels as they are, and each later row a larger sample with the same rates.
    factors = np.geomspace(1, _MAX_LABEL_FACTOR, 700)[:, None]
    # An exact binomial test, with Bonferroni's correction for the thresholds that are tried.
    p_values = stats.binom.cdf(np.ceil(errors * factors), np.floor(totals * factors), target_error)
    passing = np.argwhere(p_values <= FAILURE_PROBABILITY / len(AGREEMENT_THRESHOLDS))
    if not len(passing):
        lowest = min(errors[totals > 0] / totals[totals > 0], default=1)
        raise InputError(
            f"The lowest error at any threshold is {lowest:.2f}, so more labels are unlikely to show {target_error}. "
            "Raise the target, or use more chains or a stronger model."
        )
    row, column = passing[0]
    if row:
        raise InputError(
            f"{label_count} labels cannot show an error of at most {target_error}. "
            f"At the rates seen so far, that needs about {math.ceil(label_count * (factors[row, 0] - 1))} more."
        )
    return AGREEMENT_THRESHOLDS[int(column)]
