"""A NetKet Hilbert space as a space of spins. Its local indices are the levels, whatever values NetKet gives them."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from netket.hilbert.constraint import ExtraConstraint, SumConstraint, SumOnPartitionConstraint

from qsurrogate._random import standard_key
from qsurrogate.errors import UnsupportedHilbertError
from qsurrogate.qudits import MAX_LEVELS, Qudits
from qsurrogate.spins import Constrained, FullSpace, InputValues, Sector, Space, from_values, valued


def factors(hilbert: Any) -> list[Any]:
    """The homogeneous spaces that it is the product of, in the order of their sites."""
    if isinstance(hilbert, nk.hilbert.DoubledHilbert):
        return 2 * factors(hilbert.physical)
    if isinstance(hilbert, nk.hilbert.TensorHilbert):
        return [part for factor in hilbert.subspaces for part in factors(factor)]
    if not isinstance(hilbert, nk.hilbert.AbstractHilbert):
        raise UnsupportedHilbertError(f"`hilbert` must be a Hilbert space of NetKet, but is {hilbert!r}.")
    if not isinstance(hilbert, nk.hilbert.DiscreteHilbert):
        raise UnsupportedHilbertError(
            f"{hilbert} is continuous, and the surrogate and its moves need sites with discrete levels. Use NetKet's "
            "`MetropolisGaussian`."
        )
    if not isinstance(hilbert, nk.hilbert.HomogeneousHilbert):
        raise UnsupportedHilbertError(f"{hilbert} is neither a `HomogeneousHilbert` nor a product of such.")
    if hilbert.local_size > MAX_LEVELS:
        raise UnsupportedHilbertError(f"The sites of {hilbert} have more than {MAX_LEVELS} levels. Give it an `n_max`.")
    return [hilbert]


def places(hilbert: Any) -> int:
    """The sites of the lattice, if each holds as many of its spins, and else all spins."""
    counts = {part.size // getattr(part, "n_spin_subsectors", 1) for part in factors(hilbert)}
    return counts.pop() if len(counts) == 1 else hilbert.size


def _ladder(part: Any) -> tuple[float, float]:
    """The value of level 0, and the step to each next one."""
    values = np.asarray(part.local_states, float).tolist()
    return values[0], values[1] - values[0] if len(values) > 1 else 1


@functools.cache
def input_values(hilbert: Any) -> InputValues:
    pairs = []
    for part in factors(hilbert):
        first, step = _ladder(part)
        values = (first + step * (part.local_size - 1 - spin) / 2 for spin in (1, -1))
        pairs += [tuple(int(value) if value.is_integer() else value for value in values)] * part.size
    up, down = pairs[0] if len(set(pairs)) == 1 else zip(*pairs, strict=True)
    return up, down


def to_spins(hilbert: Any, states: jax.Array) -> jax.Array:
    return from_values(jnp.asarray(states), input_values(hilbert), space(hilbert).dtype)


def to_states(hilbert: Any, spins: jax.Array, dtype: Any = None) -> jax.Array:
    """By default in a type that holds all of its values."""
    whole = all(float(value).is_integer() for part in factors(hilbert) for value in _ladder(part))
    small = max(abs(np.asarray(part.local_states, float)).max() for part in factors(hilbert)) < 127
    return valued(spins, input_values(hilbert), dtype or ((jnp.int8 if small else jnp.int32) if whole else float))


@dataclasses.dataclass(frozen=True)
class _Subset(Constrained):
    hilbert: Any

    def contains(self, spins: jax.Array) -> jax.Array:
        states, parts = to_states(self.hilbert, spins.reshape(-1, self.n)), factors(self.hilbert)
        states = states.astype(int if jnp.issubdtype(states.dtype, jnp.integer) else float)
        own = zip(parts, jnp.split(states, np.cumsum([part.size for part in parts])[:-1], 1), strict=True)
        inside = jnp.stack([part.constraint(rows) for part, rows in own if part.constrained]).all(0)
        return inside.reshape(spins.shape[:-1]) & self.base.contains(spins)

    def random(self, key: jax.Array, count: int) -> jax.Array:
        parts = factors(self.hilbert)
        # Stored checkpoints know a Hamiltonian by its elements at the draws of a single factor with this very key.
        keys = jax.random.split(standard_key(key), len(parts)) if len(parts) > 1 else [standard_key(key)]
        rows = [part.random_state(own, size=count).astype(float) for part, own in zip(parts, keys, strict=True)]
        return to_spins(self.hilbert, jnp.hstack(rows))


def _sums(part: Any) -> Any:
    """The part of its constraint that fixes sums, if any."""
    constraint: Any = part.constraint if part.constrained else None
    sums = constraint.base_constraint if type(constraint) is ExtraConstraint else constraint
    return sums if type(sums) in (SumConstraint, SumOnPartitionConstraint) else None


def _groups(part: Any) -> Iterator[tuple[int, int | None]]:
    """The length of each, and the sum of its levels."""
    (first, step), sums = _ladder(part), _sums(part)
    if sums is None:
        yield part.size, None
        return
    whole = type(sums) is SumConstraint
    for size, total in [(part.size, sums.sum_value)] if whole else zip(sums.sizes, sums.sum_values, strict=True):
        yield size, round((total - size * first) / step)


def _counts(hilbert: Any) -> list[int]:
    return [part.local_size for part in factors(hilbert) for _ in range(part.size)]


def unconstrained(hilbert: Any) -> Space:
    return FullSpace(hilbert.size) if set(counts := _counts(hilbert)) == {2} else Qudits(counts)


def space(hilbert: Any) -> Space:
    factors(hilbert)  # What is no Hilbert space may have no hash.
    return _space(hilbert)


@functools.cache
def _space(hilbert: Any) -> Space:
    parts, counts = factors(hilbert), _counts(hilbert)
    sites, totals = zip(*itertools.chain.from_iterable(map(_groups, parts)), strict=True)
    base = unconstrained(hilbert)
    if set(totals) != {None}:
        base = Sector(sites, totals) if set(counts) == {2} and None not in totals else Qudits(counts, totals, sites)
    if all(not part.constrained or part.constraint is _sums(part) for part in parts):
        return base
    if len(parts) > 1:
        return _Subset(base, 1, nk.hilbert.TensorHilbert(*parts))
    return _Subset(base, hilbert.size // places(hilbert), hilbert)
