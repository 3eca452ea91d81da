"""The tensors behind the pages."""

from dataclasses import dataclass

import torch

from entro_graph.decoding.paged.page_pool import PAGE_SIZE
from entro_graph.errors import ModelLoadError

_MAX_PAGE_COUNT = 8192


@dataclass(frozen=True)
class CacheShape:
    layer_count: int
    head_count: int
    kv_head_count: int
    head_size: int


class KVCache:
    def __init__(self, shape: CacheShape, max_bytes: int, dtype: torch.dtype, device: torch.device) -> None:
        # The CPU kernel returns attention scores in the keys' dtype, and 16 bits are too few for those.
        key_dtype = torch.float32 if device.type == "cpu" else dtype
        element_count = shape.layer_count * shape.kv_head_count * shape.head_size * PAGE_SIZE
        page_bytes = element_count * (key_dtype.itemsize + dtype.itemsize)
        self.shape = shape
        self.page_count = min(max_bytes // page_bytes, _MAX_PAGE_COUNT)
        if self.page_count < 3:
            raise ModelLoadError(
                f"kv_cache_bytes={max_bytes} is too small: this model needs at least {3 * page_bytes}."
            )
        leading = (shape.layer_count, self.page_count, shape.kv_head_count)
        # Uninitialised, so that the operating system commits a page only when it is first used.
        self.keys = torch.empty((*leading, shape.head_size, PAGE_SIZE), dtype=key_dtype, device=device)
        self.values = torch.empty((*leading, PAGE_SIZE, shape.head_size), dtype=dtype, device=device)
        self.layers = list(zip(self.keys.unbind(), self.values.unbind(), strict=True))
        self.clear_page(0)

    def clear_page(self, index: int) -> None:
        # Masked slots are still read, and 0 * NaN would reach the output.
        self.keys[:, index] = 0
        self.values[:, index] = 0

    def copy_page(self, source_index: int, target_index: int) -> None:
        if source_index != target_index:
            self.keys[:, target_index] = self.keys[:, source_index]
            self.values[:, target_index] = self.values[:, source_index]
