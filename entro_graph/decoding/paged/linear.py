"""Replaces a model's linear layers by kernels, fusing the projections that read the same input."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from entro_graph.decoding.paged.cpu_kernels import Kernel

type KernelFactory = Callable[[str, list[Tensor]], Kernel]
"""Takes a unique name and the weights to concatenate."""

_FUSED_GROUPS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class _FusedProjection:
    def __init__(self, kernel: Kernel, output_sizes: list[int]) -> None:
        self._kernel, self._output_sizes = kernel, output_sizes
        self._inputs: Tensor | None = None
        self._outputs: tuple[Tensor, ...] = ()

    def compute_output(self, inputs: Tensor, index: int) -> Tensor:
        if inputs is not self._inputs:
            fused = self._kernel(inputs.reshape(-1, inputs.shape[-1])).to(inputs.dtype)
            self._inputs = inputs
            self._outputs = fused.view(*inputs.shape[:-1], fused.shape[-1]).split_with_sizes(self._output_sizes, -1)
        output = self._outputs[index]
        if index == len(self._output_sizes) - 1:
            self._inputs, self._outputs = None, ()
        return output


class PackedLinear(nn.Module):
    """Has no `weight`, so a model that reads one fails the load-time probe rather than misbehave."""

    def __init__(self, projection: _FusedProjection, index: int, bias: nn.Parameter | None) -> None:
        super().__init__()
        self._projection, self._index, self.bias = projection, index, bias

    def forward(self, inputs: Tensor) -> Tensor:
        output = self._projection.compute_output(inputs, self._index)
        return output if self.bias is None else output + self.bias


def replace_linear_layers(
    model: nn.Module, create_kernel: KernelFactory, *, worker_count: int = 1, only_fused: bool = False
) -> None:
    @torch.no_grad()
    def replace_group(group: tuple[str, nn.Module, tuple[str, ...]]) -> None:
        path, parent, names = group
        layers = [getattr(parent, name) for name in names]
        kernel = create_kernel(f"{path}.{names[0]}", [layer.weight.data for layer in layers])
        projection = _FusedProjection(kernel, [layer.out_features for layer in layers])
        for index, (name, layer) in enumerate(zip(names, layers, strict=True)):
            setattr(parent, name, PackedLinear(projection, index, layer.bias))

    with ThreadPoolExecutor(worker_count) as executor:
        groups = [group for group in _find_groups(model) if len(group[2]) > 1 or not only_fused]
        list(executor.map(replace_group, groups))


def _find_groups(model: nn.Module) -> Iterator[tuple[str, nn.Module, tuple[str, ...]]]:
    for path, parent in model.named_modules():
        # A subclass, such as an adapter or a router, computes more than its weight.
        names = [name for name, child in parent.named_children() if type(child) is nn.Linear]
        groups = [group for group in _FUSED_GROUPS if set(group) <= set(names)]
        singles = [(name,) for name in names if not any(name in group for group in groups)]
        yield from ((path, parent, group) for group in [*groups, *singles])
