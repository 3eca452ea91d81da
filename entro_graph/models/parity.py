"""Checks that int8 keeps both a model's distribution and the method's recommended actions."""

from datetime import date
from itertools import accumulate, pairwise
from typing import Any, cast

import torch
from torch import Tensor

from entro_graph.decoding.engine import LocalDecoder
from entro_graph.decoding.paged.decoder import compute_reply_logits
from entro_graph.decoding.paged.scheduler import PagedBackend
from entro_graph.decoding.protocol import LoadedModel, SamplingParameters, StepRequest
from entro_graph.reasoning.answers.numbers import NumberFormat
from entro_graph.reasoning.metrics import compute_step_metrics
from entro_graph.reasoning.prompts import create_prompt
from entro_graph.reasoning.segmentation import StepBoundary
from entro_graph.reasoning.strategies.entroduction import recommend_action

MAX_MEAN_KL = 0.01
MAX_WORST_KL = 0.25
MIN_ACTION_AGREEMENT = 0.9
_CHAINS_PER_QUESTION = 3
_MAX_CHAIN_TOKENS = 96
_QUESTIONS = (
    "A shop sells pens at $3 and pads at $7. Mia buys 14 pens and 6 pads and pays with $100. What is her change?",
    "A tank holds 840 litres. It loses 15% on Monday, 96 litres on Tuesday and half the rest on Friday. What is left?",
    "Tom is three times as old as Ana. Ana is 4 years older than Raj, who is 9. What is the sum of their ages?",
    "A bus starts with 31 riders. At each of two stops 8 leave and 13 board. Each rider pays $2. What is collected?",
)


def check_parity(quantized: LoadedModel, exact: LoadedModel) -> dict[str, Any]:
    """Sample chains from `quantized`, and score the same tokens with both models."""
    pairs = _sample_chains(quantized)
    actual_logits, expected_logits = (
        compute_reply_logits(cast("PagedBackend", cast("LocalDecoder", model.decoder).backend), model.tokenizer, pairs)
        for model in (quantized, exact)
    )
    divergences, agreements = [], []
    for (_, reply), actual, expected in zip(pairs, actual_logits, expected_logits, strict=True):
        expected_logprobs = expected.log_softmax(-1)
        divergences.append((expected_logprobs.exp() * (expected_logprobs - actual.log_softmax(-1))).sum(-1))
        lengths = _find_step_lengths(quantized, reply)
        actions = (_recommend_actions(logits, reply, lengths) for logits in (actual, expected))
        agreements += [left == right for left, right in zip(*actions, strict=True)]
    divergence = torch.cat(divergences)
    mean_kl, worst_kl = float(divergence.mean()), float(divergence.max())
    agreement = sum(agreements) / max(len(agreements), 1)
    return {
        "passed": mean_kl <= MAX_MEAN_KL and worst_kl <= MAX_WORST_KL and agreement >= MIN_ACTION_AGREEMENT,
        "mean_kl": mean_kl,
        "worst_kl": worst_kl,
        "action_agreement": agreement,
        "position_count": len(divergence),
        "decision_count": len(agreements),
    }


def _sample_chains(model: LoadedModel) -> list[tuple[list[int], list[int]]]:
    prompts = []
    for question in _QUESTIONS:
        messages = create_prompt([{"role": "user", "content": question}], None, NumberFormat(), None)
        prompt = model.tokenizer.encode_prompt(messages, {"enable_thinking": False}, date(2026, 1, 1))
        prompts += [prompt] * _CHAINS_PER_QUESTION
    requests = [
        StepRequest(token_ids=prompt, max_new_tokens=_MAX_CHAIN_TOKENS, seed=seed, sampling=SamplingParameters(0.7))
        for seed, prompt in enumerate(prompts)
    ]
    outputs = model.decoder.submit_steps(requests, run_id="parity", deadline=None).result()
    model.decoder.release_run("parity")
    return [(prompt, output.token_ids) for prompt, output in zip(prompts, outputs, strict=True)]


def _find_step_lengths(model: LoadedModel, reply: list[int]) -> list[int]:
    lengths, start = [], 0
    is_boundary = StepBoundary("", None, _MAX_CHAIN_TOKENS)
    for end in range(1, len(reply) + 1):
        if end == len(reply) or is_boundary(model.tokenizer.decode(reply[start:end]), end - start):
            lengths.append(end - start)
            start = end
    return lengths


def _recommend_actions(logits: Tensor, reply: list[int], lengths: list[int]) -> list[str]:
    chosen = logits.gather(1, torch.tensor(reply)[:, None])[:, 0].tolist()
    metrics = [compute_step_metrics(chosen[start:end]) for start, end in pairwise([0, *accumulate(lengths)])]
    return [recommend_action(parent, step) for parent, step in pairwise(metrics)]
