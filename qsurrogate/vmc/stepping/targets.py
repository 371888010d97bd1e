"""Which distribution training samples."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_range
from qsurrogate._pytree import Pytree, static

LOWEST_POWER = 0.6  # flat enough that a molecule's rare configurations are seen
_DISTINCT_SHARE = 0.6  # of the samples; with fewer, a flatter target costs less than it gains
_POWER_RATE = 0.3  # below 1, so that the power settles without swinging


class Target(Pytree):
    """Samples follow |ψ|^power · |E_loc|^alpha, and weights carry them to |ψ|².

    Args:
        power: 2 is ρ itself. By default it moves between 0.6 and 2, and is as high as it can be while most
            samples still differ: a peaked state needs a flatter target, or its rare configurations go unseen.
        alpha: the exponent of Theorem S2.1. Its effect depends on the zero of energy, and unless it is 0 every
            move evaluates a local energy.

    Example:
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(4, 1), qs.RBM(), target=qs.vmc.Target(power=2, alpha=1))
    """

    power: Any = None
    alpha: float = static(default=0.0)

    def __post_init__(self) -> None:
        check_range("power", self.power, above=0, optional=True)
        check_range("alpha", self.alpha)
        self._set(alpha=float(self.alpha))

    def next_power(self, power: jax.Array, distinct_share: jax.Array) -> jax.Array:
        wanted = jnp.clip(power + _POWER_RATE * (distinct_share.astype(power.dtype) - _DISTINCT_SHARE), LOWEST_POWER, 2)
        return jnp.asarray(wanted if self.power is None else self.power, power.dtype)

    def log_root(self, power: Any, log_psi: jax.Array, local_energies: jax.Array) -> jax.Array:
        """The logarithm of the target, over `power`."""
        size, tilt = log_psi.real.astype(float), jnp.log(jnp.abs(local_energies) + np.finfo(np.float32).tiny.item())
        return jnp.where(jnp.isneginf(size), size, size + self.alpha * tilt / jnp.asarray(power, float))
