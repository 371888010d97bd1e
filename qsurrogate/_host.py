"""Calls from compiled code back to Python, whose errors reach the caller as themselves."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

_raised: list[BaseException] = []


def callback(function: Callable[..., Any], like: Any, *arguments: Any) -> Any:
    """`function` of the arguments as NumPy arrays. Its result has the shapes and types of `like`."""

    def guarded(*arguments: Any) -> Any:
        try:
            return function(*jax.tree.map(np.asarray, arguments))
        except BaseException as error:
            _raised[:] = [error]
            raise

    return jax.pure_callback(guarded, like, *arguments, vmap_method="sequential")


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """JAX wraps what a callback raises in an error of its own. This unwraps it."""
    _raised.clear()
    try:
        yield
    except jax.errors.JaxRuntimeError, ValueError:
        if not _raised:
            raise
        raise _raised.pop() from None
