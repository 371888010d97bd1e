"""The one loop that advances chains, scouts and explorers: propose, evaluate the network, test."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate import markov
from qsurrogate._sharding import on_each_device, shard
from qsurrogate.markov.combinators import when
from qsurrogate.sampling.moves import Guide, Moves

LogDensity = Callable[[jax.Array], jax.Array]
PLAIN, BRIDGE, RUN = range(3)  # the kinds of move


class Positions(NamedTuple):
    """Where each chain stands, with the log of its target there."""

    spins: jax.Array  # (chains, n)
    log_density: jax.Array  # (chains,)

    def where(self, chosen: jax.Array, other: Positions) -> Positions:
        """These rows where `chosen`, and else the other's."""
        spins = jnp.where(chosen[:, None], self.spins, other.spins)
        return Positions(shard(spins), shard(jnp.where(chosen, self.log_density, other.log_density)))


class Rates(NamedTuple):
    """How many moves of each kind to make, on average. Each takes one pass of the network."""

    plain: Any
    bridges: Any = None
    runs: Any = None


class Tally(NamedTuple):
    """Counts for each chain."""

    passes: Any
    moved: jax.Array  # passes that led to a different state
    runs: jax.Array
    runs_offered: jax.Array  # runs that ended in a different state
    runs_moved: jax.Array
    broken: jax.Array  # passes that gave NaN or +inf

    @classmethod
    def zeros(cls, count: int) -> Tally:
        return cls(*[shard(jnp.zeros(count, jnp.int32))] * len(cls._fields))


class Walker(NamedTuple):
    """What `walk` carries from one pass to the next."""

    chains: Positions
    tally: Tally
    memory: Any  # the proposal's, with one entry for each device
    before: Positions  # the chains before their last move
    offered: Positions  # and what it proposed
    estimates: jax.Array  # of log Σφ, from the last bridge; NaN if there was none

    @classmethod
    def at(cls, chains: Positions, tally: Tally | None = None, memory: Any = None) -> Walker:
        count = len(chains.spins)
        return cls(chains, tally or Tally.zeros(count), memory, chains, chains, jnp.full(count, jnp.nan, jnp.float32))


def walk(
    key: jax.Array,
    log_density: LogDensity,
    moves: Moves,
    guide: Guide,
    walker: Walker,
    rates: Rates,
    *,
    proposing: Any = False,
    tested: bool = True,
) -> Walker:
    """Plain moves, then bridges, then runs. Each leaves the target as it is, or φ if not `tested`."""
    count_key, pass_key = jax.random.split(key)
    wanted = jnp.stack([jnp.float32(0 if rate is None else rate) for rate in rates])
    ends = jnp.cumsum(jnp.floor(wanted + jax.random.uniform(count_key, (3,), jnp.float32)).astype(jnp.int32))

    def offer(key: jax.Array, own: tuple[Any, ...], shared: tuple[Any, ...]) -> tuple[Any, ...]:
        (moves, guide, kind, proposing), blank = shared, jnp.zeros(len(own[0]), jnp.float32)

        # Spins come from the carry, or XLA would move the work out of the loop that `when` is.
        def plain(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            return *moves.plain(key, guide.ising, carry[0]), *carry[2:]

        def excursion(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            state = markov.ChainState(carry[0], jax.tree.map(lambda leaf: leaf[0], carry[2]))
            (spins, memory), correction, estimates = moves.excursion(key, guide, state, kind == BRIDGE, proposing)
            memory = jax.tree.map(lambda leaf: leaf[None], memory)
            return spins, correction, memory, jnp.where(kind == BRIDGE, estimates, carry[3])

        carry = own[0], blank, *own[1:]
        return plain(carry) if rates.runs is None else when(kind != PLAIN, excursion, when(kind == PLAIN, plain, carry))

    def one_pass(number: jax.Array, walker: Walker) -> Walker:
        offer_key, test_key = jax.random.split(jax.random.fold_in(pass_key, number))
        chains, kind = walker.chains, jnp.sum(number >= ends[:2])
        own, shared = (chains.spins, walker.memory, walker.estimates), (moves, guide, kind, proposing)
        spins, correction, memory, estimates = on_each_device(offer, offer_key, own, shared)
        offered, differs = Positions(spins, log_density(spins)), (spins != chains.spins).any(1)
        gain = offered.log_density - chains.log_density + correction.astype(float)
        moved = differs & (markov.accept(test_key, gain.astype(jnp.float32)) if tested else True)
        counts = Tally(
            1, moved, kind == RUN, (kind == RUN) & differs, (kind == RUN) & moved, ~(offered.log_density < jnp.inf)
        )
        tally = jax.tree.map(lambda total, count: total + jnp.int32(count), walker.tally, counts)
        return Walker(offered.where(moved | ~differs, chains), tally, memory, chains, offered, estimates)

    return jax.lax.fori_loop(0, ends[2], one_pass, walker)
