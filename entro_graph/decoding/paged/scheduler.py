"""Decides which tokens each forward pass computes, and gives them pages."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from entro_graph.decoding.paged.batch import Segment
from entro_graph.decoding.paged.model_runner import ModelRunner
from entro_graph.decoding.paged.page_pool import PAGE_SIZE, Page, PagePool
from entro_graph.decoding.sequence import TokenSequence


@dataclass(eq=False)
class _Allocation:
    pages: list[Page] = field(default_factory=list)
    cached_count: int = 0


class PagedBackend:
    """Prefills all tokens of a sequence but the last, which always runs as a decode row.

    A request therefore gets the same logits whether its prefix was cached or not.
    """

    def __init__(self, runner: ModelRunner, context_length: int) -> None:
        self.runner = runner
        self.pool = PagePool(runner.cache.page_count)
        self.context_length = min(context_length, self.pool.capacity * PAGE_SIZE)
        self.draft_row_limit = runner.limits.draft_rows
        self.prefetch_row_limit = runner.limits.prefetch_rows
        self.preemption_count = 0
        self._allocations: dict[TokenSequence, _Allocation] = {}

    def compute_logits(self, sequences: Sequence[TokenSequence]) -> tuple[list[TokenSequence], Tensor]:
        prefills, decodes = self._schedule(sequences)
        logits = self.runner.compute_logits(list(prefills.values()), list(decodes.values()))
        for sequence, segment in prefills.items():
            self._record_tokens(sequence, segment.start + len(segment.token_ids))
        return list(decodes), logits

    def commit_tokens(self, sequence: TokenSequence) -> None:
        self._record_tokens(sequence, len(sequence.token_ids) - 1)

    def release_sequence(self, sequence: TokenSequence) -> None:
        if allocation := self._allocations.pop(sequence, None):
            self.pool.release_pages(allocation.pages)

    def check_integrity(self) -> int:
        """Verify the page accounting, and return the number of pages in use."""
        self.pool.check_integrity(allocation.pages for allocation in self._allocations.values())
        return self.pool.capacity - self.pool.available_count

    def _record_tokens(self, sequence: TokenSequence, end: int) -> None:
        allocation = self._allocations[sequence]
        self.pool.record_tokens(allocation.pages, sequence.token_ids, allocation.cached_count, end)
        allocation.cached_count = end

    def _schedule(
        self, sequences: Sequence[TokenSequence]
    ) -> tuple[dict[TokenSequence, Segment], dict[TokenSequence, Segment]]:
        prefills: dict[TokenSequence, Segment] = {}
        decodes: dict[TokenSequence, Segment] = {}
        prefill_budget, row_budget = self.runner.limits.prefill_tokens, self.runner.limits.decode_rows
        for index, sequence in enumerate(sequences):
            if row_budget <= 0:
                break
            if sequence not in self._allocations and not self._admit(
                sequence, index, sequences, prefills, prefill_budget
            ):
                continue
            if not self._reserve_pages(sequence, index, sequences):
                break
            allocation, last_position = self._allocations[sequence], len(sequence.token_ids) - 1
            start, page_indices = allocation.cached_count, [page.index for page in allocation.pages]
            if start == last_position:
                decodes[sequence] = Segment(sequence.get_input_ids(), start, page_indices)
                row_budget -= len(decodes[sequence].token_ids)
            elif prefill_budget > 0:
                token_ids = sequence.token_ids[start : min(start + prefill_budget, last_position)]
                prefills[sequence] = Segment(token_ids, start, page_indices)
                prefill_budget -= len(token_ids)
        return prefills, decodes

    def _admit(
        self,
        sequence: TokenSequence,
        index: int,
        sequences: Sequence[TokenSequence],
        prefills: dict[TokenSequence, Segment],
        prefill_budget: int,
    ) -> bool:
        """Attach the sequence to its longest cached prefix, unless it has to wait."""
        token_ids = sequence.token_ids
        match = self.pool.match_prefix(token_ids[:-1])
        if match.token_count < len(token_ids) - 1:
            next_prefix = token_ids[: match.token_count + 1]
            if prefill_budget <= 0 or any(other.token_ids[: len(next_prefix)] == next_prefix for other in prefills):
                return False  # the next tokens are being prefilled for another sequence
        for page in match.full_pages:
            self.pool.acquire_page(page)
        allocation = self._allocations[sequence] = _Allocation(list(match.full_pages), match.token_count)
        # Only the first sequence may preempt running ones to start, which guarantees progress without thrashing.
        if not self._reclaim_pages(sequence, sequences[:1] if index == 0 else sequences, sequences):
            self.release_sequence(sequence)
            return False
        if match.partial_page:
            allocation.pages.append(page := self.pool.allocate_page())
            self.runner.cache.copy_page(match.partial_page.index, page.index)
            self.pool.record_tokens(allocation.pages, token_ids, len(match.full_pages) * PAGE_SIZE, match.token_count)
        return True

    def _reserve_pages(self, sequence: TokenSequence, index: int, sequences: Sequence[TokenSequence]) -> bool:
        missing_count = self._count_missing_pages(sequence)
        if missing_count > self.pool.available_count and not self._reclaim_pages(
            sequence, sequences[: index + 1], sequences
        ):
            return False
        for _ in range(missing_count):
            self._allocations[sequence].pages.append(page := self.pool.allocate_page())
            self.runner.cache.clear_page(page.index)
        return True

    def _count_missing_pages(self, sequence: TokenSequence) -> int:
        length = len(sequence.token_ids) + len(sequence.proposed_ids)
        return -(-length // PAGE_SIZE) - len(self._allocations[sequence].pages)

    def _reclaim_pages(
        self, sequence: TokenSequence, protected: Sequence[TokenSequence], sequences: Sequence[TokenSequence]
    ) -> bool:
        """Preempt paused sequences, then the last of `sequences`, until the missing pages are available."""
        missing_count = self._count_missing_pages(sequence)
        if missing_count > self.pool.available_count:
            priorities = {other: index for index, other in enumerate(sequences)}
            protected_set = set(protected)
            candidates = [other for other in self._allocations if other not in protected_set]
            candidates.sort(key=lambda other: priorities.get(other, len(sequences)))
            while candidates and missing_count > self.pool.available_count:
                self.release_sequence(candidates.pop())
                self.preemption_count += 1
        return missing_count <= self.pool.available_count
