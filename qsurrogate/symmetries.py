"""Permutations of the sites, and the groups that they generate."""

import dataclasses
from typing import Any

import numpy as np

from qsurrogate.errors import InputError, TooLargeError

MAX_ENTRIES = 2**23  # members × sites: the whole space group of a 32×32 lattice


def checked_permutations(symmetries: Any, n: int | None = None) -> np.ndarray:
    """Rows of integers, from those or from a NetKet permutation group."""
    try:
        maps = np.asarray(symmetries)
    except ValueError:  # The rows differ in length.
        maps = np.zeros(0)
    if maps.ndim != 2 or not maps.size or maps.dtype.kind not in "iuf":
        raise InputError("`symmetries` must hold permutations of the sites, one to a row.")
    n = maps.shape[1] if n is None else n
    if maps.shape[1] != n:
        raise InputError(f"`symmetries` permute {maps.shape[1]} sites, but there are {n}.")
    if (np.sort(maps) != np.arange(n)).any():
        raise InputError(f"Each row of `symmetries` must be a permutation of the sites 0 to {n - 1}.")
    return maps.astype(np.int32)


def _closure(given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All products of the rows, and a few rows that are enough to make them."""
    identity = np.arange(n := given.shape[1], dtype=np.int32)
    members, generators = {identity.tobytes(): identity}, [identity]
    for generator in given:
        if generator.tobytes() in members:
            continue
        generators.append(generator)
        for member in (queue := list(members.values())):
            for product in member[np.array(generators)]:
                if members.setdefault(product.tobytes(), product) is product:
                    queue.append(product)
            if len(queue) * n > MAX_ENTRIES:
                raise TooLargeError(f"`symmetries` generate more than {MAX_ENTRIES // n} permutations. Use fewer.")
    return np.array(list(members.values())), np.array(generators)


@dataclasses.dataclass(frozen=True)
class Group:
    """A group of permutations. It is hashable, so that a Flax module can hold it, and NumPy reads it as its rows."""

    n: int
    data: bytes = dataclasses.field(repr=False)

    @classmethod
    def of(cls, symmetries: Any) -> Group:
        """All products of `symmetries`, in an order that does not depend on which generators were given."""
        if isinstance(symmetries, Group):
            return symmetries
        members = _closure(checked_permutations(symmetries))[0]
        firsts, fixing = cls(n := members.shape[1], np.unique(members, axis=0).tobytes()).factors()
        return cls(n, firsts[:, fixing].tobytes())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(np.frombuffer(self.data, np.int32).reshape(-1, self.n), dtype, copy=copy)

    def __len__(self) -> int:
        return len(np.asarray(self))

    def generators(self) -> np.ndarray:
        """A few rows of which all are products."""
        return _closure(np.asarray(self))[1]

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """One member for each image of site 0, and the members that fix it. The rows are `first[:, second]`."""
        rows = np.asarray(self)
        count = np.count_nonzero(rows[:, 0] == 0)
        return rows[::count], rows[:count]

    def orbits(self) -> np.ndarray:
        """A number from 0 for each site, which those that the group maps onto each other share."""
        return np.unique(np.asarray(self).min(0), return_inverse=True)[1]
