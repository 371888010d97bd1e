"""Running chains."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate._checks import check_count, spin_array
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.markov.metropolis import ChainState, check_arguments, init, step
from qsurrogate.proposals import Proposal
from qsurrogate.spins import check_inside

MAX_RECORDED_SPINS = 2**32


class Chains(NamedTuple):
    """The state of every chain after every step."""

    spins: jax.Array  # (chains, steps, n), int8
    energies: jax.Array  # (chains, steps)
    accepted: jax.Array  # (chains, steps); an accepted proposal may be the state that the chain was in
    moved: jax.Array  # (chains, steps)


def _checked_spins(name: str, spins: jax.Array, proposal: Proposal, ising: Ising) -> jax.Array:
    spins = spin_array(name, spins, ising.n)
    check_inside(name, spins, proposal.sector)
    return spins


def propose(key: jax.Array, proposal: Proposal, ising: Ising, spins: jax.Array) -> jax.Array:
    """One proposed configuration for each row of `spins`, before any test: (chains, n) -> (chains, n).

    Example:
        >>> import qsurrogate as qs
        >>> ising = qs.Ising.random(jax.random.key(0), 6)
        >>> qs.propose(jax.random.key(1), qs.proposals.Trotter(), ising, jnp.ones((3, 6))).shape
        (3, 6)
    """
    check_arguments(proposal, ising)
    return _propose(key, proposal, ising, _checked_spins("spins", spins, proposal, ising))


@jax.jit
def _propose(key: jax.Array, proposal: Proposal, ising: Ising, spins: jax.Array) -> jax.Array:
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
        n_steps: the steps that each chain takes. All are returned, so drop the first ones as burn-in.
        n_chains: how many chains start from uniform draws.
        start: configurations of shape (chains, n) to start from instead.

    Example:
        >>> import qsurrogate as qs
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
    n_chains, n_steps = check_count("n_chains", n_chains), check_count("n_steps", n_steps)
    if n_chains * n_steps * ising.n > MAX_RECORDED_SPINS:
        raise TooLargeError(
            f"{n_chains} chains of {n_steps} steps would record more than 2^32 spins. Sample in pieces, "
            "passing the last configurations as `start`."
        )
    return _sample(key, proposal, ising, start, n_chains, n_steps)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _sample(
    key: jax.Array, proposal: Proposal, ising: Ising, start: jax.Array | None, n_chains: int, n_steps: int
) -> Chains:
    def advance(state: ChainState, key: jax.Array) -> tuple[ChainState, Chains]:
        new, accepted = step(key, proposal, ising, state)
        return new, Chains(new.spins, ising.energy(new.spins), accepted, (new.spins != state.spins).any(1))

    keys = jax.random.split(key, n_steps + 1)
    spins = proposal.space(ising.n).random(keys[0], n_chains) if start is None else start.astype(jnp.int8)
    _, record = jax.lax.scan(advance, init(proposal, ising, spins, n_steps), keys[1:])
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), record)
