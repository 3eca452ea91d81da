"""The two step metrics of Entro-duction."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class StepMetrics(NamedTuple):
    entropy: float
    entropy_variance: float


def compute_step_metrics(token_logits: Sequence[float]) -> StepMetrics:
    """Take the softmax across the step's chosen-token logits, not across the vocabulary."""
    token_count = len(token_logits)
    if token_count <= 1:
        return StepMetrics(0.0, 0.0)
    maximum = max(token_logits)
    log_total = maximum + math.log(math.fsum(math.exp(logit - maximum) for logit in token_logits))
    terms = [math.exp(logit - log_total) * (log_total - logit) / math.log(2) for logit in token_logits]
    total = math.fsum(terms)
    variance = math.fsum((term - total / token_count) ** 2 for term in terms) / token_count
    return StepMetrics(min(total / math.log2(token_count), 1.0), variance / math.log2(token_count))
