"""Running chains."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate._checks import check_count, spin_array, traced
from qsurrogate._host import own_errors
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.markov.flips import energies_along
from qsurrogate.markov.metropolis import ChainState, check_arguments, init, step
from qsurrogate.proposals import Proposal
from qsurrogate.spins import Space, check_inside

MAX_RECORDED_BYTES = 2**32


class Chains(NamedTuple):
    """The state of every chain after every step.

    Attributes:
        spins: int8, of shape (chains, steps, n).
        energies: E, of shape (chains, steps).
        accepted: (chains, steps). An accepted proposal may be the state that the chain was in.
        moved: whether the state changed, (chains, steps).

    Example:
        >>> chains = qs.sample(jax.random.key(1), qs.proposals.Local(), qs.Ising.zeros(6), n_chains=4, n_steps=10)
        >>> bool(chains.moved.all())
        True
    """

    spins: jax.Array
    energies: jax.Array
    accepted: jax.Array
    moved: jax.Array


def _checked_spins(name: str, spins: jax.Array, proposal: Proposal, ising: Ising) -> jax.Array:
    spins = spin_array(name, spins, ising.n)
    check_inside(name, spins, proposal.sector)
    return spins


def propose(key: jax.Array, proposal: Proposal, ising: Ising, spins: jax.Array) -> jax.Array:
    """One proposed configuration for each chain, before any test.

    Args:
        key: a random key.
        proposal: any of `qs.proposals`.
        ising: the model that it may use.
        spins: the present configurations, of shape (chains, n).

    Returns:
        Spins of the same shape and type.

    Example:
        >>> ising = qs.Ising.random(jax.random.key(0), 6)
        >>> qs.propose(jax.random.key(1), qs.proposals.Trotter(), ising, jnp.ones((3, 6))).shape
        (3, 6)
    """
    check_arguments(proposal, ising)
    with own_errors():
        return _propose(key, proposal, ising, _checked_spins("spins", spins, proposal, ising))


@jax.jit
def _propose(key: jax.Array, proposal: Proposal, ising: Ising, spins: jax.Array) -> jax.Array:
    proposal, ising = jax.lax.stop_gradient((proposal, ising))
    return proposal.move(key, ising, *init(proposal, ising, spins))[0]


def sample(
    key: jax.Array,
    proposal: Proposal,
    ising: Ising,
    *,
    n_steps: int,
    n_chains: int | None = None,
    start: jax.Array | None = None,
) -> Chains:
    """Metropolis chains whose stationary distribution is φ ∝ exp(−E) on the proposal's space.

    Args:
        key: a random key.
        proposal: any of `qs.proposals`.
        ising: the model.
        n_steps: the steps that each chain takes. All are returned, so drop the first ones as burn-in.
        n_chains: how many chains start from uniform draws.
        start: configurations of shape (chains, n) to start from instead.

    Returns:
        The `Chains`, whose spins have shape (chains, steps, n).

    Example:
        >>> ising = qs.Ising.random(jax.random.key(0), 6)
        >>> qs.sample(jax.random.key(1), qs.proposals.Local(), ising, n_chains=4, n_steps=10).spins.shape
        (4, 10, 6)
    """
    check_arguments(proposal, ising)
    if start is not None:
        start = _checked_spins("start", start, proposal, ising)
        if n_chains not in (None, len(start)):
            raise InputError(f"`n_chains` is {n_chains}, but `start` has {len(start)} rows. Leave it out.")
        n_chains = len(start)
    n_chains, n_steps = check_length(n_chains, n_steps, ising.n)
    key, start = _start(key, proposal.space(ising.n), start, n_chains)
    with own_errors():
        record = None if traced((key, proposal, ising, start)) else proposal.chains(key, ising, start, n_steps)
        return _chains(ising, start, *(record or _sample(key, proposal, ising, start, n_steps)))


def check_length(n_chains: Any, n_steps: Any, n: int) -> tuple[int, int]:
    n_chains, n_steps = check_count("n_chains", n_chains), check_count("n_steps", n_steps)
    if n_chains * n_steps * (n + 10) > MAX_RECORDED_BYTES:
        raise TooLargeError(
            f"{n_chains} chains of {n_steps} steps would record more than 4 GiB. Sample in pieces, "
            "passing the last configurations as `start`."
        )
    return n_chains, n_steps


@jax.jit(static_argnums=(1, 3))
def _start(key: jax.Array, space: Space, start: jax.Array | None, n_chains: int) -> tuple[jax.Array, jax.Array]:
    key, start_key = jax.random.split(key)
    return key, space.random(start_key, n_chains) if start is None else start.astype(jnp.int8)


@jax.jit(static_argnums=4)
def _sample(key: jax.Array, proposal: Proposal, ising: Ising, start: jax.Array, n_steps: int) -> tuple[Any, ...]:
    def advance(state: ChainState, key: jax.Array) -> tuple[ChainState, tuple[jax.Array, jax.Array]]:
        state, accepted = step(key, proposal, ising, state)
        return state, (state.spins, accepted)

    proposal, ising = jax.lax.stop_gradient((proposal, ising))
    record = jax.lax.scan(advance, init(proposal, ising, start, n_steps), jax.random.split(key, n_steps))[1]
    return tuple(rows.swapaxes(0, 1) for rows in record)


@jax.jit
def _chains(ising: Ising, start: jax.Array, spins: jax.Array, accepted: jax.Array) -> Chains:
    moved = (spins != jnp.concatenate([start[:, None], spins[:, :-1]], 1)).any(2)
    return Chains(spins, energies_along(ising, spins), accepted, moved)
