"""Exact matrices of small chains. They are row-stochastic, in the order of the proposal's space."""

import jax
import numpy as np
from scipy import sparse

from qsurrogate.errors import TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.markov.metropolis import acceptance, check_arguments, step_matrix
from qsurrogate.proposals import Proposal
from qsurrogate.proposals.classical import FewTargets

MAX_MATRIX_STATES = 2**13

_proposal_matrix = jax.jit(lambda proposal, ising: proposal.matrix(ising))
_transition_matrix = jax.jit(step_matrix)


def _check(proposal: Proposal, ising: Ising) -> None:
    check_arguments(proposal, ising)
    proposal.space(ising.n).check_size(MAX_MATRIX_STATES, "hold in a matrix", "Use `qs.sample` instead.")


def proposal_matrix(proposal: Proposal, ising: Ising) -> jax.Array:
    """The chances of a proposal's moves, before any test.

    Args:
        proposal: any of `qs.proposals`, on 2¹³ states at most.
        ising: the model.

    Returns:
        Q of shape (size, size). Q[a, b] is the probability that state b is proposed from state a.

    Example:
        >>> qs.markov.proposal_matrix(qs.proposals.Local(), qs.Ising.zeros(2))[0].tolist()
        [0.0, 0.5, 0.5, 0.0]
    """
    _check(proposal, ising)
    return _proposal_matrix(proposal, ising)


def transition_matrix(proposal: Proposal, ising: Ising) -> jax.Array:
    """The chances of one Metropolis step on φ.

    Args:
        proposal: any of `qs.proposals`, on 2¹³ states at most.
        ising: the model.

    Returns:
        T of shape (size, size). T[a, b] is the probability that the step leads from state a to state b.

    Example:
        >>> field = qs.Ising([jnp.log(2)], [[0.0]])  # Up is a quarter as likely as down.
        >>> qs.markov.transition_matrix(qs.proposals.Local(), field).round(2).tolist()
        [[0.0, 1.0], [0.25, 0.75]]
    """
    _check(proposal, ising)
    return _transition_matrix(proposal, ising)


def sparse_transition_matrix(proposal: Proposal, ising: Ising) -> sparse.csr_array:
    """`transition_matrix` for up to 2²⁰ states. It cannot be traced.

    Args:
        proposal: one with few targets: `Local`, `PairFlip`, `Swap` or `Jump`.
        ising: the model.

    Returns:
        T as a SciPy array of shape (size, size).

    Example:
        >>> qs.markov.sparse_transition_matrix(qs.proposals.Local(), qs.Ising.zeros(10)).nnz
        10240
    """
    check_arguments(proposal, ising)
    if not isinstance(proposal, FewTargets):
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
def _moves(proposal: FewTargets, ising: Ising) -> tuple[jax.Array, jax.Array]:
    table, energies = proposal.table(ising.n), ising.energies(proposal.space(ising.n))
    return table, acceptance(energies[table] - energies[:, None])
