"""Configures glibc's allocator to retain freed memory, which speeds up training on a CPU."""

import ctypes
import platform

# `mallopt` parameters, from <malloc.h>.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Stops glibc from returning each step's scratch memory to the kernel.

    XLA allocates that memory at every step, and the kernel would have to zero it page by page.
    The setting lasts for the process. It is most effective before any thread has started, because
    only the main arena can hold blocks this large. Other C libraries are left unchanged.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            libc.mallopt(parameter, value)
