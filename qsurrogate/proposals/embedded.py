"""Continuous moves on spins: the random walk, MALA and HMC of the paper's section S4.

Taking the sign of a continuous move is no symmetric proposal. Here v is the sign of x, whose density is
φ(sign x) · exp(−x²/2). A move redraws |x|, moves x, and tests against that density, so it samples φ exactly.
"""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_count, check_finite, check_range, check_shape, concrete
from qsurrogate._promotion import product
from qsurrogate._pytree import static
from qsurrogate._random import accept, random_array
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Reversible, Unconstrained


class HMC(Unconstrained, Reversible):
    """Hamiltonian Monte Carlo: `leaps` leapfrog steps in the potential E(tanh(sharpness · x)) + x²/2.

    Args:
        step: ε, the length of a leapfrog step.
        leaps: the leapfrog steps in a move.
        sharpness: how closely the potential follows the sign of x.
        covariance: the preconditioner, of shape (n, n), such as the covariance of earlier samples. By default it is
            (1 + J/(1 + |J|))⁻¹, which moves spins together as their couplings suggest.
        draws: the moves out of each state from which `matrix` is estimated.

    Example:
        >>> qs.propose(jax.random.key(0), qs.proposals.HMC(step=0.2), qs.Ising.zeros(2), jnp.ones((3, 2))).shape
        (3, 2)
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
        self._make_real("step", "sharpness")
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
        def potential(x: jax.Array) -> jax.Array:
            return ising.energy(jnp.tanh(jnp.asarray(self.sharpness, x.dtype) * x).T).sum() + jnp.sum(x**2) / 2

        return jax.grad(potential)(x)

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
        sizes, momentum = random_array(jax.random.normal, noise_key, (2, *spins.T.shape), jnp.float32).astype(
            ising.dtype
        )
        x = spins.T.astype(ising.dtype) * jnp.abs(sizes)
        end = jax.lax.fori_loop(0, self.leaps, leap, (x, momentum, matmul(memory.T, self._slope(ising, x)) / 2))
        accepted = accept(test_key, total(x, momentum) - total(*end[:2]))
        return jnp.where((accepted[None] & (end[0] * x < 0)).T, -spins, spins), memory

    def matrix(self, ising: Ising) -> jax.Array:
        return self.counted_matrix(ising, self.draws)


class MALA(HMC):
    """The preconditioned Metropolis-adjusted Langevin move, which is `HMC` with one leapfrog step.

    Args:
        step, leaps, sharpness, covariance, draws: as for `HMC`.

    Example:
        >>> qs.proposals.MALA(step=0.5).leaps
        1
    """

    step: Any = 1.1
    leaps: int = static(default=1)
    sharpness: Any = 0.3


class RandomWalk(MALA):
    """The preconditioned random walk, which is `MALA` with no force.

    Args:
        step, leaps, covariance, draws: as for `HMC`.
        sharpness: has no effect.

    Example:
        >>> qs.proposals.RandomWalk(covariance=jnp.eye(4)).step
        0.8
    """

    step: Any = 0.8

    def _slope(self, ising: Ising, x: jax.Array) -> jax.Array:
        return jnp.zeros_like(x)
