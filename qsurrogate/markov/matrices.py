"""Exact matrices of small chains. They are row-stochastic, in the order of the proposal's space."""

import jax
import numpy as np
from scipy import sparse

from qsurrogate.errors import TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.markov.metropolis import acceptance, check_arguments, step_matrix
from qsurrogate.proposals import Proposal
from qsurrogate.proposals.classical import Choice

MAX_MATRIX_STATES = 2**13

_proposal_matrix = jax.jit(lambda proposal, ising: proposal.matrix(ising))
_transition_matrix = jax.jit(step_matrix)


def _check(proposal: Proposal, ising: Ising) -> None:
    check_arguments(proposal, ising)
    proposal.space(ising.n).check_size(MAX_MATRIX_STATES, "hold in a matrix", "Use `qs.sample` instead.")


def proposal_matrix(proposal: Proposal, ising: Ising) -> jax.Array:
    """Q[a, b], the probability that state b is proposed from state a."""
    _check(proposal, ising)
    return _proposal_matrix(proposal, ising)


def transition_matrix(proposal: Proposal, ising: Ising) -> jax.Array:
    """T[a, b], the probability that one Metropolis step on φ leads from state a to state b."""
    _check(proposal, ising)
    return _transition_matrix(proposal, ising)


def sparse_transition_matrix(proposal: Proposal, ising: Ising) -> sparse.csr_array:
    """T of a proposal with few targets (`Local`, `PairFlip`, `Swap`, `Jump`), for up to 2²⁰ states."""
    check_arguments(proposal, ising)
    if not isinstance(proposal, Choice):
        raise TooLargeError(
            f"`{type(proposal).__name__}` has no sparse matrix, and a dense one holds {MAX_MATRIX_STATES} states "
            "at most. Measure `autocorrelation_time` on the chains of `qs.sample` instead."
        )
    proposal.space(ising.n).check_size(2**20, "hold in a sparse matrix", "Use `qs.sample` instead.")
    table, chances = jax.device_get(_moves(proposal, ising))
    rows = np.arange(len(table)).repeat(table.shape[1])
    moves = sparse.csr_array((chances.ravel() / table.shape[1], (rows, table.ravel())), (len(table),) * 2)
    return sparse.csr_array(moves + sparse.diags_array((1 - chances).mean(1)))


@jax.jit
def _moves(proposal: Choice, ising: Ising) -> tuple[jax.Array, jax.Array]:
    table, energies = proposal.table(ising.n), ising.energies(proposal.space(ising.n))
    return table, acceptance(energies[table] - energies[:, None])
