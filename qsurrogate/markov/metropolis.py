"""The one Metropolis step, as a draw and as a matrix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate._checks import check_finite
from qsurrogate._promotion import product
from qsurrogate._random import accept
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov.flips import after_flips, pays
from qsurrogate.proposals import Proposal


class ChainState(NamedTuple):
    """Chains between two steps.

    Attributes:
        spins: of shape (chains, n).
        memory: the proposal's own. It holds for one Ising model.

    Example:
        >>> qs.markov.init(qs.proposals.Local(), qs.Ising.zeros(2), jnp.ones((3, 2))).spins.shape
        (3, 2)
    """

    spins: jax.Array
    memory: Any


def check_arguments(proposal: Proposal, ising: Ising) -> None:
    if not isinstance(proposal, Proposal):
        raise InputError(f"`proposal` must be a proposal such as `qs.proposals.Local()`, but is {proposal!r}.")
    if not isinstance(ising, Ising):
        raise InputError(f"`ising` must be a `qs.Ising(fields, couplings)`, not a {type(ising).__name__}.")
    if ising.qudits != getattr(proposal, "qudits", None):
        raise InputError("The proposal and the model are for different sites. `qs.Sampler` samples many levels.")
    check_finite("ising", ising)
    check_finite("proposal", proposal)
    proposal.check(ising.n)


def init(proposal: Proposal, ising: Ising, spins: jax.Array, n_steps: int = 1) -> ChainState:
    """Prepares chains for `step`.

    Args:
        proposal: any of `qs.proposals`.
        ising: the model. For another one, call `init` again.
        spins: where the chains start, of shape (chains, n).
        n_steps: about how many steps will follow. A circuit decides by it whether to keep its outcomes.

    Returns:
        The `ChainState`.

    Example:
        >>> qs.markov.init(qs.proposals.Local(), qs.Ising.zeros(2), jnp.ones((1, 2))).spins.tolist()
        [[1.0, 1.0]]
    """
    return ChainState(spins, proposal.prepare(ising, len(spins), n_steps))


def step(key: jax.Array, proposal: Proposal, ising: Ising, state: ChainState) -> tuple[ChainState, jax.Array]:
    """One Metropolis step of every chain. `jit` and `scan` apply.

    Args:
        key: a new random key for each step.
        proposal, ising: those that `init` was given.
        state: from `init` or the last step.

    Returns:
        The next state, and whether each chain's proposal was accepted, of shape (chains,).

    Example:
        >>> proposal, ising = qs.proposals.Local(), qs.Ising.zeros(2)
        >>> state = qs.markov.init(proposal, ising, jnp.ones((3, 2)))
        >>> state, accepted = jax.jit(qs.markov.step)(jax.random.key(0), proposal, ising, state)
        >>> state.spins.sum(1).tolist(), accepted.tolist()
        ([0.0, 0.0, 0.0], [True, True, True])
    """
    move_key, test_key = jax.random.split(key)
    proposed, memory = proposal.move(move_key, ising, state.spins, state.memory)
    accepted = accept(test_key, -_rise(proposal, ising, state.spins, proposed))
    proposal.observe(memory, state.spins, spins := jnp.where(accepted[:, None], proposed, state.spins))
    return ChainState(spins, memory), accepted


def _rise(proposal: Proposal, ising: Ising, before: jax.Array, after: jax.Array) -> jax.Array:
    def difference() -> jax.Array:
        return proposal.tested_energy(ising, after) - proposal.tested_energy(ising, before)

    if proposal.flips_few and type(proposal).tested_energy is Proposal.tested_energy and pays(ising):
        return after_flips(ising, before, after, jnp.zeros(len(before), ising.dtype), difference)
    return difference()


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
