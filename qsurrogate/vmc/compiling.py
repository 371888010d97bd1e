"""Compiling the later parts of a step while its first part compiles, which takes longest."""

import concurrent.futures
import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def meanwhile(*lowered: Any) -> Iterator[None]:
    """Compiles in another thread during the block. JAX then finds the results, or the same errors, when it needs them."""
    pool = concurrent.futures.ThreadPoolExecutor(1)
    try:
        for function in lowered:
            pool.submit(function.compile)
        yield
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
