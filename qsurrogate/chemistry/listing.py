"""From a list of integrals, in which symmetry leaves most out, to whole tables."""

from typing import NamedTuple

import numpy as np

from qsurrogate.chemistry.text import Line

# The orders of the indices of (pq|rs) that give the same integral. Complex orbitals have only the first four.
_ORDERS = np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_ORDERS = np.vstack([_ORDERS, _ORDERS[:, [1, 0, 2, 3]]])
_AGREEMENT = 1e-7  # of the largest integral. Files round a repeated one differently


class Listing(NamedTuple):
    lines: list[Line]
    values: np.ndarray
    indices: np.ndarray  # (entries, 4), from 1. A one-electron integral ends in two zeros

    def refuse(self, wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            raise self.lines[wrong.argmax()].error(cause)

    def only(self, kept: np.ndarray) -> Listing:
        return Listing([self.lines[at] for at in np.flatnonzero(kept).tolist()], self.values[kept], self.indices[kept])

    def tables(self, size: int, directions: int, symmetry: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Those of `Integrals`. With two `directions` of spin, the indices above `size` have spin down."""
        down = self.indices > size
        mixing = (self.indices[:, 1] > 0) & (down[:, ::2] != down[:, 1::2]).any(1)
        self.refuse(mixing & (self.values != 0), "this integral couples opposite spins, which is not supported.")
        used = np.where(mixing, 0, np.count_nonzero(self.indices, axis=1))
        if not (used == 2).any():
            raise self.lines[-1].error("the file has no one-electron integral. Is it cut off?")
        singles, doubles = self.only(used == 2), self.only(used == 4)
        one, two = np.zeros((2, size, size)), np.zeros((2, 2, *(size,) * 4))
        spin, orbital, values = singles._images(_ORDERS[:2], size)
        one[spin[0], *orbital[:2]] = values
        spin, orbital, values = doubles._images(_ORDERS[: symmetry or doubles._symmetry()], size)
        two[spin[0], spin[2], *orbital] = values
        return (one, two[[0, 0, 1], [0, 1, 1]]) if directions == 2 else (one[[0, 0]], two[0, [0, 0, 0]])

    def _keys(self, orders: np.ndarray) -> np.ndarray:
        """A number that entries share if one of `orders` turns one into the other."""
        return (self.indices @ 128 ** np.argsort(orders).T).min(1)

    def _firsts(self, orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each entry, the first that is the same integral, and whether their values differ."""
        _, firsts, classes = np.unique(self._keys(orders), return_index=True, return_inverse=True)
        gaps = abs(self.values - self.values[firsts[classes]])
        return firsts[classes], gaps > _AGREEMENT * abs(self.values).max(initial=0)

    def _images(self, orders: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The spins, orbitals and values of every integral. One that is repeated is assigned, never added."""
        firsts, differing = self._firsts(orders)
        if differing.any():
            first = firsts[at := differing.argmax()]
            raise self.lines[at].error(
                f"{self.values[at]} contradicts {self.values[first]}, given for the same integral on line "
                f"{self.lines[first].number}."
            )
        return *np.divmod(self.indices.T[orders.T] - 1, size), self.values[firsts]

    def _symmetry(self) -> int:
        """4 if the entries tell (pq|rs) from (qp|rs), and else 8."""
        p, q, r, s = self.indices.T
        split = (p != q) & (r != s) & (self.values != 0)
        paired = np.isin(self._keys(_ORDERS[4:]), self._keys(_ORDERS[:4]))
        alone = split & ~paired
        # In complex orbitals the exchange integral (pq|qp) is at least as large as (pq|pq), so it would be listed.
        if (alone & (p == r) & (q == s)).any():
            return 8
        conjugates_listed = np.isin(self._keys(_ORDERS[1:2]), self._keys(_ORDERS[:1])).all()
        if self._firsts(_ORDERS)[1].any() or (alone.any() and conjugates_listed):
            return 4
        self.refuse(
            alone & (split & paired).any(),
            "this (pq|rs) has no entry (qp|rs), although others do. If that one is zero, as in complex orbitals, pass "
            "`--symmetry 4` or `symmetry=4`. If it is equal, pass 8.",
        )
        return 8
