"""Measures what bounds a CPU's decoding speed."""

import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from entro_graph.decoding.paged.cpu_kernels import INT8_KERNELS, select_kernel
from entro_graph.decoding.paged.quantization import quantize_weight


def measure_best_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def describe_cpu() -> str:
    name = torch.cpu.get_capabilities().get("cpu_name", "unknown CPU")
    instruction_set = torch.backends.cpu.get_cpu_capability()
    return f"{name}, {instruction_set}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def measure_limits() -> tuple[float, float]:
    """Return the bytes read per second, and the operations per second of the fastest matrix product."""
    data = torch.ones(2**28)
    bandwidth = data.nbytes / measure_best_seconds(data.sum)
    weight, inputs = torch.randn(8192, 2048), torch.randn(96, 2048)
    name = select_kernel(list(INT8_KERNELS))
    kernel = INT8_KERNELS[name](*quantize_weight(weight)) if name else partial(F.linear, weight=weight)
    return bandwidth, 2 * weight.numel() * len(inputs) / measure_best_seconds(partial(kernel, inputs), 50)


def select_transformers_dtype(prompt_tokens: int, reply_tokens: int, chain_count: int) -> str:
    """Return the dtype in which stock linear layers do one prefill and one reply soonest."""

    def estimate_seconds(dtype: str) -> float:
        weight = torch.randn(32768, 2048).to(getattr(torch, dtype))
        prefill_seconds, step_seconds = (
            measure_best_seconds(partial(F.linear, torch.randn(row_count, 2048).to(weight.dtype), weight), 2)
            for row_count in (prompt_tokens, chain_count)
        )
        return prefill_seconds * chain_count + step_seconds * reply_tokens

    return min(("float32", "bfloat16"), key=estimate_seconds)
