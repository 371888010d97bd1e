"""NetKet's operators as operators of `qs.vmc`."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import netket as nk
import numpy as np
from scipy import sparse

from qsurrogate._checks import traced
from qsurrogate.errors import InputError
from qsurrogate.netket import spaces
from qsurrogate.spins import Constrained, Space, pauli_matrix
from qsurrogate.vmc import Operator, PauliSum
from qsurrogate.vmc.operators.base import Confined, check_operator


class Wrapped(Confined):
    """Any operator that NetKet can apply under `jit`, in a space with any constraint."""

    source: Any

    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        states, elements = self.source.get_conn_padded(spaces.to_states(self.source.hilbert, spins))
        return self.kept(spins, spaces.to_spins(self.source.hilbert, states), elements)


def jax_operator(source: Any) -> Any:
    if not isinstance(source, nk.operator.DiscreteJaxOperator):
        if not hasattr(source, "to_jax_operator"):
            raise InputError(f"A {type(source).__name__} cannot run under `jit`. Give it a `to_jax_operator`.")
        source = source.to_jax_operator()
    return jax.tree.map(_without_overflow, source, is_leaf=_overflows) if _holds_overflow(source) else source


def _overflows(part: Any) -> bool:
    """NetKet's `BoseHubbardJax` computes n(n − 1) in 8 bits."""
    return isinstance(part, nk.operator.BoseHubbardJax) and part.hilbert.local_size > 12


def _holds_overflow(source: Any) -> bool:
    return any(map(_overflows, jax.tree.leaves(source, is_leaf=_overflows)))


def _without_overflow(part: Any) -> Any:
    if _overflows(part) and traced(part):
        raise InputError("NetKet's `BoseHubbardJax` is wrong from 12 bosons on a site. Trace a `LocalOperatorJax`.")
    return part.to_local_operator() if _overflows(part) else part


def operator(source: Any) -> Operator:
    """Converts an operator of NetKet.

    Args:
        source: a discrete operator on any discrete space. It need not be Hermitian.

    Returns:
        An operator for `qs.vmc`. Models receive the Hilbert space's own local states.

    Example:
        >>> heisenberg = nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 4, total_sz=0), nk.graph.Chain(4))
        >>> round(qs.vmc.exact_energy(qs.netket.operator(heisenberg)), 4)
        -8.0
    """
    space, levels = _checked_space(source := _plain(source)), spaces.input_values(source.hilbert)
    if traced(source):  # Its terms cannot be read, but its connections can be differentiated.
        known = isinstance(source, nk.operator.IsingJax) or None
        return Wrapped(space.n, space, jax_operator(source), sector=space.sector, levels=levels, hermitian=known)
    if not isinstance(space, Constrained) and not space.qudits and (terms := _few_site_terms(source)):
        return PauliSum.of(terms, space.n, sector=space.sector).replace(levels=levels)
    return check_operator("source", Wrapped(space.n, space, jax_operator(source), sector=space.sector, levels=levels))


def unconstrained(source: Any) -> Operator:
    """With the connections that leave a constraint, which NetKet follows too."""
    space, levels = _checked_space(source := _plain(source)), spaces.input_values(source.hilbert)
    if traced(source) or spaces.unconstrained(source.hilbert).qudits or not (terms := _few_site_terms(source)):
        known = None if traced(source) else bool(source.is_hermitian)
        return Wrapped(
            space.n, spaces.unconstrained(source.hilbert), jax_operator(source), levels=levels, hermitian=known
        )
    whole = PauliSum.of(terms, space.n).replace(levels=levels)
    return whole.replace(sector=space.sector) if space.sector and whole.conserves(space.sector) else whole


def _plain(source: Any) -> Any:
    """A Lindbladian as a sum of matrices on both copies of the sites, and any other operator as it is."""
    if not isinstance(source, nk.operator.LocalLiouvillian):
        return source
    # A `DoubledHilbert` of a product misreads the levels of its second copy.
    doubled = nk.hilbert.TensorHilbert(*spaces.factors(source.hilbert))

    def on(side: int, part: Any) -> Any:
        """The second copy takes the conjugate. NetKet's own leaves a constant as it is, so that becomes a matrix."""
        matrices = [*part.operators, complex(part.constant) * np.eye(doubled.shape[0])]
        sites = [[site + side * part.hilbert.size for site in own] for own in (*part.acting_on, [0])]
        return nk.operator.LocalOperator(doubled, [x.conj() if side else x for x in matrices], sites, dtype=complex)

    total = -1j * on(0, source.hamiltonian) + 1j * on(1, source.hamiltonian)
    for jump in source.jump_operators:
        left, right = on(0, jump), on(1, jump)
        total += left @ right - 0.5 * (left.H.collect() @ left + right.H.collect() @ right)
    return total


def _checked_space(source: Any) -> Space:
    if not hasattr(source, "get_conn_padded"):
        raise InputError(f"Expected a discrete NetKet operator, but got a {type(source).__name__}.")
    return spaces.space(source.hilbert)


def _few_site_terms(source: Any) -> list[tuple[Any, complex]]:
    """Its Pauli strings, if it is a sum of matrices on up to four sites, and else none."""
    local = source.to_numba_operator() if isinstance(source, nk.operator.IsingJax) else source
    local = local.to_local_operator() if isinstance(local, nk.operator.IsingNumba) else local
    few_sites = hasattr(local, "acting_on") and all(len(sites) <= 4 for sites in local.acting_on)
    return list(_pauli_terms(local)) if few_sites else []


def _pauli_terms(local: Any) -> Iterator[tuple[Any, complex]]:
    yield (), complex(local.constant)
    for matrix, sites in zip(local.operators, local.acting_on, strict=True):
        dense = matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)
        for letters in itertools.product("IXYZ", repeat=len(sites)):
            string = pauli_matrix(letters)
            if coefficient := np.vdot(string, dense) / len(dense):
                yield (
                    [(site, letter) for site, letter in zip(sites, letters, strict=True) if letter != "I"],
                    coefficient,
                )
