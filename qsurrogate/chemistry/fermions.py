"""OpenFermion's operators as Pauli sums."""

from typing import Any

import numpy as np

from qsurrogate.errors import InputError
from qsurrogate.spins import Sector
from qsurrogate.vmc import PauliSum

# An RBM starts with a factor exp(−4 LEAN) for each electron moved out of the lowest determinant. Its phase puts
# double excitations at right angles to that one, so that they reach either sign without passing through zero.
LEAN = 0.4 + 0.2j


def operator(source: Any, *, electrons: int | tuple[int, int] | None = None, n: int | None = None) -> PauliSum:
    """An OpenFermion `QubitOperator`, `FermionOperator`, `InteractionOperator` or `MolecularData`.

    Args:
        electrons: a total, or the numbers with spin up and down. A pair conserves each, and reorders
            OpenFermion's alternating modes so that spin up comes first. `MolecularData` knows its own, and an
            `InteractionOperator` must be told. For a `QubitOperator` it is a total of qubits in state 1.
        n: the number of modes, if the highest ones appear in no term.

    Example:
        >>> import openfermion
        >>> operator(openfermion.fermi_hubbard(2, 2, 1.0, 4.0), electrons=(2, 2)).space.size
        36
    """
    import openfermion as of

    if isinstance(source, of.MolecularData):
        up = (source.n_electrons + source.multiplicity - 1) // 2
        electrons = (up, source.n_electrons - up) if electrons is None else electrons
        if source.one_body_integrals is None:
            raise InputError("This `MolecularData` has no integrals. Run a mean-field calculation on it first.")
        source = source.get_molecular_hamiltonian()
    if not isinstance(source, of.QubitOperator | of.FermionOperator | of.InteractionOperator):
        raise InputError(f"Expected an operator of OpenFermion, but got a {type(source).__name__}.")
    molecular, n = isinstance(source, of.InteractionOperator), n or of.count_qubits(source)
    if molecular and electrons is None:
        raise InputError("An `InteractionOperator` needs `electrons=(up, down)`: its lowest state may be an ion.")
    sector = None if electrons is None else Sector(n, electrons) if np.ndim(electrons) == 0 else None
    if electrons is not None and np.ndim(electrons):
        if isinstance(source, of.QubitOperator):
            raise InputError("Qubits have no spin. Pass `electrons` as one total, or pass the fermion operator.")
        n += n % 2
        source, sector = _spin_up_first(source, n), Sector((n // 2, n // 2), electrons)
    terms = (source if isinstance(source, of.QubitOperator) else of.jordan_wigner(source)).terms
    guess = LEAN * _lowest_determinant(terms, sector) if molecular and sector else None
    return PauliSum.of(terms, n, sector=sector, guess=guess)


def _spin_up_first(source: Any, n: int) -> Any:
    import openfermion as of

    if isinstance(source, of.FermionOperator):
        return of.reorder(source, of.up_then_down, n)
    order = np.argsort(np.arange(n) % 2, kind="stable")
    one, two = source.one_body_tensor[np.ix_(*[order] * 2)], source.two_body_tensor[np.ix_(*[order] * 4)]
    return of.InteractionOperator(source.constant, one, two)


def _lowest_determinant(terms: dict[Any, complex], sector: Sector) -> np.ndarray:
    """The best of several descents on the diagonal, which is an Ising model. Orbitals may come in any order."""
    fields, couplings = np.zeros(sector.n), np.zeros((sector.n,) * 2)
    for word, value in terms.items():
        sites = tuple(site for site, _ in word)
        if word and all(letter == "Z" for _, letter in word):
            (fields if len(word) == 1 else couplings)[sites] = np.real(value)
    couplings += couplings.T

    def descend(v: np.ndarray) -> np.ndarray:
        while True:
            flips = -2 * v * (fields + couplings @ v)
            possible = (v[:, None] != v) & (sector.labels[:, None] == sector.labels)
            changes = np.where(possible, flips[:, None] + flips - 4 * couplings, 0)
            if changes.min() > -1e-9:
                return v
            v[list(np.unravel_index(changes.argmin(), changes.shape))] *= -1

    ends = [descend(v) for v in sector.examples(32)]
    return min(ends, key=lambda v: round(v @ (fields + couplings @ v / 2), 8))
