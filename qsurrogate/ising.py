"""The Ising model that serves as the surrogate."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_count, check_finite, check_shape, concrete, real_array, site_numbers
from qsurrogate._promotion import common_type, product
from qsurrogate._pytree import Pytree, static
from qsurrogate._random import random_array
from qsurrogate.errors import InputError
from qsurrogate.spins import FullSpace, Space

Terms = tuple[tuple[int, ...], ...]

_BATCH = 2**14  # configurations that are listed at a time


class Ising(Pytree):
    """E(v) = Σᵢ lᵢvᵢ + Σ_{i<j} Jᵢⱼvᵢvⱼ + Σₜ wₜ Π_{i∈t} vᵢ, and φ(v) ∝ exp(−E(v)).

    Args:
        fields: l, of shape (n,).
        couplings: J, of shape (n, n), symmetric with a zero diagonal.
        terms: the sites of each term of order three or more.
        weights: w, one for each of `terms`.

    Example:
        >>> ising = qs.Ising([0.5, 0.0], [[0.0, 1.0], [1.0, 0.0]])
        >>> ising.energies().tolist()
        [1.5, -0.5, -1.5, 0.5]
    """

    fields: jax.Array
    couplings: jax.Array
    terms: Terms = static(default=())
    weights: Any = None
    qudits = cast(Any, None)  # the space of a model whose sites have many levels

    def __post_init__(self) -> None:
        fields, couplings = real_array("fields", self.fields), real_array("couplings", self.couplings)
        check_shape("fields", fields, ("n",))
        check_shape("couplings", couplings, fields.shape * 2)
        dtype = common_type(fields, couplings, jnp.float32)
        terms = checked_terms(self.terms, len(fields))
        self._set(fields=fields.astype(dtype), couplings=couplings.astype(dtype), terms=terms)
        if terms or self.weights is not None:
            check_shape("weights", np.empty(0) if self.weights is None else jnp.asarray(self.weights), (len(terms),))
            self._set(weights=real_array("weights", self.weights).astype(dtype))
        check_finite("Ising", self)
        if (matrix := concrete(couplings)) is not None:
            _check_couplings(matrix)

    @classmethod
    def zeros(cls, n: int, terms: Terms = (), dtype: Any = float) -> Ising:
        """The model whose φ is uniform.

        Args:
            n: the number of spins.
            terms: the sites of each term of order three or more.
            dtype: of the coefficients.

        Returns:
            A model whose coefficients are all zero.

        Example:
            >>> qs.Ising.zeros(2).probabilities().tolist()
            [0.25, 0.25, 0.25, 0.25]
        """
        weights = jnp.zeros(len(terms), dtype) if terms else None
        return cls(jnp.zeros(n, dtype), jnp.zeros((n, n), dtype), terms, weights)

    @classmethod
    def random(cls, key: jax.Array, n: int) -> Ising:
        """The paper's test instances: standard normal fields and couplings.

        Args:
            key: a random key.
            n: the number of spins.

        Returns:
            A model with no higher terms.

        Example:
            >>> qs.Ising.random(jax.random.key(0), 3).couplings.shape
            (3, 3)
        """
        normal = random_array(jax.random.normal, key, (check_count("n", n), n), float)
        upper = jnp.triu(normal, 1)
        return cls(jnp.diag(normal), upper + upper.T)

    @property
    def n(self) -> int:
        """The number of spins."""
        return self.fields.shape[-1]

    @property
    def dtype(self) -> Any:
        return self.fields.dtype

    def astype(self, dtype: Any) -> Ising:
        """The same model with coefficients of the real type `dtype`."""
        return jax.tree.map(lambda leaf: leaf.astype(dtype), self)

    def scaled(self, factor: Any) -> Ising:
        """The same model at inverse temperature `factor`."""
        return jax.tree.map(lambda leaf: product(factor, leaf).astype(leaf.dtype), self)

    def quadratic(self) -> Ising:
        """The model without its higher terms."""
        return jax.tree.map(lambda leaf: leaf, self)._set(terms=(), weights=None)

    def squared_norm(self) -> jax.Array:
        """The sum of the squares of all coefficients, each pair counted once."""
        higher = jnp.sum(self.weights**2) if self.terms else 0
        return jnp.sum(self.fields**2) + jnp.sum(self.couplings**2) / 2 + higher

    def energy(self, spins: ArrayLike) -> jax.Array:
        """E of each configuration: (..., n) -> (...)."""
        v = self.features(spins)
        check_shape("spins", v, (..., self.n))
        # The trace is zero; subtracting it gives the gradient a zero diagonal too.
        fields, pairs = jax.lax.broadcast_to_rank(self.fields, v.ndim), matmul(v, self.couplings) / 2
        return jnp.sum(v * (fields + pairs), -1) - jnp.trace(self.couplings) / 2 + self.higher_energy(v)

    def features(self, spins: ArrayLike) -> jax.Array:
        """What E is a quadratic function of: (..., n) -> (..., n)."""
        return jnp.asarray(spins).astype(self.dtype)

    def feature_scale(self, spins: jax.Array) -> jax.Array | float:
        """The mean square by which a feature varies among `spins`, and at least that of a site with two levels."""
        return 1.0

    def reversal(self, spins: jax.Array) -> jax.Array:
        """E(−v) − E(v): (batch, n) -> (batch,)."""
        linear = jnp.sum(spins.astype(self.dtype) * self.fields[None], 1)
        return self.higher_energy(-spins) - self.higher_energy(spins) - 2 * linear

    def symmetrised(self) -> Ising:
        """The nearest valid model, if the couplings came from a gradient or a flat vector."""
        return self.replace(
            couplings=jnp.where(jnp.eye(self.n, dtype=bool), 0, (self.couplings + self.couplings.T) / 2)
        )

    def higher_energy(self, spins: jax.Array) -> jax.Array:
        """The part of E that comes from `terms`."""
        if not self.terms:
            return jnp.zeros(spins.shape[:-1], self.dtype)
        order = max(map(len, self.terms))
        sites = np.array([term + (self.n,) * (order - len(term)) for term in self.terms])
        rows = spins.reshape(-1, self.n).T.astype(self.dtype)
        rows = jnp.concatenate([rows, jnp.ones_like(rows[:1])])
        return matmul(self.weights, rows[sites].prod(1)).reshape(spins.shape[:-1])

    @jax.jit(static_argnames="space")
    def energies(self, space: Space | None = None) -> jax.Array:
        """E of every configuration of `space`, by default of all 2ⁿ, in the space's order. Of shape (size,)."""
        space = space or FullSpace(self.n)
        space.check_size(2**26, "list", "Use `energy` on the ones you need.")
        halves = None if self.terms or self.qudits else space.halves()
        if not halves or max(half.size for half in halves) > _BATCH:
            index = jnp.arange(space.size, dtype=jnp.int32)
            return jax.lax.map(lambda at: self.energy(space.spins(at)), index, batch_size=_BATCH)
        # The two halves of the register are listed apart, and meet in one product.
        cut, (high, low) = halves[0].n, (half.states().astype(self.dtype) for half in halves)
        alone_high = self.energy(jnp.pad(high, ((0, 0), (0, self.n - cut))))
        alone_low = self.energy(jnp.pad(low, ((0, 0), (cut, 0))))
        between = (self.couplings[:cut, cut:] + self.couplings[cut:, :cut].T) / 2
        together = matmul(matmul(high, between), low.T) + jnp.trace(self.couplings) / 2
        return (alone_high[:, None] + alone_low[None] + together).ravel()

    @jax.jit(static_argnames="space")
    def probabilities(self, space: Space | None = None) -> jax.Array:
        """φ on `space`, by default on all configurations, normalised. Of shape (size,)."""
        return jax.nn.softmax(-self.energies(space))


def checked_terms(terms: Any, n: int) -> Terms:
    result = tuple(tuple(sorted(site_numbers(term))) for term in terms)
    for term in result:
        if len(term) < 3 or len(set(term)) < len(term) or term[0] < 0 or term[-1] >= n:
            raise InputError(f"Each of `terms` needs three or more distinct sites below {n}, unlike {term}.")
    return result


def _check_couplings(matrix: np.ndarray) -> None:
    tolerance = 16 * np.spacing(np.abs(matrix).max())
    if np.abs(np.diag(matrix)).max() > tolerance:
        raise InputError("`couplings` must have a zero diagonal. It only shifts the energy, so set it to 0.")
    mismatch = np.abs(matrix - matrix.T)
    if mismatch.max() > tolerance:
        i, j = np.unravel_index(mismatch.argmax(), matrix.shape)
        raise InputError(
            f"`couplings` must be symmetric, but entry ({i}, {j}) is {matrix[i, j]:g} and ({j}, {i}) is "
            f"{matrix[j, i]:g}. For an upper triangle J, pass `J + J.T`."
        )
