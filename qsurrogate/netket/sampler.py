"""The drop-in samplers."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk

from qsurrogate import markov
from qsurrogate._checks import check_count, check_finite, traced
from qsurrogate._host import own_errors
from qsurrogate.errors import InputError, NonFiniteError, NoSupportError
from qsurrogate.markov.sharding import shard
from qsurrogate.netket import scouts
from qsurrogate.netket.encoding import Encoding
from qsurrogate.netket.rule import SurrogateRule
from qsurrogate.proposals import Proposal, Trotter
from qsurrogate.proposals.block import sized


class SurrogateSampler(nk.sampler.MetropolisSampler):
    """NetKet's Metropolis sampler, with what a `SurrogateRule` cannot do by itself.

    It chooses the number of network passes in a sample, keeps simulated rows between steps, moves chains off
    zero amplitudes, and raises an error on NaN. `acceptance` counts only moves to a different state.
    `sweep_size` multiplies the work for each sample, and defaults to 1. There are 128 chains on each device
    unless `n_chains` or `n_chains_per_rank` is given.
    """

    def __init__(self, hilbert: Any, rule: SurrogateRule, *, sweep_size: int | None = None, **options: Any) -> None:
        if not isinstance(rule, SurrogateRule):
            raise InputError(f"`rule` must be a `qs.netket.SurrogateRule`, but is {rule!r}.")
        options = {name: value for name, value in options.items() if value is not None}
        for name in options.keys() & {"n_chains", "n_chains_per_rank", "chunk_size"}:
            check_count(name, options[name])
        if "n_chains" not in options:
            options.setdefault("n_chains_per_rank", 128)
        sweep_size = check_count("sweep_size", 1 if sweep_size is None else sweep_size)
        super().__init__(hilbert, rule, sweep_size=sweep_size, **options)
        self.chunk_size = options.get("chunk_size")  # NetKet's constructor checks it, and then drops it.

    def reset(self, machine: Any, parameters: Any, state: Any = None) -> Any:
        return _healthy(super().reset(machine, parameters, state), parameters)

    @own_errors()
    def sample(self, machine: Any, parameters: Any, **options: Any) -> tuple[Any, Any]:
        samples, state = super().sample(machine, parameters, **options)
        return samples, _healthy(state, parameters)

    @jax.jit(static_argnums=1)
    def _init_state(self, machine: Any, parameters: Any, key: jax.Array) -> Any:
        # Even chains that every reset replaces must start inside the space: the model is evaluated on them.
        state = nk.sampler.MetropolisSampler._init_state(self.replace(reset_chains=False), machine, parameters, key)
        return state.replace(log_prob=state.log_prob.astype(state.rule_state.scout_log_density.dtype))

    @jax.jit(static_argnums=1)
    def _reset(self, machine: Any, parameters: Any, state: Any) -> Any:
        rule_state = self.rule.reset(self, machine, parameters, state)
        rng, key = jax.random.split(state.rng)
        spins = self.rule.moves.encoding.to_spins(shard(state.σ))
        values = self.rule.log_density(self, machine, parameters)(spins)
        # After an abrupt change of the model, a chain less probable than every scout is far from equilibrium.
        # There κ is unreliable, and the second test could hold it in place for good.
        stranded = rule_state.abrupt & (values < rule_state.scout_log_density.min())
        lost = jnp.isneginf(values) | stranded | self.reset_chains
        pool = (rule_state.scouts, rule_state.scout_log_density)
        spins, new_values = scouts.replace_by_living(key, lost, (spins, values), pool)
        return state.replace(
            σ=self.rule.moves.encoding.to_states(spins, self.dtype),
            log_prob=new_values,
            rng=rng,
            rule_state=rule_state.replace(broken=rule_state.broken | scouts.is_broken(values)),
            n_steps_proc=jnp.zeros_like(state.n_steps_proc),
            n_accepted_proc=shard(jnp.zeros_like(state.n_accepted_proc)),
        )

    def _sample_chain(
        self,
        machine: Any,
        parameters: Any,
        state: Any,
        chain_length: int,
        return_log_probabilities: bool = False,
    ) -> tuple[Any, Any]:
        # The discarded and the kept part of a batch differ in length. With room for either, they compile once.
        room = max(chain_length, min(256, 2**23 // state.σ.size))
        record, state = self._record(machine, parameters, state, chain_length, room)
        samples, log_probabilities = _first(record, chain_length)
        return (samples, log_probabilities) if return_log_probabilities else samples, state

    @jax.jit(static_argnums=(1, 5))
    def _record(self, machine: Any, parameters: Any, state: Any, length: int, room: int) -> tuple[Any, Any]:
        def advance(number: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            state, latest = self._sample_next(machine, parameters, carry[1])
            return jax.tree.map(lambda rows, row: rows.at[:, number].set(row), carry[0], latest), state

        blank = [shard(jnp.zeros((len(row), room, *row.shape[1:]), row.dtype)) for row in (state.σ, state.log_prob)]
        return jax.lax.fori_loop(0, length, advance, (tuple(blank), state))

    def _sample_next(self, machine: Any, parameters: Any, state: Any) -> tuple[Any, tuple[jax.Array, jax.Array]]:
        encoding, log_density = self.rule.moves.encoding, self.rule.log_density(self, machine, parameters)

        runs, plain = self.rule.passes(state.rule_state)

        def one_pass(number: jax.Array, state: Any) -> Any:
            rng, offer_key, test_key = jax.random.split(state.rng, 3)
            spins, rule_state = encoding.to_spins(state.σ), state.rule_state
            proposed, correction, memory = self.rule.offer(
                offer_key, rule_state, spins, number * runs % (runs + plain) >= runs
            )
            values = log_density(proposed)
            offered = (proposed != spins).any(1)
            moved = offered & markov.accept(test_key, values - state.log_prob + correction)
            return state.replace(
                σ=jnp.where(moved[:, None], encoding.to_states(proposed, self.dtype), state.σ),
                log_prob=jnp.where(moved, values, state.log_prob),
                rng=rng,
                rule_state=rule_state.replace(
                    memory=memory,
                    broken=rule_state.broken | scouts.is_broken(values),
                    offered=rule_state.offered + offered,
                ),
                n_accepted_proc=state.n_accepted_proc + moved,
                n_steps_proc=state.n_steps_proc + self.n_batches,
            )

        state = jax.lax.fori_loop(0, self.sweep_size * (runs + plain), one_pass, state)
        return state, (state.σ, state.log_prob)


@jax.jit(static_argnums=1)
def _first(record: Any, length: int) -> Any:
    return jax.tree.map(lambda rows: rows[:, :length], record)


@jax.jit
def _faults(broken: jax.Array, log_prob: jax.Array) -> jax.Array:
    return jnp.stack([broken, jnp.isneginf(log_prob).any()])


def _healthy(state: Any, parameters: Any) -> Any:
    """Raises if the state records a fault. Under `jit` nothing can be raised, and the record stays."""
    faults = _faults(state.rule_state.broken, state.log_prob)
    broken, unsupported = (False, False) if traced(faults) else faults.tolist()
    if broken or unsupported:
        check_finite("parameters", parameters)
    if broken:
        raise NonFiniteError(
            "The model returned NaN or +inf for a configuration of the Hilbert space, although its parameters "
            "are finite. Look for an overflow, or the logarithm of a negative real number."
        )
    if unsupported:
        raise NoSupportError(
            "The model's amplitude was zero at every configuration tried. Constrain the Hilbert space to its "
            "support, or start the chains there with `sampler_state.replace(σ=...)` and reset."
        )
    return state


def _build(hilbert: Any, proposal: Proposal | None, options: dict[str, Any]) -> SurrogateSampler:
    names = options.keys() & inspect.signature(SurrogateRule.__init__).parameters.keys()
    rule = SurrogateRule(hilbert, proposal, **{name: options.pop(name) for name in names})
    return SurrogateSampler(hilbert, rule, **options)


def MetropolisSurrogate(hilbert: Any, **options: Any) -> SurrogateSampler:
    """A sampler that makes many classical moves on a fitted Ising model for each pass of the network.

    Args:
        hilbert: `Spin(1/2)`, `Qubit` or `SpinOrbitalFermions`, with any constraint.
        options: those of `SurrogateRule` and of NetKet's `MetropolisSampler`.
    """
    return _build(hilbert, None, options)


def MetropolisQuantum(
    hilbert: Any, proposal: Proposal | None = None, *, block_size: int | None = None, **options: Any
) -> SurrogateSampler:
    """A sampler whose moves on the fitted Ising model include a simulated quantum circuit.

    Args:
        hilbert: `Spin(1/2)`, `Qubit` or `SpinOrbitalFermions`, with any constraint.
        proposal: by default `qs.proposals.Trotter()`. A `Trotter` is given the sector of the Hilbert space.
        block_size: how many spins the circuit acts on. By default all of them if the space has at most 512
            states, and else 8.
        options: those of `SurrogateRule` and of NetKet's `MetropolisSampler`.
    """
    proposal = sized(proposal or Trotter(), hilbert.size, Encoding.of(hilbert).sector, block_size)
    return _build(hilbert, proposal, options)
