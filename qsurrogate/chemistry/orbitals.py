"""Hartree-Fock within given integrals, whose own orbitals may be of any kind: canonical, localised or sites."""

import numpy as np

_ROUNDS = 60
_MIXING = 0.5  # of the new field in a round


def mean_field(one_body: np.ndarray, two_body: np.ndarray, occupied: np.ndarray) -> np.ndarray:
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
