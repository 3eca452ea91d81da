import random
from collections import Counter

import pytest
import torch

from entro_graph.reasoning.metrics import StepMetrics, compute_step_metrics
from entro_graph.reasoning.strategies.entroduction import recommend_action, sample_action
from entro_graph.reasoning.tree import ACTIONS, derive_seed


def test_metrics_of_known_distributions():
    # p = (1/2, 1/4, 1/8, 1/8), so h = (1/2, 1/2, 3/8, 3/8).
    assert compute_step_metrics(torch.tensor([4.0, 2, 1, 1]).log().tolist()) == pytest.approx((0.875, 1 / 512))
    assert compute_step_metrics([3.0] * 8) == pytest.approx((1, 0))
    assert compute_step_metrics([5.0]) == (0, 0)
    assert compute_step_metrics([2000.0, 0.0]) == (0, 0)


@pytest.mark.parametrize("seed", range(20))
def test_metrics_match_a_tensor_computation(seed):
    generator = random.Random(seed)
    logits = [generator.gauss(20, 6) for _ in range(generator.randint(2, 128))]
    probabilities = torch.tensor(logits, dtype=torch.float64).softmax(0)
    terms, divisor = -probabilities * probabilities.log2(), torch.tensor(float(len(logits))).log2()
    expected = torch.stack([terms.sum(), terms.var(correction=0)]) / divisor
    assert list(compute_step_metrics(logits)) == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    ("entropy", "variance", "expected"),
    [(4, 4, "deepen"), (6, 4, "deepen"), (4, 6, "expand"), (6, 6, "stop"), (5, 5, "deepen"), (5, 6, "expand")],
)
def test_state_mapping(entropy, variance, expected):
    assert recommend_action(StepMetrics(5, 5), StepMetrics(entropy, variance)) == expected


@pytest.mark.parametrize("epsilon", [0, 0.25, 1])
@pytest.mark.parametrize("recommended", ACTIONS)
def test_epsilon_frequencies(recommended, epsilon):
    counts = Counter(sample_action(recommended, epsilon, derive_seed(0, str(index))) for index in range(6000))
    expected = [1 - epsilon if action == recommended else epsilon / 2 for action in ACTIONS]
    assert [counts[action] / 6000 for action in ACTIONS] == pytest.approx(expected, abs=0.02)
