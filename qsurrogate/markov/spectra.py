"""Spectral gaps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse, special
from scipy.sparse import linalg

from qsurrogate._checks import traced
from qsurrogate.errors import TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.markov.matrices import MAX_MATRIX_STATES, sparse_transition_matrix, transition_matrix
from qsurrogate.markov.metropolis import check_arguments
from qsurrogate.markov.structure import check_square, checked_chain, log_balance, recurrence
from qsurrogate.proposals import Proposal
from qsurrogate.proposals.classical import Choice

_SMALL_STATES = 2**8  # beyond this, Lanczos or Arnoldi iteration is quicker than diagonalising
_TOLERANCE = 1e-9  # of an eigenvector's residual. The error of the eigenvalue is at most that, and mostly its square.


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


def host_moduli(matrix: Any, symmetric: bool, leading: np.ndarray | None = None) -> np.ndarray:
    """The two largest |λ| of a concrete matrix, dense or sparse, in ascending order.

    Args:
        leading: the unit eigenvector of the eigenvalue 1, if that is known to be the largest.
    """
    size, matrix = matrix.shape[0], matrix.astype(float, copy=False)
    if sparse.issparse(matrix) and (size <= _SMALL_STATES or matrix.nnz > size**2 / 4):
        matrix = matrix.toarray()
    if size > _SMALL_STATES:
        try:
            return _iterated_moduli(matrix, linalg.eigsh if symmetric else linalg.eigs, leading)
        except linalg.ArpackNoConvergence:
            if size > MAX_MATRIX_STATES:
                raise TooLargeError(
                    f"The chain's slowest modes lie too close together for iteration, and its {size} states are more "
                    f"than the {MAX_MATRIX_STATES} that can be diagonalised. Use a smaller or a warmer model."
                ) from None
    dense = matrix.toarray() if sparse.issparse(matrix) else matrix
    values = np.linalg.eigvalsh(dense) if symmetric else np.linalg.eigvals(dense)
    return np.sort(np.append(np.abs(values), 0))[-2:]


def _iterated_moduli(matrix: Any, solver: Callable[..., Any], leading: np.ndarray | None) -> np.ndarray:
    """One at a time: asked for two, Lanczos iteration may skip an eigenvalue that nearly equals the first."""
    size, rng = matrix.shape[0], np.random.default_rng(0)
    # It gives up once diagonalising would have been as quick.
    restarts = int(np.clip(size**3 / (96 * (matrix.size + 100 * size)), 4, 500))

    def largest(operator: Any) -> tuple[Any, np.ndarray]:
        if not (operator @ (start := rng.normal(size=size))).any():  # ARPACK refuses an operator that is zero.
            return 0, start
        values, vectors = solver(operator, 1, v0=start, ncv=40, tol=_TOLERANCE, maxiter=restarts)
        return values[0], vectors[:, 0]

    first, vector = largest(matrix) if leading is None else (1, leading)
    rest = linalg.LinearOperator(matrix.shape, lambda x: matrix @ x - first * (vector @ x) * vector, dtype=float)
    return np.sort(np.abs([largest(rest)[0], first]))


def _unit_roots(logs: np.ndarray) -> np.ndarray:
    return np.sqrt(special.softmax(np.asarray(logs, float)))


def spectral_gap(transitions: Any) -> jax.Array:
    """1 − max |λ| over all eigenvalues of a row-stochastic matrix, dense or sparse, but the leading one.

    It is exactly 0 if the chain is periodic or splits in parts, and `classify` then gives the reason.

    Example:
        >>> round(float(spectral_gap(jnp.array([[0.9, 0.1], [0.3, 0.7]]))), 6)
        0.4
    """
    if traced(transitions):
        check_square(transitions)
        return jnp.maximum(1 - jnp.sort(jnp.append(jnp.abs(jnp.linalg.eigvals(transitions)), 0))[-2], 0)
    matrix = checked_chain(transitions)
    if recurrence(matrix)[2]:
        return jnp.zeros(())
    if (logs := log_balance(matrix)) is None:
        second = host_moduli(matrix, False, _unit_roots(np.zeros(matrix.shape[0])))[0]
    else:
        second = host_moduli(discriminant(matrix), True, _unit_roots(logs))[0]
    return jnp.asarray(max(1 - second, 0.0))


def explained_gap(
    proposal: Proposal, ising: Ising, dense: Callable[[Proposal, Ising], jax.Array] = transition_matrix
) -> tuple[float, str | None]:
    """The gap for concrete arguments, and the reason if it is zero. `dense` builds T unless that is sparse."""
    space = proposal.space(ising.n)
    few = space.size > (_SMALL_STATES if isinstance(proposal, Choice) else MAX_MATRIX_STATES)
    transitions: Any = (sparse_transition_matrix if few else dense)(proposal, ising)
    symmetric, roots = jax.device_get(discriminant(transitions)), _unit_roots(-np.asarray(ising.energies(space)))
    # A counted matrix misses detailed balance by its noise.
    balanced = np.linalg.norm(symmetric @ roots - roots) < 1e-5
    value = 1 - host_moduli(symmetric, True, roots)[0] if balanced else spectral_gap(transitions)
    rounding = 16 * np.finfo(transitions.dtype).eps
    if value < max(_TOLERANCE, 64 * rounding) and (reason := recurrence(checked_chain(transitions))[2]):
        return 0.0, reason
    return (float(value), None) if value > rounding else (0.0, "too small to tell from rounding")


def gap(proposal: Proposal, ising: Ising) -> jax.Array:
    """The spectral gap of the Metropolis chain, with derivatives in the proposal and the model.

    It uses detailed balance, which makes it quicker than `spectral_gap(transition_matrix(...))`. Outside `jit`
    and `grad` it iterates instead of diagonalising, and proposals with sparse matrices reach 2²⁰ states.
    """
    check_arguments(proposal, ising)
    # Under `jit`, even arithmetic on concrete arguments is traced.
    if traced((proposal, ising, jnp.negative(0))):
        return jnp.maximum(1 - largest_moduli(discriminant(transition_matrix(proposal, ising)))[0], 0)
    return jnp.asarray(explained_gap(proposal, ising)[0], ising.dtype)
