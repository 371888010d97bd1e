"""Random draws that compile quickly."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def drawn(distribution: Callable[..., jax.Array], key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """The same values as `distribution(key, shape, dtype)`. On a CPU, a short last axis takes seconds to compile."""
    return distribution(key, (math.prod(shape),), dtype).reshape(shape)


def random_index(key: jax.Array, shape: tuple[int, ...], count: Any) -> jax.Array:
    """Integers below `count`, uniform to count/2³². It compiles and runs in a third of `randint`'s time."""
    return (drawn(jax.random.bits, key, shape, jnp.uint32) % jnp.asarray(count).astype(jnp.uint32)).astype(jnp.int32)


def shuffled(key: jax.Array, rows: jax.Array) -> jax.Array:
    """Each row in a random order of its own, uniform to length²/2³³."""
    return jax.lax.sort_key_val(drawn(jax.random.bits, key, rows.shape, jnp.uint32), rows)[1]


def accept(key: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """True with probability min(1, exp(log_ratio)). NaN rejects."""
    return jnp.log1p(-drawn(jax.random.uniform, key, log_ratio.shape, log_ratio.dtype)) <= log_ratio
