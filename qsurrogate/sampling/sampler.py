"""The sampler that users call.

A `batch` is `begin`, which notices a change, surveys and refits φ, and then `advance`, which burns in and samples.
NetKet's adapter calls the two apart.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from qsurrogate import markov
from qsurrogate._checks import check_count, check_finite, check_range, checked_edges, checked_log_psi, traced
from qsurrogate._host import own_errors
from qsurrogate._promotion import product, promoted
from qsurrogate._pytree import Pytree, static
from qsurrogate._random import quick_key, seed_of, standard_key
from qsurrogate._sharding import on_each_device, shard, whole_shares
from qsurrogate.errors import InputError, NonFiniteError, NoSupportError
from qsurrogate.ising import Ising
from qsurrogate.jastrow import Jastrow
from qsurrogate.markov.chains import check_length
from qsurrogate.proposals import Proposal, Sweep
from qsurrogate.proposals.base import Pooled, Progress
from qsurrogate.proposals.levels import ShiftSweep
from qsurrogate.proposals.sweep import CIRCUIT_SWEEPS
from qsurrogate.sampling import constants, explorers, peaks
from qsurrogate.sampling.adapting import adapted
from qsurrogate.sampling.chains import LogDensity, Positions, Rates, Tally, Walker, walk
from qsurrogate.sampling.changes import Trail, catch_up
from qsurrogate.sampling.moves import Guide, Moves, has_totals, hop
from qsurrogate.sampling.plan import Findings
from qsurrogate.sampling.records import Batch, Diagnostics, State
from qsurrogate.sampling.survey import Survey, Surveyor
from qsurrogate.spins import Space
from qsurrogate.surrogate import Structure


class Sampler(Pytree):
    """Samples |ψ|² exactly, with most of its moves made on a fitted Ising model. Build it with `Sampler.of`."""

    surveyor: Surveyor
    start: Ising
    power: Any
    effort: Any
    log_psi: Callable[[Any, jax.Array], jax.Array] = static()
    n_chains: int = static()
    n_scouts: int = static()
    sweeps: int | None = static()
    second_test: bool = static()
    tempering: bool = static()
    reset_chains: bool = static()

    @classmethod
    def of(
        cls,
        log_psi: Callable[[Any, jax.Array], jax.Array],
        space: Space,
        proposal: Proposal | None = None,
        *,
        n_chains: int = 128,
        power: Any = 2,
        edges: Iterable[Any] | None = None,
        copies: int = 1,
        moves: Callable[..., Any] | None = None,
        structure: Structure | None = None,
        surrogate: Ising | None = None,
        sweeps: int | None = None,
        block_size: int | None = None,
        n_scouts: int = 256,
        effort: Any = 1,
        second_test: bool = True,
        tempering: bool = False,
        reset_chains: bool = False,
    ) -> Sampler:
        """Checks the options and builds a sampler. Nothing is compiled yet.

        Args:
            log_psi: maps `params` and int8 spins of shape (batch, n) to log ψ, real or complex, of shape (batch,).
            space: a `qs.spins.FullSpace` or a `qs.Sector`, whose spins are ±1, or a `qs.Qudits`.
            proposal: a step of it, usually a circuit, stands in the middle of each run on φ.
            n_chains: in all, rounded up to a multiple of the devices.
            power: the chains sample |ψ|^power, and the weights carry that to |ψ|².
            edges: the pairs of neighbouring sites in a lattice. The fit then settles sooner, and exchanges favour them.
            copies: the spins form this many equal groups, each with the lattice of `edges`.
            moves: plain moves to favour instead. It maps a key and spins to new spins and, of shape (chains,), the
                log of the chance of the reverse move over that of the move, or None if they are equal.
            structure: sparse, tied or higher-order coefficients for φ.
            surrogate: a fixed Ising model to use instead of a fitted one.
            sweeps: fixes the classical sweeps in a run. With 0, every move is one step of `proposal`.
            block_size: how many spins a circuit acts on. If it is simulated, all up to 512 states, and else 8.
            n_scouts: how many private chains supply the fit.
            effort: multiplies the moves between two samples.
            second_test: if false, the chains sample φ itself and the weights are κ, as in the paper.
            tempering: whether every sample heats φ to infinite temperature and cools it again.
            reset_chains: whether every batch starts from random configurations.

        Returns:
            A pytree, which may be an argument of a jitted function.

        Example:
            >>> sampler = qs.Sampler.of(lambda field, spins: field * spins.sum(1), qs.spins.FullSpace(6))
            >>> state = sampler.init(jax.random.key(0), 0.25)
            >>> batch, state = sampler.sample(jax.random.key(1), state, 0.25, n_samples=16384)
            >>> batch.spins.shape, bool(abs(batch.spins.mean() - jnp.tanh(0.5)) < 0.03)
            ((128, 128, 6), True)
        """
        if not callable(log_psi):
            raise InputError(f"`log_psi` must be a function of parameters and spins, but is {log_psi!r}.")
        if not isinstance(space, Space):
            raise InputError(f"`space` must be a `qs.spins.FullSpace`, `qs.Sector` or `qs.Qudits`, but is {space!r}.")
        n, sector, qudits = check_count("n", space.n), space.sector, space.qudits
        for name, value in {"power": power, "effort": effort}.items():
            check_range(name, value, above=0)
        if tempering and not second_test:
            raise InputError("`tempering` needs the second test. Leave one of the two options out.")
        if proposal is None and block_size is not None:
            raise InputError("`block_size` needs a `proposal` that is a circuit.")
        if proposal is not None:
            proposal = adapted(proposal, space, block_size, alone=sweeps == 0)
            markov.metropolis.check_arguments(proposal, Jastrow.uniform(qudits) if qudits else Ising.zeros(n))
            if proposal.sector != sector:
                raise InputError(f"In this space the proposal needs `sector={sector}`.")
        if surrogate is not None and (not isinstance(surrogate, Ising) or surrogate.n != n):
            raise InputError(f"`surrogate` must be a `qs.Ising` model of {n} spins.")
        if surrogate is not None and surrogate.qudits != qudits:
            raise InputError(
                "`surrogate` must be a `qs.surrogate.Jastrow` on these `qs.Qudits`, and on no other space."
            )
        if qudits and getattr(structure, "terms", ()):
            raise InputError("The surrogate for sites with many levels has no `terms` of higher order.")
        if structure is not None and (not isinstance(structure, Structure) or len(structure.fields) != n):
            raise InputError(f"`structure` must come from `qs.surrogate.Structure.of({n}, ...)`.")
        if n % check_count("copies", copies):
            raise InputError(f"{n} spins do not form {copies} equal groups.")
        check_finite("surrogate", surrogate)
        bonds = checked_edges(() if edges is None else edges, sites := n // copies)
        pairs = [(i + shift, j + shift) for shift in range(0, n, sites) for i, j in bonds]
        if moves is not None and not isinstance(moves, Partial):
            moves = Partial(_with_standard_key, Partial(moves))
        if moves is None and pairs and has_totals(space):
            moves = Partial(hop, qudits, np.array(pairs, np.int32), np.ones(len(pairs), np.float32))
        coarse = Structure.by_separation(sites, bonds, copies) if bonds and structure is None else None
        sweep = ShiftSweep.on(qudits, pairs) if qudits else Sweep.over(n, sector=sector, edges=pairs)
        all_moves = Moves(space, sweep, moves, proposal)
        start = surrogate or (
            Jastrow.uniform(qudits) if qudits else Ising.zeros(n, structure.terms if structure else ())
        )
        return cls(
            Surveyor(all_moves, structure, coarse, surrogate is not None),
            start.astype(jnp.float32),
            power,
            effort,
            log_psi,
            whole_shares(check_count("n_chains", n_chains)),
            whole_shares(check_count("n_scouts", n_scouts, 16)),
            None if sweeps is None else check_count("sweeps", sweeps, 0 if proposal else 1),
            second_test,
            tempering and all_moves.can_bridge,
            reset_chains,
        )

    @property
    def space(self) -> Space:
        return self.surveyor.moves.space

    def _log_density(self, params: Any) -> LogDensity:
        @jax.jit
        def evaluate(params: Any, power: Any, spins: jax.Array) -> jax.Array:
            log_abs = checked_log_psi(self.log_psi(params, spins), spins).real.astype(float)
            return jnp.where(jnp.isneginf(log_abs), log_abs, product(power, log_abs))

        return functools.partial(evaluate, *jax.lax.stop_gradient((params, self.power)))

    @jax.jit
    def init(self, key: jax.Array, params: Any) -> State:
        """Chains at random configurations. The first batch fits φ and burns them in.

        Args:
            key: a random key.
            params: the first argument of `log_psi`.

        Returns:
            The state that `sample` takes. `Sampler.of` has an example.
        """
        spins = self.space.random(key, self.n_chains)

        def blank(count: int) -> Positions:
            return Positions(shard(spins[np.arange(count) % len(spins)]), shard(jnp.full(count, -jnp.inf, float)))

        zero, count = jnp.float32(0), whole_shares(constants.EXPLORERS)
        length = zero + 2 * self.surveyor.moves.sweep.blocks_per_sweep
        survey = Survey(
            blank(self.n_scouts),
            explorers.Explorers(blank(count), shard(jnp.zeros(count, jnp.float32)), blank(count)),
            Guide(self.start, peaks.Peaks(*blank(constants.PLACES)), zero, length, zero + 8),
            Findings(*[zero] * len(Findings._fields)),
            jnp.bool(False),
        )
        pooled, no = isinstance(self.surveyor.moves.proposal, Pooled), jnp.bool(False)
        progress = Progress(seed_of(key), jnp.int32(-1), no) if pooled else None
        return State(
            blank(self.n_chains), survey, Trail.blank(), Tally.zeros(self.n_chains), jnp.int32(0), no, progress
        )

    @own_errors()
    def sample(self, key: jax.Array, state: State, params: Any, n_samples: int = 1024) -> tuple[Batch, State]:
        """Brings φ up to date with `params` and draws a batch. `jit`, `vmap` and `scan` apply.

        Args:
            key: a new random key for each call.
            state: from `init` or from the last call.
            params: the first argument of `log_psi`. They may differ from the last ones in any way.
            n_samples: rounded up to a multiple of `n_chains`. It must be static.

        Returns:
            The `Batch`, and the state for the next call. `Sampler.of` has an example.

        Raises:
            NonFiniteError: if the model returns NaN or +inf. Under `jit` the weights are NaN instead.
            NoSupportError: if ψ is zero wherever it was tried; under `jit` the same holds.
        """
        steps = check_length(self.n_chains, -(-check_count("n_samples", n_samples) // self.n_chains), self.space.n)[1]
        batch, state = _batch(self, key, state, params, steps)
        return batch, healthy(state, params)

    def batch(self, key: jax.Array, state: State, params: Any, steps: int, adapt: Any = True) -> tuple[Batch, State]:
        """`sample` without its checks, for `steps` samples of each chain. φ stays as it is unless `adapt`."""
        start_key, chain_key = jax.random.split(key)
        state, memory = self.begin(start_key, state, params, steps, adapt)
        (spins, values), state, _ = self.advance(chain_key, state, memory, params, steps, steps)
        sampled = values if self.second_test else -state.ising.energy(spins).astype(float)
        log_weights = jnp.where(values > -jnp.inf, product(values, 2 / self.power) - sampled, -jnp.inf)
        log_weights = jnp.where(_faults(state).any(), jnp.nan, log_weights)
        return Batch(spins, jax.lax.stop_gradient(log_weights), self.diagnostics(state), self.space), state

    def begin(self, key: jax.Array, state: State, params: Any, steps: int, adapt: Any = True) -> tuple[State, Any]:
        """The state at the start of a batch of about `steps` samples a chain, and the proposal's memory for it."""
        self, log_density = jax.lax.stop_gradient(self), self._log_density(params)
        reset_key, change_key, survey_key = jax.random.split(quick_key(key), 3)
        spins = self.space.random(reset_key, self.n_chains) if self.reset_chains else state.chains.spins
        trail, surprise = state.trail.followed(jax.lax.stop_gradient(params))
        survey = state.survey
        if self.surveyor.fixed:  # A loaded state may bring another φ.
            survey = survey._replace(guide=survey.guide._replace(ising=self.start))
        survey, chains, abrupt = catch_up(change_key, log_density, self.surveyor, survey, spins, surprise)
        survey = self.surveyor.survey(survey_key, log_density, survey, abrupt, jnp.int32(adapt) * constants.EXPLORING)
        # Without the second test, every refit changes what the chains sample.
        owed = jnp.where(abrupt | self.reset_chains, -constants.BURN_IN, jnp.minimum(state.steps, self.second_test - 1))
        if progress := state.progress:
            progress = progress._replace(step=progress.step + jnp.int32(adapt & ~progress.resting))
        state = State(chains, survey, trail, Tally.zeros(self.n_chains), owed.astype(jnp.int32), abrupt, progress)
        return state, self.memory(state, steps)

    def memory(self, state: State, steps: int) -> Any:
        """What the proposal keeps between moves, for each device. It holds until φ changes."""

        def prepare(_: jax.Array, spins: jax.Array, shared: tuple[Any, ...]) -> Any:
            proposal, ising, run = shared
            memory = markov.init(proposal, ising, spins, steps).memory
            return jax.tree.map(lambda leaf: leaf[None], proposal.in_run(memory, *run) if run else memory)

        run = state.progress and (state.progress, state.survey.scouts.spins.mean(0, jnp.float32))
        shared = (proposal := self.surveyor.moves.proposal), state.ising, run
        return proposal and on_each_device(prepare, jax.random.key(0), state.chains.spins, shared)

    def _plan(self, state: State) -> tuple[Guide, Rates]:
        """The guide and the rates for a sample, after the user's options."""
        guide, rates, moves = state.survey.guide, self.surveyor.rates(state.survey), self.surveyor.moves
        if self.sweeps is not None:
            guide = guide._replace(length=jnp.float32(self.sweeps * moves.sweep.blocks_per_sweep))
            rates = rates._replace(runs=1)
        elif moves.proposal:
            # Sweeps cost little beside a circuit, unless they make the second test reject it.
            least = jnp.where(rates.runs < 2, 2 * CIRCUIT_SWEEPS * moves.sweep.blocks_per_sweep, 0)
            guide = guide._replace(length=jnp.maximum(guide.length, least))
        if self.sweeps == 0 or not self.second_test:
            rates = Rates(0, 0, 1)
        rates = rates._replace(bridges=jnp.maximum(rates.bridges, int(self.tempering)))
        return guide, Rates(*(jnp.float32(product(self.effort, rate)) for rate in rates))

    def advance(
        self, key: jax.Array, state: State, memory: Any, params: Any, steps: Any, room: int
    ) -> tuple[Positions, State, Any]:
        """Any burn-in that is owed, then `steps` samples in a record of shape (chains, room, ...)."""
        self, log_density = jax.lax.stop_gradient(self), self._log_density(params)
        key = quick_key(key)
        sampling, learnt = self._plan(state), self.surveyor.rates(state.survey)
        plain = jnp.maximum(learnt.plain, self.space.n * constants.BURN_IN_SWEEPS / constants.BURN_IN)
        rates = Rates(plain, learnt.bridges > 0, 1) if self.second_test else Rates(0, 0, 1)
        burning = state.survey.guide, Rates(*map(jnp.float32, rates))

        def one_sample(number: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            record, chains, tally, memory = carry
            guide, rates = optax.tree.where(number < 0, burning, sampling)
            walker = walk(
                jax.random.fold_in(key, number),
                log_density,
                self.surveyor.moves,
                guide,
                Walker.at(chains, tally, memory),
                rates,
                proposing=number >= 0,
                tested=self.second_test,
            )
            record = jax.tree.map(lambda rows, row: rows.at[:, number.clip(0)].set(row), record, walker.chains)
            counted = optax.tree.where(number < 0, tally._replace(broken=walker.tally.broken), walker.tally)
            return record, walker.chains, counted, walker.memory

        blank = Positions(*(shard(jnp.zeros((len(row), room, *row.shape[1:]), row.dtype)) for row in state.chains))
        first, start = jnp.minimum(state.steps, 0), (blank, state.chains, state.tally, memory)
        record, chains, tally, memory = jax.lax.fori_loop(first, jnp.int32(steps), one_sample, start)
        return record, state._replace(chains=chains, tally=tally, steps=state.steps - first + steps), memory

    @jax.jit
    def diagnostics(self, state: State) -> Diagnostics:
        (guide, rates), tally = self._plan(state), state.tally
        runs, offered, moved = (
            count.sum(dtype=jnp.float32) for count in (tally.runs, tally.runs_offered, tally.runs_moved)
        )
        return Diagnostics(
            log_kappa_spread=state.survey.findings.spread,
            first_acceptance=offered / jnp.maximum(runs, 1),
            second_acceptance=moved / jnp.maximum(offered, 1),
            moved=jnp.mean(tally.moved > 0),
            sweeps=2 * jnp.ceil(guide.length / 2) / self.surveyor.moves.sweep.blocks_per_sweep,
            passes=rates.plain + rates.bridges + rates.runs,
            plain=jnp.greater_equal(*promoted(rates.plain, self.effort * self.space.n / 2)),
            plain_moves=rates.plain,
            bridges=rates.bridges,
            peaks=guide.peaks.listed(),
            restarted=state.restarted,
        )


def _with_standard_key(moves: Callable[..., Any], key: jax.Array, spins: jax.Array) -> Any:
    return moves(standard_key(key), spins)


_batch = jax.jit(Sampler.batch, static_argnums=4)


@jax.jit
def _faults(state: State) -> jax.Array:
    return jnp.stack(
        [state.survey.broken | state.tally.broken.any(), jnp.isneginf(state.survey.scouts.log_density).all()]
    )


def healthy(state: State, params: Any) -> State:
    """Raises if the state records a fault. Under `jit` nothing can be raised, and the record stays."""
    broken, unsupported = (False, False) if traced(faults := _faults(state)) else faults.tolist()
    if broken or unsupported:
        check_finite("parameters", params)
    if broken:
        raise NonFiniteError(
            "The model returned NaN or +inf for a configuration of the space, although its parameters "
            "are finite. Look for an overflow, or the logarithm of a negative real number."
        )
    if unsupported:
        raise NoSupportError(
            "The model's amplitude was zero at every configuration tried. Constrain the space to its support. In "
            "NetKet you can also start the chains there, with `sampler_state.replace(σ=...)`."
        )
    return state
