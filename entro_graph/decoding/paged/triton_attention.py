"""Triton kernels that write and read pages in place on a CUDA device."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from entro_graph.decoding.paged.batch import PagedBatch
from entro_graph.decoding.paged.page_pool import PAGE_SIZE


@triton.jit  # type: ignore[untyped-decorator]
def _write_kernel(
    key: tl.tensor, value: tl.tensor, keys: tl.tensor, values: tl.tensor,
    slot_pages: tl.tensor, slot_offsets: tl.tensor,
    key_row_stride: int, key_head_stride: int, value_row_stride: int, value_head_stride: int,
    HEAD_SIZE: tl.constexpr, HEAD_BLOCK: tl.constexpr, PAGE: tl.constexpr,
) -> None:  # fmt: skip
    row, kv_head = tl.program_id(0), tl.program_id(1)
    dimensions = tl.arange(0, HEAD_BLOCK)
    in_head = dimensions < HEAD_SIZE
    block = (tl.load(slot_pages + row) * tl.num_programs(1) + kv_head) * HEAD_SIZE * PAGE
    offset = tl.load(slot_offsets + row)
    new_key = tl.load(key + row * key_row_stride + kv_head * key_head_stride + dimensions, in_head)
    new_value = tl.load(value + row * value_row_stride + kv_head * value_head_stride + dimensions, in_head)
    tl.store(keys + block + dimensions * PAGE + offset, new_key, in_head)
    tl.store(values + block + offset * HEAD_SIZE + dimensions, new_value, in_head)


@triton.jit(do_not_specialize=["table_stride"])  # type: ignore[untyped-decorator]
def _attention_kernel(
    query: tl.tensor, keys: tl.tensor, values: tl.tensor, output: tl.tensor,
    positions: tl.tensor, page_tables: tl.tensor,
    query_row_stride: int, query_head_stride: int, table_stride: int, scale: float, window: int,
    GROUP_SIZE: tl.constexpr, GROUP_BLOCK: tl.constexpr, HEAD_SIZE: tl.constexpr, HEAD_BLOCK: tl.constexpr,
    PAGE: tl.constexpr,
) -> None:  # fmt: skip
    """Attend for one row and the query heads of one KV head, with a running softmax over its pages."""
    row, kv_head, kv_head_count = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    members, dimensions, slots = tl.arange(0, GROUP_BLOCK), tl.arange(0, HEAD_BLOCK), tl.arange(0, PAGE)
    heads = kv_head * GROUP_SIZE + members
    in_head = dimensions < HEAD_SIZE
    in_query = (members < GROUP_SIZE)[:, None] & in_head[None, :]
    queries = tl.load(
        query + row * query_row_stride + heads[:, None] * query_head_stride + dimensions[None, :], in_query, 0.0
    )
    position = tl.load(positions + row * table_stride).to(tl.int32)
    first_position = tl.maximum(position - window + 1, 0)

    maxima = tl.full([GROUP_BLOCK], float("-inf"), tl.float32)
    totals = tl.zeros([GROUP_BLOCK], tl.float32)
    accumulator = tl.zeros([GROUP_BLOCK, HEAD_BLOCK], tl.float32)
    for page in range(first_position // PAGE, position // PAGE + 1):
        block = (tl.load(page_tables + row * table_stride + page) * kv_head_count + kv_head) * HEAD_SIZE * PAGE
        page_keys = tl.load(keys + block + dimensions[:, None] * PAGE + slots[None, :], in_head[:, None], 0.0)
        page_values = tl.load(values + block + slots[:, None] * HEAD_SIZE + dimensions[None, :], in_head[None, :], 0.0)
        key_positions = page * PAGE + slots
        is_visible = (key_positions >= first_position) & (key_positions <= position)
        scores = tl.where(
            is_visible[None, :], tl.dot(queries, page_keys, input_precision="ieee") * scale, float("-inf")
        )
        new_maxima = tl.maximum(maxima, tl.max(scores, 1))
        decay, weights = tl.exp(maxima - new_maxima), tl.exp(scores - new_maxima[:, None])
        totals = totals * decay + tl.sum(weights, 1)
        accumulator = accumulator * decay[:, None] + tl.dot(
            weights.to(page_values.dtype), page_values, input_precision="ieee"
        )
        maxima = new_maxima
    targets = output + (row * kv_head_count * GROUP_SIZE + heads[:, None]) * HEAD_SIZE + dimensions[None, :]
    tl.store(targets, accumulator / totals[:, None], in_query)


def _get_block_size(size: int) -> int:
    return max(int(triton.next_power_of_2(size)), 16)  # tl.dot needs at least 16 in each dimension


def _make_rows_contiguous(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


class TritonBatch(PagedBatch):
    def write_slots(self, key: Tensor, value: Tensor, keys: Tensor, values: Tensor) -> None:
        key, value, head_size = _make_rows_contiguous(key), _make_rows_contiguous(value), key.shape[-1]
        _write_kernel[key.shape[:2]](
            key, value, keys, values, self.slot_pages, self.slot_offsets, *key.stride()[:2], *value.stride()[:2],
            head_size, _get_block_size(head_size), PAGE_SIZE, num_warps=1,
        )  # fmt: skip


class TritonAttention:
    """`positions` and `page_tables` are columns of one row table, so they share a row stride."""

    def __init__(self, positions: Tensor, page_tables: Tensor) -> None:
        self.token_count = len(positions)
        self._positions, self._page_tables = positions, page_tables

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        query = _make_rows_contiguous(query)
        row_count, head_count, head_size = query.shape
        kv_head_count = keys.shape[1]
        group_size = head_count // kv_head_count
        output = torch.empty(query.shape, dtype=query.dtype, device=query.device)
        _attention_kernel[row_count, kv_head_count](
            query.to(keys.dtype), keys, values, output, self._positions, self._page_tables,
            *query.stride()[:2], self._page_tables.stride(0), scale, window or 2**30,
            group_size, _get_block_size(group_size), head_size, _get_block_size(head_size), PAGE_SIZE,
            num_stages=3 if head_size * keys.dtype.itemsize <= 256 else 1,
        )  # fmt: skip
        return output
