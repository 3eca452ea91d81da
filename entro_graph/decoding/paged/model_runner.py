"""Runs transformers' model class over a flattened batch of prefill chunks and decode rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from entro_graph.decoding.paged.attention import EmbeddingBagAttention, GatheredAttention
from entro_graph.decoding.paged.batch import AttentionGroup, PagedBatch, Segment, create_row_table, get_slots
from entro_graph.decoding.paged.kv_cache import KVCache
from entro_graph.decoding.paged.page_pool import PAGE_SIZE


@dataclass(frozen=True)
class BatchLimits:
    prefill_tokens: int  # per pass, so that a long prompt does not stall other calls
    decode_rows: int
    draft_rows: int
    prefetch_rows: int


CPU_LIMITS = BatchLimits(prefill_tokens=96, decode_rows=96, draft_rows=6, prefetch_rows=32)
GPU_LIMITS = BatchLimits(prefill_tokens=2048, decode_rows=256, draft_rows=16, prefetch_rows=128)


class ModelRunner:
    def __init__(self, model: Any, cache: KVCache) -> None:
        self.model = model
        self.cache = cache
        self.device = cache.keys.device
        self.limits = CPU_LIMITS if self.device.type == "cpu" else GPU_LIMITS

    def compute_logits(self, prefills: Sequence[Segment], decodes: Sequence[Segment]) -> Tensor:
        """Write every token's key and value to the cache, and return the logits of the decode rows."""
        tables: list[Tensor] = []
        groups: list[AttentionGroup] = []
        for segment in prefills:
            page_count = -(-(segment.start + len(segment.token_ids)) // PAGE_SIZE)
            positions = torch.arange(segment.start, segment.start + len(segment.token_ids))
            page_table = torch.tensor([segment.page_indices[:page_count]])
            columns = [
                torch.tensor(segment.token_ids),
                positions,
                *get_slots(positions, page_table.expand(len(positions), -1)),
            ]
            tables.append(torch.stack(columns).to(self.device))
            groups.append(self._create_gathered_group(tables[-1][1:2], page_table.to(self.device)))
        # Rows are sorted by length, so that a long sequence does not pad the short ones.
        order = sorted(range(len(decodes)), key=lambda index: len(decodes[index].page_indices))
        for segments in _split_by_length([decodes[index] for index in order]):
            rows = create_row_table(segments).to(self.device)
            tables.append(torch.stack([rows[:, 0], rows[:, 1], *get_slots(rows[:, 1], rows[:, 2:])]))
            groups.append(self.create_decode_group(rows[:, 1], rows[:, 2:]))
        token_ids, positions, slot_pages, slot_offsets = torch.cat(tables, 1)
        row_owners = torch.tensor([index for index in order for _ in decodes[index].token_ids], dtype=torch.long)
        row_indices = len(token_ids) - len(row_owners) + row_owners.argsort(stable=True)
        batch = PagedBatch(self.cache, slot_pages, slot_offsets, groups)
        return self.run_model(token_ids, positions, batch, row_indices.to(self.device))

    def create_decode_group(self, positions: Tensor, page_tables: Tensor) -> AttentionGroup:
        if self.device.type == "cpu":
            return EmbeddingBagAttention(positions, page_tables, self.cache.shape)
        return self._create_gathered_group(positions[:, None], page_tables)

    def run_model(
        self, token_ids: Tensor, positions: Tensor, batch: PagedBatch, logits_to_keep: Tensor | int
    ) -> Tensor:
        output = self.model(
            input_ids=token_ids[None],
            position_ids=positions[None],
            use_cache=False,
            logits_to_keep=logits_to_keep,
            paged_batch=batch,
        )
        logits: Tensor = output.logits[0]
        return logits

    def _create_gathered_group(self, positions: Tensor, page_tables: Tensor) -> AttentionGroup:
        return GatheredAttention(positions, page_tables, self.cache.shape, self.cache.keys.dtype)


def _split_by_length(segments: list[Segment]) -> Iterator[list[Segment]]:
    """Split segments sorted by page count wherever the count has grown by more than half."""
    start = 0
    for end in range(1, len(segments) + 1):
        if end == len(segments) or len(segments[end].page_indices) > 1.5 * len(segments[start].page_indices) + 1:
            yield segments[start:end]
            start = end
