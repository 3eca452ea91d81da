"""Advises Linux on the memory of weights. The advice changes no data, and other systems skip it."""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor

_MAPS_FILE = Path("/proc/self/maps")
_MADV_PAGEOUT = 21
_MADV_COLLAPSE = 25  # Linux 6.1; older kernels reject it, which is harmless


@contextmanager
def collapse_new_mappings() -> Iterator[None]:
    """Move the memory mapped inside the block to huge pages, which saves TLB misses on every forward pass.

    It applies to whole mappings, since the kernels do not expose their packed buffers.
    """
    previous = _read_anonymous_mappings()
    yield
    for start, end in _read_anonymous_mappings():
        # The kernel merges adjacent mappings, so cut out those that existed: they may be sparse on purpose.
        for old_start, old_end in [*(old for old in previous if start < old[1] and old[0] < end), (end, end)]:
            if old_start > start:
                _advise_range(start, old_start, _MADV_COLLAPSE)
            start = old_end


def page_out_tensor(tensor: Tensor) -> None:
    """Drop a memory-mapped weight from resident memory once it has been packed."""
    if _MAPS_FILE.exists():
        start = tensor.data_ptr()
        _advise_range(start - start % mmap.PAGESIZE, start + tensor.nbytes, _MADV_PAGEOUT)


def _advise_range(start: int, end: int, advice: int) -> None:
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)


def _read_anonymous_mappings() -> list[tuple[int, int]]:
    rows = [line.split() for line in _MAPS_FILE.read_bytes().splitlines()] if _MAPS_FILE.exists() else []
    ranges = [row[0].split(b"-") for row in rows if row[1] == b"rw-p" and len(row) == 5]
    return [(int(start, 16), int(end, 16)) for start, end in ranges]
