"""Replays the decode step as a CUDA graph, for a few batch sizes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from entro_graph.decoding.paged.batch import AttentionGroup, PagedBatch, Segment, create_row_table, get_slots
from entro_graph.decoding.paged.kv_cache import KVCache
from entro_graph.decoding.paged.model_runner import ModelRunner
from entro_graph.decoding.paged.triton_attention import TritonAttention, TritonBatch

_BATCH_SIZES = (4, 16, 32, 64, 128, 256)
_logger = logging.getLogger(__name__)


class CudaRunner(ModelRunner):
    """Pads decode rows into a static buffer. On a CPU it runs all but the capture, under Triton's interpreter."""

    def __init__(self, model: Any, cache: KVCache, *, should_compile: bool) -> None:
        super().__init__(model, cache)
        self._rows = torch.zeros((_BATCH_SIZES[-1], 2 + cache.page_count), dtype=torch.long, device=self.device)
        self._steps: dict[int, Callable[[], Tensor]] = {}
        self._memory_pool: Any = None
        self._should_compile = should_compile

    def create_decode_group(self, positions: Tensor, page_tables: Tensor) -> AttentionGroup:
        return TritonAttention(positions, page_tables)

    def compute_logits(self, prefills: Sequence[Segment], decodes: Sequence[Segment]) -> Tensor:
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
            row_count = sum(len(segment.token_ids) for segment in decodes)
            if prefills or row_count > _BATCH_SIZES[-1]:
                return super().compute_logits(prefills, decodes)
            batch_size = next(size for size in _BATCH_SIZES if size >= row_count)
            rows = create_row_table([*decodes, *[Segment([0], 0, [0])] * (batch_size - row_count)])
            self._rows[:batch_size, : rows.shape[1]].copy_(rows, non_blocking=True)
            if batch_size not in self._steps:
                self._steps[batch_size] = self._create_step(batch_size)
            return self._steps[batch_size]()[:row_count]

    def _run_decode_step(self, batch_size: int) -> Tensor:
        rows = self._rows[:batch_size]
        positions, page_tables = rows[:, 1], rows[:, 2:]
        groups = [self.create_decode_group(positions, page_tables)]
        batch: PagedBatch = TritonBatch(self.cache, *get_slots(positions, page_tables), groups)
        return self.run_model(rows[:, 0], positions, batch, 0)

    def _create_step(self, batch_size: int) -> Callable[[], Tensor]:
        run_step = partial(self._run_decode_step, batch_size)
        if self.device.type != "cuda":
            return run_step
        try:
            with self._compile_layers():
                run_step()  # compiles the kernels, which cannot happen during capture
                return self._capture_graph(run_step)
        except RuntimeError:
            _logger.warning("Decoding without a CUDA graph at batch size %d.", batch_size, exc_info=True)
            return run_step

    def _capture_graph(self, run_step: Callable[[], Tensor]) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._memory_pool, capture_error_mode="thread_local"):
            logits = run_step()
        self._memory_pool = graph.pool()

        def replay_step() -> Tensor:
            graph.replay()
            return logits

        return replay_step

    @contextmanager
    def _compile_layers(self) -> Iterator[None]:
        """Fuse each decoder layer's elementwise operations. Only captured steps use the compiled layers."""
        layers = [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]
        layers = layers if self._should_compile else []
        for layer in layers:
            layer.forward = torch.compile(layer.forward, dynamic=False)
        try:
            with torch._dynamo.config.patch(recompile_limit=64):
                yield
        finally:
            for layer in layers:
                del layer.forward
