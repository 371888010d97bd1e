"""The sectors that a Hamiltonian conserves within its space, and a penalty that leads training to one of them.

A state that has left a sector empty is an eigenstate, so no gradient leads it back. Two kinds are found: sums Σ aᵢvᵢ
such as the magnetisation, and parities Π vᵢ such as a molecule's spatial symmetry. A wrong find costs only time.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._checks import traced
from qsurrogate.spins import Space
from qsurrogate.vmc.measuring.spreads import probed_moves
from qsurrogate.vmc.operators.base import Operator

_MOST = 4  # neighbouring sectors that are tried
_MOST_PLACED = 16  # sectors that a `Backflow` tries. The point group of a molecule has eight at most
_MOVES = 1024  # that are looked at to find them


class Pull(NamedTuple):
    """`strength` times a squared distance from the sector of `target`. One step to a neighbour counts about 1."""

    sums: Any  # (kinds, n)
    parities: Any  # (kinds, n): 1 at the sites that take part
    target: Any  # (n,)
    strength: Any

    def __call__(self, spins: jax.Array) -> jax.Array:
        steps = (spins.astype(jnp.float32) - self.target[None]) / 2
        broken = matmul(abs(steps), self.parities.T) % 2
        distances = jnp.sum(matmul(steps, self.sums.T) ** 2, 1) + broken.max(1, initial=0)
        return self.strength * distances.astype(float)

    def toward(self, target: Any, strength: float) -> Pull:
        return self._replace(target=np.asarray(target, np.float32), strength=np.asarray(strength, float))

    def label(self, spins: Any) -> tuple[float, ...]:
        """The same for all configurations of a sector."""
        down = (1 - np.asarray(spins, float)) / 2
        return (*np.round(self.sums @ down, 3).tolist(), *(self.parities @ down % 2).tolist())


def known_parities(hamiltonian: Operator) -> np.ndarray:
    """Sets of sites (sets, n) whose parity is surely conserved. Probes could miss a move, so its terms are read."""
    flips = None if traced(hamiltonian) else hamiltonian.flipped_sets()
    return np.zeros((0, hamiltonian.n), bool) if flips is None else _parities(flips)


def no_pull(hamiltonian: Operator, parities: Any = None) -> Pull | None:
    """A `Pull` of no strength, or None if no `parities` are given and the Hamiltonian connects its whole space."""
    space, n = hamiltonian.space, hamiltonian.n
    steps = probed_moves(hamiltonian)[0]
    steps = np.unique(steps.view(f"V{n * steps.itemsize}")).view(steps.dtype).reshape(-1, n)
    fixed = np.equal.outer(np.unique((labels := _labels(space))[labels >= 0]), labels)
    known = np.vstack([steps, fixed], dtype=float)
    values, vectors = np.linalg.eigh(known.T @ known)
    sums = vectors[:, values < 1e-6].T
    sums /= np.sqrt(np.sum(sums**2, 0).max(initial=0))
    if parities is None:
        parities = _parities(steps % 2 != 0)
        if not len(sums) and len(parities) <= len(fixed):
            return None
    return Pull(sums.astype(np.float32), np.asarray(parities, np.float32), None, None).toward(np.ones(n), 0)


def _labels(space: Space) -> np.ndarray:
    """Of the group whose total each site counts in, or −1."""
    if qudits := space.qudits:
        return np.where(qudits.free, -1, np.repeat(range(len(qudits.sites)), qudits.sites))
    return space.sector.labels if space.sector else np.full(space.n, -1)


def _parities(flips: np.ndarray) -> np.ndarray:
    """A basis of the sets of sites of which every row of `flips` flips an even number."""
    basis = np.eye(flips.shape[1], dtype=bool)
    for rows in np.array_split(flips, 1 + len(flips) // 512):
        while (uneven := rows.astype(np.float32) @ basis.T % 2 == 1).any():
            odd = np.flatnonzero(uneven[first := uneven.any(1).argmax()])
            basis[odd[1:]] ^= basis[odd[0]]
            basis, rows = np.delete(basis, odd[0], 0), rows[first + 1 :]
    return basis


def neighbours(hamiltonian: Operator, pull: Pull, spins: np.ndarray) -> list[list[int]]:
    """`spins`, then a configuration in each sector that one flip or exchange reaches, lowest in energy first."""
    best = {pull.label(spins): spins.tolist()}
    for _, row in _around(hamiltonian, spins):
        best.setdefault(pull.label(row), row)
    return list(best.values())[: 1 + _MOST]


def determinants(hamiltonian: Operator, pull: Pull, spins: np.ndarray) -> list[list[int]]:
    """The lowest that a search finds in the sector of `spins` and in each other one, for a state of electrons.

    A descent keeps the total spin of its start for long. So in its own sector, that with more open shells than `spins`
    is preferred, which holds higher spins too.
    """

    def open_shells(row: Any) -> int:
        return int(np.count_nonzero(np.subtract(*np.reshape(row, (2, -1)))))

    own, seen, waiting = pull.label(spins), [], [spins.tolist()]
    best: dict[Any, tuple[bool, bool, float, list[int]]] = {}
    while waiting:
        seen.append(centre := waiting[0])
        for energy, row in _around(hamiltonian, np.array(centre, np.int8)):
            if row != seen[0]:
                label = pull.label(row)
                rank = label != own, label == own and open_shells(row) <= open_shells(spins), energy, row
                best[label] = min(best.get(label, rank), rank, key=lambda rank: rank[:3])
        lowest = [rank[3] for rank in sorted(best.values())[:_MOST_PLACED]]
        waiting = [row for row in lowest if row not in seen] if len(seen) < 4 * _MOST_PLACED else []
    return lowest


def _around(hamiltonian: Operator, spins: np.ndarray) -> list[tuple[float, list[int]]]:
    """`spins` and what one flip or exchange reaches, each with its diagonal energy, lowest first."""
    space = hamiltonian.space
    tops, free = space.qudits.tops if space.qudits else 1, _labels(space) < 0
    steps = [(site, step) for site in range(space.n) for step in (-2, 2)]
    steps = list(itertools.compress(steps, np.stack([spins > -tops, spins < tops], 1).ravel()))
    pairs = itertools.product(*([x for x in steps if x[1] == step and not free[x[0]]] for step in (-2, 2)))
    moves = [*((step,) for step in steps if free[step[0]]), *(pair for pair in pairs if pair[0][0] != pair[1][0])]
    moves = [moves[number] for number in np.random.default_rng(0).permutation(len(moves))[:_MOVES]]
    found = np.tile(spins, (len(moves) + 1, 1))
    for row, move in zip(found[1:], moves, strict=True):
        for site, step in move:
            row[site] += step
    diagonal, inside = jax.device_get(_diagonal(hamiltonian, found))
    return [(float(diagonal[row]), found[row].tolist()) for row in np.argsort(diagonal, kind="stable") if inside[row]]


@jax.jit
def _diagonal(hamiltonian: Operator, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
    diagonal = jax.lax.map(lambda row: hamiltonian.split(row[None])[0][0].real, spins)
    return diagonal, hamiltonian.space.contains(spins)
