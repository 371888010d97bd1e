"""Where electrons start: the lowest determinant, and Hartree-Fock within integrals whose orbitals are of any kind."""

import numpy as np

from qsurrogate.spins import Sector

# An RBM starts with a factor exp(−4 LEAN) for each electron moved out of the lowest determinant. Its phase puts
# double excitations at right angles to that one, so that they reach either sign without passing through zero.
LEAN = 0.4 + 0.2j
_ROUNDS = 60
_MIXING = 0.5  # of the new field in a round


def hartree_fock_orbitals(one_body: np.ndarray, two_body: np.ndarray, occupied: np.ndarray) -> np.ndarray:
    """The lowest orbitals that two iterations meet, of shape (2, m, m), with the occupied ones first.

    One starts from the determinant `occupied` (2m,), and the other from free electrons.
    """
    m, full = one_body.shape[-1], occupied.reshape(2, -1)
    filled = np.arange(m) < full.sum(1, keepdims=True)
    unit = max(abs(one_body).max(), abs(two_body).max())
    # A faint potential chooses among degenerate orbitals, the same on every machine.
    faint = 1e-7 * unit * np.random.RandomState(0).rand(2, m, 1) * np.eye(m)
    best, lowest = np.eye(m)[np.argsort(~full, kind="stable")].mT, np.inf
    for orbitals in (best, np.linalg.eigh(one_body + faint)[1]):
        field = None
        for _ in range(_ROUNDS):
            density = orbitals * filled[:, None] @ orbitals.mT
            fock = one_body + _field(two_body, density)
            if (energy := np.sum(density * (one_body + fock)) / 2) < lowest - 1e-7 * unit:
                best, lowest = orbitals, energy
            field = fock if field is None else field + _MIXING * (fock - field)
            orbitals = np.linalg.eigh(field + faint)[1]
    return best * np.where(np.sqrt(np.arange(2, m + 2)) @ best < 0, -1, 1)[:, None]


def _field(two_body: np.ndarray, density: np.ndarray) -> np.ndarray:
    same = np.einsum("xpqrs,xrs->xpq", two_body[::2], density) - np.einsum("xpsrq,xrs->xpq", two_body[::2], density)
    return same + np.stack([np.tensordot(two_body[1], density[1]), np.tensordot(density[0], two_body[1])])


def lowest_determinant(fields: np.ndarray, couplings: np.ndarray, sector: Sector) -> np.ndarray:
    """The best of several descents on an Ising model. Orbitals may come in any order."""
    unit = max(abs(fields).max(), abs(couplings).max()) or 1
    fields, couplings = fields / unit, couplings / unit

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
