"""Compiling what a run will need while it does something else."""

import concurrent.futures
import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def meanwhile(*lowered: Any) -> Iterator[None]:
    """Compiles in another thread during the block. JAX later finds the results, or meets the same errors."""
    pool = concurrent.futures.ThreadPoolExecutor(1)
    try:
        for function in lowered:
            pool.submit(function.compile)
        yield
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
