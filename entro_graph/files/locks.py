"""Keeps a second process out of a run's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from entro_graph.errors import InputError


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Two writers would each append every result. The system releases the lock of a killed process."""
    lock = FileLock(path.with_name(f"{path.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another process is writing {path}.") from error
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
