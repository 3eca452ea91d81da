"""Samples and scores one token per row of logits, with no global random state."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from entro_graph.decoding.protocol import TOP_LOGPROB_COUNT, SamplingParameters
from entro_graph.decoding.step_builder import ScoredToken
from entro_graph.errors import DecoderError

_BLOCK_SIZE = 256
_MIN_LOGIT = -1e4  # finite, so that probability * logit is 0 rather than NaN
_MIN_TEMPERATURE = 1e-20
_NUCLEUS_CANDIDATE_COUNT = 512


class SamplingRow(NamedTuple):
    parameters: SamplingParameters
    seed: int
    position: int
    forced_id: int | None = None
    allowed_ids: Sequence[int] | None = None


def compute_uniform(seed: int, position: int) -> float:
    digest = hashlib.blake2b(f"{seed}:{position}".encode(), digest_size=3).digest()
    return int.from_bytes(digest) / 2**24


class Sampler:
    def __init__(self) -> None:
        self._buffer = torch.empty(0)  # reused, since a large temporary costs page faults on every pass

    def sample_tokens(self, logits: Tensor, rows: Sequence[SamplingRow]) -> list[ScoredToken]:
        """Sample by inverting the cumulative distribution. Synchronises with the device once."""
        row_count, vocabulary_size = logits.shape
        inverse_temperatures, uniforms, forced_ids = _stack_parameters(rows, logits.device)
        shifted, weights = self._get_buffers(logits)  # [row, vocabulary padded to whole blocks]
        shifted[:, :vocabulary_size] = logits
        shifted[:, vocabulary_size:] = -math.inf
        top_logits = _find_top_logits(shifted.view(row_count, -1, _BLOCK_SIZE), min(TOP_LOGPROB_COUNT, vocabulary_size))
        maxima = top_logits[:, :1]
        shifted.sub_(maxima).clamp_(min=_MIN_LOGIT)
        totals = torch.exp(shifted, out=weights).sum(-1, keepdim=True)
        log_totals = totals.log()
        entropies = log_totals - weights.mul_(shifted).sum(-1, keepdim=True) / totals

        shifted[:, vocabulary_size:] = -math.inf
        for index, row in enumerate(rows):
            if row.allowed_ids is not None:
                _restrict_to_ids(shifted[index], row.allowed_ids)
        torch.mul(shifted, inverse_temperatures, out=weights).exp_()
        for parameters in {row.parameters for row in rows}:
            if parameters.temperature > 0 and (parameters.top_k or parameters.top_p < 1):
                indices = [index for index, row in enumerate(rows) if row.parameters == parameters]
                weights[indices] = _filter_weights(weights[indices], parameters)

        blocks = weights.view(row_count, -1, _BLOCK_SIZE)
        block_indices, remainders = _invert_distribution(blocks.sum(-1), uniforms)
        block_weights = blocks.gather(1, block_indices[:, :, None].expand(-1, 1, _BLOCK_SIZE))[:, 0]
        sampled_ids = block_indices * _BLOCK_SIZE + _invert_distribution(block_weights, remainders)[0]
        token_ids = torch.where(forced_ids >= 0, forced_ids.long(), sampled_ids).clamp_(max=vocabulary_size - 1)
        chosen = logits.gather(1, token_ids).float()
        scores = torch.cat([chosen, top_logits.mean(-1, keepdim=True)], 1) - maxima - log_totals
        results = torch.cat([token_ids.float(), chosen, scores, entropies], 1).clamp_(min=_MIN_LOGIT).tolist()
        if any(math.isnan(result[-1]) for result in results):
            raise DecoderError("The model returned NaN logits. Load it with dtype='float32' or 'bfloat16'.")
        return [
            ScoredToken(int(token_id), logit, logprob, entropy, top_logprob)
            for token_id, logit, logprob, top_logprob, entropy in results
        ]

    def _get_buffers(self, logits: Tensor) -> tuple[Tensor, ...]:
        shape = (2, len(logits), math.ceil(logits.shape[1] / _BLOCK_SIZE) * _BLOCK_SIZE)
        if self._buffer.numel() < math.prod(shape):
            self._buffer = torch.empty(math.prod(shape), dtype=torch.float32, device=logits.device)
        return self._buffer[: math.prod(shape)].view(shape).unbind()


def _stack_parameters(rows: Sequence[SamplingRow], device: torch.device) -> tuple[Tensor, ...]:
    values = [
        (
            1 / max(row.parameters.temperature, _MIN_TEMPERATURE),
            compute_uniform(row.seed, row.position) if row.parameters.temperature > 0 else 0.0,
            -1 if row.forced_id is None else row.forced_id,
        )
        for row in rows
    ]
    return torch.tensor(values, dtype=torch.float32).to(device, non_blocking=device.type == "cuda").chunk(3, 1)


def _find_top_logits(blocks: Tensor, count: int) -> Tensor:
    """The `count` largest logits lie in the `count` blocks with the largest maxima, so only those are sorted."""
    block_indices = blocks.amax(-1).topk(min(count, blocks.shape[1])).indices
    return blocks.gather(1, block_indices[:, :, None].expand(-1, -1, _BLOCK_SIZE)).flatten(1).topk(count).values


def _restrict_to_ids(shifted: Tensor, allowed_ids: Sequence[int]) -> None:
    indices = torch.as_tensor(allowed_ids, device=shifted.device)
    allowed = shifted[indices]
    shifted.fill_(-math.inf)[indices] = allowed - allowed.max()


def _filter_weights(weights: Tensor, parameters: SamplingParameters) -> Tensor:
    """Apply top-k and then top-p, sorting only as many candidates as the nucleus needs."""
    width = weights.shape[1]
    top = weights.topk(min(parameters.top_k or _NUCLEUS_CANDIDATE_COUNT, width)).values
    required_mass = parameters.top_p * (top if parameters.top_k else weights).sum(-1, keepdim=True)
    while not parameters.top_k and top.shape[1] < width and (top.sum(-1, keepdim=True) < required_mass).any():
        top = weights.topk(min(8 * top.shape[1], width)).values
    last_indices = (top.cumsum(-1) < required_mass).sum(-1, keepdim=True).clamp_(max=top.shape[1] - 1)
    return weights * (weights >= top.gather(1, last_indices))


def _invert_distribution(weights: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's index at quantile `uniforms`, and the quantile within that entry."""
    cumulative = weights.cumsum(-1)
    targets = uniforms.clamp(0, 1 - 1e-6) * cumulative[:, -1:]
    indices = torch.searchsorted(cumulative, targets, right=True).clamp_(max=weights.shape[1] - 1)
    selected = weights.gather(1, indices)
    # An integer-valued greedy weight makes this exactly 0, which selects the first maximum.
    return indices, (targets - cumulative.gather(1, indices) + selected) / selected
