"""Exact matrices of small chains. They are row-stochastic, in the order of the proposal's space."""

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_finite, concrete, real_array
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov.metropolis import check_arguments, step_matrix
from qsurrogate.proposals import Proposal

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


def spectral_gap(transitions: jax.Array) -> jax.Array:
    """1 − max |λ| over all eigenvalues of a row-stochastic matrix but the leading one.

    Example:
        >>> round(float(spectral_gap(jnp.array([[0.9, 0.1], [0.3, 0.7]]))), 6)
        0.4
    """
    matrix = real_array("transitions", transitions)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not matrix.size:
        raise InputError(f"`transitions` must be a square matrix, but has shape {matrix.shape}.")
    check_finite("transitions", matrix)
    if (values := concrete(matrix)) is not None and (
        values.min() < -1e-6 or np.abs(values.sum(1) - 1).max() > 1e-3
    ):
        raise InputError(
            "`transitions` must be row-stochastic: no negative entry, and every row sums to 1. "
            "If its columns do, pass the transpose."
        )
    return _spectral_gap(matrix)


@jax.jit
def _spectral_gap(matrix: jax.Array) -> jax.Array:
    moduli = jnp.abs(jnp.linalg.eigvals(matrix))
    return jnp.maximum(1 - jnp.sort(jnp.append(moduli, 0))[-2], 0)
