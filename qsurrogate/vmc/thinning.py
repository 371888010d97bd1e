"""Local energies from a random part of the partners, with no bias.

A molecule's configuration has thousands of partners, and most add next to nothing. Each is kept with a chance that
follows the expected size of its term, and a kept term is divided by that chance. The sizes come from a memory: a
table of the largest |ψ| that was lately seen at each hash code. A wrong entry adds noise, but no bias.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._random import drawn
from qsurrogate.markov.sharding import on_each_device, replicated
from qsurrogate.spins import packed
from qsurrogate.vmc.distinct import Distinct
from qsurrogate.vmc.estimates import squared, times
from qsurrogate.vmc.operators import Operator
from qsurrogate.vmc.partners import evaluated

_FEWEST = 48  # partners that there is room for, for each sample
_SHARE = 48  # or one in so many, if that is more. Weighing so many costs as much as evaluating one
_SLOTS = 2**24  # that are weighed at a time
_ENTRIES = 128  # of the memory, for each partner of one configuration
_FADING = 0.97  # of an entry in a batch
_UNKNOWN = 0.01  # the ratio of amplitudes that is expected where the memory has nothing
_ENERGY = 30  # past a weight of 1/_ENERGY², a row needs more partners for the mean than for the gradient
_RAREST = 2**-14  # of the chances, far above the resolution of a random number


class Thinnable(Operator):
    """An operator with many partners, each in a slot, that can give a few of them without the rest."""

    def paulis(self) -> Operator:
        """The same operator as a `PauliSum`."""
        raise NotImplementedError

    def diagonal(self, spins: jax.Array) -> jax.Array:
        """⟨v|H|v⟩: (batch, n) -> (batch,)."""
        raise NotImplementedError

    def sizes(self, spins: jax.Array, codes: np.ndarray, factor: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """|⟨v|H|v'⟩| in single precision: (batch, n) -> (batch, width − 1).

        Each is multiplied by `factor` of the XOR of the `codes` of the sites that change, in shapes (batch, p, q).
        """
        raise NotImplementedError

    def chosen(self, spins: jax.Array, rows: jax.Array, slots: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The `packed` partner and the element, in each of these slots of these rows of `spins`."""
        raise NotImplementedError


class Thinned(NamedTuple):
    """Each has an entry for each configuration."""

    values: jax.Array  # whose mean is E_loc
    diagonal: jax.Array
    terms: jax.Array  # Σ|terms|
    noise: jax.Array  # the variance of `values`


def pays(operator: Any) -> bool:
    return isinstance(operator, Thinnable) and operator.width > 4 * _FEWEST


def blank_memory(operator: Operator) -> jax.Array:
    return replicated(jnp.zeros(2 ** min(22, (_ENTRIES * operator.width).bit_length() - 1), jnp.float32))


def _site_codes(n: int, memory: jax.Array) -> np.ndarray:
    return np.random.RandomState(0).randint(len(memory), size=n, dtype=np.int32)


def _codes(words: jax.Array, n: int, memory: jax.Array) -> jax.Array:
    """Of `packed` configurations: the XOR of the codes of their occupied sites."""
    total = jnp.zeros(len(words), jnp.int32)
    for site, code in enumerate(_site_codes(n, memory)):
        total ^= jnp.where(words[:, site // 32] >> site % 32 & 1, code, 0)
    return total


def thinned(
    key: jax.Array,
    operator: Thinnable,
    psi: Any,
    rows: Distinct,
    logs: jax.Array,
    weights: jax.Array,
    memory: jax.Array,
) -> tuple[Thinned, jax.Array]:
    """For configurations with these `logs` of ψ and normalised `weights`, and the next memory."""

    def noted(memory: jax.Array, codes: jax.Array, sizes: jax.Array) -> jax.Array:
        return replicated(
            memory.at[codes].max(jnp.exp(jnp.nan_to_num(sizes, nan=-jnp.inf).clip(max=0)).astype(jnp.float32))
        )

    def own_rows(key: jax.Array, own: tuple[jax.Array, ...], shared: tuple[Any, ...]) -> Any:
        count = -(-len(own[0]) * operator.width // _SLOTS)
        size = -(-len(own[0]) // count)
        # Rows take turns, so that each part gets its share of the used ones.
        padded = (jnp.resize(x, (size * count, *x.shape[1:])) for x in own)
        parts = [x.reshape(size, count, *x.shape[1:]).swapaxes(0, 1) for x in padded]
        found, seen = jax.lax.map(lambda part: _part(*part, *shared), (jax.random.split(key, count), *parts))
        return jax.tree.map(lambda x: x.T.ravel()[: len(own[0])], found), seen

    top = logs.real.max(where=weights > 0, initial=-jnp.inf)
    own = _codes(packed(rows.spins), operator.n, memory)
    memory = noted(_FADING * memory, own, jnp.where(weights > 0, logs.real - top, -jnp.inf))
    priorities = (jnp.sqrt(weights) + _ENERGY * weights).astype(jnp.float32)
    columns = rows.spins, own, logs, priorities
    found, (codes, sizes) = on_each_device(own_rows, key, columns, (operator, psi, memory, top))
    return found, noted(memory, codes, sizes - top)


def _part(
    key: jax.Array,
    spins: jax.Array,
    codes: jax.Array,
    logs: jax.Array,
    priorities: jax.Array,
    operator: Thinnable,
    psi: Any,
    memory: jax.Array,
    top: jax.Array,
) -> tuple[Thinned, tuple[jax.Array, jax.Array]]:
    def weighed(spins: jax.Array, codes: jax.Array, inverses: jax.Array, priorities: jax.Array) -> jax.Array:
        def factor(changes: jax.Array) -> jax.Array:
            seen = memory.at[codes[:, None, None] ^ changes].get(mode="promise_in_bounds", wrap_negative_indices=False)
            return (seen * inverses[:, None, None] + _UNKNOWN) * priorities[:, None, None]

        sizes = operator.sizes(spins, _site_codes(operator.n, memory), factor)
        return jnp.pad(sizes, ((0, 0), (0, -sizes.shape[1] % 32)))

    used = jnp.max(jnp.where(priorities > 0, jnp.arange(len(spins), dtype=jnp.int32) + 1, 0))
    inverses = jnp.exp(jnp.clip(top - logs.real, max=30)).astype(jnp.float32)
    sizes = Distinct.all(spins)._replace(used=used).map(weighed, 64, codes, inverses, priorities)
    places, chances, live = _kept(key, sizes.ravel(), max(_FEWEST, operator.width // _SHARE) * len(spins))
    rows, slots = jnp.divmod(places, sizes.shape[1])
    others, elements = jax.lax.optimization_barrier(operator.chosen(spins, rows, slots))
    theirs = jnp.where(live, evaluated(psi, spins, logs, priorities > 0, others, live), -jnp.inf)
    ratios = jnp.where(live, jnp.exp(theirs - logs[rows]), 0).astype(complex)
    terms = times(elements.astype(float) / chances.astype(float), ratios)
    columns = terms, jnp.sqrt(squared(terms)), (1 - chances.astype(float)) * squared(terms)
    total, size, noise = (jax.ops.segment_sum(column, rows, len(spins)) for column in columns)
    diagonal = operator.diagonal(spins).astype(float)
    found = Thinned(diagonal.astype(complex) + total, diagonal, abs(diagonal) + size, noise)
    return found, (_codes(others, operator.n, memory), theirs.real)


def _kept(key: jax.Array, sizes: jax.Array, room: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Places, each drawn alone, and their chances. They fill most of the `room`, and the rest is marked as unused."""
    few, most = sizes[::17], room - 8 * room**0.5  # Eight standard deviations are never reached.

    def widen(_: jax.Array, scale: jax.Array) -> jax.Array:
        """Newton's step, from below, toward chances that add up to most of the room."""
        sure = few * scale >= 1
        left = 0.85 * most / 17 - sure.sum(dtype=jnp.float32)
        return jnp.fmin(jnp.fmax(left / jnp.where(sure, 0, few).sum(), scale), 1e30)

    def chance(sizes: jax.Array) -> jax.Array:
        return jnp.where(sizes > 0, jnp.clip(sizes * scale, _RAREST, 1), 0)

    scale = jax.lax.fori_loop(0, 8, widen, jnp.float32(0))
    share = jnp.minimum(most / chance(sizes).sum(), 1)
    # Drawn places are held as bits, since a cumulative sum over all of them would be slow.
    taken = (drawn(jax.random.uniform, key, sizes.shape, jnp.float32) < share * chance(sizes)).reshape(-1, 32)
    bits = jnp.arange(32, dtype=jnp.uint32)
    words = jax.lax.optimization_barrier(jnp.sum(taken.astype(jnp.uint32) << bits[None], 1, dtype=jnp.uint32))
    counts = jax.lax.population_count(words).astype(jnp.int32)
    ends, numbers = jnp.cumsum(counts), jnp.arange(room, dtype=jnp.int32)
    word = jnp.cumsum(jnp.zeros(room, jnp.int32).at[ends].add(1, mode="drop")).clip(max=len(words) - 1)
    rank = numbers - (ends - counts)[word]
    below = jax.lax.population_count(words[word][None] << (31 - bits)[:, None]).astype(jnp.int32)
    live = numbers < ends[-1]
    places = jnp.where(live, 32 * word + jnp.sum(below <= rank[None], 0, dtype=jnp.int32), 0)
    return places, jnp.where(live, share * chance(sizes[places]), 1), live
