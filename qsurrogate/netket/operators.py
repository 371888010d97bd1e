"""NetKet's operators as operators of `qs.vmc`."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import netket as nk
import numpy as np
from scipy import sparse

from qsurrogate._pytree import static
from qsurrogate.errors import InputError
from qsurrogate.markov import Repeat
from qsurrogate.netket.encoding import Encoding
from qsurrogate.netket.moves import Moves
from qsurrogate.proposals import Proposal
from qsurrogate.spins import pauli_matrix
from qsurrogate.vmc import Operator, PauliSum


class Wrapped(Operator):
    """Any operator that NetKet can apply under `jit`, in a space with any constraint."""

    source: Any
    encoding: Encoding = static()

    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        states, elements = self.source.get_conn_padded(self.encoding.to_states(spins, np.int8))
        return self.kept(spins, self.encoding.to_spins(states), elements)

    def allowed(self, spins: jax.Array) -> jax.Array:
        return super().allowed(spins) if self.encoding.exact else self.encoding(spins)

    def random(self, key: jax.Array, count: int) -> jax.Array:
        return self.encoding.random(key, count)

    def inside(self, proposal: Proposal) -> Proposal:
        return Moves.of(self.encoding, None).inside(proposal)

    def probe(self) -> Proposal:
        return Moves.of(self.encoding, None).plain()

    def moves(self, sweeps: int = 1) -> Proposal:
        return super().moves(sweeps) if self.encoding.exact else Repeat(self.probe(), sweeps * self.n)


def operator(source: Any) -> Operator:
    """A Hermitian NetKet operator on two-level sites. Models receive the Hilbert space's own local states.

    Example:
        >>> import qsurrogate as qs
        >>> heisenberg = nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 4, total_sz=0), nk.graph.Chain(4))
        >>> round(qs.vmc.exact_energy(operator(heisenberg)), 4)
        -8.0
    """
    if not hasattr(source, "get_conn_padded"):
        raise InputError(f"Expected a discrete NetKet operator, but got a {type(source).__name__}.")
    encoding, n = Encoding.of(source.hilbert), source.hilbert.size
    up, down = (int(level) for level in source.hilbert.local_states)
    local = source.to_local_operator() if isinstance(source, nk.operator.Ising | nk.operator.IsingJax) else source
    if encoding.exact and hasattr(local, "acting_on") and all(len(sites) <= 4 for sites in local.acting_on):
        return PauliSum.of(_pauli_terms(local), n, sector=encoding.sector).replace(levels=(up, down))
    if not isinstance(source, nk.operator.DiscreteJaxOperator):
        if not hasattr(source, "to_jax_operator"):
            raise InputError(f"A {type(source).__name__} cannot run under `jit`. Give it a `to_jax_operator`.")
        source = source.to_jax_operator()
    wrapped = Wrapped(n, source, encoding, sector=encoding.sector, levels=(up, down))
    if not _seems_hermitian(wrapped):
        raise InputError("The operator is not Hermitian. Add its conjugate.")
    return wrapped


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


@jax.jit
def _seems_hermitian(operator: Wrapped) -> jax.Array:
    """Whether ⟨v|H|v'⟩ = ⟨v'|H|v⟩* for some partners v' of a few configurations v."""

    def element(left: jax.Array, right: jax.Array) -> jax.Array:
        others, elements = operator.connections(left)
        return (elements * (others == right[:, None]).all(2)).sum(1)

    spins = operator.random(jax.random.key(0), 128)
    others, elements = operator.connections(spins)
    chosen = jax.random.categorical(jax.random.key(1), -1e3 * (elements == 0))
    partners = others[np.arange(len(spins)), chosen]
    return abs(element(spins, partners) - element(partners, spins).conj()).max() <= 1e-5 * abs(elements).max()
