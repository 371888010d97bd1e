"""What kind of chain a matrix describes. This is work on its graph, done on the host."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from qsurrogate._checks import check_finite
from qsurrogate.errors import InputError


class Classification(NamedTuple):
    irreducible: bool
    period: int  # of the states that the chain keeps returning to; the longest, if they form several classes
    ergodic: bool  # irreducible, with period 1
    reversible: bool  # whether detailed balance holds for some π with no zero
    stationary: np.ndarray | None  # None if there are several stationary distributions
    reason: str | None  # why the gap is zero


def checked_chain(transitions: Any) -> sparse.csr_array:
    """A concrete row-stochastic matrix, dense or sparse, with only its positive entries stored."""
    check_square(transitions)
    matrix = sparse.csr_array(transitions if sparse.issparse(transitions) else np.asarray(transitions), copy=True)
    if np.iscomplexobj(matrix.data):
        raise InputError(f"`transitions` must be real, but has dtype {matrix.dtype}.")
    matrix = matrix.astype(np.result_type(matrix.dtype, np.float32))
    matrix.sum_duplicates()
    check_finite("transitions", matrix.data)
    if matrix.data.min(initial=0) < -1e-6 or np.abs(matrix.sum(1) - 1).max() > 1e-4:
        raise InputError(
            "`transitions` must be row-stochastic: no negative entry, and every row sums to 1. "
            "If its columns do, pass the transpose."
        )
    matrix.data = np.maximum(matrix.data, 0)
    matrix.eliminate_zeros()
    return matrix


def check_square(transitions: Any) -> None:
    shape = transitions.shape if isinstance(transitions, jax.Array) else np.shape(transitions)
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise InputError(f"`transitions` must be a square matrix, but has shape {shape}.")


def recurrence(matrix: sparse.csr_array) -> tuple[list[np.ndarray], int, str | None]:
    """The classes that the chain cannot leave, the longest of their periods, and why the gap is zero if it is."""
    labels = csgraph.connected_components(matrix, connection="strong")[1]
    rows, columns = matrix.nonzero()
    closed = ~np.isin(labels, labels[rows[labels[rows] != labels[columns]]])
    states = np.flatnonzero(closed)[np.argsort(labels[closed], kind="stable")]
    classes = np.split(states, np.flatnonzero(np.diff(labels[states])) + 1)
    period = 1
    if not np.isin(labels[closed], labels[matrix.diagonal() > 0]).all():
        # Every edge closes a cycle with a tree of shortest paths, and the period divides each cycle's length.
        depths = csgraph.dijkstra(matrix, indices=[part[0] for part in classes], unweighted=True, min_only=True)
        rows, columns, periods = rows[closed[rows]], columns[closed[rows]], np.zeros(len(labels), int)
        np.gcd.at(periods, labels[rows], (depths[rows] + 1 - depths[columns]).astype(int))
        period = int(periods.max())
    if len(classes) > 1:
        return classes, period, f"not ergodic: it splits into {len(classes)} closed classes"
    return classes, period, f"not ergodic: it has period {period}" if period > 1 else None


def log_balance(matrix: sparse.csr_array) -> np.ndarray | None:
    """log π, up to a constant in each class, if π satisfies detailed balance with the matrix. Else None."""
    both = sparse.csr_array(matrix.minimum(matrix.T))
    roots = np.unique(csgraph.connected_components(both, directed=False)[1], return_index=True)[1]
    parents = csgraph.dijkstra(both, indices=roots, unweighted=True, min_only=True, return_predecessors=True)[1]
    children, logs = np.flatnonzero(parents >= 0), np.zeros(len(parents))
    if len(children):
        down, up = (
            matrix[ends].astype(float) for ends in ((parents[children], children), (children, parents[children]))
        )
        logs[children] = np.log(down) - np.log(up)
    parents[roots] = roots
    while (parents != parents[parents]).any():
        logs, parents = logs + logs[parents], parents[parents]
    rows, columns = matrix.nonzero()
    downhill = logs[columns] >= logs[rows]
    rows, columns, strays = rows[downhill], columns[downhill], (rows[~downhill], columns[~downhill])
    tolerance = 1e4 * np.finfo(matrix.dtype).eps if matrix.dtype == np.float64 else 1e-5
    expected = sparse.csr_array(
        (matrix[rows, columns] * np.exp(logs[rows] - logs[columns]), (columns, rows)), matrix.shape
    )
    pairs = np.concatenate([columns, strays[0]]), np.concatenate([rows, strays[1]])
    return logs if np.allclose(matrix[pairs], expected[pairs], rtol=100 * tolerance, atol=tolerance) else None


def classify(transitions: Any) -> Classification:
    """The properties of a chain.

    Args:
        transitions: a row-stochastic matrix of shape (size, size), dense or from `scipy.sparse`.

    Returns:
        Whether it is `irreducible`, `ergodic` and `reversible`, its `period`, and the `reason` if its gap is zero.
        Also its `stationary` distribution, of shape (size,), or None if there are several.

    Example:
        >>> qs.markov.classify([[0, 1], [1, 0]]).reason
        'not ergodic: it has period 2'
    """
    matrix = checked_chain(transitions)
    (classes, period, reason), logs = recurrence(matrix), log_balance(matrix)
    irreducible, stationary = len(classes[0]) == matrix.shape[0], None
    if len(classes) == 1:
        stationary = np.zeros(matrix.shape[0])
        stationary[classes[0]] = _stationary(matrix[classes[0]][:, classes[0]], logs if irreducible else None)
    return Classification(irreducible, period, irreducible and period == 1, logs is not None, stationary, reason)


def _stationary(matrix: sparse.csr_array, logs: np.ndarray | None) -> np.ndarray:
    size = matrix.shape[0]
    if logs is not None or (logs := log_balance(matrix)) is not None:
        weights = np.exp(logs - logs.max())
    else:
        flow = (sparse.eye_array(size) - matrix.T).astype(float).tocsc()
        weights = np.append(1, linalg.spsolve(flow[1:, 1:], -flow[1:, [0]].toarray())).clip(0)
    return weights / weights.sum()


def stationary_distribution(transitions: Any) -> np.ndarray:
    """The π with πT = π. If there are several, that is an error.

    Args:
        transitions: T, as for `classify`.

    Returns:
        π, of shape (size,).

    Example:
        >>> qs.markov.stationary_distribution([[0.9, 0.1], [0.3, 0.7]]).round(2).tolist()
        [0.75, 0.25]
    """
    found = classify(transitions)
    if found.stationary is None:
        raise InputError(f"The chain has several stationary distributions, because it is {found.reason}.")
    return found.stationary
