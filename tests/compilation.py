"""Keeps JAX's compiled programs between tests, as far as the process can hold them."""

import gc
from pathlib import Path

import jax

clear_caches = jax.clear_caches  # The real function: conftest.py replaces the attribute.
_MAPPINGS_FILE = Path("/proc/self/maps")
# Linux's default limit is 65,530. One program on a CPU takes up to several thousand.
_MAX_MAPPING_COUNT = 40_000


def clear_caches_near_mapping_limit():
    """Clears JAX's caches if the process has many memory mappings, or they cannot be counted."""
    if not _MAPPINGS_FILE.exists() or _MAPPINGS_FILE.read_bytes().count(b"\n") > _MAX_MAPPING_COUNT:
        clear_caches()
        gc.collect()
