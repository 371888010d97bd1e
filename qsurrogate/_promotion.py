"""JAX's standard type promotion made explicit, for operands whose types a user chooses. It works in strict mode too."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp


def standard_promotion() -> AbstractContextManager[Any]:
    """For a call into a library that mixes types."""
    return jax.numpy_dtype_promotion("standard")


def common_type(*values: Any) -> Any:
    with standard_promotion():
        return jnp.result_type(*values)


def promoted(*values: Any) -> list[jax.Array]:
    """The values in their common precision. Real ones stay real, and weak ones stay weak if all of them are."""
    arrays = [jnp.asarray(value) for value in values]
    if all(array.weak_type for array in arrays):
        return arrays
    dtype = common_type(*arrays)
    real = jnp.finfo(dtype).dtype if dtype.kind == "c" else dtype
    return [array.astype(dtype if jnp.iscomplexobj(array) else real) for array in arrays]


def product(*factors: Any) -> jax.Array:
    """The factors multiplied from left to right, each pair in its common type."""
    return functools.reduce(lambda left, right: jnp.multiply(*promoted(left, right)), factors)
