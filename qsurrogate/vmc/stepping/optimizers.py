"""From a batch to a change of the parameters."""

import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from qsurrogate._checks import check_range
from qsurrogate._promotion import standard_promotion
from qsurrogate._pytree import Pytree, static
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring.estimates import squared, times
from qsurrogate.vmc.measuring.tangents import EASY_SYSTEM, MAX_JACOBIAN, tangent_type
from qsurrogate.vmc.stepping.batches import MeasuredBatch
from qsurrogate.vmc.stepping.watch import Watched

_INERTIA = 0.6  # of the momentum, that is left uncorrected where samples repeat. On noisy steps it would overshoot
_LINEAR = 0.3  # a change of log ψ beyond which its linear model cannot be trusted
_GAPS = 6  # a `Backflow`'s rate, times the mean of ⟨v|H|v⟩ − E over the distinct samples
_DAMPING = 0.07  # its shift, over the length rate · √Var[E_loc] that a plain step would have


class NaturalState(NamedTuple):
    steps: jax.Array
    rate: jax.Array
    last: jax.Array  # the previous change of the parameters


class NaturalGradient(Pytree):
    """Stochastic reconfiguration: δ = μδ′ + (S + shift)⁻¹ [−rate · ⟨O* (E_loc − E)⟩ − μSδ′].

    The solve corrects the last step δ′, which so lives on only where the batch does not determine the step. This is
    SPRING (Goldshlager, Abrahamsen and Lin, J. Comput. Phys. 516, 113351). It is solved in the space of parameters
    or of samples, whichever is smaller. As far as the samples repeat, and so cover the state, up to 0.6 of the
    momentum is left uncorrected, which carries a small system past saddles.

    A configuration whose amplitude would change by a large factor counts for more in S. That keeps the step
    where log ψ is nearly linear, and leaves the gradient, and so the minimum, as it is.

    In a `Backflow`, ψ itself is nearly linear and may change sign. There a configuration counts
    1 + rate · (⟨v|H|v⟩ − E) times, as in Davidson's method, so that core excitations do not limit the rate. The default
    rate is then 6 over the typical such gap, and the default shift 0.07 · rate · √Var[E_loc].

    Args:
        rate: the step in imaginary time; NetKet's learning rate is half of it. By default it grows while
            successive steps agree and shrinks when they oppose, so the unit of energy does not matter.
        shift: by default 0.3 · rate² · Var[E_loc], between 1e-6 and 1e-2.
        momentum: μ.
        max_distance: the cap on the Fubini-Study length of a step. It is reached over the first ten steps.

    Example:
        >>> optimizer = qs.vmc.NaturalGradient(shift=1e-3, momentum=0)
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(4, 1), qs.RBM(), optimizer=optimizer)
    """

    rate: Any = None
    shift: Any = None
    momentum: Any = 0.9
    max_distance: Any = 0.1

    def __post_init__(self) -> None:
        for name in ("rate", "shift", "max_distance"):
            check_range(name, getattr(self, name), above=0, optional=True)
        check_range("momentum", self.momentum, least=0, below=1)

    def most_samples(self, parameters: int) -> int:
        """To which a run may grow: the linear system stays small, and so does the Jacobian."""
        return sys.maxsize if 2 * parameters <= EASY_SYSTEM else min(EASY_SYSTEM, MAX_JACOBIAN // (4 * parameters))

    def init(self, psi: Wavefunction) -> NaturalState:
        vector = tangent_type(psi).ravel(psi)[0]
        return NaturalState(jnp.int32(0), jnp.zeros((), vector.real.dtype), jnp.zeros_like(vector))

    def update(
        self, state: NaturalState, psi: Wavefunction, batch: MeasuredBatch, watched: Watched, scale: Any
    ) -> tuple[Any, NaturalState]:
        weights, deviations = batch.deviations()
        real = state.rate.dtype
        spread = jnp.sqrt(jnp.sum(squared(times(jnp.sqrt(weights), deviations)))).astype(real)
        scale, momentum, most = (jnp.asarray(x, real) for x in (scale, self.momentum, self.max_distance))
        cap = scale * most * jnp.minimum((state.steps + 1).astype(real) / 10, 1)
        if linear := tangent_type(psi).linear:
            gaps = jnp.where(batch.distinct.live, jax.nn.relu(batch.diagonal - batch.energy().mean), 0).astype(real)
            rate = jnp.where(spread > 0, _GAPS / (gaps.sum() / batch.distinct.used.astype(real) + spread), 0)
        else:
            rate = jnp.where(state.rate > 0, state.rate, jnp.where(spread > 0, cap / spread, 0))
        rate = rate if self.rate is None else jnp.asarray(self.rate, real)
        shift = (_DAMPING * rate * spread).clip(1e-6) if linear else jnp.clip(0.3 * (rate * spread) ** 2, 1e-6, 1e-2)
        shift = shift if self.shift is None else jnp.asarray(self.shift, real)

        weights = jnp.concatenate([watched.weights, weights])
        deviations = jnp.concatenate([watched.deviations.astype(deviations.dtype), deviations])
        if linear:
            stiffness = (1 + rate * gaps).astype(weights.dtype)
        else:
            stiffness = jnp.hypot(1, times(rate, jnp.abs(deviations)) / _LINEAR)
        weights, targets = weights * stiffness, times(1 / stiffness, deviations)
        tangent = tangent_type(psi)(psi, batch.distinct.after(watched.spins), weights / weights.sum()).hold()
        wanted, old = times(-scale * rate * tangent.roots, tangent.cast(targets)), tangent.push(state.last)
        repeats = 1 - batch.distinct.used.astype(real) / batch.log_weights.size
        kept = momentum * _INERTIA * repeats
        correction = tangent.solve(wanted - times(momentum - kept, old).astype(wanted.dtype), shift)
        change = times(momentum, state.last) + correction
        moved = tangent.push(change)
        distance = jnp.sqrt(jnp.vdot(moved, moved).real + shift * jnp.vdot(change, change).real)
        change = times(jnp.where(distance > cap, cap / distance, 1), change)

        # The slope along the last step, on samples that had no part in choosing it.
        slope, fresh = jnp.vdot(wanted, old.astype(wanted.dtype)).real, moved - times(kept, old)
        agreement = jnp.nan_to_num(slope / (jnp.linalg.norm(fresh) * jnp.linalg.norm(old))).clip(-1, 1)
        growth = jnp.exp(0.1 * scale * (agreement + 0.1))
        rate = rate * jnp.where(distance > cap, jnp.minimum(growth, 1), growth)
        state = NaturalState(state.steps + 1, rate, change)
        return tangent.unravel(tangent.vector + change), state


class FromOptax(Pytree):
    """An Optax optimiser on the plain gradient of the energy."""

    optimizer: optax.GradientTransformation = static()

    def most_samples(self, parameters: int) -> int:
        return sys.maxsize

    def init(self, psi: Wavefunction) -> Any:
        return self.optimizer.init(psi.params)

    def update(
        self, state: Any, psi: Wavefunction, batch: MeasuredBatch, watched: Watched, scale: Any
    ) -> tuple[Any, Any]:
        gradient = energy_gradient(psi, batch)
        with standard_promotion():
            updates, state = self.optimizer.update(gradient, state, psi.params)
        return optax.apply_updates(psi.params, jax.tree.map(lambda leaf: times(scale, leaf), updates)), state


def energy_gradient(psi: Wavefunction, batch: MeasuredBatch) -> Any:
    """∂E/∂Re + i ∂E/∂Im of each parameter, by the covariance estimator."""
    weights, deviations = batch.deviations()
    tangent = tangent_type(psi)(psi, batch.distinct, weights)
    return tangent.unravel(2 * tangent.pull(times(tangent.roots, deviations)))
