"""Decides which tokens each forward pass computes, and gives them pages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from torch import Tensor

from entro_graph.decoding.paged.batch import Segment
from entro_graph.decoding.paged.model_runner import ModelRunner
from entro_graph.decoding.paged.page_pool import PAGE_SIZE, Page, PagePool, PrefixMatch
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
        self.vocabulary_size: int = runner.model.config.get_text_config().vocab_size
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
        prefill_counts: dict[TokenSequence, int] = {}
        decodes: dict[TokenSequence, Segment] = {}
        claimed_prefixes: set[tuple[int, ...]] = set()  # each ends in the next token that a sequence prefills
        row_budget, can_admit = self.runner.limits.decode_rows, True
        for index, sequence in enumerate(sequences):
            token_ids = sequence.token_ids
            if sequence not in self._allocations:
                if not can_admit:
                    continue
                match = self.pool.match_prefix(token_ids[:-1])
                if tuple(token_ids[: match.token_count + 1]) in claimed_prefixes:
                    continue
                # Only the first sequence may preempt running ones to start: progress without thrashing.
                if not (can_admit := self._admit(sequence, match, sequences if index else sequences[:1], sequences)):
                    continue
            if not self._reserve_pages(sequence, index, sequences):
                break
            cached_count = self._allocations[sequence].cached_count
            if cached_count < len(token_ids) - 1:
                prefill_counts[sequence] = len(token_ids) - 1 - cached_count
                claimed_prefixes.add(tuple(token_ids[: cached_count + 1]))
            else:
                decodes[sequence] = self._create_segment(sequence, sequence.get_input_ids())
                if (row_budget := row_budget - len(decodes[sequence].token_ids)) <= 0:
                    break
        return self._divide_prefill_budget(prefill_counts), decodes

    def _divide_prefill_budget(self, missing_counts: dict[TokenSequence, int]) -> dict[TokenSequence, Segment]:
        """Give half to the oldest prompt and the rest to the shortest, so that neither kind starves."""
        budget = self.runner.limits.prefill_tokens
        counts = {oldest: min(count, budget // 2) for oldest, count in islice(missing_counts.items(), 1)}
        for sequence in sorted(missing_counts, key=missing_counts.__getitem__):
            if (free_count := budget - sum(counts.values())) == 0:
                break
            counts[sequence] = min(missing_counts[sequence], counts.get(sequence, 0) + free_count)
        return {
            sequence: self._create_segment(
                sequence, sequence.token_ids[self._allocations[sequence].cached_count :][:count]
            )
            for sequence, count in counts.items()
        }

    def _create_segment(self, sequence: TokenSequence, token_ids: list[int]) -> Segment:
        allocation = self._allocations[sequence]
        return Segment(token_ids, allocation.cached_count, [page.index for page in allocation.pages])

    def _admit(
        self,
        sequence: TokenSequence,
        match: PrefixMatch,
        protected: Sequence[TokenSequence],
        sequences: Sequence[TokenSequence],
    ) -> bool:
        """Attach the sequence to its cached prefix, if there are pages for the rest of it."""
        for page in match.full_pages:
            self.pool.acquire_page(page)
        allocation = self._allocations[sequence] = _Allocation(list(match.full_pages), match.token_count)
        if not self._reclaim_pages(sequence, protected, sequences):
            self.release_sequence(sequence)
            return False
        if match.partial_page:
            allocation.pages.append(page := self.pool.allocate_page())
            self.runner.cache.copy_page(match.partial_page.index, page.index)
            start = len(match.full_pages) * PAGE_SIZE
            self.pool.record_tokens(allocation.pages, sequence.token_ids, start, match.token_count)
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
