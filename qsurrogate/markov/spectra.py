"""Spectral gaps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse, special

from qsurrogate._checks import traced
from qsurrogate.ising import Ising
from qsurrogate.markov.classification import check_square, checked_chain, log_balance, recurrence
from qsurrogate.markov.eigenvalues import SMALL_STATES, TOLERANCE, host_moduli
from qsurrogate.markov.matrices import MAX_MATRIX_STATES, sparse_transition_matrix, transition_matrix
from qsurrogate.markov.metropolis import check_arguments
from qsurrogate.proposals import Proposal
from qsurrogate.proposals.classical import FewTargets


def safe_sqrt(values: jax.Array) -> jax.Array:
    """A root whose derivative at zero is zero, so that absent edges do not spoil a gradient."""
    return jnp.where(values > 0, jnp.sqrt(jnp.where(values > 0, values, 1)), 0)


def discriminant(transitions: Any) -> Any:
    """√(T ∘ Tᵀ). It is symmetric, and has the eigenvalues of T if the chain is reversible."""
    if sparse.issparse(transitions):
        roots = transitions.astype(float).sqrt()
        return sparse.csr_array(roots * roots.T)
    return _dense_discriminant(transitions)


@jax.jit
def _dense_discriminant(transitions: jax.Array) -> jax.Array:
    return safe_sqrt(transitions) * safe_sqrt(transitions).T


@jax.jit
def largest_moduli(symmetric: jax.Array) -> jax.Array:
    """The two largest |λ| of a symmetric matrix, in ascending order."""
    return jnp.sort(jnp.append(jnp.abs(_eigenvalues(symmetric)), 0))[-2:]


@jax.custom_jvp
def _eigenvalues(symmetric: jax.Array) -> jax.Array:
    # JAX's own routine finds the eigenvectors too, which takes three times as long.
    return jax.pure_callback(
        np.linalg.eigvalsh,
        jax.ShapeDtypeStruct(symmetric.shape[:1], symmetric.dtype),
        symmetric,
        vmap_method="expand_dims",
    )


@_eigenvalues.defjvp
def _eigenvalues_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    values, vectors = jnp.linalg.eigh(primals[0])
    return values, jnp.einsum("ak,ab,bk->k", vectors, tangents[0], vectors, precision="highest")


def _host_gap(transitions: Any, logs: Any) -> float:
    """The gap of a concrete chain. `logs` is log π if the chain may be reversible, and else None."""
    if logs is not None:
        symmetric, roots = jax.device_get(discriminant(transitions)), np.sqrt(special.softmax(np.asarray(logs, float)))
        # A counted matrix misses detailed balance by its noise.
        if np.linalg.norm(symmetric @ roots - roots) < 1e-5:
            return 1 - host_moduli(symmetric, True, roots)[0]
    size = transitions.shape[0]
    return 1 - host_moduli(checked_chain(transitions), False, np.full(size, size**-0.5))[0]


def spectral_gap(transitions: Any) -> jax.Array:
    """1 − max |λ| over all eigenvalues of a chain but the leading one.

    Args:
        transitions: a row-stochastic matrix of shape (size, size), dense or from `scipy.sparse`.

    Returns:
        A scalar. It is exactly 0 if the chain is periodic or splits in parts, and `classify` then gives the reason.

    Example:
        >>> round(float(qs.markov.spectral_gap(jnp.array([[0.9, 0.1], [0.3, 0.7]]))), 6)
        0.4
    """
    if traced(transitions):
        check_square(transitions)
        return jnp.maximum(1 - jnp.sort(jnp.append(jnp.abs(jnp.linalg.eigvals(transitions)), 0))[-2], 0)
    matrix = checked_chain(transitions)
    return jnp.asarray(0.0 if recurrence(matrix)[2] else max(_host_gap(matrix, log_balance(matrix)), 0.0))


def explained_gap(
    proposal: Proposal, ising: Ising, dense: Callable[[Proposal, Ising], jax.Array] = transition_matrix
) -> tuple[float, str | None]:
    """The gap for concrete arguments, and the reason if it is zero. `dense` builds T unless that is sparse."""
    space = proposal.space(ising.n)
    use_sparse = space.size > (SMALL_STATES if isinstance(proposal, FewTargets) else MAX_MATRIX_STATES)
    transitions: Any = (sparse_transition_matrix if use_sparse else dense)(proposal, ising)
    value = _host_gap(transitions, -np.asarray(ising.energies(space)))
    rounding = 16 * np.finfo(transitions.dtype).eps
    if value < max(1e3 * TOLERANCE, 64 * rounding) and (reason := recurrence(checked_chain(transitions))[2]):
        return 0.0, reason
    return (float(value), None) if value > rounding else (0.0, "too small to tell from rounding")


def gap(proposal: Proposal, ising: Ising) -> jax.Array:
    """The spectral gap of the Metropolis chain, with derivatives in the proposal and the model.

    It uses detailed balance, which makes it quicker than `spectral_gap(transition_matrix(...))`. Outside `jit`
    and `grad` it iterates instead of diagonalising, and proposals with sparse matrices reach 2²⁰ states.

    Args:
        proposal: any of `qs.proposals`.
        ising: the model.

    Returns:
        A scalar from 0 to 1. A chain forgets its start in about 1/gap steps.

    Example:
        >>> round(float(qs.markov.gap(qs.proposals.Uniform(), qs.Ising.zeros(2))), 4)
        1.0
    """
    check_arguments(proposal, ising)
    # Under `jit`, even arithmetic on concrete arguments is traced.
    if traced((proposal, ising, jnp.negative(0))):
        return jnp.maximum(1 - largest_moduli(discriminant(transition_matrix(proposal, ising)))[0], 0)
    return jnp.asarray(explained_gap(proposal, ising)[0], ising.dtype)
