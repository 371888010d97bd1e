"""One- and two-body operators on electrons, whose matrix elements follow from the Slater-Condon rules."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import gather, matmul
from qsurrogate._pytree import static
from qsurrogate._random import random_index
from qsurrogate.chemistry.fermions import from_tables
from qsurrogate.errors import InputError
from qsurrogate.spins import Sector, packed, unpacked
from qsurrogate.vmc.operators.base import Operator, shared_settings
from qsurrogate.vmc.operators.paulis import PauliSum
from qsurrogate.vmc.operators.thinnable import Thinnable

_SLOTS = 2**18  # that are held at a time
_NEGLIGIBLE = 1e-3  # of the largest double excitation. What smaller terms add to an energy is of second order


@functools.cache
def _excitation_kinds(sector: Sector) -> list[tuple[np.ndarray, np.ndarray]]:
    """For single excitations of each spin and double ones of each pair: the places that may be left, and be filled.

    Places count the sites of a configuration with each spin's occupied ones first.
    """
    m = sector.n // 2
    full, empty = zip(
        *((range(s, s + k), range(s + k, s + m)) for s, k in zip((0, m), sector.down, strict=True)), strict=True
    )

    def groups(up: range, down: range) -> list[np.ndarray]:
        pairs = itertools.combinations(up, 2), itertools.product(up, down), itertools.combinations(down, 2)
        singles = ([(place, place) for place in places] for places in (up, down))
        return [np.array(list(group), np.int32).reshape(-1, 2) for group in (*singles, *pairs)]

    return list(zip(groups(*full), groups(*empty), strict=True))


@functools.cache
def _slots(sector: Sector) -> np.ndarray:
    """The places i, j, a and b of every excitation, of shape (4, slots). A single one has i = j and a = b."""
    rows = [
        np.hstack([np.repeat(left, len(to), 0), np.tile(to, (len(left), 1))]) for left, to in _excitation_kinds(sector)
    ]
    return np.vstack(rows).T


class Electronic(Thinnable):
    """constant + Σ hₚ_q a†ₚa_q + ½ Σ (pq|rs) a†ₚa†ᵣaₛa_q over m orbitals, with the tables of `Integrals`."""

    sector: Sector = static(kw_only=True)
    constant: jax.Array
    one_body: jax.Array  # (2, m, m)
    two_body: jax.Array  # (3, m, m, m, m)

    def __post_init__(self) -> None:
        if self.sector is None or self.sector.sites != (self.n // 2,) * 2:
            raise InputError("Integrals act at fixed numbers of up and down electrons. `paulis()` can act elsewhere.")

    @property
    def width(self) -> int:
        return 1 + _slots(self.sector).shape[1]

    @property
    def rows_at_a_time(self) -> int:
        return max(1, _SLOTS // self.width)

    def paulis(self) -> PauliSum:
        """The same operator as Pauli strings, by the Jordan-Wigner mapping.

        Example:
            >>> len(qs.chemistry.molecule([("H", (0, 0, 0)), ("H", (0, 0, 0.74))]).hamiltonian().paulis().coefficients)
            15
        """
        tables = np.asarray(self.one_body), np.asarray(self.two_body)
        return from_tables(float(self.constant), *tables, self.sector.down).replace(orbitals=self.orbitals)

    def _sites(self, spins: jax.Array) -> jax.Array:
        """The site at each place, of shape (batch, n)."""
        m, full = self.n // 2, (spins < 0).reshape(len(spins), 2, -1)
        before, sites = jnp.cumsum(full, 2, dtype=jnp.int32), jnp.arange(self.n, dtype=jnp.int32).reshape(1, 2, m)
        places = jnp.where(full, sites // m * m + before - 1, sites + before[:, :, -1:] - before).reshape(spins.shape)
        return jnp.put_along_axis(places, places, sites.reshape(1, -1), 1, inplace=False)

    def _fock(self, fields: jax.Array, spins: jax.Array) -> jax.Array:
        """Each configuration's one-body matrix in the `fock_terms` of its electrons, of shape (batch, n, m)."""
        total = matmul((spins < 0).astype(fields.dtype), fields.reshape(self.n, -1))
        return (self.one_body.reshape(1, -1) + total).reshape(len(spins), self.n, -1)

    def diagonal(self, spins: jax.Array) -> jax.Array:
        couplings, full = diagonal_couplings(self.two_body), (spins < 0).astype(self.two_body.dtype)
        levels = jnp.diagonal(self.one_body, 0, 1, 2).reshape(1, -1) + matmul(full, couplings) / 2
        return self.constant + jnp.sum(full * levels, 1)

    def _antisymmetric(self) -> jax.Array:
        """⟨ij||ab⟩ for each pair of spins, of shape (3, m, m, m, m)."""
        direct = self.two_body.transpose(0, 1, 3, 2, 4)
        return direct - direct.mT * np.array([1, 0, 1], direct.dtype).reshape(3, 1, 1, 1, 1)

    def chosen(self, spins: jax.Array, rows: jax.Array, slots: jax.Array) -> tuple[jax.Array, jax.Array]:
        m, sites = self.n // 2, self._sites(spins)
        i, j, a, b = (sites[rows, jnp.asarray(places)[slots]] for places in _slots(self.sector))
        single, below = i == j, jnp.cumsum(spins < 0, 1, dtype=jnp.int32) - (spins < 0).astype(jnp.int32)
        two = self._antisymmetric()[i // m + j // m, i % m, j % m, a % m, b % m]
        # The electrons that each of the two passes, once the first has moved.
        first = (below[rows, i] + below[rows, a]) % 2 != (i < a).astype(jnp.int32)
        second = ((below[rows, j] + below[rows, b]) % 2 == 1) ^ (j < b) ^ (i < j) ^ (a < j) ^ (i < b) ^ (a < b)
        elements = jnp.where(single, self._fock(fock_terms(self.two_body), spins)[rows, i, a % m], two)
        bits = packed(1 - 2 * jnp.eye(self.n, dtype=jnp.int8))
        others = packed(spins)[rows] ^ (bits[i] | bits[j] | bits[a] | bits[b])
        return others, jnp.where(first ^ (second & ~single), -elements, elements)

    def packed_split(self, spins: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        rows, slots = jnp.arange(len(spins), dtype=jnp.int32), jnp.arange(self.width - 1, dtype=jnp.int32)
        return self.diagonal(spins), *self.chosen(spins, rows[:, None], slots[None])

    def split(self, spins: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        diagonal, words, elements = self.packed_split(spins)
        return diagonal, jax.vmap(unpacked, (1, None), 1)(words, self.n), elements

    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        diagonal, others, elements = self.split(spins)
        return jnp.hstack([spins[:, None].astype(jnp.int8), others]), jnp.hstack([diagonal[:, None], elements])

    def magnitudes(self) -> tuple[jax.Array, list[jax.Array]]:
        return fock_terms(self.two_body), list(abs(self._antisymmetric()).astype(jnp.float32).reshape(3, -1))

    def sizes(self, tables: Any, spins: jax.Array, codes: np.ndarray, factor: Callable[..., jax.Array]) -> jax.Array:
        m, sites, parts = self.n // 2, self._sites(spins), []
        own, fock = jnp.asarray(codes)[sites], abs(self._fock(tables[0], spins)).astype(jnp.float32).ravel()
        for number, (table, block) in enumerate(
            zip([fock, fock, *tables[1]], _excitation_kinds(self.sector), strict=True)
        ):
            if number < 2:
                rows = self.n * jnp.arange(len(spins), dtype=jnp.int32)[:, None]
                start, end = m * (rows + sites[:, block[0][:, 0]]), sites[:, block[1][:, 0]] % m
                changes = [own[:, pairs[:, 0]] for pairs in block]
            else:
                start, end = (m * (sites[:, pairs[:, 0]] % m) + sites[:, pairs[:, 1]] % m for pairs in block)
                start, changes = m * m * start, [own[:, pairs[:, 0]] ^ own[:, pairs[:, 1]] for pairs in block]
            # Without the barriers, XLA would find each pair's numbers again for every slot.
            start, end, (left, to), table = jax.lax.optimization_barrier((start, end, changes, table))
            found = gather(table, start[:, :, None] + end[:, None])
            parts.append(found * factor(left[:, :, None] ^ to[:, None]))
        return jnp.hstack([part.reshape(len(spins), -1) for part in jax.lax.optimization_barrier(parts)])

    def flipped_sets(self) -> np.ndarray:
        """Without the negligible terms, so that a geometry given to four decimals keeps its symmetry."""
        m, two, sets = self.n // 2, np.asarray(self.two_body), []
        bits, fields = np.eye(self.n, dtype=bool), fock_terms(two).reshape(self.n, self.n, m)
        distinct = np.ones((m,) * 4, bool) & ~np.eye(m, dtype=bool) & ~np.eye(m, dtype=bool)[:, :, None, None]
        least = _NEGLIGIBLE * abs(two).max(where=distinct[None], initial=0)
        for block, (s, t) in zip(two, ((0, 0), (0, m), (m, m)), strict=True):
            i, a, j, b = np.nonzero(distinct & np.tri(m, dtype=bool)[:, :, None, None] & (abs(block) > least))
            sets.append(bits[s + i] ^ bits[s + a] ^ bits[t + j] ^ bits[t + b])
        # A single excitation's element is that in one determinant, plus what a few moved electrons change.
        occupied = np.zeros(self.n) if self.guess is None else np.real(self.guess) < 0
        fock = np.asarray(self.one_body).reshape(self.n, m) + np.tensordot(occupied, fields, 1)
        i, a = np.nonzero(np.maximum(abs(fock), abs(fields).max(0)) > least)
        return np.vstack([*sets, bits[i] ^ bits[i // m * m + a]])

    def moves(self) -> Any:
        return jax.tree_util.Partial(_excite, self.replace(guess=None, orbitals=None)) if self.width > 1 else None

    def _identity(self) -> Operator:
        return self._scaled(0, True).replace(constant=jnp.ones_like(self.constant))

    def _scaled(self, factor: Any, hermitian: bool | None) -> Operator:
        if np.iscomplexobj(factor):
            return Operator._scaled(self, factor, hermitian)
        factor = jnp.asarray(factor, self.constant.dtype)
        return self.replace(hermitian=hermitian, **{name: factor * table for name, table in self._tables().items()})

    def _added(self, other: Operator, hermitian: bool | None) -> Operator:
        if not isinstance(other, Electronic):
            return Operator._added(self, other, hermitian)
        settings = shared_settings(self, other)
        return self.replace(hermitian=hermitian, **settings, **jax.tree.map(jnp.add, self._tables(), other._tables()))

    def _tables(self) -> dict[str, jax.Array]:
        return {"constant": self.constant, "one_body": self.one_body, "two_body": self.two_body}


def fock_terms(two_body: Any) -> Any:
    """What an electron in each spin orbital adds to the one-body matrices, of shape (2, m, 2, m, m)."""
    xp = jnp if isinstance(two_body, jax.Array) else np
    same = xp.einsum("spqrr->srpq", two_body[::2]) - xp.einsum("sprrq->srpq", two_body[::2])
    on_up, on_down = xp.einsum("pqrr->rpq", two_body[1]), xp.einsum("rrpq->rpq", two_body[1])
    return xp.stack([xp.stack([same[0], on_down], 1), xp.stack([on_up, same[1]], 1)])


def diagonal_couplings(two_body: Any) -> Any:
    """The energy of each pair of occupied spin orbitals, of shape (n, n)."""
    return fock_terms(two_body).diagonal(0, 3, 4).reshape(2 * two_body.shape[1], -1)


def _excite(operator: Electronic, key: jax.Array, spins: jax.Array) -> tuple[jax.Array, None]:
    """Any single or double excitation. Every configuration has as many, so the move is symmetric."""
    places = jnp.asarray(_slots(operator.sector))[:, random_index(key, (len(spins),), operator.width - 1)]
    sites = jnp.take_along_axis(operator._sites(spins), places.T, 1)
    return jnp.where(
        (sites[:, :, None] == jnp.arange(operator.n, dtype=jnp.int32)[None, None]).any(1), -spins, spins
    ), None
