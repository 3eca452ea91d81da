import pytest
import torch

from entro_graph.decoding.paged import cpu_kernels
from entro_graph.decoding.paged.quantization import load_quantized_weight, quantize_weight, rotate_rows


@pytest.mark.parametrize("width", [7, 96, 576, 2048, 11008])
def test_rotation_keeps_products(width):
    inputs, weight = torch.randn(2, 3, width, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(rotate_rows(inputs) @ rotate_rows(weight).T, inputs @ weight.T, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", cpu_kernels.INT8_KERNELS)
def test_int8_tolerates_outliers_and_token_scales(name):
    if cpu_kernels.select_kernel([name]) is None:
        pytest.skip(f"This CPU has no {name} kernel.")
    inputs, weight = torch.randn(2, 64, 1024, generator=torch.Generator().manual_seed(0))
    inputs[:, 5], inputs[0], inputs[1] = 300, inputs[0] * 1e-4, 0
    expected = inputs @ weight.T
    errors = (cpu_kernels.INT8_KERNELS[name](*quantize_weight(weight))(inputs) - expected).norm(dim=1)
    assert (errors <= 0.03 * expected.norm(dim=1) + 1e-6).all()


def test_broken_kernel_is_skipped_and_the_choice_is_cached(monkeypatch):
    monkeypatch.setitem(cpu_kernels.FLOAT_KERNELS, "missing", lambda _: torch.ops.missing.operator)
    monkeypatch.setitem(cpu_kernels.FLOAT_KERNELS, "wrong", lambda weight: lambda inputs: torch.zeros(len(weight)))
    names = ["missing", "wrong", "stock float32"]
    assert cpu_kernels.select_kernel(names) == "stock float32"
    monkeypatch.delattr(cpu_kernels, "_measure_kernels")
    assert cpu_kernels.select_kernel(names) == "stock float32"


def test_quantized_weight_is_cached_and_a_damaged_file_is_rebuilt(tmp_path):
    path, weight = tmp_path / "weight.pt", torch.randn(8, 64)
    expected, _ = load_quantized_weight([weight], path)
    assert torch.equal(load_quantized_weight([], path)[0], expected)
    path.write_bytes(path.read_bytes()[:100])
    assert torch.equal(load_quantized_weight([weight], path)[0], expected)
