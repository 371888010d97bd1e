"""Szegedy's quantum walk of a Markov chain, applied on the chain's edges."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from scipy import sparse

from qsurrogate._arrays import gather
from qsurrogate._checks import check_count, check_shape, traced
from qsurrogate._promotion import common_type, product
from qsurrogate._pytree import Pytree, static
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.markov.classification import check_square, checked_chain, classify, log_balance, recurrence
from qsurrogate.markov.eigenvalues import host_moduli
from qsurrogate.markov.spectra import discriminant, largest_moduli, safe_sqrt

MAX_EDGES = 2**26
MAX_DENSE_STATES = 2**12


def phase_gap_of(gap: Any) -> jax.Array:
    """The phase gap of the walk of a reversible chain.

    Args:
        gap: the chain's spectral gap δ, of any shape.

    Returns:
        2 arccos(1 − δ) ≈ 2√(2δ), of the same shape.

    Example:
        >>> round(float(qs.walks.phase_gap_of(0.005)), 2)
        0.2
    """
    return 4 * jnp.arcsin(jnp.sqrt(jnp.maximum(jnp.asarray(gap), 0) / 2))


class Szegedy(Pytree):
    """W = (2BB† − 1)(2AA† − 1), where A|x⟩ = Σ_y √T[x,y] |x,y⟩ and B|y⟩ = Σ_x √T[y,x] |x,y⟩.

    A state has one amplitude for each pair (`rows[k]`, `columns[k]`) that T connects in either direction. W is
    the identity on all other pairs.

    Args:
        transitions: row-stochastic: a dense array, a `scipy.sparse` matrix, or a `BCOO`. A dense array or the
            values of a `BCOO` may be traced. A traced dense array has every pair as an edge.

    Example:
        >>> walk = qs.walks.Szegedy(jnp.array([[0.9, 0.1], [0.3, 0.7]]))
        >>> round(float(walk.phase_gap()), 4)  # 2 arccos 0.6
        1.8546
    """

    transitions: dataclasses.InitVar[Any]
    size: int = static(init=False)
    rows: jax.Array = dataclasses.field(init=False)
    columns: jax.Array = dataclasses.field(init=False)
    forward: jax.Array = dataclasses.field(init=False)  # √T[row, column]
    backward: jax.Array = dataclasses.field(init=False)  # √T[column, row]

    def __post_init__(self, transitions: Any) -> None:
        size, rows, columns, values = _entries(transitions)
        ahead, behind = rows.astype(np.int64) * size + columns, columns.astype(np.int64) * size + rows
        edges, places = np.unique(np.concatenate([ahead, behind]), return_inverse=True)
        empty = jnp.zeros(len(edges), common_type(values, jnp.float32))
        forward, backward = (safe_sqrt(empty.at[part].add(values)) for part in np.split(places, 2))
        ends = [jnp.asarray(end, jnp.int32) for end in np.divmod(edges, size)]
        self._set(size=size, rows=ends[0], columns=ends[1], forward=forward, backward=backward)

    def lift(self, amplitudes: jax.Array) -> jax.Array:
        """A · amplitudes: from one amplitude for each state of the chain to a state of the walk."""
        check_shape("amplitudes", amplitudes := jnp.asarray(amplitudes), (self.size,))
        return product(self.forward, amplitudes[self.rows])

    def step(self, state: jax.Array, count: int = 1) -> jax.Array:
        """W applied `count` times."""
        check_shape("state", state := jnp.asarray(state), self.rows.shape)
        return _steps(self, state.astype(common_type(state, self.forward)), check_count("count", count, 0))

    def probabilities(self, state: jax.Array) -> jax.Array:
        """The distribution of the first register."""
        check_shape("state", state, self.rows.shape)
        return jax.ops.segment_sum(jnp.abs(state) ** 2, self.rows, self.size)

    def _matrix(self) -> sparse.csr_array:
        return checked_chain(sparse.csr_array((self.forward**2, (self.rows, self.columns)), (self.size,) * 2))

    def discriminant(self) -> jax.Array:
        """D = A†B = √(T ∘ Tᵀ), as a dense matrix."""
        if self.size > MAX_DENSE_STATES:
            raise TooLargeError(
                f"{self.size} states are more than the {MAX_DENSE_STATES} that a dense discriminant holds. "
                "`step`, and `phase_gap` outside `jit`, need none."
            )
        empty = jnp.zeros((self.size,) * 2, self.forward.dtype)
        return empty.at[self.rows, self.columns].set(self.forward * self.backward)

    def eigenphases(self) -> jax.Array:
        """2 arccos σ for each singular value σ of D, ascending. W has the eigenvalues exp(±i · these)."""
        return jnp.sort(phase_gap_of(1 - jnp.abs(jnp.linalg.eigvalsh(self.discriminant()))))

    def eigenvectors(self) -> tuple[jax.Array, jax.Array]:
        """Theorem 4: phases 2θ, and in columns the unit vectors Aw − exp(iθ) Bv with eigenvalues exp(2iθ).

        Their complex conjugates have the opposite phases. Where θ = 0, Aw = Bv is itself the eigenvector.
        """
        if self.size * len(self.rows) > MAX_EDGES:
            raise TooLargeError(f"{self.size} eigenvectors on {len(self.rows)} edges are more than 2^26 amplitudes.")
        values, vectors = jnp.linalg.eigh(self.discriminant())
        order = jnp.argsort(-jnp.abs(values))
        values, vectors, phases = values[order], vectors[:, order], phase_gap_of(1 - jnp.abs(values[order]))
        first = self.forward[:, None] * vectors[self.rows]
        second = self.backward[:, None] * vectors[self.columns] * jnp.where(values < 0, -1, 1)[None]
        fixed = 1 - jnp.abs(values) < self._rounding()
        mixed = jnp.where(fixed[None], first, first - jnp.exp(0.5j * phases)[None] * second)
        return jnp.where(fixed, 0, phases), mixed / jnp.linalg.norm(mixed, axis=0, keepdims=True)

    def _rounding(self) -> float:
        return 64 * float(jnp.finfo(self.forward.dtype).eps)

    def phase_gap(self) -> jax.Array:
        """The smallest eigenphase but the stationary state's. Only a reversible chain has such a state."""
        if traced(self.forward):
            second, first = largest_moduli(self.discriminant())
            return phase_gap_of(1 - jnp.where(1 - first < self._rounding(), second, first))
        matrix = self._matrix()
        second, first = host_moduli(discriminant(matrix), symmetric=True)
        if log_balance(matrix) is None:
            return phase_gap_of(1 - (second if 1 - first < self._rounding() else first))
        return phase_gap_of(0.0 if recurrence(matrix)[2] else 1 - second)

    def stationary_state(self) -> jax.Array:
        """Σ √(π[x] T[x,y]) |x,y⟩, which W leaves as it is. The chain must be reversible, with one π."""
        if traced(self.forward):
            return self.lift(jnp.abs(jnp.linalg.eigh(self.discriminant())[1][:, -1]))
        found = classify(self._matrix())
        if found.stationary is None or not found.reversible:
            cause = found.reason if found.stationary is None else "not reversible"
            raise InputError(f"The walk has no single stationary state, because the chain is {cause}.")
        return self.lift(jnp.asarray(np.sqrt(found.stationary), self.forward.dtype))


@jax.jit(static_argnums=2)
def _steps(walk: Szegedy, state: jax.Array, count: int) -> jax.Array:
    def reflect(state: jax.Array, roots: jax.Array, ends: jax.Array) -> jax.Array:
        overlaps = jax.ops.segment_sum(product(roots, state), ends, walk.size, mode="promise_in_bounds")
        return product(2 * roots, gather(overlaps, ends)) - state

    def once(_: Any, state: jax.Array) -> jax.Array:
        return reflect(reflect(state, walk.forward, walk.rows), walk.backward, walk.columns)

    return jax.lax.fori_loop(0, count, once, state)


def _entries(transitions: Any) -> tuple[int, np.ndarray, np.ndarray, Any]:
    check_square(transitions)
    size = np.shape(transitions)[0]
    if (stored := getattr(transitions, "nnz", getattr(transitions, "nse", size**2))) > MAX_EDGES:
        raise TooLargeError(f"{stored} entries are more than the limit of 2^26. Pass a sparse matrix with fewer.")
    if isinstance(transitions, jax.core.Tracer):
        return size, *np.divmod(np.arange(size**2), size), transitions.ravel()
    if isinstance(transitions, BCOO):
        if traced(transitions.indices):
            raise InputError("The edges must be known. Build the walk outside `jit`, and pass it as an argument.")
        used = np.flatnonzero((np.asarray(transitions.indices) < size).all(1))
        (rows, columns), values = np.asarray(transitions.indices)[used].T, transitions.data[used]
        if traced(values):
            return size, rows, columns, values
        transitions = sparse.coo_array((values, (rows, columns)), (size, size))
    matrix = checked_chain(transitions).tocoo()
    return size, matrix.row, matrix.col, jnp.asarray(matrix.data)
