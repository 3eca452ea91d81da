"""Int8 weights and activations, after a Hadamard rotation that removes outliers without calibration data."""

import math
from functools import cache
from pathlib import Path
from pickle import UnpicklingError

import torch
from torch import Tensor

from entro_graph.decoding.disk_cache import write_atomically

_MAX_FACTOR_SIZE = 32
_ROWS_PER_CHUNK = 2048


@cache
def _create_hadamard_matrix(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.cat([torch.cat([matrix, matrix], 1), torch.cat([matrix, -matrix], 1)])
    # Signs keep a constant input from collapsing into a single coordinate.
    signs = torch.tensor([1.0 if (index * index * 7 + index) % 13 < 7 else -1.0 for index in range(size)])
    return signs[:, None] * matrix / math.sqrt(size)


def rotate_rows(matrix: Tensor) -> Tensor:
    """Apply one orthogonal transform to each row. Rotating both operands leaves `x @ weight.T` unchanged.

    The transform is a Kronecker product, which mixes blocks of up to 1,024 values in 64 multiplications each.
    """
    width = matrix.shape[-1]
    inner_size = math.gcd(width, _MAX_FACTOR_SIZE)
    outer_size = math.gcd(width // inner_size, _MAX_FACTOR_SIZE)
    mixed = matrix.reshape(-1, inner_size) @ _create_hadamard_matrix(inner_size)
    return (_create_hadamard_matrix(outer_size).T @ mixed.view(-1, outer_size, inner_size)).view(-1, width)


def quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rotated weight as int8, and one scale per output."""
    values, scales = [], []
    for rows in weight.split(_ROWS_PER_CHUNK):
        rotated = rotate_rows(rows.float())
        scales.append(rotated.abs().amax(-1).clamp_(min=1e-12) / 127)
        values.append(rotated.div_(scales[-1][:, None]).round_().to(torch.int8))
    return torch.cat(values), torch.cat(scales)


def load_quantized_weight(weights: list[Tensor], path: Path) -> tuple[Tensor, Tensor]:
    """Quantize the concatenation of `weights`, or read the result from `path` without touching them."""
    try:
        values, scales = torch.load(path, mmap=True)
    except (OSError, RuntimeError, UnpicklingError):
        values, scales = quantize_weight(torch.cat(weights))
        write_atomically(path, lambda temporary_path: _save_tensors((values, scales), temporary_path))
    return values, scales


def _save_tensors(tensors: tuple[Tensor, Tensor], path: Path) -> None:
    try:
        torch.save(tensors, path)
    except RuntimeError as error:  # torch reports a failed write this way
        raise OSError(error) from error
