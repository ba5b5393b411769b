"""Sharing this machine among forks: its memory, its cores and its temporary folder."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import psutil
from filelock import FileLock

_USABLE_SHARE = 0.85  # the rest is for the forks that only compile
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


T = TypeVar("T")
Item = TypeVar("Item")

_MAX_FORKS = 16
_BYTES_PER_FORK = 1 << 30


_PREFIX = "fusionlab-inputs-"
_LOCK, _STARTED = "lock", "started"


def usable_bytes() -> int:
    """Return most of the memory that is free now, within a container's limit."""
    limits = [psutil.virtual_memory().available]
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int(Path(file).read_text()))
    return int(min(limits) * _USABLE_SHARE)


class MemoryPool:
    def __init__(self, total: int) -> None:
        self.total = self._free = total
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Wait until so many bytes are free, or all of them, and hold them for the block."""
        size = min(size, self.total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._changed:
                self._free += size
                self._changed.notify_all()


def max_forks() -> int:
    """Return how many forks this machine's cores and memory allow at once."""
    memory = psutil.virtual_memory().total
    return max(1, min(len(os.sched_getaffinity(0)), memory // _BYTES_PER_FORK, _MAX_FORKS))


def parallel_map(work: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """Map `work` over the items in threads. Ctrl-C does not wait for those still running."""
    pool = ThreadPoolExecutor(max_forks())
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def side_by_side(first: Callable[[], T], second: Callable[[], Item]) -> tuple[T, Item]:
    """Return the results of two functions that run at the same time."""
    results: list[Any] = parallel_map(lambda work: work(), [first, second])
    return results[0], results[1]


@contextlib.contextmanager
def inputs_folder() -> Iterator[str]:
    """Give a private folder for a user's tensors. If this run is killed, the next removes it."""
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, FileLock(Path(name, _LOCK)):
        Path(name, _STARTED).touch()  # until now, it was not locked although its run was alive
        yield name


def remove_abandoned() -> None:
    for found in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # it is another user's, or its lock is held
            if (found / _STARTED).exists() and not found.is_symlink():
                with FileLock(found / _LOCK, timeout=0):
                    shutil.rmtree(found)
