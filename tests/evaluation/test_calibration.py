import numpy as np
import pytest
from scipy import special

from entro_graph.errors import InputError
from entro_graph.evaluation.confidence_fit import Outcome, compute_brier_scores, fit_coefficients, select_threshold

AGREEMENTS = np.arange(2, 17) / 17


def draw_outcomes(generator, count, accuracies):
    indices = generator.integers(len(AGREEMENTS), size=count)
    return [*map(Outcome, AGREEMENTS[indices], generator.random(count) < accuracies[indices], strict=True)]


def test_fit_recovers_the_true_curve_and_lowers_the_brier_score():
    outcomes = draw_outcomes(np.random.default_rng(0), 4000, special.expit(6 * AGREEMENTS - 1))
    assert fit_coefficients(outcomes) == pytest.approx((6, -1), abs=0.4)
    before, after = compute_brier_scores(outcomes)
    assert after < 0.7 * before


def test_labels_with_one_agreement_give_a_scattered_vote_a_lower_confidence():
    slope, intercept = fit_coefficients([Outcome(0.65, True)] * 30)
    assert special.expit(slope * 0.16 + intercept) < 0.6 < 0.9 < special.expit(slope * 0.65 + intercept)


@pytest.mark.parametrize("labels", [[True] * 10, [False] * 10, [True] * 5 + [False] * 5])
def test_degenerate_labels_give_a_rising_curve_at_about_their_mean(labels):
    slope, intercept = fit_coefficients([Outcome(index / 10, label) for index, label in enumerate(labels)])
    assert slope > 0
    assert special.expit(slope / 2 + intercept) == pytest.approx((sum(labels) + 1) / (len(labels) + 2), abs=0.06)


@pytest.mark.parametrize(
    ("accuracies", "min_selected_count"),
    [(special.expit(9 * AGREEMENTS - 2), 250), (np.full(len(AGREEMENTS), 0.949), 0)],
    ids=["informative", "every threshold just misses the target"],
)
def test_bound_holds_in_a_seeded_simulation(accuracies, min_selected_count):
    generator, true_errors = np.random.default_rng(0), []
    for _ in range(300):
        try:
            threshold = select_threshold(draw_outcomes(generator, 600, accuracies), 0.05, 600)
        except InputError:
            continue
        true_errors.append(1 - accuracies[threshold <= AGREEMENTS].mean())
    assert len(true_errors) >= min_selected_count
    assert sum(error > 0.05 for error in true_errors) <= 0.1 * 300


def test_two_unanimous_chains_have_their_own_threshold():
    outcomes = [Outcome(2 / 3, True)] * 100 + [Outcome(3 / 5, True), Outcome(3 / 5, False)] * 20
    assert select_threshold(outcomes, 0.1, 140) == 0.65


def test_error_says_how_many_more_labels_are_needed():
    with pytest.raises(InputError, match=r"needs about 4[67] more"):
        select_threshold([Outcome(0.8, True)] * 40, 0.05, 40)
    assert select_threshold([Outcome(0.8, True)] * 86, 0.05, 86) == 0
    with pytest.raises(InputError, match=r"lowest error at any threshold is 0\.50"):
        select_threshold([Outcome(0.8, True), Outcome(0.8, False)] * 20, 0.05, 40)
