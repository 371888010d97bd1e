"""The drop-in samplers: `qs.Sampler` behind the public methods of NetKet's `MetropolisSampler`."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

import jax
import netket as nk

from qsurrogate._checks import check_count, traced
from qsurrogate._host import own_errors
from qsurrogate._sharding import on_mesh, shard
from qsurrogate.errors import InputError
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.netket import spaces
from qsurrogate.netket.rule import SurrogateRule
from qsurrogate.netket.saving import RuleState, SurrogateState
from qsurrogate.proposals import Proposal, Trotter
from qsurrogate.sampling import Sampler, State
from qsurrogate.sampling.sampler import healthy

_USUAL_STEPS = 16  # in a batch, whose length `reset` is not told
_NETKET_OPTIONS = inspect.signature(nk.sampler.MetropolisSampler.__init__).parameters.keys()


@dataclasses.dataclass(frozen=True)
class _Chunked:
    machine: Any  # a module or a function
    size: int | None

    def apply(self, variables: Any, states: jax.Array) -> jax.Array:
        function = getattr(self.machine, "apply", self.machine)
        return nk.jax.apply_chunked(function, in_axes=(None, 0), chunk_size=self.size)(variables, states)


class SurrogateSampler(nk.sampler.MetropolisSampler):
    """A NetKet sampler that draws from `qs.Sampler`. Its `acceptance` counts only moves to a different state.

    Args:
        hilbert: the rule's Hilbert space.
        rule: a `SurrogateRule`.
        sweep_size: each n, the default, buys one sample's worth of moves. It is rounded up to a multiple of n.
        options: those of `MetropolisSampler`. There are 128 chains on each device unless they say otherwise.

    Example:
        >>> hilbert = nk.hilbert.Spin(0.5, 8)
        >>> qs.netket.SurrogateSampler(hilbert, qs.netket.SurrogateRule(hilbert), sweep_size=10).sweep_size
        16
    """

    def __init__(self, hilbert: Any, rule: SurrogateRule, *, sweep_size: int | None = None, **options: Any) -> None:
        if not isinstance(rule, SurrogateRule) or rule.hilbert != hilbert:
            raise InputError(f"`rule` must be a `qs.netket.SurrogateRule` for {hilbert}, but is {rule!r}.")
        options = {name: value for name, value in options.items() if value is not None}
        for name in options.keys() & {"n_chains", "n_chains_per_rank", "chunk_size"}:
            check_count(name, options[name])
        if "n_chains" not in options:
            options.setdefault("n_chains_per_rank", 128)
        sweeps = -(-check_count("sweep_size", 1 if sweep_size is None else sweep_size) // hilbert.size)
        super().__init__(hilbert, rule, sweep_size=sweeps * hilbert.size, **options)
        self.chunk_size = options.get("chunk_size")  # NetKet's constructor checks it, and then drops it.

    def replace(self, **changes: Any) -> SurrogateSampler:
        """A copy with some fields changed. The rule follows the space, as a density matrix needs for its diagonal."""
        if changes.get("hilbert", self.hilbert) != self.hilbert and "rule" not in changes:
            changes["rule"] = self.rule.on(changes["hilbert"])
        return super().replace(**changes)

    @property
    def core(self) -> Sampler:
        options = {"power": self.machine_pow, "effort": self.sweep_size / self.hilbert.size}
        return self.rule.core.replace(n_chains=self.n_batches, reset_chains=self.reset_chains, **options)

    def _psi(self, machine: Any, parameters: Any) -> Wavefunction:
        model = _Chunked(machine, self.chunk_size)
        return Wavefunction(on_mesh(parameters), model, spaces.input_values(self.hilbert), self.dtype)

    def init_state(self, machine: Any, parameters: Any, seed: Any = None) -> SurrogateState:
        return _init(self, self._psi(machine, parameters), nk.jax.PRNGKey(seed))

    def reset(self, machine: Any, parameters: Any, state: Any = None) -> SurrogateState:
        state = _reset(self, self._psi(machine, parameters), state or self.init_state(machine, parameters))
        healthy(state.rule_state.core, parameters)
        return state

    @own_errors()
    def sample(
        self,
        machine: Any,
        parameters: Any,
        *,
        state: Any = None,
        chain_length: int = 1,
        return_log_probabilities: bool = False,
    ) -> tuple[Any, SurrogateState]:
        if state is None or not (traced(ready := state.rule_state.ready) or ready):
            state = self.reset(machine, parameters, state)
        # The discarded and the kept part of a batch differ in length. With room for either, they compile once.
        room = max(chain_length, min(256, 2**23 // state.σ.size))
        record, state = _advance(self, self._psi(machine, parameters), state, chain_length, room)
        samples, log_probabilities = _first(self, record, chain_length)
        healthy(state.rule_state.core, parameters)
        return (samples, log_probabilities) if return_log_probabilities else samples, state

    def sample_next(self, machine: Any, parameters: Any, state: Any = None) -> tuple[SurrogateState, tuple[Any, Any]]:
        state = self.sample(machine, parameters, state=state)[1]
        return state, (state.σ, state.log_prob)

    def samples(self, machine: Any, parameters: Any, *, state: Any = None, chain_length: int = 1) -> Iterator[Any]:
        for _ in range(chain_length):
            state = self.sample(machine, parameters, state=state)[1]
            yield state.σ


def _held(sampler: SurrogateSampler, key: jax.Array, core: State, memory: Any, *, ready: bool = True) -> SurrogateState:
    states = shard(spaces.to_states(sampler.hilbert, core.chains.spins, sampler.dtype))
    state = SurrogateState(states, key, RuleState(core, memory, jax.numpy.bool(ready)), core.chains.log_density)
    return state.replace(n_steps_proc=core.tally.passes.sum(), n_accepted_proc=core.tally.moved.astype(int))


def _core(sampler: SurrogateSampler, state: SurrogateState) -> State:
    core = state.rule_state.core
    return core._replace(chains=core.chains._replace(spins=spaces.to_spins(sampler.hilbert, state.σ)))


@jax.jit
def _init(sampler: SurrogateSampler, psi: Wavefunction, key: jax.Array) -> SurrogateState:
    core = sampler.core.init(key, psi)
    # Only the shapes of the memory matter until the first reset.
    shapes = jax.eval_shape(lambda: sampler.core.memory(core, _USUAL_STEPS))
    memory = jax.tree.map(lambda leaf: shard(jax.numpy.zeros_like(leaf)), shapes)
    return _held(sampler, jax.random.fold_in(key, 1), core, memory, ready=False)


@jax.jit
def _reset(sampler: SurrogateSampler, psi: Wavefunction, state: SurrogateState) -> SurrogateState:
    rng, key = jax.random.split(state.rng)
    return _held(sampler, rng, *sampler.core.begin(key, _core(sampler, state), psi, _USUAL_STEPS))


@jax.jit(static_argnums=4)
def _advance(sampler: SurrogateSampler, psi: Wavefunction, state: SurrogateState, steps: int, room: int) -> Any:
    rng, key = jax.random.split(state.rng)
    record, *after = sampler.core.advance(key, _core(sampler, state), state.rule_state.memory, psi, steps, room)
    return record, _held(sampler, rng, *after)


@jax.jit(static_argnums=2)
def _first(sampler: SurrogateSampler, record: Any, steps: int) -> tuple[jax.Array, jax.Array]:
    return spaces.to_states(sampler.hilbert, record.spins[:, :steps], sampler.dtype), record.log_density[:, :steps]


def MetropolisQuantum(hilbert: Any, proposal: Proposal | None = None, **options: Any) -> SurrogateSampler:
    """`MetropolisSurrogate` with a step of a quantum circuit in each run on the fitted Ising model.

    Args:
        hilbert, options: as for `MetropolisSurrogate`.
        proposal: by default `qs.proposals.Trotter()`. A circuit is given the sector of the Hilbert space.

    Returns:
        A sampler for `nk.vqs.MCState`.

    Example:
        >>> qs.netket.MetropolisQuantum(nk.hilbert.Spin(0.5, 40), block_size=6).n_chains
        128
    """
    return MetropolisSurrogate(hilbert, proposal=proposal or Trotter(), **options)


def MetropolisSurrogate(
    hilbert: Any, hamiltonian: Any = None, *, n_replicas: int | None = None, betas: Any = None, **options: Any
) -> SurrogateSampler:
    """A sampler that makes many classical moves on a fitted Ising model for each pass of the network.

    Args:
        hilbert: any discrete space of NetKet, with any constraint.
        hamiltonian: plain moves follow its connections.
        n_replicas, betas: either turns on `tempering`, which chooses its own temperatures.
        options: those of `SurrogateRule` and of `SurrogateSampler`.

    Returns:
        A sampler for `nk.vqs.MCState`.

    Example:
        >>> hilbert = nk.hilbert.Spin(0.5, 8, total_sz=0)
        >>> qs.netket.MetropolisSurrogate(hilbert, graph=nk.graph.Chain(8), d_max=2, n_chains=64).n_chains
        64
    """
    theirs = {name: options.pop(name) for name in options.keys() & _NETKET_OPTIONS}
    replicas = 1 if n_replicas is None else check_count("n_replicas", n_replicas)
    options.setdefault("tempering", replicas > 1 or betas is not None)
    return SurrogateSampler(hilbert, SurrogateRule(hilbert, hamiltonian=hamiltonian, **options), **theirs)
