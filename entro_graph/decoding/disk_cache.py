"""Stores measurements and quantized weights between loads."""

import hashlib
import json
import logging
import os
import platform
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_FORMAT_VERSION = 1
_logger = logging.getLogger(__name__)


def get_cache_path(kind: str, *key_parts: object) -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    root = Path(os.environ.get("ENTRO_GRAPH_CACHE") or Path(user_cache) / "entro-graph")
    return root / f"{kind}-{hashlib.sha256(repr((_FORMAT_VERSION, key_parts)).encode()).hexdigest()[:16]}"


def describe_machine() -> str:
    """Identify what decides a kernel's speed and rounding, since a home directory can be shared between machines."""
    capabilities = sorted(torch.cpu.get_capabilities().items())
    return f"{platform.machine()} {capabilities} {torch.__version__}"


def write_atomically(path: Path, write_file: Callable[[Path], object]) -> None:
    """Write a cache entry. A full or read-only disk costs time at the next load, and is not an error."""
    temporary_path = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_file(temporary_path)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        _logger.warning("Cannot write %s: %s. Set ENTRO_GRAPH_CACHE to a writable directory.", path, error)


def read_or_compute_json(path: Path, compute_value: Callable[[], Any]) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        value = compute_value()
        write_atomically(path, lambda temporary_path: temporary_path.write_text(json.dumps(value)))
        return value
