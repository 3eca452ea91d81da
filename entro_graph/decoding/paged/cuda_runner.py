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

_BATCH_SIZES = (16, 64, 128, 256)
_MAX_RELATIVE_ERROR = 0.1  # well above bfloat16 rounding
_logger = logging.getLogger(__name__)


class CudaRunner(ModelRunner):
    """Pads decode rows into a static buffer. On a CPU it runs all but the capture, under Triton's interpreter."""

    def __init__(self, model: Any, cache: KVCache, *, should_compile: bool) -> None:
        super().__init__(model, cache)
        self._rows = torch.zeros((_BATCH_SIZES[-1], 2 + cache.page_count), dtype=torch.long, device=self.device)
        self._steps: dict[int, Callable[[], Tensor]] = {
            size: partial(self._run_decode_step, size) for size in _BATCH_SIZES
        }
        if self.device.type == "cuda":
            with torch.cuda.device(self.device), torch.inference_mode():
                self._run_decode_step(_BATCH_SIZES[0])  # raises if Triton cannot run here
                self._capture_steps(should_compile)
        self._check_logits()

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
            return self._steps[batch_size]()[:row_count]

    @torch.inference_mode()
    def _check_logits(self) -> None:
        """Raise unless the decode step agrees with the device-independent path, on the scratch page."""
        segment = Segment(list(range(1, _BATCH_SIZES[0] + 1)), 0, [0])
        actual = self.compute_logits([], [segment]).to(torch.float32, copy=True)
        expected = ModelRunner(self.model, self.cache).compute_logits([], [segment]).float()
        if not (error := float((actual - expected).norm() / expected.norm())) < _MAX_RELATIVE_ERROR:
            raise RuntimeError(f"The decode step's logits have a relative error of {error:.2f}.")

    def _run_decode_step(self, batch_size: int) -> Tensor:
        rows = self._rows[:batch_size]
        positions, page_tables = rows[:, 1], rows[:, 2:]
        groups = [self.create_decode_group(positions, page_tables)]
        batch: PagedBatch = TritonBatch(self.cache, *get_slots(positions, page_tables), groups)
        return self.run_model(rows[:, 0], positions, batch, 0)

    def _capture_steps(self, should_compile: bool) -> None:
        stream, memory_pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with self._compile_layers(should_compile):
                for batch_size in reversed(_BATCH_SIZES):  # smaller graphs reuse the largest one's memory
                    self._steps[batch_size] = self._capture_step(batch_size, stream, memory_pool)
        except Exception as error:  # such as a model that synchronises to route experts
            _logger.warning("Decoding without %s: %.200s", "compilation" if should_compile else "CUDA graphs", error)
            if should_compile:
                self._capture_steps(should_compile=False)

    def _capture_step(self, batch_size: int, stream: torch.cuda.Stream, memory_pool: Any) -> Callable[[], Tensor]:
        with torch.cuda.stream(stream):
            self._run_decode_step(batch_size)  # compiles the kernels, which cannot happen during capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=memory_pool, stream=stream, capture_error_mode="thread_local"):
            logits = self._run_decode_step(batch_size)

        def replay_step() -> Tensor:
            graph.replay()
            return logits

        return replay_step

    @contextmanager
    def _compile_layers(self, is_enabled: bool) -> Iterator[None]:
        """Fuse each decoder layer's elementwise operations. Only captured steps use the compiled layers."""
        layers = [
            module for module in self.model.modules() if is_enabled and isinstance(module, GradientCheckpointingLayer)
        ]
        for layer in layers:
            layer.forward = torch.compile(layer.forward, dynamic=False)
        try:
            with torch._dynamo.config.patch(recompile_limit=64):
                yield
        finally:
            for layer in layers:
                del layer.forward
