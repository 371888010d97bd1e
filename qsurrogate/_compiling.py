"""Ways to wait less for the compiler."""

import concurrent.futures
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax

# Splitting each small sum in two adds a quarter to the kernels. Large sums take another route, and stay as precise.
_LEAN = {"xla_backend_optimization_level": 1, "xla_disable_hlo_passes": "tree_reduction_rewriter"}


class LeanJit:
    """`jax.jit` for a program of hundreds of small kernels, which on a CPU then compiles a quarter sooner.

    A large network may run a quarter more slowly, so it is not for a program in which one takes most of the time.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._usual, self._lean = jax.jit(function), jax.jit(function, compiler_options=_LEAN)
        functools.update_wrapper(self, function)

    def _chosen(self) -> Any:
        helps = jax.default_backend() == "cpu" and not jax.config.read("jax_disable_most_optimizations")
        return self._lean if helps else self._usual

    def __call__(self, *arguments: Any) -> Any:
        return self._chosen()(*arguments)

    def lower(self, *arguments: Any) -> Any:
        return self._chosen().lower(*arguments)

    def eval_shape(self, *arguments: Any) -> Any:
        return self._chosen().eval_shape(*arguments)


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
