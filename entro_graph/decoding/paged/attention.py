"""Attention over pages, registered with transformers so that its model classes run unchanged."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface

from entro_graph.decoding.paged.batch import PagedBatch
from entro_graph.decoding.paged.kv_cache import CacheShape
from entro_graph.decoding.paged.page_pool import PAGE_SIZE

ATTENTION_NAME = "entro_graph"


def get_sliding_window(module: Any, kwargs: dict[str, Any]) -> int | None:
    """Some models pass their window to the attention function, and others only to the mask."""
    if "sliding_window" in kwargs:
        return kwargs["sliding_window"] or None
    config = getattr(module, "config", None)
    layer_types = getattr(config, "layer_types", None)
    if layer_types and layer_types[module.layer_idx] != "sliding_attention":
        return None
    return getattr(config, "sliding_window", None) or None


def compute_paged_attention(
    module: Any,
    query: Tensor,  # [1, head, token, head_size]
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    paged_batch: PagedBatch,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    keys, values = paged_batch.cache.layers[module.layer_idx]
    paged_batch.write_slots(key[0].transpose(0, 1), value[0].transpose(0, 1), keys, values)
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    window = get_sliding_window(module, kwargs)
    groups = paged_batch.groups
    queries = query[0].transpose(0, 1).split([group.token_count for group in groups])
    outputs = [group.attend(part, keys, values, scale, window) for group, part in zip(groups, queries, strict=True)]
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs))[None], None


AttentionInterface.register(ATTENTION_NAME, torch.compiler.disable(compute_paged_attention))


def _create_mask_getter(positions: Tensor, page_count: int, dtype: torch.dtype) -> Callable[[int | None], Tensor]:
    """Return a function from a window to an additive mask [*positions.shape, slot], shared by all layers."""

    @cache
    def get_mask(window: int | None) -> Tensor:
        slots = torch.arange(page_count * PAGE_SIZE, device=positions.device)
        is_hidden = slots > positions[..., None]
        if window is not None:
            is_hidden |= slots <= positions[..., None] - window
        return torch.zeros_like(is_hidden, dtype=dtype).masked_fill_(is_hidden, -math.inf)

    return get_mask


class GatheredAttention:
    """Copies the pages into a dense tensor first. Serves prefill, and decode on devices with no kernel."""

    def __init__(self, positions: Tensor, page_tables: Tensor, shape: CacheShape, dtype: torch.dtype) -> None:
        self.token_count = positions.numel()  # positions: [sequence, token]
        self._page_tables = page_tables
        # The heads that share a KV head become query positions, so keys are not repeated.
        grouped_positions = positions.repeat_interleave(shape.head_count // shape.kv_head_count, 1)
        self._get_mask = _create_mask_getter(grouped_positions[:, None], page_tables.shape[1], dtype)

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        tables, kv_head_count, head_size = self._page_tables, keys.shape[1], query.shape[-1]
        dense_shape = (len(tables), kv_head_count, -1, head_size)
        grouped = query.reshape(len(tables), self.token_count // len(tables), kv_head_count, -1, head_size).transpose(
            1, 2
        )
        output = F.scaled_dot_product_attention(
            grouped.reshape(dense_shape).to(keys.dtype),
            keys[tables].permute(0, 2, 1, 4, 3).reshape(dense_shape).contiguous(),
            values[tables].transpose(1, 2).reshape(dense_shape).to(keys.dtype),
            attn_mask=self._get_mask(window),
            scale=scale,
        )
        return output.reshape(grouped.shape).transpose(1, 2).reshape(query.shape).to(query.dtype)


class EmbeddingBagAttention:
    """Reads pages in place on a CPU: both products of attention are weighted sums of cache rows."""

    def __init__(self, positions: Tensor, page_tables: Tensor, shape: CacheShape) -> None:
        self.token_count, self._page_count = page_tables.shape
        kv_heads = torch.arange(shape.head_count) // (shape.head_count // shape.kv_head_count)
        blocks = (
            page_tables[:, None, :, None] * shape.kv_head_count + kv_heads[:, None, None]
        ).int()  # [row, head, page, 1]
        self._key_rows = (blocks * shape.head_size + torch.arange(shape.head_size, dtype=torch.int32)).flatten()
        self._value_rows = (blocks * PAGE_SIZE + torch.arange(PAGE_SIZE, dtype=torch.int32)).flatten()
        self._key_offsets = torch.arange(0, len(self._key_rows), shape.head_size, dtype=torch.int32)
        self._value_offsets = torch.arange(0, len(self._value_rows), self._page_count * PAGE_SIZE, dtype=torch.int32)
        self._weights = torch.empty((*blocks.shape[:3], shape.head_size), dtype=torch.float32)
        self._get_mask = _create_mask_getter(positions[:, None], self._page_count, torch.float32)

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        row_count, head_count, head_size = query.shape
        weights = self._weights.copy_(query[:, :, None])
        scores = _sum_rows(keys.view(-1, PAGE_SIZE), self._key_rows, self._key_offsets, weights)
        scores = torch.add(self._get_mask(window), scores.view(row_count, head_count, -1), alpha=scale)
        probabilities = scores.softmax(-1).to(values.dtype)
        output = _sum_rows(values.view(-1, head_size), self._value_rows, self._value_offsets, probabilities)
        return output.view(query.shape).to(query.dtype)


def _sum_rows(table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights.view(-1))
