"""What a chain may propose. A move's correction is the log of the chance of going back over that of going."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate import markov
from qsurrogate._pytree import Pytree, static
from qsurrogate._random import categorical, random_array, random_index, standard_key
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov import Repeat, Restricted
from qsurrogate.markov.combinators import when
from qsurrogate.proposals import Exchange, Local, Proposal, Swap, Sweep
from qsurrogate.proposals.classical import flipped
from qsurrogate.proposals.levels import Shift, open_levels, shifted
from qsurrogate.qudits import Qudits
from qsurrogate.sampling.peaks import Peaks
from qsurrogate.spins import Constrained, Space


class Guide(NamedTuple):
    """What has been learnt about the target."""

    ising: Ising
    peaks: Peaks
    log_partition: jax.Array  # an estimate of log Σφ; its error costs only acceptance
    length: jax.Array  # of a run, in blocks of the sweep's schedule
    stages: jax.Array  # of a bridge, each way

    def log_chances(self, spins: jax.Array) -> jax.Array:
        """Under the normalised φ and under the peaks, of shape (2, batch)."""
        return jnp.stack(
            [
                -self.ising.energy(spins) - self.log_partition,
                self.peaks.log_chance(spins, self.ising.qudits),
            ]
        )


def has_totals(space: Space) -> bool:
    """Whether any sum of spins is fixed."""
    return not space.qudits.free.all() if space.qudits else bool(space.sector)


def hop(
    qudits: Qudits | None, pairs: jax.Array, weights: jax.Array, key: jax.Array, spins: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Exchanges or shifts one of the `pairs` that can move, chosen by its weight."""

    def chances(spins: jax.Array) -> jax.Array:
        if qudits:
            levels, tops = qudits.levels(spins).T[pairs.T], jnp.asarray(qudits.tops)[pairs.T, None]
            return jnp.where(jnp.less(*open_levels(levels[0], tops[0], levels[1], tops[1], False)).T, weights[None], 0)
        return jnp.where((spins.T[pairs[:, 0]] != spins.T[pairs[:, 1]]).T, weights[None], 0)

    sites = jnp.asarray(pairs)[categorical(key, chances(spins))].T
    proposed = shifted(qudits, jax.random.fold_in(key, 2), spins, *sites) if qudits else flipped(spins, *sites)
    return proposed, jnp.log(chances(spins).sum(1) / chances(proposed).sum(1))


class _Untested(Proposal):
    """One to four moves with no test in between. They may leave a constraint and come back, as no single move can."""

    parts: tuple[Proposal, ...]

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        def once(number: jax.Array, spins: jax.Array) -> jax.Array:
            choice_key, move_key = jax.random.split(jax.random.fold_in(path_key, number))
            options = jnp.stack([part.move(move_key, ising, spins, None)[0] for part in self.parts])
            return options[random_index(choice_key, spins.shape[:1], len(options)), jnp.arange(len(spins))]

        count_key, path_key = jax.random.split(key)
        return jax.lax.fori_loop(0, jnp.maximum(random_index(count_key, (), 6) - 1, 1), once, spins), memory


class Moves(Pytree):
    """The plain move, the run and the bridge on one space. None of them leaves it."""

    space: Space = static()
    sweep: Sweep
    favoured: Any  # three plain moves in four: a function like `hop`, or None
    proposal: Proposal | None  # in the middle of a run

    @property
    def can_bridge(self) -> bool:
        """A bridge needs uniform draws and their number, which a user's own constraint does not give."""
        return not isinstance(self.space, Constrained)

    @property
    def runs_suffice(self) -> bool:
        """Under a user's own constraint, the user's own moves may lead where no flips or exchanges do."""
        return not isinstance(self.space, Constrained) or self.favoured is None or self.favoured.func is hop

    def _inside(self, proposal: Proposal) -> Proposal:
        return Restricted(proposal, self.space) if isinstance(self.space, Constrained) else proposal

    def _small(self) -> Proposal:
        sector, qudits = self.space.sector, self.space.qudits
        single = Shift(qudits=qudits) if qudits else Exchange(sector=sector) if sector else Local()
        if isinstance(self.space, Constrained):
            alike = (
                len(set(qudits.counts)) == 1
                if qudits
                else not sector or not any(np.mod(sector.sites, self.space.n // self.space.copies))
            )
            return self._inside(_Untested((single, *[Swap(self.space.copies, sector=sector)] * alike), sector=sector))
        return single

    def _kept(self, spins: jax.Array, proposed: jax.Array) -> jax.Array:
        return jnp.where(self.space.contains(proposed)[:, None], proposed, spins)

    def plain(self, key: jax.Array, ising: Ising, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A small move that knows nothing of φ."""

        def small(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            return self._small().move(key, ising, spins, None)[0], jnp.zeros(len(spins), jnp.float32)

        def favoured(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            if not isinstance(move := self.favoured(key, spins), tuple) or jnp.shape(move[0]) != spins.shape:
                raise InputError("`moves` must return new spins of the same shape, and a correction or None.")
            correction = jnp.zeros(len(spins), jnp.float32) + jnp.float32(0 if move[1] is None else move[1])
            return self._kept(spins, move[0].astype(spins.dtype)), correction

        if self.favoured is None:
            return small(key)
        choice_key, move_key = jax.random.split(key)
        return jax.lax.cond(random_index(choice_key, (), 4) > 0, favoured, small, move_key)

    def _sweeps(self, key: jax.Array, ising: Ising, spins: jax.Array, blocks: jax.Array) -> jax.Array:
        # Nearly every whole stretch would fail a constraint or a test of higher terms, so the tests come sooner.
        if isinstance(self.space, Constrained):
            moves: Proposal = Repeat(self._small(), blocks * self.sweep.schedule[0].size)
        else:
            moves = Repeat(self.sweep.replace(length=1), blocks) if ising.terms else self.sweep.replace(length=blocks)
        return moves.move(key, ising, *markov.init(moves, ising, spins))[0]

    def excursion(
        self, key: jax.Array, guide: Guide, state: markov.ChainState, bridging: jax.Array, proposing: jax.Array
    ) -> tuple[markov.ChainState, jax.Array, jax.Array]:
        """A run or a bridge, its correction, and a bridge's estimates of log Σφ.

        A run is sweeps on φ, then the global flip and, if `proposing`, the proposal, then sweeps again.

        A bridge proposes independently of the chain's state: a draw from the peaks, or a uniform draw cooled to φ
        in stages. The cooling estimates Σφ without bias. Heating the chain's own state through the same stages
        gives the estimate for the way back, and with the two the test is exact.
        """
        ising, spins = guide.ising, state.spins
        stages = jnp.where(bridging, guide.stages, 1).astype(jnp.int32)
        blocks = jnp.where(bridging, self.sweep.blocks_per_sweep, jnp.ceil(guide.length / 2)).astype(jnp.int32)
        path_key, middle_key, peak_key, lot_key = jax.random.split(key, 4)
        lots = random_array(jax.random.logistic, lot_key, (4, len(spins)), jnp.float32)

        def flip(lots: jax.Array, spins: jax.Array) -> jax.Array:
            chosen = (lots > ising.reversal(spins)) & (blocks > 0)
            return self._kept(spins, jnp.where(chosen[:, None], -spins, spins))

        def middle(state: markov.ChainState) -> markov.ChainState:
            state = state._replace(spins=flip(lots[0], state.spins))
            if self.proposal:
                step = functools.partial(markov.step, standard_key(middle_key), self._inside(self.proposal), ising)
                state = when(proposing & ~bridging, lambda state: step(state)[0], state)
                state = state._replace(spins=flip(lots[1], state.spins))
            hot = jax.lax.cond(bridging, lambda: self.space.random(middle_key, len(spins)), lambda: state.spins)
            return state._replace(spins=hot)

        def stage(number: jax.Array, carry: tuple[markov.ChainState, jax.Array]) -> tuple[markov.ChainState, jax.Array]:
            state, cooling = when(number == stages, middle, carry[0]), number >= stages
            beta = jnp.where(cooling, number - stages + 1, stages - number) / stages
            ends = self._sweeps(jax.random.fold_in(path_key, number), ising.scaled(beta), state.spins, blocks)
            # A bridge needs log φ at the hotter end of each stage, and a run at its two outer ends.
            noted = jnp.where(cooling == bridging, state.spins, ends)
            return state._replace(spins=ends), carry[1].at[jnp.int32(cooling)].add(-ising.energy(noted))

        state, work = jax.lax.fori_loop(0, 2 * stages, stage, (state, jnp.zeros((2, len(spins)), jnp.float32)))
        estimates = work / jnp.float32(stages) + math.log(self.space.size)

        def run() -> tuple[jax.Array, jax.Array]:
            return state.spins, work[0] - work[1]

        def bridge() -> tuple[jax.Array, jax.Array]:
            to_phi, near_peaks = (
                lots[2] < 0,
                self._kept(spins, guide.peaks.sample(peak_key, len(spins), self.space.qudits)),
            )
            proposed = jnp.where(to_phi[:, None], state.spins, near_peaks)
            chances = guide.log_chances(jnp.concatenate([spins, proposed])).reshape(2, 2, -1)
            old, new = jnp.logaddexp(*chances)
            from_phi = lots[3] < chances[0, 0] - chances[1, 0]
            back, forth = jnp.where(jnp.stack([from_phi, to_phi]), estimates - guide.log_partition, 0)
            return proposed, jnp.where(to_phi | (guide.peaks.listed() > 0), old - new + forth - back, -jnp.inf)

        proposed, correction = jax.lax.cond(bridging, bridge, run)
        return state._replace(spins=proposed), correction, estimates[1]
