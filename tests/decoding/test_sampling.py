from collections import Counter

import pytest
import torch

from entro_graph.decoding.protocol import SamplingParameters
from entro_graph.decoding.sampling import Sampler, SamplingRow
from entro_graph.errors import DecoderError

TOKEN_IDS = [3, 255, 256, 699]
PROBABILITIES = [0.5, 0.3, 0.15, 0.05]


def create_logits(row_count):
    logits = torch.full((row_count, 700), -torch.inf)
    logits[:, TOKEN_IDS] = torch.tensor(PROBABILITIES).log() + 11
    return logits


@pytest.mark.parametrize(
    ("parameters", "weights"),
    [
        (SamplingParameters(1.0), PROBABILITIES),
        (SamplingParameters(0.5), [probability**2 for probability in PROBABILITIES]),
        (SamplingParameters(1.0, top_k=3), [0.5, 0.3, 0.15, 0]),
        (SamplingParameters(1.0, top_p=0.7), [0.5, 0.3, 0, 0]),
        (SamplingParameters(0.0), [1, 0, 0, 0]),
    ],
)
def test_frequencies_follow_the_distribution(parameters, weights):
    rows = [SamplingRow(parameters, 1, position) for position in range(5000)]
    counts = Counter(token.token_id for token in Sampler().sample_tokens(create_logits(5000), rows))
    assert counts.keys() == {token_id for token_id, weight in zip(TOKEN_IDS, weights, strict=True) if weight}
    expected = [weight / sum(weights) for weight in weights]
    assert [counts[token_id] / 5000 for token_id in TOKEN_IDS] == pytest.approx(expected, abs=0.02)


def test_nucleus_can_be_wider_than_the_first_candidates():
    rows = [SamplingRow(SamplingParameters(1.0, top_p=0.5), 1, position) for position in range(500)]
    logits = -torch.arange(4000.0).expand(500, -1) / 1e5
    assert 1800 < max(token.token_id for token in Sampler().sample_tokens(logits, rows)) < 2000


def test_top_logprob_is_the_mean_over_the_twenty_likeliest_tokens():
    logits = torch.randn(3, 9000, generator=torch.Generator().manual_seed(0)) * 4
    tokens = Sampler().sample_tokens(logits, [SamplingRow(SamplingParameters(0.5, top_k=2), 0, 0)] * 3)
    expected = logits.log_softmax(-1).topk(20).values.mean(-1).tolist()
    assert [token.top_logprob for token in tokens] == pytest.approx(expected, abs=1e-4)


def test_scores_are_raw_under_a_constraint():
    row = SamplingRow(SamplingParameters(0.0), 0, 0, allowed_ids=[256, 699])
    (token,) = Sampler().sample_tokens(create_logits(1), [row])
    probabilities = torch.tensor(PROBABILITIES)
    logprob, entropy = float(probabilities[2].log()), float(-(probabilities * probabilities.log()).sum())
    assert token[:4] == pytest.approx((256, logprob + 11, logprob, entropy), abs=1e-5)


def test_nan_logits_are_an_error():
    with pytest.raises(DecoderError, match="NaN"):
        Sampler().sample_tokens(torch.full((1, 700), torch.nan), [SamplingRow(SamplingParameters(1.0), 0, 0)])
