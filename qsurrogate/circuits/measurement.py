"""Drawing outcomes from rows of probabilities."""

import jax
import jax.numpy as jnp

_BRANCHES = 64


def draw(key: jax.Array, rows: jax.Array) -> jax.Array:
    """One column from each row, with probability in proportion to its entry.

    A cumulative sum over a long single-precision row swallows its small entries. So a block of 64 is drawn
    first, in the same way, and then an entry within it, each with fresh random bits.
    """
    count, size = rows.shape
    if size > _BRANCHES:
        block_key, entry_key = jax.random.split(key)
        blocks = jnp.pad(rows, ((0, 0), (0, -size % _BRANCHES))).reshape(count, -1, _BRANCHES)
        block = draw(block_key, blocks.sum(2))
        return jnp.minimum(block * _BRANCHES + draw(entry_key, blocks[jnp.arange(count), block]), size - 1)
    totals = jnp.cumsum(rows, axis=1)
    level = totals[:, -1:] * (1 - jax.random.uniform(key, (count, 1), rows.dtype))
    return jnp.sum(totals < level, axis=1, dtype=jnp.int32)
