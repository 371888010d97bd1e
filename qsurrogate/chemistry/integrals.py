"""The integrals of an active space, and their Hamiltonian on qubits."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_finite, check_shape
from qsurrogate.chemistry.electronic import Electronic, diagonal_couplings
from qsurrogate.chemistry.orbitals import LEAN, hartree_fock_orbitals, lowest_determinant
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.spins import Sector

MAX_ORBITALS = 32


def check_orbitals(count: int) -> None:
    if count > MAX_ORBITALS:
        raise TooLargeError(f"{count} orbitals are more than the limit of {MAX_ORBITALS}. Choose an active space.")


@dataclasses.dataclass(frozen=True, eq=False)
class Integrals:
    """Real integrals in hartree, over m spatial orbitals.

    Attributes:
        constant: the energy of the nuclei and of the inactive electrons.
        one_body: (2, m, m), for spin up and spin down.
        two_body: (3, m, m, m, m), chemists' (pq|rs) for up-up, up-down and down-down.
        electrons: how many have spin up and spin down.
        hartree_fock: the mean-field energy, if the orbitals were computed here.
        orbitals: the active orbitals in orthogonalised atomic ones, if they were computed here.
        dipole: then also the dipole moment in debye of the nuclei and the inactive electrons, of shape (3,), and
            that of one active electron, (3, m, m). Both are about the origin of the coordinates.

    Example:
        >>> integrals = qs.chemistry.lih()
        >>> integrals.one_body.shape, integrals.electrons
        ((2, 4, 4), (2, 2))
    """

    constant: float
    one_body: np.ndarray
    two_body: np.ndarray
    electrons: tuple[int, int]
    hartree_fock: float | None = None
    orbitals: np.ndarray | None = None
    dipole: tuple[np.ndarray, np.ndarray] | None = None

    def hamiltonian(self) -> Electronic:
        """The operator whose matrix elements these integrals give by the Slater-Condon rules.

        Returns:
            A `qs.vmc.Operator` on 2m qubits in the Jordan-Wigner order. The first m hold spin up, and an occupied
            orbital is spin −1. Its `paulis()` is the same as Pauli strings.

        Example:
            >>> round(qs.vmc.exact_energy(qs.chemistry.lih().hamiltonian()), 4)
            -7.8812
        """
        m = np.shape(self.one_body)[-1]
        for name, shape in {"one_body": (2, m, m), "two_body": (3, m, m, m, m), "electrons": (2,)}.items():
            check_shape(name, table := np.asarray(getattr(self, name)), shape)
            if np.iscomplexobj(table):
                raise InputError(f"`{name}` must be real. `qs.chemistry.operator` takes complex integrals.")
        check_orbitals(m)
        if not all(0 <= count <= m for count in self.electrons):
            raise InputError(f"{m} orbitals cannot hold {self.electrons} electrons of each spin.")
        check_finite("integrals", tables := (self.constant, self.one_body, self.two_body))
        if not _is_hermitian(self.one_body, self.two_body):
            raise InputError(
                "The integrals are not those of a Hermitian operator: (pq|rs) must equal (qp|sr), and so on."
            )
        # Only the part that is symmetric in two electrons of one spin acts.
        two = self.two_body.astype(float)
        two[::2] = (two[::2] + two[::2].transpose(0, 3, 4, 1, 2)) / 2
        sector, couplings = Sector((m, m), self.electrons), diagonal_couplings(two)
        levels = self.one_body.diagonal(0, 1, 2).ravel() + couplings.sum(1) / 2
        lowest = lowest_determinant(-levels / 2, couplings / 4, sector)
        first = (np.arange(m) < np.array(self.electrons)[:, None]).ravel()
        energy = self.constant + first @ (self.one_body.diagonal(0, 1, 2).ravel() + couplings @ first / 2)
        canonical = self.hartree_fock is not None and abs(energy - self.hartree_fock) < 1e-6
        orbitals = np.stack([np.eye(m)] * 2) if canonical else hartree_fock_orbitals(self.one_body, two, lowest < 0)
        starts: Any = {"guess": jnp.asarray(LEAN * lowest), "orbitals": jnp.asarray(orbitals)}
        return Electronic(
            2 * m, *(jnp.asarray(x, float) for x in (*tables[:2], two)), sector=sector, hermitian=True, **starts
        )


def _is_hermitian(one: np.ndarray, two: np.ndarray) -> bool:
    gaps = one - one.mT, two - two.transpose(0, 2, 1, 4, 3)
    return bool(max(abs(gap).max() for gap in gaps) <= 1e-6 * max(abs(one).max(), abs(two).max()))
