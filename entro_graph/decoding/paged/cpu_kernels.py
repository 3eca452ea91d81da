"""CPU kernels for a linear layer, and the measurement that chooses among them.

These torch operators are private, so each is used only after a probe, and `F.linear` is always a candidate.
"""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from entro_graph.decoding.disk_cache import describe_machine, get_cache_path, read_or_compute_json
from entro_graph.decoding.paged.quantization import quantize_weight, rotate_rows

type Kernel = Callable[[Tensor], Tensor]

# Activations span 0 to 2 * 90. Without VNNI, products are summed in 16 bits and a wider range saturates.
_ACTIVATION_RANGE = 90
_MAX_PROBE_ERROR = 0.03
_PROBE_SHAPE = (4096, 2048)
_PROBE_LAYER_COUNT = 8  # enough weights to be read from memory rather than from the CPU's cache
_PROBE_ROW_COUNTS = (1, 16)


def _create_stock(weight: Tensor, dtype: torch.dtype) -> Kernel:
    converted = weight.to(dtype, copy=True)
    return lambda inputs: F.linear(inputs.to(dtype), converted)


def _create_onednn(weight: Tensor, dtype: torch.dtype) -> Kernel:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), 16)
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs.to(dtype), packed, None, "none", [], "")


def _pack_for_fbgemm(pack: Callable[[Tensor, None], object], weight: Tensor) -> object:
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        raise RuntimeError(f"FBGEMM is not the quantized engine: {torch.backends.quantized.engine}.")
    return pack(weight, None)


def _create_fbgemm_float16(weight: Tensor) -> Kernel:
    packed = _pack_for_fbgemm(torch.ops.quantized.linear_prepack_fp16, weight.float())
    return lambda inputs: torch.ops.quantized.linear_dynamic_fp16(inputs.float(), packed)


def _create_fbgemm_int8(values: Tensor, scales: Tensor) -> Kernel:
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated
        weight = torch._make_per_channel_quantized_tensor(values, scales.double(), zero_points, 0)
        packed = _pack_for_fbgemm(torch.ops.quantized.linear_prepack, weight)
    operator = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
    return partial(_apply_int8, lambda inputs: operator(inputs, 1 / _ACTIVATION_RANGE, _ACTIVATION_RANGE, packed))


def _create_onednn_int8(values: Tensor, scales: Tensor) -> Kernel:
    packed = torch.ops.onednn.qlinear_prepack(values, [16, values.shape[1]])
    scales, zero_points = scales.clone(), torch.zeros(len(scales), dtype=torch.long)

    def multiply_inputs(inputs: Tensor) -> Tensor:
        quantized = inputs.mul_(_ACTIVATION_RANGE).add_(_ACTIVATION_RANGE + 0.5).to(torch.uint8)
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            quantized, 1 / _ACTIVATION_RANGE, _ACTIVATION_RANGE, packed, scales, zero_points,
            None, 1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip
        return outputs

    return partial(_apply_int8, multiply_inputs)


def _apply_int8(multiply_inputs: Kernel, inputs: Tensor) -> Tensor:
    """Scale each token to [-1, 1], since the operators take one scale for the whole batch."""
    rotated = rotate_rows(inputs.float())
    scales = rotated.abs().amax(-1, keepdim=True).clamp_(min=1e-12)
    return multiply_inputs(rotated.div_(scales)).mul_(scales)


FLOAT_KERNELS: dict[str, Callable[[Tensor], Kernel]] = {
    "stock float32": partial(_create_stock, dtype=torch.float32),
    "onednn float32": partial(_create_onednn, dtype=torch.float32),
    "stock bfloat16": partial(_create_stock, dtype=torch.bfloat16),
    "onednn bfloat16": partial(_create_onednn, dtype=torch.bfloat16),
    "stock float16": partial(_create_stock, dtype=torch.float16),
    "fbgemm float16": _create_fbgemm_float16,
}
INT8_KERNELS: dict[str, Callable[[Tensor, Tensor], Kernel]] = {
    "fbgemm int8": _create_fbgemm_int8,
    "onednn int8": _create_onednn_int8,
}


def select_kernel(names: list[str]) -> str | None:
    """Return the fastest of `names` that works here. The choice is cached, so that seeded runs repeat."""
    path = get_cache_path("kernel", describe_machine(), torch.get_num_threads(), names)
    durations: dict[str, float] = read_or_compute_json(path, lambda: _measure_kernels(names))
    return min(durations, key=durations.__getitem__, default=None)


def _measure_kernels(names: list[str]) -> dict[str, float]:
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(_PROBE_SHAPE, generator=generator)
    inputs = torch.randn(max(_PROBE_ROW_COUNTS), _PROBE_SHAPE[1], generator=generator)
    expected, quantized = inputs @ weight.T, quantize_weight(weight)
    durations = {}
    for name in names:
        try:
            kernels = [
                INT8_KERNELS[name](*quantized) if name in INT8_KERNELS else FLOAT_KERNELS[name](weight)
                for _ in range(_PROBE_LAYER_COUNT)
            ]
            if (kernels[0](inputs) - expected).norm() <= _MAX_PROBE_ERROR * expected.norm():
                durations[name] = math.prod(_measure_seconds(kernels, inputs[:count]) for count in _PROBE_ROW_COUNTS)
        except (AttributeError, RuntimeError, TypeError):
            continue
    return durations


def _measure_seconds(kernels: list[Kernel], inputs: Tensor) -> float:
    durations = []
    for _ in range(4):
        start = time.perf_counter()
        for kernel in kernels:
            kernel(inputs)
        durations.append(time.perf_counter() - start)
    return min(durations)
