"""OpenFermion's operators as Pauli sums."""

import collections
import math
from typing import Any

import numpy as np

from qsurrogate._checks import check_count
from qsurrogate.chemistry.orbitals import LEAN, lowest_determinant
from qsurrogate.errors import InputError
from qsurrogate.spins import Sector
from qsurrogate.vmc import PauliSum

_DROPPED = 1e-8  # OpenFermion deletes any term that a sum leaves below this


def operator(source: Any, *, electrons: int | tuple[int, int] | None = None, n: int | None = None) -> PauliSum:
    """Converts an operator of OpenFermion, by the Jordan-Wigner mapping.

    Args:
        source: a `QubitOperator`, `FermionOperator`, `InteractionOperator` or `MolecularData`.
        electrons: a total, or the numbers with spin up and down. A pair conserves each, and reorders
            OpenFermion's alternating modes so that spin up comes first. `MolecularData` knows its own, and an
            `InteractionOperator` must be told. For a `QubitOperator` it is a total of qubits in state 1.
        n: the number of modes, if the highest ones appear in no term.

    Returns:
        The `PauliSum`, in the sector that `electrons` fixes. It need not be Hermitian.

    Example:
        >>> import openfermion
        >>> qs.chemistry.operator(openfermion.fermi_hubbard(2, 2, 1.0, 4.0), electrons=(2, 2)).space.size
        36
    """
    import openfermion as of

    if isinstance(source, of.MolecularData):
        if electrons is None:
            if isinstance(source.geometry, str) and source.n_electrons in (0, -source.charge):
                raise InputError(
                    "OpenFermion counts no electrons in a geometry that is a string. Give `MolecularData` a list of "
                    "atoms, or pass `electrons=(up, down)`."
                )
            up = (source.n_electrons + source.multiplicity - 1) // 2
            electrons = up, source.n_electrons - up
        if source.one_body_integrals is None:
            raise InputError("This `MolecularData` has no integrals. Run a mean-field calculation on it first.")
        source = source.get_molecular_hamiltonian()
    if not isinstance(source, of.QubitOperator | of.FermionOperator | of.InteractionOperator):
        raise InputError(
            f"Expected a qubit, fermion or interaction operator of OpenFermion, but got a {type(source).__name__}. "
            "`openfermion.get_fermion_operator` converts the other kinds."
        )
    if any(getattr(value, "free_symbols", None) for value in getattr(source, "terms", {}).values()):
        raise InputError("The operator has symbols in its coefficients. Give them values first.")
    molecular, named = isinstance(source, of.InteractionOperator), max(1, of.count_qubits(source))
    n = named if n is None else check_count("n", n, minimum=named)
    if molecular and electrons is None:
        raise InputError("An `InteractionOperator` needs `electrons=(up, down)`: its lowest state may be an ion.")
    sector = None if electrons is None else Sector(n, electrons) if np.ndim(electrons) == 0 else None
    order = np.arange(n)
    if electrons is not None and np.ndim(electrons):
        if isinstance(source, of.QubitOperator):
            raise InputError("Qubits have no spin. Pass `electrons` as one total, or pass the fermion operator.")
        n += n % 2
        sector, order = Sector((n // 2, n // 2), electrons), np.argsort(np.arange(n) % 2, kind="stable")
    terms = source.terms if isinstance(source, of.QubitOperator) else _jordan_wigner(source, order)
    guess = LEAN * lowest_determinant(*_diagonal(terms, n), sector) if molecular and sector else None
    return PauliSum.of(terms, n, sector=sector, guess=guess)


def from_tables(constant: float, one_body: np.ndarray, two_body: np.ndarray, electrons: Any) -> PauliSum:
    """`operator` of the tables that `Integrals` has."""
    import openfermion

    m = one_body.shape[-1]
    one, two = np.zeros((m, 2) * 2), np.zeros((m, 2) * 4)
    same, mixed, other = two_body
    for (s, t), block in {(0, 0): same, (0, 1): mixed, (1, 0): mixed.T, (1, 1): other}.items():
        one[:, s, :, s] = one_body[s]
        # OpenFermion's entry (p, q, r, s) multiplies a†p a†q ar as, which is (ps|qr)/2.
        two[:, s, :, t, :, t, :, s] = block.transpose(0, 2, 3, 1) / 2
    tensors = one.reshape((2 * m,) * 2), two.reshape((2 * m,) * 4)
    return operator(openfermion.InteractionOperator(constant, *tensors), electrons=electrons)


def _jordan_wigner(source: Any, order: np.ndarray) -> dict[Any, complex]:
    """The Pauli terms, with mode `order[i]` on qubit i."""
    import openfermion as of

    if isinstance(source, of.FermionOperator):
        scale, qubits = _scale([value for term, value in source.terms.items() if term]), np.argsort(order).tolist()
        parts = {1 + 0j: of.reorder(source * scale, lambda mode, _: qubits[mode], len(order))}
    else:
        tensors = [
            np.pad(tensor, (0, len(order) - len(tensor)))[np.ix_(*[order] * tensor.ndim)]
            for tensor in (source.one_body_tensor, source.two_body_tensor)
        ]
        scale = _scale([abs(tensor).max() for tensor in tensors])
        # OpenFermion maps only Hermitian tensors rightly, so each is written as A + iB.
        real, imaginary = ([scale * (z * t + (z * t).T.conj()) / 2 for t in tensors] for z in (1, -1j))
        parts = {1 + 0j: of.InteractionOperator(scale * source.constant, *real)}
        if any(abs(tensor).max() > _DROPPED for tensor in imaginary):
            parts[1j] = of.InteractionOperator(0, *imaginary)
    terms: dict[Any, complex] = collections.defaultdict(complex)
    for factor, part in parts.items():
        for word, value in of.jordan_wigner(part).terms.items():
            terms[word] += factor * complex(value) / scale
    return terms


def _scale(values: list[Any]) -> float:
    """A power of two that leaves only rounding errors below `_DROPPED`, whatever the unit of energy."""
    return 2.0 ** (20 - math.frexp(np.abs(np.array(values, complex)).max(initial=0))[1])


def _diagonal(terms: dict[Any, complex], n: int) -> tuple[np.ndarray, np.ndarray]:
    """The fields and the couplings of the Ising model that it is."""
    fields, couplings = np.zeros(n), np.zeros((n, n))
    for word, value in terms.items():
        sites = tuple(site for site, _ in word)
        if word and all(letter == "Z" for _, letter in word):
            (fields if len(word) == 1 else couplings)[sites] = np.real(value)
    return fields, couplings + couplings.T
