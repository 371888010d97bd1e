"""Many heat-bath moves on the Ising model in one call: the fast classical proposal."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_count
from qsurrogate._promotion import promoted
from qsurrogate._pytree import static
from qsurrogate._random import hashed
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Proposal
from qsurrogate.proposals.sweep_order import exchange_schedule, flip_schedule
from qsurrogate.spins import Sector

CIRCUIT_SWEEPS = 3  # on either side of a circuit, by default. They widen the gap, and cost little beside it.

_row = functools.partial(jax.lax.dynamic_index_in_dim, allow_negative_indices=False)


class Sweep(Proposal):
    """A stretch of a cyclic schedule of flips or, in a sector, of exchanges. Build it with `Sweep.over`.

    The schedule is cut into blocks of moves on distinct sites, and one matrix product gives the fields for a
    whole block. The stretch starts at a random block and runs in a random direction, which makes it
    reversible with respect to the quadratic part of φ. Only terms of higher order are left to test.

    Attributes:
        schedule: (blocks, moves in a block, sites in a move). Site n marks an empty place.
        length: the number of blocks in the stretch. It may be traced.
    """

    schedule: jax.Array
    length: Any
    n: int = static()

    @classmethod
    def over(
        cls, n: int, sweeps: int = 1, *, sector: Sector | None = None, edges: Iterable[Any] | None = None
    ) -> Sweep:
        """Builds the schedule.

        Args:
            n: the number of spins.
            sweeps: how often a move visits each site.
            sector: if given, the moves are exchanges within its groups.
            edges: pairs of sites that exchanges favour, of shape (count, 2).

        Returns:
            The proposal.

        Example:
            >>> qs.proposals.Sweep.over(36, sweeps=3).length  # two blocks of 18 flips to a sweep
            6
        """
        check_count("n", n)
        check_count("sweeps", sweeps)
        schedule = flip_schedule(n) if sector is None else exchange_schedule(sector, edges)
        sweep = cls(jnp.asarray(schedule, jnp.int32), 0, n, sector=sector)
        return sweep.replace(length=sweeps * sweep.blocks_per_sweep)

    @property
    def blocks_per_sweep(self) -> int:
        return -(-self.n // self.schedule[0].size)

    def tested_energy(self, ising: Ising, spins: jax.Array) -> jax.Array:
        return ising.higher_energy(spins)

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> tuple[jax.Array, jax.Array]:
        if ising.n != self.n:
            raise InputError(f"This sweep was built for {self.n} spins, but the Ising model has {ising.n}.")
        return jnp.pad(ising.fields, (0, 1)), jnp.pad(ising.couplings, (0, 1))

    def _route(self, key: jax.Array) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
        """The first block, the direction, and the seeds of the noise."""
        route, *seeds = jax.random.bits(key, (3,), jnp.uint32)
        return *jnp.divmod((route % (2 * len(self.schedule))).astype(jnp.int32), 2), seeds

    @staticmethod
    def _applied(v: jax.Array, block: jax.Array, changes: jax.Array) -> jax.Array:
        """Adds each move's change to its first site, and takes it from its second."""
        signs = jnp.array([1, -1], v.dtype)[None, : block.shape[1], None]
        return v.at[block].add(signs * changes[:, None], mode="promise_in_bounds")

    def _block(self, start: jax.Array, backward: jax.Array, step: jax.Array) -> jax.Array:
        start, step = promoted(start, step)
        block = self.schedule[jnp.where(backward, start - step, start + step) % len(self.schedule)]
        return jnp.where(backward, block[::-1], block)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        fields, couplings = memory
        start, backward, seeds = self._route(key)

        def run_block(step: jax.Array, v: jax.Array) -> jax.Array:
            # A move is v -> v - 2uw, where w is eᵢ for a flip and eᵢ - eⱼ for an exchange, and u = w·v/w·w.
            # It lowers E by 2u w·(l + Jv) - 2u² wJw.
            block = self._block(start, backward, step)
            rows = along(couplings, block)
            between = along(rows.T, block)
            u = along(v, block) / block.shape[1]
            pull = along(fields, block)[:, None] + matmul(rows, v) - u * jnp.diag(between)[:, None]
            hurdles = _logistic(seeds, step, u.shape).astype(v.dtype) - 2 * u * pull
            return self._applied(v, block, decided(between, hurdles, 2 * u))

        v = jax.lax.fori_loop(0, self.length, run_block, jnp.pad(spins.T.astype(ising.dtype), ((0, 1), (0, 0))))
        return v[:-1].T.astype(spins.dtype), memory

    def matrix(self, ising: Ising) -> jax.Array:
        space = self.space(ising.n)
        states, energies = space.states(), ising.quadratic().energies(space)

        def one_move(matrix: jax.Array, sites: jax.Array) -> tuple[jax.Array, None]:
            target = states.at[:, sites].multiply(-1, mode="drop")
            partner = space.index(jnp.where(space.contains(target)[:, None], target, states))
            stays = partner == jnp.arange(space.size, dtype=partner.dtype)
            chance = jnp.where(stays, 0.5, jax.nn.sigmoid(energies[partner] - energies))
            return (matrix + matrix[:, partner]) * chance[None], None

        def add_route(route: jax.Array, total: jax.Array) -> jax.Array:
            def run_block(step: jax.Array, matrix: jax.Array) -> jax.Array:
                return jax.lax.scan(one_move, matrix, self._block(route // 2, route % 2, step))[0]

            return total + jax.lax.fori_loop(0, self.length, run_block, jnp.eye(space.size, dtype=ising.dtype))

        routes = 2 * len(self.schedule)
        return jax.lax.fori_loop(0, routes, add_route, jnp.zeros((space.size,) * 2, ising.dtype)) / routes


def decided(between: jax.Array, hurdles: jax.Array, twice: jax.Array) -> jax.Array:
    """The change that each move of a block makes, of shape (moves, chains).

    `between` (moves, moves) couples the moves, and `hurdles` is noise plus the rise of E by each move alone.
    """
    return (_decide if jax.default_backend() == "cpu" else _decide_unrolled)(between, hurdles, twice)


def _decide(between: jax.Array, hurdles: jax.Array, twice: jax.Array) -> jax.Array:
    """The change that each move of a block makes, in turn: −`twice` if the earlier ones lift it over its hurdle."""

    def one(k: jax.Array, changes: jax.Array) -> jax.Array:
        # Plain indexing would add bounds checks that cost more than the move.
        row, hurdle, size = (_row(array, k, keepdims=False) for array in (between, hurdles, twice))
        change = jnp.where(hurdle < size * jnp.sum(row[:, None] * changes, axis=0), -size, 0)
        return jax.lax.dynamic_update_index_in_dim(changes, change, k, 0, allow_negative_indices=False)

    return jax.lax.fori_loop(0, len(between), one, jnp.zeros_like(twice))


@jax.jit
def _decide_unrolled(between: jax.Array, hurdles: jax.Array, twice: jax.Array) -> jax.Array:
    """The same in one kernel of a GPU, where the loop takes three for each move. On a CPU it is slower."""
    between, hurdles, twice = jax.lax.optimization_barrier((between, hurdles, twice))
    # XLA fuses a chain that has a single result, so the decisions are the bits of one number.
    bits, changes = jnp.zeros_like(twice[0], jnp.uint32), list[jax.Array]()
    for k, (row, hurdle, size) in enumerate(zip(between, hurdles, twice, strict=True)):
        taken = hurdle < size * sum(row[j] * change for j, change in enumerate(changes))
        changes.append(jnp.where(taken, -size, 0))
        bits |= taken.astype(jnp.uint32) << k
    places = jnp.arange(len(between), dtype=jnp.uint32)[:, None]
    return jnp.where(jax.lax.optimization_barrier(bits)[None] >> places & 1, -twice, 0)


def _logistic(seeds: list[jax.Array], step: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Logistic noise. JAX's own generator would take a third of a sweep's time on a CPU."""
    bits = hashed(seeds, jnp.arange(size := math.prod(shape), dtype=jnp.uint32) + step.astype(jnp.uint32) * size)
    odds = (bits.astype(jnp.float32) + 0.5) / ((~bits).astype(jnp.float32) + 0.5)
    return jnp.log(odds).reshape(shape)


def along(array: jax.Array, block: jax.Array) -> jax.Array:
    """w · array for each move of the block."""
    rows = array.at[block].get(mode="promise_in_bounds")
    return rows[:, 0] if block.shape[1] == 1 else rows[:, 0] - rows[:, 1]
