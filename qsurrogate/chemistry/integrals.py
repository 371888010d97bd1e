"""The integrals of an active space, and their Hamiltonian on qubits."""

import dataclasses

import numpy as np

from qsurrogate.chemistry.fermions import operator
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.vmc import PauliSum

MAX_ORBITALS = 32


def check_orbitals(count: int) -> None:
    if count > MAX_ORBITALS:
        raise TooLargeError(f"{count} orbitals are more than the limit of {MAX_ORBITALS}. Choose an active space.")


@dataclasses.dataclass(frozen=True, eq=False)
class Integrals:
    """Real integrals in hartree, over m spatial orbitals.

    Attributes:
        one_body: (2, m, m), for spin up and spin down.
        two_body: (3, m, m, m, m), chemists' (pq|rs) for up-up, up-down and down-down.
        electrons: how many have spin up and spin down.
        hartree_fock: the mean-field energy, if the orbitals were computed here.
        orbitals: the active orbitals in orthogonalised atomic ones, if they were computed here.
    """

    constant: float
    one_body: np.ndarray
    two_body: np.ndarray
    electrons: tuple[int, int]
    hartree_fock: float | None = None
    orbitals: np.ndarray | None = None

    def hamiltonian(self) -> PauliSum:
        """The Jordan-Wigner form. The first m qubits hold spin up, and an occupied orbital is spin −1."""
        import openfermion

        m = self.one_body.shape[-1]
        if not all(0 <= count <= m for count in self.electrons):
            raise InputError(f"{m} orbitals cannot hold {self.electrons} electrons of each spin.")
        one, two = np.zeros((m, 2) * 2), np.zeros((m, 2) * 4)
        same, mixed, other = self.two_body
        for (s, t), block in {(0, 0): same, (0, 1): mixed, (1, 0): mixed.T, (1, 1): other}.items():
            one[:, s, :, s] = self.one_body[s]
            # OpenFermion's entry (p, q, r, s) multiplies a†p a†q ar as, which is (ps|qr)/2.
            two[:, s, :, t, :, t, :, s] = block.transpose(0, 2, 3, 1) / 2
        tensors = one.reshape((2 * m,) * 2), two.reshape((2 * m,) * 4)
        return operator(openfermion.InteractionOperator(self.constant, *tensors), electrons=self.electrons)
