"""Continuous moves on spins: the random walk, MALA and HMC of the paper's section S4.

Taking the sign of a continuous move is no symmetric proposal. Here v is the sign of x, whose density is
φ(sign x) · exp(−x²/2). A move redraws |x|, moves x, and tests against that density, so it samples φ exactly.
"""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._checks import check_count, check_finite, check_range, check_shape, concrete
from qsurrogate._promotion import product
from qsurrogate._pytree import static
from qsurrogate._random import accept, drawn
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising, matmul
from qsurrogate.proposals.base import Reversible, Unconstrained


class HMC(Unconstrained, Reversible):
    """Hamiltonian Monte Carlo: `leaps` leapfrog steps in the potential E(tanh(sharpness · x)) + x²/2.

    Args:
        step: ε, the length of a leapfrog step.
        covariance: the preconditioner, such as the covariance of earlier samples. By default it is
            (1 + J/(1 + |J|))⁻¹, which moves spins together as their couplings suggest.
        draws: the moves out of each state from which `matrix` is estimated.
    """

    step: Any = 0.3
    leaps: int = static(default=10)
    sharpness: Any = 1.0
    covariance: Any = None
    draws: int = static(default=4096)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("step", self.step, above=0)
        check_range("sharpness", self.sharpness, least=0)
        check_count("leaps", self.leaps)
        check_count("draws", self.draws)
        if self.covariance is not None:
            self._set(covariance=jnp.asarray(self.covariance, float))
            check_finite("covariance", self.covariance)

    def check(self, n: int) -> None:
        if self.covariance is not None:
            check_shape("covariance", self.covariance, (n, n))
            if (sound := concrete(jnp.isfinite(jnp.linalg.cholesky(self.covariance)).all())) is not None and not sound:
                raise InputError("`covariance` must be positive definite. Add a small multiple of the identity.")

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> jax.Array:
        covariance = self.covariance
        if covariance is None:
            size = 1 + jnp.sqrt(2 * ising.squared_norm())
            covariance = jnp.linalg.inv(jnp.eye(ising.n, dtype=ising.dtype) + ising.couplings / size)
        return product(self.step, jnp.linalg.cholesky(covariance)).astype(ising.dtype)

    def _slope(self, ising: Ising, x: jax.Array) -> jax.Array:
        sharpness = jnp.asarray(self.sharpness, x.dtype)
        soft = jnp.tanh(sharpness * x)
        higher = jax.grad(lambda v: ising.higher_energy(v.T).sum())(soft)
        return (ising.fields[:, None] + matmul(ising.couplings, soft) + higher) * sharpness * (1 - soft**2) + x

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        def leap(_: Any, point: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            x, momentum, kick = point
            x = x + matmul(memory, momentum - kick)
            next_kick = matmul(memory.T, self._slope(ising, x)) / 2
            return x, momentum - kick - next_kick, next_kick

        def total(x: jax.Array, momentum: jax.Array) -> jax.Array:
            return ising.energy(jnp.where(x < 0, -1, 1).T) + jnp.sum(x**2 + momentum**2, axis=0) / 2

        # Chains lie along the last axis, where small products are four times as quick.
        noise_key, test_key = jax.random.split(key)
        sizes, momentum = drawn(jax.random.normal, noise_key, (2, *spins.T.shape), jnp.float32).astype(ising.dtype)
        x = spins.T.astype(ising.dtype) * jnp.abs(sizes)
        end = jax.lax.fori_loop(0, self.leaps, leap, (x, momentum, matmul(memory.T, self._slope(ising, x)) / 2))
        accepted = accept(test_key, total(x, momentum) - total(*end[:2]))
        return jnp.where((accepted[None] & (end[0] * x < 0)).T, -spins, spins), memory

    def matrix(self, ising: Ising) -> jax.Array:
        return self.counted_matrix(ising, self.draws)


class MALA(HMC):
    """The preconditioned Metropolis-adjusted Langevin move, which is `HMC` with one leapfrog step."""

    step: Any = 1.1
    leaps: int = static(default=1)
    sharpness: Any = 0.3


class RandomWalk(MALA):
    """The preconditioned random walk, which is `MALA` with no force."""

    step: Any = 0.8

    def _slope(self, ising: Ising, x: jax.Array) -> jax.Array:
        return jnp.zeros_like(x)
