"""Sets of spin configurations and how they are numbered.

Spin +1 is bit 0. Site 0 is the most significant bit, and every set lists its states in ascending order.
"""

import abc
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_count, concrete
from qsurrogate._promotion import promoted
from qsurrogate._random import random_array
from qsurrogate.errors import InputError, TooLargeError

__all__ = ["Constrained", "FullSpace", "Sector", "Space"]

InputValues = tuple[Any, Any]  # what a model receives for spins +1 and −1: two numbers, or a tuple each by site

MAX_INDEXED = 2**30
PAULIS = {"I": np.eye(2), "X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def pauli_matrix(letters: Iterable[str]) -> np.ndarray:
    """The matrix of a Pauli string, with site 0 first."""
    return functools.reduce(np.kron, [PAULIS[letter] for letter in letters])


class Space(abc.ABC):
    """What `FullSpace`, `Sector` and `qs.Qudits` share: a set of configurations of `n` sites.

    Spaces are hashable, so they can be static under `jit`.

    Example:
        >>> space = qs.Sector(3, 1)
        >>> space.states().tolist()
        [[1, 1, -1], [1, -1, 1], [-1, 1, 1]]
        >>> int(space.index(jnp.array([-1, 1, 1]))), bool(space.contains(jnp.ones(3)))
        (2, False)
    """

    n: int

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of configurations."""

    @abc.abstractmethod
    def index(self, spins: jax.Array) -> jax.Array:
        """The position of each configuration: (..., n) -> (...)."""

    @abc.abstractmethod
    def spins(self, index: jax.Array) -> jax.Array:
        """The configuration at each position, as int8: (...) -> (..., n)."""

    @abc.abstractmethod
    def random(self, key: jax.Array, count: int) -> jax.Array:
        """`count` configurations drawn uniformly, as int8."""

    @abc.abstractmethod
    def contains(self, spins: jax.Array) -> jax.Array:
        """Whether each configuration belongs to the set."""

    @property
    def sector(self) -> Sector | None:
        """The conserved numbers that all its configurations share, if there are any."""
        return None

    @property
    def qudits(self) -> Any:
        """The `qs.Qudits` that it is or lies in, or None if it is made of two-level spins alone."""
        return None

    @property
    def dtype(self) -> Any:
        """Of its configurations."""
        return self.qudits.dtype if self.qudits else jnp.int8

    def halves(self) -> tuple[Space, Space] | None:
        """Two spaces, of its first sites and of the others, if it is their product."""
        return None

    def packed(self, spins: jax.Array) -> jax.Array:
        """Each configuration in 32-bit words: (batch, n) -> (batch, words)."""
        return self.qudits.packed(spins) if self.qudits else packed(spins)

    def unpacked(self, words: jax.Array) -> jax.Array:
        """The inverse of `packed`."""
        return self.qudits.unpacked(words) if self.qudits else unpacked(words, self.n)

    @jax.jit(static_argnums=0)
    def states(self) -> jax.Array:
        """All configurations, of shape (size, n)."""
        self.check_size(2**26, "list", "Sample them instead.")
        return self.spins(jnp.arange(self.size, dtype=jnp.int32))

    def check_size(self, limit: int = MAX_INDEXED, job: str = "number", remedy: str = "Use fewer.") -> None:
        if self.size > limit:
            raise TooLargeError(
                f"These {self.n} spins have 2^{math.log2(self.size):.3g} configurations, too many to {job} "
                f"(the limit is 2^{math.log2(limit):.3g}). {remedy}"
            )


@dataclasses.dataclass(frozen=True)
class FullSpace(Space):
    """All 2ⁿ configurations of spins ±1.

    Args:
        n: the number of spins.

    Example:
        >>> qs.spins.FullSpace(2).states().tolist()
        [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    """

    n: int

    @property
    def size(self) -> int:
        return 2**self.n

    def halves(self) -> tuple[Space, Space] | None:
        return (FullSpace(self.n // 2), FullSpace(self.n - self.n // 2)) if self.n > 1 else None

    def _shifts(self, rank: int) -> jax.Array:
        self.check_size()
        return jax.lax.broadcast_to_rank(jnp.arange(self.n - 1, -1, -1, dtype=jnp.int32), rank)

    def index(self, spins: jax.Array) -> jax.Array:
        return jnp.sum((spins < 0).astype(jnp.int32) << self._shifts(spins.ndim), axis=-1, dtype=jnp.int32)

    def spins(self, index: jax.Array) -> jax.Array:
        index = jnp.asarray(index)[..., None]
        index, shifts = promoted(index, self._shifts(index.ndim))
        return (1 - 2 * ((index >> shifts) & 1)).astype(jnp.int8)

    def random(self, key: jax.Array, count: int) -> jax.Array:
        return random_array(jax.random.rademacher, key, (count, self.n), jnp.int8)

    def contains(self, spins: jax.Array) -> jax.Array:
        return jnp.ones(spins.shape[:-1], bool)


@dataclasses.dataclass(frozen=True, init=False)
class Sector(Space):
    """Configurations with a fixed number of −1 spins (bits set, particles) in each group of sites.

    Args:
        sites: the length of each group, whose sites follow each other. One number stands for one group.
        down: how many spins of each group are −1.

    Example:
        >>> qs.Sector(8, 4).size  # zero magnetisation
        70
        >>> qs.Sector((6, 6), (4, 4)).size  # four electrons of each spin in six orbitals
        225
    """

    sites: tuple[int, ...]
    down: tuple[int, ...]
    n: int = dataclasses.field(repr=False)

    def __init__(self, sites: int | tuple[int, ...], down: int | tuple[int, ...]) -> None:
        sizes, counts = (tuple(np.atleast_1d(value).tolist()) for value in (sites, down))
        if not sizes or len(sizes) != len(counts):
            raise InputError(f"`sites` and `down` need one entry for each group, but are {sites} and {down}.")
        for size, count in zip(sizes, counts, strict=True):
            check_count("sites", size)
            check_count("down", count, minimum=0)
            if count > size:
                raise InputError(f"A group of {size} sites cannot hold {count} down spins.")
        vars(self).update(sites=sizes, down=counts, n=sum(sizes))

    @property
    def size(self) -> int:
        return math.prod(map(math.comb, self.sites, self.down, strict=True))

    @property
    def sector(self) -> Sector:
        return self

    @property
    def labels(self) -> np.ndarray:
        """The group of each site."""
        return np.repeat(np.arange(len(self.sites)), self.sites)

    def groups(self) -> Iterator[tuple[slice, Sector]]:
        """Each group's sites, and the group as a sector of its own."""
        for stop, size, count in zip(itertools.accumulate(self.sites), self.sites, self.down, strict=True):
            yield slice(stop - size, stop), Sector(size, count)

    def halves(self) -> tuple[Space, Space] | None:
        cut = len(self.sites) // 2
        return (Sector(self.sites[:cut], self.down[:cut]), Sector(self.sites[cut:], self.down[cut:])) if cut else None

    def binomials(self) -> jax.Array:
        """Entry (i, k) of a single group: the ways to place k down spins to the right of site i."""
        rows = [[math.comb(self.n - 1 - i, k) for k in range(self.down[0] + 1)] for i in range(self.n)]
        return jnp.asarray([[min(count, MAX_INDEXED) for count in row] for row in rows], jnp.int32)

    def index(self, spins: jax.Array) -> jax.Array:
        self.check_size()
        index = jnp.zeros(spins.shape[:-1], jnp.int32)
        for where, group in self.groups():
            bits = (spins[..., where] < 0).astype(jnp.int32)
            left = jax.lax.cumsum(bits, axis=bits.ndim - 1, reverse=True)
            skipped = bits * group.binomials()[jnp.arange(group.n), left]
            index = index * group.size + skipped.sum(-1, dtype=jnp.int32)
        return index

    def spins(self, index: jax.Array) -> jax.Array:
        def place(carry: tuple[jax.Array, jax.Array], binomials: jax.Array) -> tuple[tuple, jax.Array]:
            rank, left = carry
            bit = (rank >= binomials[left]).astype(jnp.int32)
            return (rank - bit * binomials[left], left - bit), 1 - 2 * bit.astype(jnp.int8)

        self.check_size()
        index, stride, parts = jnp.asarray(index, jnp.int32), self.size, []
        for _, group in self.groups():
            stride //= group.size
            start = (index // stride % group.size, jnp.full_like(index, group.down[0]))
            parts.append(jax.lax.scan(place, start, group.binomials())[1])
        return jnp.moveaxis(jnp.concatenate(parts), 0, -1)

    def _firsts(self) -> list[np.ndarray]:
        """For each group, its spins with the down ones first."""
        return [np.where(np.arange(group.n) < group.down[0], -1, 1).astype(np.int8) for _, group in self.groups()]

    def random(self, key: jax.Array, count: int) -> jax.Array:
        parts = [
            jax.random.permutation(jax.random.fold_in(key, number), jnp.tile(row, (count, 1)), 1, independent=True)
            for number, row in enumerate(self._firsts())
        ]
        return jnp.hstack(parts)

    def examples(self, count: int) -> np.ndarray:
        """A fixed, scattered choice of configurations, for checks and searches on the host."""
        rng = np.random.default_rng(0)
        return np.hstack([rng.permuted(np.tile(row, (count, 1)), axis=1) for row in self._firsts()])

    def contains(self, spins: jax.Array) -> jax.Array:
        right = [(spins[..., where] < 0).sum(-1) == group.down[0] for where, group in self.groups()]
        return jnp.stack(right).all(0)


@dataclasses.dataclass(frozen=True)
class Constrained(Space):
    """The configurations of `base` that pass a further test. A subclass defines `contains` and `random`.

    They cannot be counted, so `size`, `index`, `spins` and `states` are those of `base`.

    Args:
        base: a `FullSpace`, `Sector` or `qs.Qudits`.
        copies: the spins form this many equal groups, whose members share a place, as a fermion's directions do.

    Example:
        >>> class FirstUp(qs.spins.Constrained):
        ...     def contains(self, spins):
        ...         return spins[..., 0] == 1
        ...     def random(self, key, count):
        ...         return self.base.random(key, count).at[:, 0].set(1)
        >>> space = FirstUp(qs.spins.FullSpace(2), copies=1)
        >>> space.contains(space.states()).tolist()
        [True, True, False, False]
    """

    base: Space
    copies: int

    def __post_init__(self) -> None:
        vars(self).update(n=self.base.n)

    @property
    def sector(self) -> Sector | None:
        return self.base.sector

    @property
    def qudits(self) -> Any:
        return self.base.qudits

    @property
    def size(self) -> int:
        return self.base.size

    def index(self, spins: jax.Array) -> jax.Array:
        return self.base.index(spins)

    def spins(self, index: jax.Array) -> jax.Array:
        return self.base.spins(index)

    def __call__(self, spins: jax.Array) -> jax.Array:
        """`contains`. Equal spaces are equal functions to `jit`, which their bound methods are not."""
        return self.contains(spins)


def space_of(sector: Sector | None, n: int) -> Space:
    """The sector, checked against the number of spins, or the full space if there is none."""
    if sector is None:
        return FullSpace(n)
    if not isinstance(sector, Sector) or sector.n != n:
        raise InputError(f"`sector` must be None or a `qs.Sector` of {n} spins, but is {sector!r}.")
    return sector


def check_inside(name: str, spins: jax.Array, sector: Sector | None) -> None:
    inside = concrete(sector.contains(spins)) if sector else None
    if inside is not None and not inside.all():
        raise InputError(
            f"Row {inside.argmin()} of `{name}` lies outside {sector}. "
            "Draw configurations with `sector.random(key, count)`."
        )


def valued(spins: Any, levels: InputValues, dtype: Any) -> jax.Array:
    """What a model receives for `spins`, on the straight line through its `levels` for spin +1 and for spin −1."""
    middle, slope = _line(levels, jnp.ndim(spins))
    return (middle + slope * jnp.asarray(spins).astype(slope.dtype)).astype(jax.dtypes.canonicalize_dtype(dtype))


def from_values(values: jax.Array, levels: InputValues, dtype: Any) -> jax.Array:
    """The inverse of `valued`."""
    middle, slope = _line(levels, values.ndim)
    return jnp.round((values.astype(slope.dtype) - middle) / slope).astype(dtype)


def _line(levels: InputValues, rank: int) -> tuple[jax.Array, jax.Array]:
    line = np.array([np.add(*levels), np.subtract(*levels)]) / 2
    middle, slope = jnp.asarray(line, jnp.float32 if (line == line.astype(np.float16)).all() else float)
    return jax.lax.broadcast_to_rank(middle, rank), jax.lax.broadcast_to_rank(slope, rank)


def flip_masks(sites: Any, n: int) -> np.ndarray:
    """For each row of `sites`, the factors that flip those spins."""
    return np.where((np.asarray(sites)[:, :, None] == np.arange(n)).any(1), -1, 1).astype(np.int8)


def pair_masks(n: int) -> np.ndarray:
    """The masks of all pairs of sites. A lone site has its own."""
    return flip_masks(list(itertools.combinations(range(n), 2)) or [(0,)], n)


def packed(spins: jax.Array) -> jax.Array:
    """The bits of each configuration in 32-bit words: (batch, n) -> (batch, words)."""
    bits = jnp.pad(spins < 0, ((0, 0), (0, -spins.shape[1] % 32))).reshape(len(spins), -1, 32)
    return jnp.sum(bits.astype(jnp.uint32) << jnp.arange(32, dtype=jnp.uint32)[None, None], axis=2, dtype=jnp.uint32)


def unpacked(words: jax.Array, n: int) -> jax.Array:
    """The inverse of `packed`."""
    bits = words[:, :, None] >> jnp.arange(32, dtype=jnp.uint32)[None, None] & 1
    return 1 - 2 * bits.reshape(len(words), -1)[:, :n].astype(jnp.int8)
