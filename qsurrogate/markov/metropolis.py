"""The one Metropolis step, as a draw and as a matrix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate._checks import check_finite
from qsurrogate._promotion import product
from qsurrogate._random import accept
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.proposals import Proposal


class ChainState(NamedTuple):
    spins: jax.Array  # (chains, n)
    memory: Any  # the proposal's own; it holds for one Ising model


def check_arguments(proposal: Proposal, ising: Ising) -> None:
    if not isinstance(proposal, Proposal):
        raise InputError(f"`proposal` must be a proposal such as `qs.proposals.Local()`, but is {proposal!r}.")
    if not isinstance(ising, Ising):
        raise InputError(f"`ising` must be a `qs.Ising(fields, couplings)`, not a {type(ising).__name__}.")
    if getattr(ising, "qudits", None) != getattr(proposal, "qudits", None):
        raise InputError("The proposal and the model are for different sites. `qs.Sampler` samples many levels.")
    check_finite("ising", ising)
    check_finite("proposal", proposal)
    proposal.check(ising.n)


def init(proposal: Proposal, ising: Ising, spins: jax.Array, n_steps: int = 1) -> ChainState:
    """Chains at `spins`, prepared for about `n_steps` steps on `ising`."""
    return ChainState(spins, proposal.prepare(ising, len(spins), n_steps))


def step(key: jax.Array, proposal: Proposal, ising: Ising, state: ChainState) -> tuple[ChainState, jax.Array]:
    """One Metropolis step of every chain, and which proposals were accepted."""
    move_key, test_key = jax.random.split(key)
    proposed, memory = proposal.move(move_key, ising, state.spins, state.memory)
    log_ratio = proposal.tested_energy(ising, state.spins) - proposal.tested_energy(ising, proposed)
    accepted = accept(test_key, log_ratio)
    proposal.observe(memory, state.spins, spins := jnp.where(accepted[:, None], proposed, state.spins))
    return ChainState(spins, memory), accepted


def step_matrix(proposal: Proposal, ising: Ising) -> jax.Array:
    """The transition matrix of `step`."""
    return tested(proposal.matrix(ising), proposal.tested_energy(ising, proposal.space(ising.n).states()))


def acceptance(rise: Any) -> jax.Array:
    """The probability that a proposal which raises the tested energy by `rise` is accepted."""
    return jnp.exp(-jnp.maximum(rise, 0))


def tested(proposals: jax.Array, energies: jax.Array) -> jax.Array:
    """The transition matrix that a proposal matrix and its tested energies give."""
    moves = product(proposals, acceptance(energies[None] - energies[:, None]))
    moves = jnp.fill_diagonal(moves, 0, inplace=False)
    return moves + jnp.diag(jnp.maximum(1 - moves.sum(1), 0))
