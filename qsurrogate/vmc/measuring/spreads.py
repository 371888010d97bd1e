"""What fixed random configurations show of an operator."""

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._random import quick_key
from qsurrogate._sharding import replicated
from qsurrogate.spins import Constrained, Space
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.operators.base import Operator

_COUNT = 256
_READ = 2**24  # entries of partners


def probes(space: Space) -> jax.Array | np.ndarray:
    """Configurations drawn uniformly, and always the same ones."""
    if isinstance(space, Constrained) or space.qudits:
        return _drawn(space)
    if space.sector:
        return space.sector.examples(_COUNT)
    return np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (_COUNT, space.n))


@jax.jit
def _drawn(space: Space) -> jax.Array:
    return replicated(space.random(quick_key(jax.random.key(0)), _COUNT))


_split = jax.jit(lambda operator, spins: operator.split(spins))


def probed_moves(operator: Operator) -> tuple[np.ndarray, np.ndarray]:
    """Some (v' − v) / 2 of shape (moves, n), and their ⟨v|H|v'⟩, none of which is zero."""
    spins = np.asarray(probes(operator.space))[: max(8, _READ // (operator.width * operator.n))]
    _, others, elements = jax.device_get(_split(operator, spins))
    rows, places = np.nonzero(abs(elements) > 1e-9 * abs(elements).max(initial=0))
    return others[rows, places] // 2 - spins[rows] // 2, elements[rows, places]


@jax.jit
def spreads(operator: Operator) -> tuple[jax.Array, jax.Array]:
    """At infinite temperature, the standard deviations of the operator's diagonal and of the rest of it."""

    def row(spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        diagonal, _, elements = operator.split(spins)
        return diagonal, jnp.sum(abs(elements) ** 2, 1)

    diagonal, rest = Distinct.all(jnp.asarray(probes(operator.space))).map(row, operator.rows_at_a_time)
    return jnp.std(diagonal - diagonal[0]), jnp.sqrt(rest.mean())
