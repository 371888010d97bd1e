"""The distinct configurations of a batch, so that each is evaluated once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate._sharding import device_count, shard, whole_shares
from qsurrogate.spins import Space

_ON_CPU = 2**9


def filled(rows: jax.Array, length: int) -> jax.Array:
    """Made so long with copies of the first row. Zeros might not be a valid input."""
    return jnp.concatenate([rows, jnp.repeat(rows[:1], length - len(rows), 0)])


class Distinct(NamedTuple):
    """Rows of which only the first count. `of` removes repeats, and `all` keeps them, to `map` in chunks."""

    spins: jax.Array  # (room, n): the first `used` rows are distinct, and the rest repeat one of them
    used: jax.Array
    places: jax.Array  # the row that each sample is equal to

    @classmethod
    def of(cls, samples: jax.Array, space: Space, most: int | None = None) -> Distinct:
        """For `samples` of shape (..., n), among which no more differ than `most`, or the space holds."""
        rows = samples.reshape(-1, samples.shape[-1])
        words = list(space.packed(rows).T)
        *words, order = jax.lax.sort([*words, jnp.arange(len(rows), dtype=jnp.int32)], num_keys=len(words))
        changes = jnp.stack([word[1:] != word[:-1] for word in words]).any(0)
        ranks = jnp.cumsum(jnp.pad(changes, (1, 0)), dtype=jnp.int32)
        room = whole_shares(min(most or space.size, len(rows)))
        chosen = jnp.zeros(room, jnp.int32).at[ranks].max(order)
        places = jnp.zeros_like(order).at[order].set(ranks)
        return cls(shard(rows[chosen]), ranks[-1] + 1, places.reshape(samples.shape[:-1]))

    @classmethod
    def all(cls, spins: jax.Array) -> Distinct:
        """Every row of `spins`, whether or not they differ."""
        return cls(spins, jnp.int32(len(spins)), jnp.arange(len(spins)))

    @property
    def live(self) -> jax.Array:
        """Whether each row is used."""
        return jnp.arange(len(self.spins), dtype=jnp.int32) < self.used

    def after(self, spins: jax.Array) -> Distinct:
        """With more rows in front, to which no sample belongs."""
        return Distinct(jnp.vstack([spins, self.spins]), self.used + len(spins), self.places + len(spins))

    def total(self, values: jax.Array) -> jax.Array:
        """The sum of the samples' `values` for each row."""
        return jax.ops.segment_sum(values.ravel(), self.places.ravel(), len(self.spins))

    def evaluate(self, model: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """`map` for a model. On a CPU its activations should fit the cache."""
        return self.map(model, _ON_CPU if jax.default_backend() == "cpu" else 2**14)

    def map(self, function: Callable[..., Any], chunk: int, *columns: jax.Array) -> Any:
        """`function` of the rows and of `columns`, about `chunk` on each device at a time.

        Past `used`, results may be zero. A derivative computes each chunk again, so it needs no more memory.
        """
        room, arguments = len(self.spins), (self.spins, *columns)
        if (count := -(-room // (chunk * device_count()))) == 1:
            return function(*arguments)
        size = whole_shares(-(-room // count))
        padded = [filled(rows, count * size) for rows in arguments]

        @jax.checkpoint
        def one(start: jax.Array) -> Any:
            parts = [shard(jax.lax.dynamic_slice_in_dim(rows, start, size)) for rows in padded]
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jitted, *parts))
            return jax.lax.cond(start < self.used, lambda: jitted(*parts), lambda: blank)

        jitted = jax.jit(function)  # so that it is traced once
        results = jax.lax.map(one, size * jnp.arange(count, dtype=jnp.int32))
        return jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:])[:room], results)
