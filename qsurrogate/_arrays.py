"""Two operations on arrays, without the defaults that would make them rough or slow."""

from typing import Any

import jax
import jax.numpy as jnp


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """A product in the operands' own precision. A GPU's default of ten bits would bias the chains."""
    return jnp.matmul(left, right, precision="highest")


def gather(array: jax.Array, index: Any) -> jax.Array:
    """`array[index]` for an index that is known to be in bounds and not negative."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
