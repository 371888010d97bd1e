"""Configurations of sites with any number of levels."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

from qsurrogate._checks import check_count, check_shape, spin_array, traced
from qsurrogate._random import random_array
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.spins import MAX_INDEXED, Space

MAX_LEVELS = 2**12
_MAX_TABLE = 2**22  # sites times the largest total
_LEAST_SPREAD = 0.3  # of a site's level. With a total at either end it would be zero


@dataclasses.dataclass(frozen=True, init=False)
class Qudits(Space):
    """Sites with any number of levels, whose sum may be fixed in each group of sites.

    Level k of a site with d levels is the spin d − 1 − 2k, which is twice its Sᶻ. So two levels are +1 and −1, and
    three are 2, 0 and −2. `levels(spins)` gives k.

    Args:
        counts: how many levels each site has.
        total: the sum of the levels k, or None to leave it free. With `sites`, one such for each group.
        sites: the lengths of the groups.

    Example:
        >>> qs.Qudits([3] * 4, total=4).size  # spin 1 at zero magnetisation
        19
        >>> bosons_and_a_spin = qs.Qudits([4, 4, 2], total=(3, None), sites=(2, 1))
        >>> bosons_and_a_spin.levels(bosons_and_a_spin.states())[:3].tolist()
        [[0, 3, 0], [0, 3, 1], [1, 2, 0]]
    """

    counts: tuple[int, ...]
    totals: tuple[int | None, ...]
    sites: tuple[int, ...]
    n: int = dataclasses.field(repr=False)

    def __init__(self, counts: Sequence[int], total: Any = None, sites: Sequence[int] | None = None) -> None:
        if np.ndim(counts) != 1 or not len(counts):
            raise InputError(f"`counts` must list the levels of each site, as `[3] * 8` does, but is {counts!r}.")
        counts = tuple(check_count("counts", count) for count in np.asarray(counts).tolist())
        groups = (len(counts),) if sites is None else tuple(check_count("sites", size) for size in np.ravel(sites))
        totals = tuple(total) if np.ndim(total) else (total,) * len(groups)
        if sum(groups) != len(counts) or len(totals) != len(groups):
            raise InputError(f"`sites` must add up to {len(counts)}, and `total` must have an entry for each of them.")
        totals = tuple(None if total is None else check_count("total", total, minimum=0) for total in totals)
        vars(self).update(counts=counts, totals=totals, sites=groups, n=len(counts))
        for where, total in self.group_totals():
            if (total or 0) > (most := self.tops[where].sum()):
                raise InputError(f"The levels of these sites add up to {most} at most, but `total` is {total}.")
        if max(counts) > MAX_LEVELS:
            raise TooLargeError(f"A site may have {MAX_LEVELS} levels at most, but one has {max(counts)}.")
        if self.n * (1 + (largest := max(total or 0 for total in totals))) > _MAX_TABLE:
            raise TooLargeError(f"{self.n} sites times the sum of their levels, {largest}, is past the limit of 2^22.")

    @property
    def qudits(self) -> Qudits:
        return self

    @property
    def dtype(self) -> Any:
        return jnp.int8 if max(self.counts) <= 128 else jnp.int16

    @property
    def tops(self) -> np.ndarray:
        """The highest level of each site."""
        return np.array(self.counts, np.int32) - 1

    @property
    def free(self) -> np.ndarray:
        """Whether each site lies outside every fixed total."""
        return np.repeat([total is None for total in self.totals], self.sites)

    def group_totals(self) -> Iterator[tuple[slice, int | None]]:
        for stop, size, total in zip(itertools.accumulate(self.sites), self.sites, self.totals, strict=True):
            yield slice(stop - size, stop), total

    def levels(self, spins: Any) -> jax.Array:
        """The level of each site, from 0, as int32: (..., n) -> (..., n)."""
        return (_row(self.tops, spins) - jnp.asarray(spins).astype(jnp.int32)) >> 1

    def at_levels(self, levels: Any) -> jax.Array:
        """The inverse of `levels`."""
        return (_row(self.tops, levels) - 2 * jnp.asarray(levels).astype(jnp.int32)).astype(self.dtype)

    @functools.cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """About the mean and the standard deviation of each site's level, among all configurations."""
        levels, parts = np.arange(max(self.counts)), []

        def shares(tilt: float, where: slice) -> np.ndarray:
            return special.softmax(np.where(levels <= self.tops[where, None], tilt * levels, -np.inf), 1)

        def excess(tilt: float, where: slice, total: int) -> float:
            return abs((shares(tilt, where) @ levels).sum() - total)

        for where, total in self.group_totals():
            best = 0 if total is None else optimize.minimize_scalar(excess, None, (-12, 12), (where, total)).x
            parts.append(shares(round(best, 4), where))
        means = (chances := np.vstack(parts)) @ levels
        spreads = np.sqrt(np.maximum(chances @ levels**2 - means**2, _LEAST_SPREAD**2))
        return means.astype(np.float32), spreads.astype(np.float32)

    @functools.cached_property
    def _ways(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The size, and entry (i, t): the ways to fill the sites after i if its group has t left. Then also as logs."""
        width, size, counts, logs = 1 + max(total or 0 for total in self.totals), 1, [], []
        for where, total in reversed(list(self.group_totals())):
            ways = np.array([size] + [0] * (width - 1), object)
            for top in self.tops[where][::-1].tolist():
                counts.append(np.minimum(ways, MAX_INDEXED).astype(np.int32))
                row = np.array([math.log(count) if count else -np.inf for count in ways])
                logs.append(row - row[: (total or 0) + 1].max())
                sums = np.cumsum(ways)
                ways = ways * (top + 1) if total is None else sums - np.append([0] * (top + 1), sums)[:width]
            size = ways[total or 0]
        return size, np.array(counts[::-1]), np.array(logs[::-1], np.float32)

    @property
    def size(self) -> int:
        return self._ways[0]

    def _walk(self, table: np.ndarray, none: float, choose: Any, given: jax.Array, carry: jax.Array) -> Any:
        """Site by site, `choose(carry, given, each level's entry of table)` gives the level and the next carry."""
        levels, starts = jnp.arange(max(self.counts), dtype=jnp.int32)[None], np.zeros(self.n, np.int32)
        for where, total in self.group_totals():
            starts[where.start] = total or 0

        def site(state: tuple[jax.Array, jax.Array], own: tuple[jax.Array, ...]) -> tuple[Any, jax.Array]:
            (left, carry), (row, top, bound, start, given) = state, own
            rest = (left + start)[:, None] - bound * levels
            level, carry = choose(carry, given, jnp.where((levels <= top) & (rest >= 0), row[rest.clip(0)], none))
            return (left + start - bound * level, carry), level

        columns: Any = table, self.tops, (~self.free).astype(np.int32), starts, given
        (_, carry), found = jax.lax.scan(site, (jnp.zeros(len(carry), jnp.int32), carry), columns)
        return found.T, carry

    def index(self, spins: jax.Array) -> jax.Array:
        def choose(index: jax.Array, level: jax.Array, ways: jax.Array) -> tuple[jax.Array, jax.Array]:
            below = jnp.arange(ways.shape[1], dtype=jnp.int32)[None] < level[:, None]
            return level, index + ways.sum(1, jnp.int32, where=below)

        self.check_size()
        levels = self.levels(spins).reshape(-1, self.n)
        index = self._walk(self._ways[1], 0, choose, levels.T, jnp.zeros(len(levels), jnp.int32))[1]
        return index.reshape(spins.shape[:-1])

    def spins(self, index: jax.Array) -> jax.Array:
        def choose(rank: jax.Array, _: jax.Array, ways: jax.Array) -> tuple[jax.Array, jax.Array]:
            passed = jnp.cumsum(ways, 1) <= rank[:, None]
            return passed.sum(1, jnp.int32), rank - ways.sum(1, jnp.int32, where=passed)

        self.check_size()
        levels = self._walk(self._ways[1], 0, choose, jnp.zeros(self.n), jnp.ravel(jnp.asarray(index, jnp.int32)))[0]
        return self.at_levels(levels).reshape(*jnp.shape(index), self.n)

    def random(self, key: jax.Array, count: int) -> jax.Array:
        def choose(carry: jax.Array, lots: jax.Array, logs: jax.Array) -> tuple[jax.Array, jax.Array]:
            totals = jnp.cumsum(jnp.exp(logs - logs.max(1, keepdims=True)), 1)
            found = (totals >= totals[:, -1:] * (1 - lots[:, None])) & (logs > -jnp.inf)
            return jax.lax.argmax(found, 1, jnp.int32), carry

        lots = random_array(jax.random.uniform, key, (self.n, count), jnp.float32)
        if self.free.all():
            tops = self.tops.astype(np.float32)[None]
            return self.at_levels(jnp.minimum(lots.T * (tops + 1), tops))
        return self.at_levels(self._walk(self._ways[2], -np.inf, choose, lots, jnp.zeros(count))[0])

    def contains(self, spins: jax.Array) -> jax.Array:
        levels = self.levels(spins)
        valid = (
            (levels >= 0) & (levels <= _row(self.tops, spins)) & (self.at_levels(levels) == spins.astype(self.dtype))
        )
        sums = [levels[..., where].sum(-1) == total for where, total in self.group_totals() if total is not None]
        return jnp.stack([valid.all(-1), *sums]).all(0)

    def _shifts(self) -> np.ndarray:
        """Of the sites that share a word."""
        bits = max(1, (max(self.counts) - 1).bit_length())
        return np.arange(32 // bits, dtype=np.uint32)[None, None] * np.uint32(bits)

    def packed(self, spins: jax.Array) -> jax.Array:
        each = (shifts := self._shifts()).size
        levels = jnp.pad(self.levels(spins), ((0, 0), (0, -self.n % each))).reshape(len(spins), -1, each)
        return jnp.sum(levels.astype(jnp.uint32) << shifts, axis=2, dtype=jnp.uint32)

    def unpacked(self, words: jax.Array) -> jax.Array:
        shifts = self._shifts()
        levels = (words[:, :, None] >> shifts) & ((1 << shifts[0, 0, 1]) - 1)
        return self.at_levels(levels.reshape(len(words), -1)[:, : self.n])


def checked_spins(name: str, value: Any, n: int | None, qudits: Qudits | None) -> jax.Array:
    """A batch of configurations (batch, n): of `qudits` if there are any, and else of spins ±1."""
    if not qudits:
        return spin_array(name, value, n)
    check_shape(name, spins := jnp.asarray(value), (*spins.shape[:1], qudits.n))
    if not traced(inside := qudits.contains(spins)) and not inside.all():
        raise InputError(f"Row {inside.argmin()} of `{name}` lies outside the space. Convert levels with `at_levels`.")
    return spins


def _row(values: np.ndarray, like: Any) -> jax.Array:
    return jax.lax.broadcast_to_rank(jnp.asarray(values), jnp.ndim(like))
