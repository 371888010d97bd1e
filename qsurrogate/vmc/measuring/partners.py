"""ψ at the partners of some configurations, with the model evaluated once on each that has a matrix element."""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._random import hashed
from qsurrogate._sharding import on_each_device, whole_shares
from qsurrogate.spins import Space
from qsurrogate.vmc.measuring.distinct import Distinct, filled
from qsurrogate.vmc.operators.base import Operator

MOST_PARTNERS = 2**20  # on a device at a time; repeats are found among those


def partner_ratios(
    operator: Operator, psi: Any, spins: jax.Array, logs: jax.Array, live: jax.Array, zeros: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """⟨v|O|v⟩, then ⟨v|O|v'⟩ and ψ(v')/ψ(v) of shape (batch, partners). Each device does its own rows.

    Only the `live` rows count, whose log ψ is `logs`. Where an element is zero the ratio is too, unless `zeros`.
    """

    def own_rows(_: None, own: tuple[jax.Array, ...], shared: tuple[Operator, Any]) -> tuple[jax.Array, ...]:
        (spins, logs, live), (operator, psi) = own, shared
        diagonal, others, elements = Distinct.all(spins).map(operator.packed_split, operator.rows_at_a_time)
        if not elements.size:
            return diagonal, elements, elements
        wanted = live[:, None] & (zeros | (elements != 0))
        steps = evaluated(psi, operator.space, spins, logs, live, others, wanted) - logs[:, None]
        return diagonal, elements, jnp.exp(jnp.where(wanted, steps, -jnp.inf))

    count = len(spins)
    even = tuple(filled(column, whole_shares(count)) for column in (spins, logs, live))
    diagonal, elements, ratios = on_each_device(own_rows, None, even, (operator, psi))
    return diagonal[:count], elements[:count], ratios[:count]


def evaluated(
    psi: Any, space: Space, spins: jax.Array, logs: jax.Array, live: jax.Array, others: jax.Array, wanted: jax.Array
) -> jax.Array:
    """log ψ at the `wanted` ones of the packed `others`. That of the `live` rows of `spins` is known to be `logs`."""
    rows = jnp.concatenate([space.packed(spins), others.reshape(wanted.size, -1)])
    new = _unseen(rows, jnp.concatenate([live, wanted.ravel()]), len(spins))
    values = new.evaluate(lambda words: psi(space.unpacked(words)))
    return jnp.concatenate([logs, values])[new.places].reshape(wanted.shape)


def _unseen(rows: jax.Array, wanted: jax.Array, known: int) -> Distinct:
    """The distinct `wanted` rows that are not among the first `known`. Places count those first ones too."""
    numbers, firsts = jnp.arange(len(rows), dtype=jnp.int32), _first_equal(rows, wanted)
    new = wanted & (firsts == numbers) & (numbers >= known)
    ranks, room = jnp.cumsum(new, dtype=jnp.int32) - 1, len(rows) - known
    chosen = jnp.zeros(room, jnp.int32).at[jnp.where(new, ranks, room)].set(numbers, mode="drop")
    places = jnp.where(new, known + ranks, numbers.clip(max=known - 1))[firsts[known:]]
    return Distinct(rows[chosen], ranks[-1] + 1, places)


def _first_equal(rows: jax.Array, wanted: jax.Array) -> jax.Array:
    """For each wanted row, the first wanted one that equals it. On a CPU, sorting would take ten times as long.

    Rows are hashed to slots, and the first in each slot settles those that equal it. The rest are hashed anew.
    """
    numbers, slots = jnp.arange(len(rows), dtype=jnp.int32), 2 ** (2 * len(rows)).bit_length()

    def settle(carry: Any) -> Any:
        salt, waiting, firsts = carry
        slot = (hashed(rows.T, salt) & (slots - 1)).astype(jnp.int32)
        table = jnp.full(slots, len(rows) - 1, jnp.int32).at[jnp.where(waiting, slot, slots)].min(numbers, mode="drop")
        same = waiting & (rows[table[slot]] == rows).all(1)
        return salt + jnp.uint32(0x9E3779B9), waiting & ~same, jnp.where(same, table[slot], firsts)

    return jax.lax.while_loop(lambda carry: carry[1].any(), settle, (jnp.uint32(0), wanted, numbers))[2]
