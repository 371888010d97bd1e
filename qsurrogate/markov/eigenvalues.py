"""The two largest |λ| of a concrete matrix, found on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse import linalg

from qsurrogate.errors import TooLargeError
from qsurrogate.markov.matrices import MAX_MATRIX_STATES

SMALL_STATES = 2**8  # beyond this, Lanczos or Arnoldi iteration is quicker than diagonalising
TOLERANCE = 1e-9  # of an eigenvector's residual. The error of the eigenvalue is at most that, and mostly its square.
_MOST_PRODUCTS = 20_000
_BASIS = 40  # vectors that ARPACK keeps


def host_moduli(matrix: Any, symmetric: bool, leading: np.ndarray | None = None) -> np.ndarray:
    """The two largest |λ| of a matrix, dense or sparse, in ascending order.

    They are found one at a time: asked for two, iteration may skip an eigenvalue that nearly equals the first.

    Args:
        leading: the unit eigenvector of the eigenvalue 1, if that is known to be the largest.
    """
    size, matrix = matrix.shape[0], matrix.astype(float, copy=False)
    if sparse.issparse(matrix) and (size <= SMALL_STATES or matrix.nnz > size**2 / 4):
        matrix = matrix.toarray()
    if size > SMALL_STATES:
        # Iteration gives up once diagonalising would have been as quick.
        products = int(np.clip(size**3 / (2.5 * (matrix.size + 100 * size)), 4 * _BASIS, _MOST_PRODUCTS))
        try:
            first, vector = _restarted(matrix, symmetric, products) if leading is None else (1, leading)

            def rest(x: np.ndarray) -> np.ndarray:
                return matrix @ x - first * (vector @ x) * vector

            if symmetric:
                return np.sort(np.abs([_lanczos(rest, size, products), first]))
            second = _restarted(linalg.LinearOperator(matrix.shape, rest, dtype=float), False, products)[0]
            return np.sort(np.abs([second, first]))
        except linalg.ArpackNoConvergence, np.linalg.LinAlgError:
            if size > MAX_MATRIX_STATES:
                raise TooLargeError(
                    f"The chain's slowest modes lie too close together for iteration, and its {size} states are more "
                    f"than the {MAX_MATRIX_STATES} that can be diagonalised. Use a smaller or a warmer model."
                ) from None
    dense = matrix.toarray() if sparse.issparse(matrix) else matrix
    values = np.linalg.eigvalsh(dense) if symmetric else np.linalg.eigvals(dense)
    return np.sort(np.append(np.abs(values), 0))[-2:]


def _restarted(operator: Any, symmetric: bool, products: int) -> tuple[Any, np.ndarray]:
    """The eigenvalue of largest modulus and its vector, by ARPACK."""
    start = np.random.default_rng(0).normal(size=operator.shape[0])
    if not (operator @ start).any():  # ARPACK refuses an operator that is zero.
        return 0, start
    solver = linalg.eigsh if symmetric else linalg.eigs
    values, vectors = solver(operator, 1, v0=start, ncv=_BASIS, tol=TOLERANCE, maxiter=products // _BASIS)
    return values[0], vectors[:, 0]


def _lanczos(apply: Callable[[np.ndarray], np.ndarray], size: int, products: int) -> float:
    """The largest |λ|, by Lanczos iteration that keeps two vectors and never restarts.

    ARPACK spends most of its time keeping its vectors orthogonal, and forgets at each restart how it had told a crowd
    of eigenvalues apart. Here eigenvalues come to repeat instead, which does no harm to the extreme ones.
    """
    vector, last = np.random.default_rng(1).normal(size=size), np.zeros(size)
    diagonal, beside, due = list[float](), [float(np.linalg.norm(vector))], 16.0
    for count in range(1, products + 1):
        vector = vector / beside[-1]
        image = apply(vector) - beside[-1] * last
        diagonal.append(vector @ image)
        last, vector = vector, image - diagonal[-1] * vector
        beside.append(float(np.linalg.norm(vector)))
        if count >= due or beside[-1] < TOLERANCE:
            ends = (
                scipy.linalg.eigh_tridiagonal(diagonal, beside[1:-1], select="i", select_range=(end, end))
                for end in (0, count - 1)
            )
            moduli, residuals = np.abs([(value[0], beside[-1] * weights[-1, 0]) for value, weights in ends]).T
            # An end that settles early, such as a lone eigenvalue near −1, may yet be passed by the other.
            if (moduli + residuals).max() < moduli.max() + TOLERANCE:
                return moduli.max()
            due = 1.05 * count + 4
    raise np.linalg.LinAlgError("Lanczos iteration did not converge.")
