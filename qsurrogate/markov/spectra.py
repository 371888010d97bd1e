"""Spectral gaps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from qsurrogate.ising import Ising
from qsurrogate.markov.matrices import MAX_MATRIX_STATES, sparse_transition_matrix, transition_matrix
from qsurrogate.markov.structure import check_square, checked_chain, log_balance, recurrence
from qsurrogate.proposals import Proposal

DENSE_STATES = 2**11  # beyond this, Lanczos or Arnoldi iteration finds the two eigenvalues that matter


def safe_sqrt(values: jax.Array) -> jax.Array:
    """A root whose derivative at zero is zero, so that absent edges do not spoil a gradient."""
    return jnp.where(values > 0, jnp.sqrt(jnp.where(values > 0, values, 1)), 0)


def discriminant(transitions: Any) -> Any:
    """√(T ∘ Tᵀ). It is symmetric, and has the eigenvalues of T if the chain is reversible."""
    if sparse.issparse(transitions):
        roots = transitions.astype(float).sqrt()
        return sparse.csr_array(roots * roots.T)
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


def host_moduli(matrix: sparse.csr_array, symmetric: bool) -> np.ndarray:
    """The two largest |λ| of a concrete matrix, in ascending order."""
    size, matrix = matrix.shape[0], matrix.astype(float)
    if size <= DENSE_STATES:
        values = (np.linalg.eigvalsh if symmetric else np.linalg.eigvals)(matrix.toarray())
    else:
        start = np.random.default_rng(0).normal(size=size)
        operand = matrix.toarray() if matrix.nnz > size**2 / 4 else matrix
        solver = linalg.eigsh if symmetric else linalg.eigs
        values = solver(operand, 2, v0=start, ncv=40, tol=1e-12, return_eigenvectors=False)
    return np.sort(np.append(np.abs(values), 0))[-2:]


def spectral_gap(transitions: Any) -> jax.Array:
    """1 − max |λ| over all eigenvalues of a row-stochastic matrix, dense or sparse, but the leading one.

    It is exactly 0 if the chain is periodic or splits in parts, and `classify` then gives the reason.

    Example:
        >>> round(float(spectral_gap(jnp.array([[0.9, 0.1], [0.3, 0.7]]))), 6)
        0.4
    """
    if isinstance(transitions, jax.core.Tracer):
        check_square(transitions)
        return jnp.maximum(1 - jnp.sort(jnp.append(jnp.abs(jnp.linalg.eigvals(transitions)), 0))[-2], 0)
    matrix = checked_chain(transitions)
    if recurrence(matrix)[2]:
        return jnp.zeros(())
    reversible = log_balance(matrix) is not None
    return jnp.asarray(max(1 - host_moduli(discriminant(matrix) if reversible else matrix, reversible)[0], 0.0))


def gap(proposal: Proposal, ising: Ising) -> jax.Array:
    """The spectral gap of the Metropolis chain, with derivatives in the proposal and the model.

    It relies on detailed balance, which makes it quicker than `spectral_gap(transition_matrix(...))`. Past
    2¹¹ states it iterates instead of diagonalising, and proposals with sparse matrices reach 2²⁰.
    """
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((proposal, ising)))
    size = proposal.space(ising.n).size if isinstance(proposal, Proposal) and isinstance(ising, Ising) else 0
    if size > DENSE_STATES and not traced:
        build = (
            sparse_transition_matrix if hasattr(proposal, "table") or size > MAX_MATRIX_STATES else transition_matrix
        )
        return spectral_gap(build(proposal, ising))
    return jnp.maximum(1 - largest_moduli(discriminant(transition_matrix(proposal, ising)))[0], 0)
