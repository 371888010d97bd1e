"""The terms of local values O_loc(v) = Σ ⟨v|O|v'⟩ ψ(v')/ψ(v), by three routes that give the same numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from qsurrogate._checks import traced
from qsurrogate._pytree import Pytree, static
from qsurrogate.models.flips import Flips
from qsurrogate.models.phases import phases_of
from qsurrogate.models.rbm import RBM, visible_units
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.spins import Space
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.partners import MOST_PARTNERS, partner_ratios
from qsurrogate.vmc.operators.base import Operator
from qsurrogate.vmc.operators.exact import sparse_matrix
from qsurrogate.vmc.operators.paulis import PauliSum


class Row(NamedTuple):
    """What the local values of some configurations v consist of. A partner is a v' other than v."""

    diagonal: jax.Array  # (batch,): ⟨v|O|v⟩
    elements: jax.Array  # (batch, partners): ⟨v|O|v'⟩
    ratios: jax.Array  # (batch, partners): ψ(v')/ψ(v)

    @classmethod
    def of(cls, diagonal: jax.Array, elements: jax.Array, ratios: jax.Array) -> Row:
        ratios = jnp.where((elements == 0) & ~jnp.isfinite(ratios), 0, ratios)
        kind = complex if any(map(jnp.iscomplexobj, (diagonal, elements, ratios))) else float
        return cls(diagonal.astype(kind), elements.astype(kind), ratios.astype(kind))

    def values(self) -> jax.Array:
        return (self.diagonal + jnp.sum(self.elements * self.ratios, 1)).astype(complex)


class Table(Pytree):
    """An operator's matrix, for a space so small that a batch's partners cover it many times over."""

    states: jax.Array  # (size, n)
    diagonal: jax.Array  # (size,)
    columns: jax.Array  # (size, partners)
    elements: jax.Array  # (size, partners)

    @classmethod
    def of(cls, operator: Operator, n_samples: int) -> Table | None:
        size, width = operator.space.size, operator.width
        if traced(operator) or size > min(n_samples * width // 8, 2**16, 2**24 // width):
            return None
        with jax.ensure_compile_time_eval():
            matrix = sparse_matrix(operator)
        rest = sparse.csr_array(matrix - sparse.diags_array(matrix.diagonal()))
        lengths = np.diff(rest.indptr)
        used = np.arange(lengths.max()) < lengths[:, None]
        columns, elements = np.zeros(used.shape, np.int32), np.zeros(used.shape, matrix.dtype)
        columns[used], elements[used] = rest.indices, rest.data
        return cls(operator.space.states(), *map(jnp.asarray, (matrix.diagonal(), columns, elements)))


class Tabulated(Pytree):
    """log ψ, evaluated once on the whole of a small space and then looked up."""

    logs: jax.Array
    space: Space = static()

    def __call__(self, spins: jax.Array) -> jax.Array:
        return self.logs[self.space.index(spins)]


def tabulated(psi: Wavefunction, space: Space, table: Table | None) -> Wavefunction | Tabulated:
    if table is None:
        return psi
    return Tabulated(jnp.where(space.contains(table.states), psi(table.states), -jnp.inf), space)


def over_rows(
    reduce: Callable[[Row], Any],
    operator: Operator | Table,
    psi: Any,
    distinct: Distinct,
    logs: jax.Array,
    zeros: bool = False,
) -> Any:
    """`reduce` of the `Row` of each distinct configuration, whose log ψ is `logs`. A `Table` needs a `Tabulated` ψ.

    With `zeros`, partners whose element is zero have their ratio too, which is the derivative with respect to it.
    """
    if isinstance(operator, Table):
        amplitudes = jnp.exp(psi.logs - psi.logs.real.max().astype(psi.logs.dtype))

        def looked_up(spins: jax.Array) -> Any:
            at = psi.space.index(spins)
            ratios = amplitudes[operator.columns[at]] * (1 / amplitudes[at])[:, None]
            return reduce(Row.of(operator.diagonal[at], operator.elements[at], ratios))

        return distinct.map(looked_up, 256)

    def general() -> Any:
        def rows(spins: jax.Array, logs: jax.Array, live: jax.Array) -> Any:
            return reduce(Row.of(*partner_ratios(operator, psi, spins, logs, live, zeros)))

        return distinct.map(rows, max(1, MOST_PARTNERS // operator.width), logs, distinct.live)

    model = getattr(psi, "model", None)
    if (
        not isinstance(operator, PauliSum)
        or type(model) is not RBM
        or operator.flips.shape[1] > 2
        or np.abs(psi.levels).max() > 1
    ):
        return general()
    params, phases = model.untied(psi.params), phases_of(psi.variables)
    flips = Flips.of(params, model.beta, phases, operator.flips[1:], opposite=operator.sector is not None)

    def from_flips(spins: jax.Array) -> Any:
        elements, v = operator.elements(spins), visible_units(psi.inputs(spins))
        return reduce(Row.of(elements[0], elements[1:].T, flips.ratios(v).T))

    return jax.lax.cond(flips.are_safe(), lambda: distinct.map(from_flips, 256), general)


def local_values(operator: Operator | Table, psi: Any, distinct: Distinct) -> tuple[jax.Array, jax.Array]:
    """log ψ and the local value of each distinct configuration."""
    logs = distinct.evaluate(psi)
    return logs, over_rows(Row.values, operator, psi, distinct, logs)
