"""Tracks which page holds which tokens, so that equal prefixes share pages."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

PAGE_SIZE = 64


@dataclass(eq=False, slots=True)
class Page:
    """A node of the prefix tree. Only the sequence that allocated a page writes to it."""

    index: int
    reference_count: int = 0
    token_ids: list[int] = field(default_factory=list)
    parent: Page | None = None
    children: dict[int, list[Page]] = field(default_factory=dict)  # by first token id, oldest first


@dataclass(frozen=True, slots=True)
class PrefixMatch:
    full_pages: list[Page]
    partial_page: Page | None
    token_count: int


class PagePool:
    """Page 0 is never allocated: it pads page tables, and padding rows write to it."""

    def __init__(self, page_count: int) -> None:
        self.capacity = page_count - 1
        self._root = Page(0)
        self._free_indices = list(range(page_count - 1, 0, -1))
        self._idle_pages: OrderedDict[Page, None] = OrderedDict()  # a child always precedes its parent

    @property
    def available_count(self) -> int:
        return len(self._free_indices) + len(self._idle_pages)

    def match_prefix(self, token_ids: Sequence[int]) -> PrefixMatch:
        pages: list[Page] = []
        while True:
            start = len(pages) * PAGE_SIZE
            page, count = _find_best_child(
                pages[-1] if pages else self._root, list(token_ids[start : start + PAGE_SIZE])
            )
            if page is None or count < PAGE_SIZE:
                return PrefixMatch(pages, page, start + count)
            pages.append(page)

    def allocate_page(self) -> Page:
        if not self._free_indices:
            self._free_page(self._idle_pages.popitem(last=False)[0])
        return Page(self._free_indices.pop(), reference_count=1)

    def acquire_page(self, page: Page) -> None:
        page.reference_count += 1
        self._idle_pages.pop(page, None)

    def release_pages(self, pages: Sequence[Page]) -> None:
        for page in reversed(pages):
            page.reference_count -= 1
            if page.reference_count == 0:
                if page.token_ids:
                    self._idle_pages[page] = None
                else:
                    self._free_page(page)

    def record_tokens(self, pages: list[Page], token_ids: Sequence[int], start: int, end: int) -> None:
        """Publish that `pages` now hold `token_ids[start:end]`."""
        for index in range(start // PAGE_SIZE, -(-end // PAGE_SIZE)) if start < end else ():
            page, parent = pages[index], pages[index - 1] if index else self._root
            page.token_ids = list(token_ids[index * PAGE_SIZE : min(end, (index + 1) * PAGE_SIZE)])
            siblings = parent.children.setdefault(page.token_ids[0], [])
            if page.parent is None:
                page.parent = parent
                siblings.append(page)
            if len(page.token_ids) < PAGE_SIZE:
                continue
            # With two equal full pages, a lookup would miss the descendants of one of them.
            duplicate = next(
                (other for other in siblings if other is not page and other.token_ids == page.token_ids), None
            )
            if duplicate:
                self.acquire_page(duplicate)
                self._free_page(page)
                pages[index] = duplicate

    def check_integrity(self, page_tables: Iterable[Sequence[Page]]) -> None:
        """Raise `AssertionError` unless each page is free, idle, or counted once per table that holds it."""
        counts = Counter(page for pages in page_tables for page in pages)
        indices = [*self._free_indices, *(page.index for page in [*counts, *self._idle_pages])]
        assert sorted(indices) == list(range(1, self.capacity + 1)), "A page is leaked or has two owners."
        assert all(page.reference_count == counts[page] for page in [*counts, *self._idle_pages])

    def _free_page(self, page: Page) -> None:
        if page.parent is not None:
            siblings = page.parent.children[page.token_ids[0]]
            siblings.remove(page)
            if not siblings:
                del page.parent.children[page.token_ids[0]]
        self._free_indices.append(page.index)


def _find_best_child(parent: Page, token_ids: list[int]) -> tuple[Page | None, int]:
    best_page, best_count = None, 0
    for page in parent.children.get(token_ids[0], ()) if token_ids else ():
        if page.token_ids == token_ids:
            count = len(token_ids)
        else:
            pairs = list(zip(page.token_ids, token_ids, strict=False))
            count = next((index for index, (left, right) in enumerate(pairs) if left != right), len(pairs))
        if count > best_count:
            best_page, best_count = page, count
    return best_page, best_count
