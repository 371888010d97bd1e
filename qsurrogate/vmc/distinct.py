"""The distinct configurations of a batch, so that each is evaluated once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate.markov.sharding import device_count, shard, whole_shares
from qsurrogate.spins import packed


class Distinct(NamedTuple):
    spins: jax.Array  # (room, n): the first `used` rows are distinct, and the rest repeat one of them
    used: jax.Array
    places: jax.Array  # the row that each sample is equal to

    @classmethod
    def of(cls, samples: jax.Array, most: int) -> Distinct:
        """For `samples` of shape (..., n), among which at most `most` differ."""
        rows = samples.reshape(-1, samples.shape[-1])
        *words, order = jax.lax.sort(
            [*packed(rows).T, jnp.arange(len(rows), dtype=jnp.int32)], num_keys=-(-rows.shape[1] // 32)
        )
        changes = jnp.stack([word[1:] != word[:-1] for word in words]).any(0)
        ranks = jnp.cumsum(jnp.pad(changes, (1, 0)), dtype=jnp.int32)
        room = whole_shares(min(most, len(rows)))
        chosen = jnp.zeros(room, jnp.int32).at[ranks].max(order)
        places = jnp.zeros_like(order).at[order].set(ranks)
        return cls(shard(rows[chosen]), ranks[-1] + 1, places.reshape(samples.shape[:-1]))

    @classmethod
    def all(cls, spins: jax.Array) -> Distinct:
        """Every row of `spins`, whether or not they differ."""
        return cls(spins, jnp.int32(len(spins)), jnp.arange(len(spins)))

    def total(self, values: jax.Array) -> jax.Array:
        """The sum of the samples' `values` for each row."""
        return jax.ops.segment_sum(values.ravel(), self.places.ravel(), len(self.spins))

    def map(self, function: Callable[[jax.Array], Any], chunk: int) -> Any:
        """`function` of the rows, about `chunk` on each device at a time. Past `used`, results may be zero."""
        room, chunk = len(self.spins), chunk * device_count()
        if chunk >= room:
            return function(self.spins)

        def fill(number: jax.Array, results: Any) -> Any:
            # The last chunk overlaps the one before it if it would not fit.
            values = function(shard(jax.lax.dynamic_slice_in_dim(self.spins, number * chunk, chunk)))
            return jax.tree.map(
                lambda whole, part: jax.lax.dynamic_update_slice_in_dim(whole, part, number * chunk, 0),
                results,
                values,
            )

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, self.spins))
        return jax.lax.fori_loop(0, -(-self.used // chunk), fill, blank)
