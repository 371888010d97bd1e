"""Local values O_loc(v) = Σ ⟨v|O|v'⟩ ψ(v')/ψ(v), by three routes that give the same numbers."""

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._pytree import Pytree, static
from qsurrogate.models.flips import flip_ratios, flips_are_safe
from qsurrogate.models.rbm import RBM, visible_units
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.spins import Space
from qsurrogate.vmc.distinct import Distinct
from qsurrogate.vmc.exact import sparse_matrix
from qsurrogate.vmc.operators import Operator, PauliSum

_CHUNK = 2**14  # configurations in one call of the model


class Table(Pytree):
    """An operator's matrix, for a space so small that a batch's partners cover it many times over."""

    states: jax.Array  # (size, n)
    columns: jax.Array  # (size, width)
    elements: jax.Array  # (size, width)

    @classmethod
    def of(cls, operator: Operator, n_samples: int) -> Table | None:
        size, width = operator.space.size, operator.width
        if size > min(n_samples * width // 8, 2**16, 2**24 // width):
            return None
        matrix = sparse_matrix(operator)
        lengths = np.diff(matrix.indptr)
        used = np.arange(max(1, lengths.max())) < lengths[:, None]
        columns, elements = np.zeros(used.shape, np.int32), np.zeros(used.shape, matrix.dtype)
        columns[used], elements[used] = matrix.indices, matrix.data
        return cls(operator.space.states(), jnp.asarray(columns), jnp.asarray(elements))


class Tabulated(Pytree):
    """log ψ, evaluated once on the whole space of a `Table` and then looked up."""

    logs: jax.Array
    table: Table
    space: Space = static()

    def __call__(self, spins: jax.Array) -> jax.Array:
        return self.logs[self.space.index(spins)]

    def local_values(self, distinct: Distinct) -> jax.Array:
        amplitudes = jnp.exp(self.logs - self.logs.real.max())

        def rows(spins: jax.Array) -> jax.Array:
            at = self.space.index(spins)
            total = jnp.sum(self.table.elements[at] * amplitudes[self.table.columns[at]], axis=1)
            # A configuration whose amplitude underflows has no weight either.
            return jnp.where(amplitudes[at] == 0, 0, total / amplitudes[at])

        return distinct.map(rows, 256)


def tabulated(psi: Wavefunction, operator: Operator, table: Table | None) -> Wavefunction | Tabulated:
    if table is None:
        return psi
    return Tabulated(
        jnp.where(operator.space.contains(table.states), psi(table.states), -jnp.inf), table, operator.space
    )


def local_values(operator: Operator, psi: Wavefunction | Tabulated, distinct: Distinct) -> tuple[jax.Array, jax.Array]:
    """log ψ and the local value of each distinct configuration."""
    if isinstance(psi, Tabulated):
        return psi(distinct.spins), psi.local_values(distinct)
    chunk = max(1, _CHUNK // operator.width)

    def general(spins: jax.Array) -> jax.Array:
        others, elements = operator.connections(spins)
        ratios = jnp.exp(psi(others) - psi(spins)[:, None])
        return jnp.sum(jnp.where(elements == 0, 0, elements * ratios), axis=1)

    logs = distinct.map(psi, _CHUNK)
    if type(psi.model) is not RBM or not isinstance(operator, PauliSum) or operator.flips.shape[1] > 4:
        return logs, distinct.map(general, chunk)

    def from_flips(spins: jax.Array) -> jax.Array:
        elements, v = operator.elements(spins), visible_units(psi.inputs(spins))
        return jnp.sum(elements * flip_ratios(psi.params, v, operator.flips, psi.model.beta), axis=0)

    return logs, jax.lax.cond(
        flips_are_safe(psi.params, operator.flips, psi.model.beta),
        lambda: distinct.map(from_flips, max(32, 2 * chunk)),
        lambda: distinct.map(general, chunk),
    )
