"""Reusable shared memory into which worker processes write batches.

Mapping and freeing memory for each batch would cost the training process more than all its other input work. The
memory is a Linux `memfd`, which uses no space in `/dev/shm` and is freed when its processes exit, even on SIGKILL.
"""

import collections
import ctypes
import dataclasses
import math
import mmap
import os
import weakref

import numpy as np

_MFD_CLOEXEC = 1


@dataclasses.dataclass(frozen=True)
class SharedRegion:
    """A picklable reference to a shared uint8 array. It supports slicing by rows, and `np.asarray` maps it."""

    path: str
    offset: int
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice) -> "SharedRegion":
        start, stop, _ = rows.indices(self.shape[0])
        return SharedRegion(self.path, self.offset + start * math.prod(self.shape[1:]), (stop - start, *self.shape[1:]))

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        padding = self.offset % mmap.ALLOCATIONGRANULARITY
        with open(self.path, "r+b", buffering=0) as file:  # noqa: PTH123
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE  # Avoids a page fault per page.
            memory = mmap.mmap(file.fileno(), padding + math.prod(self.shape), flags, offset=self.offset - padding)
        return np.ndarray(self.shape, np.uint8, memory, padding)


class _SharedBuffer:
    def __init__(self, size: int) -> None:
        # The Python builds of conda and uv may lack os.memfd_create.
        descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"ec_jax", _MFD_CLOEXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, size)
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        self.memory = mmap.mmap(descriptor, size)


class SharedBufferPool:
    """Allocates shared arrays. An array's memory is reused once nothing refers to it, not even a device."""

    def __init__(self) -> None:
        self._free = collections.deque[_SharedBuffer]()

    def allocate_array(self, shape: tuple[int, ...]) -> tuple[np.ndarray, SharedRegion]:
        """Returns an uninitialised uint8 array, and the reference to it for workers."""
        try:
            buffer = self._free.pop()
            while len(buffer.memory) < math.prod(shape):  # Buffers that are too small are released.
                buffer = self._free.pop()
        except IndexError:
            buffer = _SharedBuffer(math.prod(shape))
        array = np.ndarray(shape, np.uint8, buffer.memory)
        weakref.finalize(array, self._free.append, buffer)
        return array, SharedRegion(buffer.path, 0, shape)
