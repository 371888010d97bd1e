"""The surrogate for sites with many levels."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_finite, check_shape, real_array
from qsurrogate._pytree import static
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.qudits import Qudits
from qsurrogate.spins import Space


class Jastrow(Ising):
    """E = Σᵢ lᵢzᵢ + ½ Σᵢⱼ Jᵢⱼzᵢzⱼ + Σᵢ wells[i, kᵢ], where z is the spin in units of its spread, from its mean.

    The mean and the spread are those among all configurations of the space, and kᵢ is the level of site i.

    Args:
        fields: l, of shape (n,).
        couplings: J, of shape (n, n). Only its symmetric part counts, and its diagonal need not be zero.
        terms, weights: leave these out. It has no terms of higher order.
        wells: of shape (n, most levels), or None. Up to three levels, l and J's diagonal leave nothing for them to add.
        qudits: the space.

    Example:
        >>> model = qs.surrogate.Jastrow(jnp.zeros(2), jnp.eye(2), qudits=qs.Qudits([3, 3], total=2))
        >>> model.energies().round(3).tolist()
        [1.5, 0.0, 1.5]
    """

    qudits: Qudits = static(kw_only=True)
    wells: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.qudits, Qudits) or self.terms:
            raise InputError("A `Jastrow` model needs a `qs.Qudits` as `qudits`, and has no terms of higher order.")
        fields, couplings, n = real_array("fields", self.fields), real_array("couplings", self.couplings), self.qudits.n
        check_shape("fields", fields, (n,))
        check_shape("couplings", couplings, (n, n))
        self._set(fields=fields, couplings=((couplings + couplings.T) / 2).astype(fields.dtype))
        if self.wells is not None:
            check_shape("wells", self.wells, (n, max(self.qudits.counts)))
            self._set(wells=real_array("wells", self.wells).astype(fields.dtype))
        check_finite("Jastrow", self)

    @classmethod
    def uniform(cls, qudits: Qudits) -> Jastrow:
        """The model whose φ is uniform, with wells if they can add anything.

        Args:
            qudits: the space.

        Returns:
            A `start` for `qs.surrogate.fit`.

        Example:
            >>> qs.surrogate.Jastrow.uniform(qs.Qudits([5, 5])).wells.shape
            (2, 5)
        """
        n, most = qudits.n, max(qudits.counts)
        return cls(jnp.zeros(n), jnp.zeros((n, n)), qudits=qudits, wells=jnp.zeros((n, most)) if most > 3 else None)

    def features(self, spins: ArrayLike) -> jax.Array:
        tops, means, spreads = (
            jax.lax.broadcast_to_rank(jnp.asarray(x, self.dtype), jnp.ndim(spins))
            for x in (self.qudits.tops, *self.qudits.moments)
        )
        return (means - (tops - jnp.asarray(spins).astype(self.dtype)) / 2) / spreads

    def energy(self, spins: ArrayLike) -> jax.Array:
        """E of each configuration: (..., n) -> (...)."""
        check_shape("spins", spins, (..., self.n))
        z = self.features(spins)
        energies = z * (jax.lax.broadcast_to_rank(self.fields, z.ndim) + matmul(z, self.couplings) / 2)
        if self.wells is not None:
            sites = jax.lax.broadcast_to_rank(jnp.arange(self.n), z.ndim)
            energies += self.wells.at[sites, self.qudits.levels(spins)].get(mode="clip")
        return energies.sum(-1)

    def feature_scale(self, spins: jax.Array) -> jax.Array:
        return jnp.maximum(self.features(spins).var(0), (0.5 / self.qudits.moments[1]) ** 2).mean()

    def reversal(self, spins: jax.Array) -> jax.Array:
        return self.energy(-spins) - self.energy(spins)

    def symmetrised(self) -> Jastrow:
        return self.replace()

    def energies(self, space: Space | None = None) -> jax.Array:  # type: ignore[override]
        """E of every configuration of `space`, by default of the model's own."""
        return Ising.energies(self, space or self.qudits)
