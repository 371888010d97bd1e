"""A table of outcome distributions, so that a circuit runs once for each state that chains visit."""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._pytree import Pytree, static
from qsurrogate._random import categorical
from qsurrogate.circuits.simulator import Simulator

MAX_ENTRIES = 2**25


class RowTable(Pytree):
    """Rows of a circuit's proposal matrix, filled on demand and emptied when full."""

    simulator: Simulator
    promise: jax.Array  # (size,): spare places in a batch of runs go to the states where this is largest
    slots: jax.Array  # (size,): the row that belongs to each state, or -1
    rows: jax.Array
    used: jax.Array
    batch: int = static()

    @classmethod
    def empty(cls, simulator: Simulator, promise: jax.Array, n_chains: int, n_steps: int) -> RowTable | None:
        """A table for `n_steps` measurements of `n_chains`, or None if it cannot pay or would not fit."""
        size = simulator.size
        batch = min(size, max(2**16 // size, min(n_chains // 4, 2**19 // size), 1))
        capacity = min(size, (n_chains + batch) * n_steps, MAX_ENTRIES // size)
        if (n_steps == 1 and n_chains <= size) or capacity < min(size, 2 * n_chains):
            return None
        rows = jnp.zeros((capacity + batch, size), simulator.dtype)
        slots = jnp.full(size, -1, jnp.int32)
        promise = jnp.nan_to_num(promise.astype(jnp.float32))
        return cls(simulator, promise, slots, rows, jnp.int32(0), batch)

    def measure(self, key: jax.Array, starts: jax.Array) -> tuple[jax.Array, RowTable]:
        """One outcome for each start, and the table with their rows in it."""
        capacity = len(self.rows) - self.batch

        def fill(table: Any) -> Any:
            slots, rows, used = table
            # Emptying the table also drops rows that this step needs; the loop then runs those again.
            slots, used = jnp.where(used > capacity, -1, slots), jnp.where(used > capacity, 0, used)
            urgency = jnp.where(slots < 0, self.promise.at[starts].set(jnp.inf), -jnp.inf)
            chosen = jax.lax.top_k(urgency, self.batch)[1]
            rows = jax.lax.dynamic_update_slice_in_dim(rows, self.simulator.probabilities(chosen), used, 0)
            return (
                slots.at[chosen].set(used + jnp.arange(self.batch, dtype=jnp.int32)),
                rows,
                used + self.batch,
            )

        slots, rows, used = jax.lax.while_loop(
            lambda table: jnp.any(table[0][starts] < 0), fill, (self.slots, self.rows, self.used)
        )
        return categorical(key, rows[slots[starts]]), self.replace(slots=slots, rows=rows, used=used)
