"""Local energies from a random part of the partners, with no bias.

A molecule's configuration has thousands of partners, and most add next to nothing. Each is kept with a chance that
follows the expected size of its term, and a kept term is divided by that chance. The sizes come from a memory: a
table of the largest |ψ| that was lately seen at each hash code. A wrong entry adds noise, but no bias.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import gather
from qsurrogate._random import random_array
from qsurrogate._sharding import on_each_device, replicated
from qsurrogate.spins import packed
from qsurrogate.vmc.measuring.distinct import Distinct, filled
from qsurrogate.vmc.measuring.estimates import centred, squared, times
from qsurrogate.vmc.measuring.partners import evaluated
from qsurrogate.vmc.operators.base import Operator
from qsurrogate.vmc.operators.thinnable import Thinnable

_FEWEST = 48  # partners that there is room for, for each sample
_SHARE = 96  # or one in so many, if that is more
_SLOTS = 2**26  # of all rows, that share one room
_ENTRIES = 128  # of the memory, for each partner of one configuration
_FADING = 0.97  # of an entry in a batch
_UNKNOWN = 0.01  # the ratio of amplitudes that is expected where the memory has nothing
_ENERGY = 30  # past a weight of 1/_ENERGY², a row needs more partners for the mean than for the gradient
_RAREST = 2**-14  # of the chances, far above the resolution of a random number
_HIGHEST = 1e25  # scale, from which it comes down in any unit of energy
_FILL = 0.8  # of the room, at most
_NOISE = 0.03  # of the variance of the local energies, that thinning may add


class Memory(NamedTuple):
    """Recent |ψ|, from which the partners' chances are set."""

    amplitudes: jax.Array  # by hash code, relative to the largest
    scale: jax.Array  # turns the size of a term into its chance


class Thinned(NamedTuple):
    """Each has an entry for each configuration."""

    values: jax.Array  # whose mean is E_loc
    diagonal: jax.Array
    terms: jax.Array  # Σ|terms|
    noise: jax.Array  # the variance of `values`


class _Rows(NamedTuple):
    spins: jax.Array
    logs: jax.Array  # log ψ
    codes: jax.Array
    inverses: jax.Array  # 1/|ψ|, on the scale of the memory
    priorities: jax.Array  # zero for a row that is not needed

    def factor(self, memory: Memory, codes: jax.Array) -> jax.Array:
        """What multiplies |⟨v|H|v'⟩| in the chance of a partner that has this code."""
        seen = gather(memory.amplitudes, codes)
        return (seen * self.inverses + _UNKNOWN) * (self.priorities * memory.scale)


def pays(operator: Any) -> bool:
    return isinstance(operator, Thinnable) and operator.width > 4 * _FEWEST


def blank_memory(operator: Operator) -> Memory:
    entries = 2 ** min(22, (_ENTRIES * operator.width).bit_length() - 1)
    return replicated(Memory(jnp.zeros(entries, jnp.float32), jnp.float32(_HIGHEST)))


def _site_codes(n: int, memory: Memory) -> np.ndarray:
    return np.random.RandomState(0).randint(len(memory.amplitudes), size=n, dtype=np.int32)


def _codes(words: jax.Array, n: int, memory: Memory) -> jax.Array:
    """Of `packed` configurations: the XOR of the codes of their occupied sites."""
    total = jnp.zeros(len(words), jnp.int32)
    for site, code in enumerate(_site_codes(n, memory)):
        total ^= jnp.where(words[:, site // 32] >> site % 32 & 1, code, 0)
    return total


def _noted(amplitudes: jax.Array, codes: jax.Array, logs: jax.Array) -> jax.Array:
    return amplitudes.at[codes].max(jnp.exp(jnp.nan_to_num(logs, nan=-jnp.inf).clip(max=0)).astype(jnp.float32))


def thinned(
    key: jax.Array,
    operator: Thinnable,
    psi: Any,
    distinct: Distinct,
    logs: jax.Array,
    weights: jax.Array,
    memory: Memory,
) -> tuple[Thinned, Memory]:
    """For configurations with these `logs` of ψ and normalised `weights`, and the next memory."""

    def own_rows(key: jax.Array, rows: _Rows, shared: tuple[Any, ...]) -> Any:
        count = -(-len(rows.logs) * operator.width // _SLOTS)
        size = -(-len(rows.logs) // count)
        # Rows take turns, so that each part gets its share of the used ones.
        parts = jax.tree.map(lambda x: filled(x, size * count).reshape(size, count, *x.shape[1:]).swapaxes(0, 1), rows)
        found, *rest = jax.lax.map(lambda part: _part(*part, *shared), (jax.random.split(key, count), parts))
        return jax.tree.map(lambda x: x.T.ravel()[: len(rows.logs)], found), *rest

    top, codes = logs.real.max(where=weights > 0, initial=-jnp.inf), _codes(packed(distinct.spins), operator.n, memory)
    amplitudes = replicated(
        _noted(_FADING * memory.amplitudes, codes, jnp.where(weights > 0, logs.real - top, -jnp.inf))
    )
    inverses, priorities = jnp.exp(jnp.clip(top - logs.real, max=30)), jnp.sqrt(weights) + _ENERGY * weights
    rows = _Rows(distinct.spins, logs, codes, jnp.float32(inverses), jnp.float32(priorities))
    found, codes, sizes, scales, highest = on_each_device(
        own_rows, key, rows, (operator, psi, Memory(amplitudes, memory.scale))
    )
    # The noise falls faster than 1/scale. Its measure has a heavy tail, so the scale follows it slowly.
    variance = jnp.sum(weights * squared(centred(weights, found.values)))
    excess = jnp.sum(weights * found.noise, where=weights > 0) / (_NOISE * variance)
    scale = jnp.fmin(scales.min() * jnp.float32(excess**0.2).clip(0.8, 2), highest.min())
    return found, replicated(Memory(_noted(amplitudes, codes, sizes - top), scale))


def _part(key: jax.Array, rows: _Rows, operator: Thinnable, psi: Any, memory: Memory) -> tuple[Any, ...]:
    """The result, the code and log |ψ| of each partner that was kept, the scale, and the highest that would fit."""
    room = max(_FEWEST, operator.width // _SHARE) * len(rows.logs)
    words, scale, highest = _drawn(key, rows, operator, memory, room)
    places, live = _set_bits(words.ravel(), room)
    owners, slots = jnp.divmod(places, 32 * words.shape[1])
    others, elements = jax.lax.optimization_barrier(operator.chosen(rows.spins, owners, slots))
    own, codes = jax.tree.map(lambda x: x[owners], rows), _codes(others, operator.n, memory)
    chances = jnp.clip(jnp.float32(abs(elements)) * own.factor(memory._replace(scale=scale), codes), _RAREST, 1)

    logs = jnp.where(
        live, evaluated(psi, operator.space, rows.spins, rows.logs, rows.priorities > 0, others, live), -jnp.inf
    )
    terms = jnp.where(
        live, times(elements.astype(float) / chances.astype(float), jnp.exp(logs - own.logs).astype(complex)), 0
    )
    columns = terms, jnp.sqrt(squared(terms)), (1 - chances.astype(float)) * squared(terms)
    total, size, noise = (jax.ops.segment_sum(column, owners, len(rows.logs)) for column in columns)
    diagonal = operator.diagonal(rows.spins).astype(float)
    return (
        Thinned(diagonal.astype(complex) + total, diagonal, abs(diagonal) + size, noise),
        codes,
        logs.real,
        scale,
        highest,
    )


def _drawn(key: jax.Array, rows: _Rows, operator: Thinnable, memory: Memory, room: int) -> tuple[jax.Array, ...]:
    """Which slots are kept, as bits of shape (rows, words), at what scale, and the highest that would fit.

    The scale falls until the expected number suits the `room`. What was drawn has no say, since that would bias it.
    """
    numbers, bits = jnp.arange(len(rows.logs), dtype=jnp.int32), jnp.arange(32, dtype=jnp.uint32)
    needed = Distinct(numbers, jnp.max(jnp.where(rows.priorities > 0, numbers + 1, 0)), numbers)
    tables = operator.magnitudes()
    most = room - 8 * room**0.5  # Eight standard deviations are never reached.

    def select(scale: jax.Array, numbers: jax.Array) -> tuple[jax.Array, jax.Array]:
        own = jax.lax.optimization_barrier(jax.tree.map(lambda x: x[numbers, None, None], rows))
        scaled, codes = memory._replace(scale=scale), _site_codes(operator.n, memory)
        sizes = operator.sizes(tables, rows.spins[numbers], codes, lambda x: own.factor(scaled, own.codes ^ x))
        chances = jnp.pad(jnp.where(sizes > 0, sizes.clip(_RAREST, 1), 0), ((0, 0), (0, -sizes.shape[1] % 32)))
        lots = random_array(jax.random.uniform, jax.random.fold_in(key, numbers[0]), chances.shape, jnp.float32)
        taken = (lots < chances).reshape(len(numbers), -1, 32).astype(jnp.uint32)
        return jnp.sum(taken << bits[None, None], 2, dtype=jnp.uint32), chances.sum(1)

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        tries, *_, scale = carry
        words, expected = needed.map(functools.partial(select, scale), 32)
        fill = expected.sum() / most
        # The number grows about as the root of the scale, and hardly at all once most partners are sure.
        change = (_FILL / fill) ** (1.5 + tries.astype(jnp.float32) * (fill > 1).astype(jnp.float32))
        return tries + 1, fill, words, scale, jnp.fmin(scale * change.clip(1e-4, 2), _HIGHEST)

    blank = jnp.zeros((len(numbers), -(-(operator.width - 1) // 32)), jnp.uint32)
    return jax.lax.while_loop(
        lambda carry: carry[1] > 1, attempt, (jnp.int32(0), jnp.float32(2), blank, *[memory.scale] * 2)
    )[2:]


def _set_bits(words: jax.Array, room: int) -> tuple[jax.Array, jax.Array]:
    """Their places, and which of the `room` entries hold one. A cumulative sum over all the bits would be slow."""
    counts, bits = jax.lax.population_count(words).astype(jnp.int32), jnp.arange(32, dtype=jnp.uint32)
    ends, numbers = jnp.cumsum(counts), jnp.arange(room, dtype=jnp.int32)
    word = jnp.cumsum(jnp.zeros(room, jnp.int32).at[ends].add(1, mode="drop")).clip(max=len(words) - 1)
    rank, live = numbers - (ends - counts)[word], numbers < ends[-1]
    below = jax.lax.population_count(words[word][None] << (31 - bits)[:, None]).astype(jnp.int32)
    return jnp.where(live, 32 * word + jnp.sum(below <= rank[None], 0, dtype=jnp.int32), 0), live
