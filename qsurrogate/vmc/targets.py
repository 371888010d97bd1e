"""What the surrogate is fitted to, and how it follows that during training."""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._checks import check_range
from qsurrogate._pytree import Pytree
from qsurrogate.ising import Ising
from qsurrogate.surrogate import Structure, fit

LOWEST_POWER = 0.6


class Target(Pytree):
    """φ ≈ |ψ|^power · |E_loc|^alpha. Whatever φ is, the weights κ = |ψ|²/φ correct for it.

    Args:
        power: 2 is ρ itself. By default it moves between 0.6 and 2, and is as high as it can be while most
            samples still differ: a peaked state needs a flatter φ, or its rare configurations go unseen.
        alpha: the exponent of Theorem S2.1. Its effect depends on the zero of energy.
    """

    power: Any = None
    alpha: Any = 0.0

    def __post_init__(self) -> None:
        check_range("power", self.power, above=0)
        check_range("alpha", self.alpha)

    def next_power(self, power: jax.Array, distinct_share: jax.Array) -> jax.Array:
        wanted = jnp.clip(power + 0.3 * (distinct_share - 0.6), LOWEST_POWER, 2)
        return jnp.asarray(wanted if self.power is None else self.power, power.dtype)

    def log_density(self, power: jax.Array, log_psi: jax.Array, local_energies: jax.Array) -> jax.Array:
        tiny = jnp.finfo(jnp.float32).tiny
        logs = power * log_psi.real + self.alpha * jnp.log(jnp.abs(local_energies) + tiny)
        return jnp.where(jnp.isneginf(log_psi.real), -jnp.inf, logs)


def follow(
    ising: Ising,
    spins: jax.Array,
    counts: jax.Array,
    to_target: jax.Array,
    to_phi: jax.Array,
    structure: Structure | None,
    power: jax.Array,
) -> Ising:
    """A damped Newton step that brings the moments of φ toward the target's.

    The step is a least-squares fit to the difference of the two sets of weights. A fit to the logarithm of the
    target would be ruled by the configurations where ψ is nearly zero, of which a molecule has many.

    Args:
        counts: how often each of `spins` was sampled.
        to_target, to_phi: log weights that turn the samples into those of the target and of φ.
    """

    def normalised(logs: jax.Array) -> jax.Array:
        logs = jnp.where(counts > 0, logs, -jnp.inf)
        return jnp.nan_to_num(jnp.exp(logs - jax.nn.logsumexp(logs, b=shares))).astype(ising.dtype)

    # Couplings that no sample tests would drift. For a peaked state they decay instead, which widens φ.
    shares, kept = counts / counts.sum(), 1 - 0.02 * (2 - power).clip(0)
    response = 0.3 * (normalised(to_target) - normalised(to_phi)) - kept * ising.energy(spins)
    return fit(spins, response, weights=shares, start=ising, structure=structure, ridge=0.03, steps=6)
