"""Builds the paged back end for a model, if it computes that architecture exactly."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from entro_graph.decoding.paged.attention import ATTENTION_NAME
from entro_graph.decoding.paged.kv_cache import CacheShape, KVCache
from entro_graph.decoding.paged.model_runner import ModelRunner
from entro_graph.decoding.paged.scheduler import PagedBackend
from entro_graph.decoding.protocol import StepRequest, Tokenizer
from entro_graph.decoding.sequence import TokenSequence

DEFAULT_CPU_CACHE_BYTES = 4 * 2**30
_MIN_COMPILED_LAYER_COUNT = 8  # with fewer, compiling takes longer than it saves
_PROBE_NAME = "entro_graph_probe"
_SUPPORTED_LAYER_TYPES = {"full_attention", "sliding_attention"}
_IGNORED_ARGUMENTS = {"scaling", "dropout", "sliding_window", "position_ids", "cache_position", "is_causal"}
_logger = logging.getLogger(__name__)


def copy_module_tree(model: Any) -> Any:
    """Copy the modules and the config, sharing the tensors' storage, so that `model` is never changed."""
    memo: dict[int, Any] = {id(buffer): buffer for buffer in model.buffers()}
    memo |= {id(parameter): parameter for parameter in model.parameters()}
    return copy.deepcopy(model, memo).eval()


def has_pageable_config(config: Any) -> bool:
    config = config.get_text_config()
    rope_parameters = str(getattr(config, "rope_parameters", ""))
    return (
        set(getattr(config, "layer_types", None) or ()) <= _SUPPORTED_LAYER_TYPES
        # These depend on the longest position in the batch.
        and not any(rope_type in rope_parameters for rope_type in ("dynamic", "longrope"))
        and not getattr(config, "attn_logit_softcapping", None)
    )


def create_paged_backend(
    model: Any, context_length: int, cache_dtype: torch.dtype, cache_bytes: int | None
) -> PagedBackend | None:
    """Return None, with `model` unchanged, if the architecture needs the reference back end."""
    devices = {parameter.device for parameter in model.parameters()}
    shape = _probe_attention(model) if len(devices) == 1 and has_pageable_config(model.config) else None
    if shape is None:
        return None
    device = devices.pop()
    _set_attention(model, ATTENTION_NAME)
    if cache_bytes is None:
        cache_bytes = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else DEFAULT_CPU_CACHE_BYTES
    cache = KVCache(shape, cache_bytes, cache_dtype, device)
    return PagedBackend(_create_runner(model, cache), context_length)


def _create_runner(model: Any, cache: KVCache) -> ModelRunner:
    if cache.keys.is_cuda:
        try:
            from entro_graph.decoding.paged.cuda_runner import CudaRunner

            return CudaRunner(model, cache, should_compile=cache.shape.layer_count >= _MIN_COMPILED_LAYER_COUNT)
        except Exception as error:  # Triton needs Linux and a C compiler
            _logger.warning("Decoding without Triton and CUDA graphs: %.200s", error)
            cache.clear_page(0)
    return ModelRunner(model, cache)


@torch.inference_mode()
def compute_reply_logits(
    backend: PagedBackend, tokenizer: Tokenizer, pairs: Sequence[tuple[Sequence[int], Sequence[int]]]
) -> list[Tensor]:
    """Return the logits that predict each token of each (prompt, reply) pair, on an otherwise idle back end."""
    sequences = [
        TokenSequence(StepRequest(token_ids=prompt, forced_token_ids=reply[:-1], max_new_tokens=len(reply)), tokenizer)
        for prompt, reply in pairs
    ]
    results: dict[TokenSequence, Tensor] = {}
    while waiting := [sequence for sequence in sequences if sequence not in results]:
        finished, logits = backend.compute_logits(waiting)
        row_counts = [len(sequence.get_input_ids()) for sequence in finished]
        for sequence, rows in zip(finished, logits.split_with_sizes(row_counts), strict=True):
            results[sequence] = rows.clone()
            backend.release_sequence(sequence)
    return [results[sequence] for sequence in sequences]


def _set_attention(model: Any, name: str) -> None:
    model.config.get_text_config()._attn_implementation = name


def _record_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, *, calls: list[Any], **kwargs: Any
) -> tuple[Tensor, None]:
    """Record the call, and return each token's own value, so that attention mixes no positions."""
    unknown_names = [
        name
        for name, argument in kwargs.items()
        if name not in _IGNORED_ARGUMENTS and argument is not None and argument is not False
    ]
    if unknown_names or attention_mask is not None or value.shape != key.shape:
        raise NotImplementedError(f"Unsupported attention mask, shape or arguments: {unknown_names}")
    calls.append((module.layer_idx, query.shape[1], key.shape[1], key.shape[-1]))
    return value.repeat_interleave(query.shape[1] // key.shape[1], 1).transpose(1, 2).contiguous(), None


AttentionInterface.register(_PROBE_NAME, _record_attention)


@torch.inference_mode()
def _probe_attention(model: Any) -> CacheShape | None:
    """Check that attention is the only path between positions, and that every layer has one shape."""
    original_name = model.config.get_text_config()._attn_implementation
    _set_attention(model, _PROBE_NAME)
    outputs = []
    try:
        for token_ids in ([1, 2, 3], [4, 5, 3]):
            calls: list[tuple[int, ...]] = []
            input_ids = torch.tensor([token_ids], device=model.device)
            positions = torch.arange(3, device=model.device)[None]
            options = {"use_cache": False, "logits_to_keep": torch.tensor([2], device=model.device), "calls": calls}
            outputs.append(model(input_ids=input_ids, position_ids=positions, **options).logits[0].float())
    except (AttributeError, NotImplementedError, RuntimeError, TypeError) as error:
        _logger.debug("The paged back end does not support this model: %s", error)
        return None
    finally:
        _set_attention(model, original_name)
    is_uniform = bool(calls) and calls == [(index, *calls[0][1:]) for index in range(len(calls))]
    if not is_uniform or len(outputs[0]) != 1 or not torch.allclose(outputs[0], outputs[1], rtol=0, atol=1e-5):
        return None
    return CacheShape(len(calls), *calls[0][1:])
