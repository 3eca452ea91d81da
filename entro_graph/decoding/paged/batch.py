"""The tokens of one forward pass, flattened into a single row of the model's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from entro_graph.decoding.paged.kv_cache import KVCache
from entro_graph.decoding.paged.page_pool import PAGE_SIZE


class Segment(NamedTuple):
    """Consecutive tokens of one sequence."""

    token_ids: list[int]
    start: int
    page_indices: list[int]


class AttentionGroup(Protocol):
    """Consecutive tokens of a batch that one kernel call attends for."""

    token_count: int

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        """Map `query` [token, head, head_size] to an output of the same shape, given one layer's pages."""


@dataclass
class PagedBatch:
    cache: KVCache
    slot_pages: Tensor  # [token]
    slot_offsets: Tensor  # [token]
    groups: Sequence[AttentionGroup]

    def write_slots(self, key: Tensor, value: Tensor, keys: Tensor, values: Tensor) -> None:
        """Store `key` and `value` [token, kv_head, head_size] in one layer's pages."""
        keys[self.slot_pages, :, :, self.slot_offsets] = key.to(keys.dtype)
        values[self.slot_pages, :, self.slot_offsets] = value.to(values.dtype)


def create_row_table(segments: Sequence[Segment]) -> Tensor:
    """Return [token, 2 + page]: each token's id, its position and its zero-padded page table."""
    width = max(len(segment.page_indices) for segment in segments)
    rows = [
        [token_id, segment.start + offset, *segment.page_indices, *[0] * (width - len(segment.page_indices))]
        for segment in segments
        for offset, token_id in enumerate(segment.token_ids)
    ]
    return torch.tensor(rows)


def get_slots(positions: Tensor, page_tables: Tensor) -> tuple[Tensor, Tensor]:
    """Return the page and the offset at which each token's key and value are stored."""
    return page_tables.gather(1, positions[:, None] // PAGE_SIZE)[:, 0], positions % PAGE_SIZE
