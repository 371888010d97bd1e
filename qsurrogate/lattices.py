"""Chains, square and triangular lattices."""

import dataclasses
import itertools
import math
import re
from typing import Any

import numpy as np

from qsurrogate._checks import check_count
from qsurrogate.errors import InputError, TooLargeError

MAX_SITES = 1024

# The steps to the nearest and to the next nearest neighbours, one of each opposite pair.
_STEPS = {
    "chain": ([(1,)], [(2,)]),
    "square": ([(1, 0), (0, 1)], [(1, 1), (1, -1)]),
    "triangular": ([(1, 0), (0, 1), (1, 1)], [(1, -1), (2, 1), (1, 2)]),
}


@dataclasses.dataclass(frozen=True, init=False)
class Lattice:
    """Sites on a grid, numbered row by row, and the bonds between them.

    Args:
        sides: one number for a chain, or two.
        triangular: adds the bond from (x, y) to (x + 1, y + 1) to a square lattice.
        periodic: whether bonds wrap around. Each site then starts one bond in each direction, so on a narrow
            lattice a pair may be joined more than once.

    Example:
        >>> lattice = qs.Lattice(4, 4)
        >>> lattice.n, lattice.bonds().shape, lattice.translations().shape, lattice.symmetries().shape
        (16, (32, 2), (16, 16), (128, 16))
    """

    sides: tuple[int, ...]
    triangular: bool
    periodic: bool

    def __init__(self, *sides: int, triangular: bool = False, periodic: bool = True) -> None:
        if len(sides) not in (1, 2) or (triangular and len(sides) == 1):
            raise InputError(f"A chain has one side, and a square or triangular lattice two, but they are {sides}.")
        sides = tuple(int(check_count("sites" if len(sides) == 1 else "sides", side, minimum=2)) for side in sides)
        if math.prod(sides) > MAX_SITES:
            raise TooLargeError(f"A lattice has {MAX_SITES} sites at most, but this one has {math.prod(sides)}.")
        for name, flag in {"triangular": triangular, "periodic": periodic}.items():
            if np.ndim(flag) or flag not in (False, True):
                raise InputError(f"`{name}` must be True or False, for the whole lattice, but is {flag!r}.")
        vars(self).update(sides=sides, triangular=bool(triangular), periodic=bool(periodic))

    @classmethod
    def named(cls, name: str) -> Lattice:
        """The lattice of a name as the command line takes it, which is also what `str` gives.

        Args:
            name: the sides, then perhaps "triangular" and "open", with commas between.

        Returns:
            The lattice.

        Example:
            >>> qs.Lattice.named("6x4,triangular,open") == qs.Lattice(6, 4, triangular=True, periodic=False)
            True
        """
        size, *words = (part.strip() for part in str(name).lower().split(","))
        if not re.fullmatch(r"\d{1,9}(\s*[x×]\s*\d{1,9})?", size) or not set(words) <= {"triangular", "open"}:
            raise InputError(f'A lattice is written like "32", "6x6", "6x6,triangular" or "8x4,open", unlike {name!r}.')
        sides = map(int, re.findall(r"\d+", size))
        return cls(*sides, triangular="triangular" in words, periodic="open" not in words)

    def __str__(self) -> str:
        return "x".join(map(str, self.sides)) + ",triangular" * self.triangular + ",open" * (not self.periodic)

    @property
    def n(self) -> int:
        """The number of sites."""
        return math.prod(self.sides)

    @property
    def kind(self) -> str:
        """One of "chain", "square" and "triangular"."""
        return "triangular" if self.triangular else "square" if len(self.sides) == 2 else "chain"

    @property
    def positions(self) -> np.ndarray:
        """The place of each site on the grid, of shape (n, len(sides))."""
        return np.array(list(np.ndindex(self.sides)))

    def _sites(self, positions: Any) -> np.ndarray:
        return np.ravel_multi_index(tuple(np.moveaxis(positions, -1, 0)), self.sides, mode="wrap")

    def _exist(self, positions: np.ndarray) -> np.ndarray:
        return ((positions >= 0) & (positions < self.sides)).all(-1) | self.periodic

    def bonds(self, order: int = 1) -> np.ndarray:
        """Pairs of sites, of shape (bonds, 2): nearest neighbours, or with `order=2` the next nearest."""
        if order not in (1, 2):
            raise InputError(f"`order` must be 1 or 2, but is {order!r}.")
        ends = self.positions[:, None] + _STEPS[self.kind][order - 1]
        pairs = np.stack(np.broadcast_arrays(np.arange(self.n)[:, None], self._sites(ends)), -1)
        return pairs[self._exist(ends) & (pairs[..., 0] != pairs[..., 1])]

    def surroundings(self) -> np.ndarray:
        """The sites within one step along each side, of shape (n, 3 or 9). Beyond an open edge stands n."""
        ends = self.positions[:, None] + list(itertools.product((-1, 0, 1), repeat=len(self.sides)))
        return np.where(self._exist(ends), self._sites(ends), self.n)

    def translations(self) -> np.ndarray:
        """The permutations that shift the lattice, of shape (count, n). An open one has the identity alone."""
        return self._sites(self.positions[: self.n if self.periodic else 1, None] + self.positions)

    def point_group(self) -> np.ndarray:
        """The rotations and reflections that keep the bonds, as permutations of shape (count, n)."""
        rank, found = len(self.sides), []
        for entries in itertools.product((1, 0, -1), repeat=rank**2):
            images = self.positions @ (matrix := np.reshape(entries, (rank, rank)))
            sites = self._sites(images if self.periodic else images - images.min(0))
            if abs(round(np.linalg.det(matrix))) == 1 and len(set(sites)) == self.n and self._keeps_bonds(sites):
                found.append(sites)
        return np.unique(found, axis=0)

    def _keeps_bonds(self, sites: np.ndarray) -> bool:
        both = [(self.bonds(order), sites[self.bonds(order)]) for order in (1, 2)]
        return all(sorted(np.sort(old).tolist()) == sorted(np.sort(new).tolist()) for old, new in both)

    def symmetries(self) -> np.ndarray:
        """Every product of a translation and a member of the point group, of shape (count, n)."""
        return np.unique(self.translations()[:, self.point_group()].reshape(-1, self.n), axis=0)
