"""Operators as matrices: exact answers for small systems."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from qsurrogate.vmc.operators.base import Operator, check_hamiltonian

MAX_ELEMENTS = 2**26


@jax.jit
def _rows(operator: Operator, index: jax.Array) -> tuple[jax.Array, jax.Array]:
    spins = operator.space.spins(index)
    others, elements = operator.connections(spins)
    return operator.space.index(others), jnp.where(operator.space.contains(spins)[:, None], elements, 0)


@jax.jit
def _inside(operator: Operator) -> jax.Array:
    return operator.space.contains(operator.space.states())


def check_summable(operator: Operator) -> None:
    operator.space.check_size(MAX_ELEMENTS // operator.width, "sum over", "Estimate by sampling instead.")


def sparse_matrix(operator: Operator) -> sparse.csr_array:
    """An operator as a matrix.

    Args:
        operator: any `Operator`.

    Returns:
        A SciPy array of shape (size, size), in the order of the operator's space.

    Example:
        >>> qs.vmc.sparse_matrix(qs.vmc.PauliSum.of({"X0": 1}, 1)).toarray().real.tolist()
        [[0.0, 1.0], [1.0, 0.0]]
    """
    size, width = operator.space.size, operator.width
    check_summable(operator)
    height, blocks = min(size, max(1, 2**19 // width)), []
    for start in range(0, size, height):
        columns, elements = jax.device_get(_rows(operator, np.arange(start, start + height, dtype=np.int32) % size))
        rows, places = np.nonzero(elements)
        blocks.append(sparse.csr_array((elements[rows, places], (rows, columns[rows, places])), (height, size)))
    return sparse.vstack(blocks, "csr")[:size]


def exact_energy(operator: Operator) -> float:
    """The lowest eigenvalue in the operator's space.

    Args:
        operator: a Hermitian one, whose space is small enough for `sparse_matrix`.

    Returns:
        The eigenvalue.

    Example:
        >>> round(qs.vmc.exact_energy(qs.vmc.xxz(4, delta=1)), 4)
        -8.0
    """
    matrix = sparse_matrix(operator := check_hamiltonian("operator", operator))
    inside = np.flatnonzero(_inside(operator))
    matrix = matrix[inside][:, inside].astype(np.result_type(matrix.dtype, np.float64))
    if len(inside) <= 512 or not matrix.nnz:
        return float(np.linalg.eigvalsh(matrix.toarray())[0]) if matrix.nnz else 0.0
    # Lanczos cannot find an eigenvalue of zero, so the spectrum is moved below it.
    shift, start = 2 * abs(matrix).sum(1).max(), np.random.default_rng(0).normal(size=len(inside))
    lowered = matrix - shift * sparse.eye_array(len(inside))
    return float(eigsh(lowered, 1, which="SA", v0=start, tol=1e-11, return_eigenvectors=False)[0] + shift)
