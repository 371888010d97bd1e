"""The transition rule: a run on the surrogate, corrected by the second test."""

from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
from netket.utils import struct

from qsurrogate import markov
from qsurrogate._checks import check_count, check_finite
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov.combinators import when
from qsurrogate.markov.sharding import device_count, on_each_device, shard
from qsurrogate.netket import scouts
from qsurrogate.netket.encoding import Encoding
from qsurrogate.netket.moves import Moves, bonds
from qsurrogate.netket.tuning import Tuning, length_around_circuit, passes_per_sample
from qsurrogate.proposals import Proposal
from qsurrogate.surrogate import Structure, fit

_PLAIN_SHARE = 1 / 16  # of the moves: they free a chain from a place where φ is far too small
_PER_CHAIN = struct.ShardedFieldSpec(sharded=True, deserialization_function="relaxed-ignore-errors")


class SurrogateState(struct.Pytree):
    """The state of a `SurrogateRule`. Fields that are not saved are rebuilt by `reset`."""

    key: jax.Array
    scouts: jax.Array = struct.field(sharded=_PER_CHAIN)
    coefficients: tuple[jax.Array, ...]
    tuning: Tuning
    terms: Any = struct.field(pytree_node=False, serialize=False)
    scout_log_density: jax.Array = struct.field(sharded=True, serialize=False)
    masks: jax.Array = struct.field(serialize=False)
    memory: Any = struct.field(serialize=False)  # the proposal's, with one entry for each device
    abrupt: jax.Array = struct.field(serialize=False)  # whether the last reset met a very different model
    broken: jax.Array = struct.field(serialize=False)  # whether the model has returned NaN or +inf
    offered: jax.Array = struct.field(sharded=True, serialize=False)  # proposals that differed from the state

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    @property
    def ising(self) -> Ising:
        """The present surrogate. Its spin +1 is the Hilbert space's local index 0."""
        fields, couplings, *weights = self.coefficients
        return Ising(fields, couplings, self.terms, *weights)


class SurrogateRule(nk.sampler.rules.MetropolisRule):
    """Proposes the end of a reversible run on the surrogate φ, with the correction log φ(old) − log φ(new).

    NetKet's test then accepts with min(1, κ'/κ), so the samples follow the model exactly, whatever φ is.
    The surrogate is refitted at every `reset`.

    Args:
        hilbert: a space of two-level sites, with any constraint.
        proposal: a step of it stands in the middle of each run; usually a circuit.
        graph: the lattice. Exchanges then favour neighbours, and the fit settles much sooner.
        structure: sparse, tied or higher-order coefficients for the surrogate.
        surrogate: a fixed Ising model to use instead of a fitted one.
        sweeps: a fixed number of classical sweeps in each run, which turns adaptation off. With 0, every
            move is one step of `proposal`, as in the paper.
        n_scouts: how many private chains supply the fit.
    """

    moves: Moves
    proposal: Proposal | None
    structure: Structure | None
    coarse: Structure | None
    surrogate: Ising | None
    sweeps: int | None = struct.field(pytree_node=False)
    n_scouts: int = struct.field(pytree_node=False)

    def __init__(
        self,
        hilbert: Any,
        proposal: Proposal | None = None,
        *,
        graph: Any = None,
        structure: Structure | None = None,
        surrogate: Ising | None = None,
        sweeps: int | None = None,
        n_scouts: int = 256,
    ) -> None:
        encoding = Encoding.of(hilbert)
        n = hilbert.size
        if proposal is not None:
            markov.metropolis.check_arguments(proposal, Ising.zeros(n))
            if proposal.sector != encoding.sector:
                raise InputError(f"For {hilbert} the proposal needs `sector={encoding.sector}`.")
        if surrogate is not None and (not isinstance(surrogate, Ising) or surrogate.n != n):
            raise InputError(f"`surrogate` must be a `qs.Ising` model of {n} spins.")
        if structure is not None and (not isinstance(structure, Structure) or len(structure.fields) != n):
            raise InputError(f"`structure` must come from `qs.surrogate.Structure.of({n}, ...)`.")
        check_finite("surrogate", surrogate)
        self.moves, self.proposal = Moves.of(encoding, graph), proposal
        self.structure, self.surrogate, self.coarse = structure, surrogate, None
        if graph is not None and structure is None:
            self.coarse = Structure.by_separation(graph.n_nodes, bonds(graph), n // graph.n_nodes)
        self.sweeps = None if sweeps is None else check_count("sweeps", sweeps, 0 if proposal else 1)
        self.n_scouts = -(-check_count("n_scouts", n_scouts, 16) // device_count()) * device_count()

    def __repr__(self) -> str:
        return f"SurrogateRule(proposal={self.proposal}, sweeps={self.sweeps}, n_scouts={self.n_scouts})"

    def log_density(self, sampler: Any, machine: Any, params: Any) -> scouts.LogDensity:
        """log ρ as a function of spins."""
        apply = nk.jax.apply_chunked(machine.apply, in_axes=(None, 0), chunk_size=sampler.chunk_size)

        def evaluate(spins: jax.Array) -> jax.Array:
            log_psi = apply(params, self.moves.encoding.to_states(spins, sampler.dtype))
            if log_psi.shape != spins.shape[:1]:
                raise InputError(
                    f"The model must return one log ψ for each configuration, of shape {spins.shape[:1]}, "
                    f"but returned shape {log_psi.shape}."
                )
            return (sampler.machine_pow * log_psi.real).astype(jnp.result_type(log_psi.real, jnp.float32))

        return evaluate

    def passes(self, state: SurrogateState) -> tuple[Any, Any]:
        """The runs on φ and the plain moves that go into a sample. Each takes one pass of the network."""
        if self.sweeps is not None:
            return 1, 0
        return passes_per_sample(state.tuning, self.moves.sweep.blocks_per_sweep, self.moves.sweep.n)

    def length(self, state: SurrogateState) -> Any:
        """Of a run on φ, in blocks of the sweep's schedule."""
        per_sweep = self.moves.sweep.blocks_per_sweep
        if self.sweeps is not None:
            return self.sweeps * per_sweep
        return length_around_circuit(state.tuning, per_sweep) if self.proposal else state.tuning.length

    def _run(self, state: SurrogateState) -> Proposal:
        if self.proposal and self.sweeps == 0:
            return self.moves.inside(self.proposal)
        return self.moves.run(state.ising, self.length(state), state.masks, self.proposal)

    def _prepared(self, state: SurrogateState, spins: jax.Array) -> SurrogateState:
        def prepare(_: jax.Array, spins: jax.Array, chain: tuple[Proposal, Ising]) -> Any:
            return jax.tree.map(lambda leaf: leaf[None], markov.init(*chain, spins, n_steps=16).memory)

        masks = scouts.jump_masks(state.scouts, state.tuning.length, self.moves.sweep.blocks_per_sweep)
        state = state.replace(masks=masks, offered=shard(jnp.zeros(len(spins), jnp.int32)))
        return state.replace(memory=on_each_device(prepare, state.key, spins, (self._run(state), state.ising)))

    def init_state(self, sampler: Any, machine: Any, params: Any, key: jax.Array) -> SurrogateState:
        if sampler.hilbert != self.moves.encoding.hilbert:
            raise InputError(f"The rule is for {self.moves.encoding.hilbert}, but the sampler for {sampler.hilbert}.")
        key, scout_key = jax.random.split(key)
        spins = shard(self.moves.encoding.random(scout_key, self.n_scouts))
        ising = self.surrogate or Ising.zeros(spins.shape[1], self.structure.terms if self.structure else ())
        values = jax.eval_shape(self.log_density(sampler, machine, params), spins)
        state = SurrogateState(
            key=key,
            scouts=spins,
            coefficients=tuple(jax.tree.leaves(ising.astype(jnp.float32))),
            tuning=Tuning(2 * self.moves.sweep.blocks_per_sweep, 1, 0, 0),
            terms=ising.terms,
            scout_log_density=shard(jnp.zeros(values.shape, values.dtype)),
            masks=None,
            memory=None,
            abrupt=jnp.zeros((), bool),
            broken=jnp.zeros((), bool),
            offered=None,
        )
        chains = jax.ShapeDtypeStruct((sampler.n_batches, spins.shape[1]), jnp.int8)
        # Only shapes matter until the first reset, so nothing is computed.
        shapes = jax.eval_shape(self._prepared, state, chains)
        blank = {name: jax.tree.map(jnp.zeros_like, getattr(shapes, name)) for name in ("memory", "offered")}
        return state.replace(masks=jnp.ones_like(shapes.masks), **jax.tree.map(shard, blank))

    def random_state(self, sampler: Any, machine: Any, params: Any, sampler_state: Any, key: jax.Array) -> jax.Array:
        return self.moves.encoding.to_states(self.moves.encoding.random(key, sampler.n_batches), sampler.dtype)

    def _refit(self, ising: Ising, spins: jax.Array, log_density: jax.Array, weights: jax.Array) -> Ising:
        if self.surrogate:
            return ising
        ridge = 0.05
        if self.coarse:
            # One batch determines the few tied couplings, but only a small share of all n²/2. Those then move slowly.
            ridge += ising.n**2 / (2 * len(spins))
            rest = log_density + ising.energy(spins)
            change = fit(spins, rest.astype(ising.dtype), weights=weights, structure=self.coarse, ridge=0.05, steps=6)
            ising = jax.tree.map(jnp.add, ising, change)
        return fit(spins, log_density, weights=weights, start=ising, structure=self.structure, ridge=ridge, steps=8)

    def reset(self, sampler: Any, machine: Any, params: Any, sampler_state: Any) -> SurrogateState:
        state, log_density = sampler_state.rule_state, self.log_density(sampler, machine, params)
        key, search_key, survey_key = jax.random.split(state.key, 3)
        chains = self.moves.encoding.to_spins(sampler_state.σ)
        spins, values, broken = scouts.find_support(search_key, log_density, self.moves, state.scouts, chains)
        start = scouts.Survey(spins, values, state.ising, state.tuning, broken)
        found, abrupt = scouts.survey(survey_key, log_density, self.moves, start, self._refit)
        state = state.replace(
            key=key,
            scouts=found.spins,
            scout_log_density=found.log_density,
            coefficients=tuple(jax.tree.leaves(found.ising)),
            tuning=found.tuning,
            abrupt=abrupt,
            broken=found.broken,
        )
        return self._prepared(state, chains)

    def offer(
        self, key: jax.Array, state: SurrogateState, spins: jax.Array, small: Any
    ) -> tuple[jax.Array, jax.Array, Any]:
        """Proposed spins, their log corrections, and the proposal's memory. With `small`, they are plain moves."""
        share = 0.0 if self.sweeps == 0 else jnp.where(small, 1, _PLAIN_SHARE)
        return on_each_device(
            _offer, key, (spins, state.memory), (self._run(state), self.moves, state.masks, state.ising, share)
        )

    def transition(
        self, sampler: Any, machine: Any, params: Any, sampler_state: Any, key: jax.Array, σ: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        state = sampler_state.rule_state
        spins, correction, _ = self.offer(key, state, self.moves.encoding.to_spins(σ), self.passes(state)[0] == 0)
        return self.moves.encoding.to_states(spins, sampler.dtype), correction


def _offer(key: jax.Array, own: tuple[jax.Array, Any], shared: tuple[Any, ...]) -> tuple[jax.Array, jax.Array, Any]:
    (spins, memory), (run, moves, masks, ising, share) = own, shared
    run_key, plain_key, choice_key = jax.random.split(key, 3)
    small = moves.small(plain_key, ising, spins, masks)

    def walk(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        # Spins come from the carry, or XLA would move the run out of its condition.
        (end, memory), _ = markov.step(run_key, run, ising, markov.ChainState(carry[0], carry[2]))
        on_surrogate = jax.random.uniform(choice_key, spins.shape[:1], jnp.float32) >= share
        correction = jnp.where(on_surrogate, ising.energy(end) - ising.energy(spins), 0)
        return jnp.where(on_surrogate[:, None], end, small), correction, memory

    first = jnp.where(share < 1, spins, small)
    start = (first, jnp.zeros(len(spins), ising.dtype), jax.tree.map(lambda leaf: leaf[0], memory))
    proposed, correction, memory = when(share < 1, walk, start)
    return proposed, correction, jax.tree.map(lambda leaf: leaf[None], memory)
