"""Random draws that compile quickly."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.random import define_prng_impl

_BRANCHES = 64


def random_array(
    distribution: Callable[..., jax.Array], key: jax.Array, shape: tuple[int, ...], dtype: Any
) -> jax.Array:
    """The same values as `distribution(key, shape, dtype)`. On a CPU, a short last axis takes seconds to compile."""
    return distribution(key, (math.prod(shape),), dtype).reshape(shape)


def seed_of(key: jax.Array) -> jax.Array:
    """Two words, for NumPy's generators or as a name."""
    return jax.random.bits(key, (2,), jnp.uint32)


def random_index(key: jax.Array, shape: tuple[int, ...], count: Any) -> jax.Array:
    """Integers below `count`, uniform to count/2³². It compiles and runs in a third of `randint`'s time."""
    return (random_array(jax.random.bits, key, shape, jnp.uint32) % jnp.asarray(count).astype(jnp.uint32)).astype(
        jnp.int32
    )


def categorical(key: jax.Array, rows: jax.Array) -> jax.Array:
    """One column from each row, with probability in proportion to its entry.

    A cumulative sum over a long single-precision row swallows its small entries. So a block of 64 is drawn
    first, in the same way, and then an entry within it, each with fresh random bits.
    """
    count, size = rows.shape
    if size > _BRANCHES:
        block_key, entry_key = jax.random.split(key)
        blocks = jnp.pad(rows, ((0, 0), (0, -size % _BRANCHES))).reshape(count, -1, _BRANCHES)
        block = categorical(block_key, blocks.sum(2))
        return jnp.minimum(block * _BRANCHES + categorical(entry_key, blocks[jnp.arange(count), block]), size - 1)
    totals = jnp.cumsum(rows, axis=1)
    level = totals[:, -1:] * (1 - jax.random.uniform(key, (count, 1), rows.dtype))
    return jnp.sum(totals < level, axis=1, dtype=jnp.int32)


def accept(key: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """The Metropolis test.

    Args:
        key: a random key.
        log_ratio: of any shape. NaN rejects.

    Returns:
        Booleans of that shape, each true with probability min(1, exp(log_ratio)).

    Example:
        >>> qs.markov.accept(jax.random.key(0), jnp.array([0.0, -jnp.inf, jnp.nan])).tolist()
        [True, False, False]
    """
    return jnp.log1p(-random_array(jax.random.uniform, key, log_ratio.shape, log_ratio.dtype)) <= log_ratio


def hashed(words: Any, counter: jax.Array) -> jax.Array:
    """Random bits from a counter, hashed twice by MurmurHash3's finaliser with one of two random words each time."""
    for word in words:
        counter += word
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            counter = (counter ^ (counter >> shift)) * jnp.uint32(factor)
    return counter


def _bits(words: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32)
    if width < 64:
        return hashed(words, counter).astype(f"uint{width}").reshape(shape)
    high, low = (hashed(words, 2 * counter + half).astype(jnp.uint64) for half in (0, 1))
    return (high << 32 | low).reshape(shape)


_HASH = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.bits(jax.random.key(seed), (2,), jnp.uint32),
    split=lambda words, shape: _bits(words, 32, (*shape, 2)),
    random_bits=_bits,
    fold_in=lambda words, data: hashed(words, ~(2 * data + jnp.arange(2, dtype=jnp.uint32))),
    name="qsurrogate",
)


def quick_key(key: jax.Array) -> jax.Array:
    """A key whose draws come from `hashed`. On a CPU, each use of JAX's own generator is a loop to compile."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=_HASH)


def standard_key(key: jax.Array) -> jax.Array:
    """A key of JAX's own generator, for other people's code. Any but a quick key stays as it is."""
    if jax.random.key_impl(key) != _HASH:
        return key
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")
