"""Measuring a state with chains that know nothing of its training."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate import sampling
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.batches import Batch, draw
from qsurrogate.vmc.estimates import Estimate, estimate, squared, times
from qsurrogate.vmc.samples import all_same
from qsurrogate.vmc.setup import Setup
from qsurrogate.vmc.steps import State
from qsurrogate.vmc.tangents import tangent_type

BATCHES = 16


class Verified(NamedTuple):
    """What new samples show about a state, in Python's own numbers."""

    energy: Estimate
    slope: float  # how steeply the energy surely falls along its gradient, for a Fubini-Study length of 1
    lowest: float  # the least ⟨v|H|v⟩ among the samples, which the ground energy cannot exceed
    witness: list[int]  # that v
    typical: list[int]  # the v with the most weight

    @classmethod
    def of(cls, fields: Any) -> Verified:
        return cls(Estimate(*fields[0]), *fields[1:])


def verify(key: jax.Array, setup: Setup, state: State, spread: float) -> tuple[Verified, sampling.State]:
    """Measures `state`, whose sampler should be a new one. `spread` is that of H's diagonal at infinite temperature."""
    psi, sampler, parts = setup.wavefunction(state.variables), state.sampler, []
    gradient = direction = _zero(psi)
    # φ adapts in the first batch, which does not count. It then stays, so that all weights share one scale.
    for number in range(BATCHES + 1):
        batch, sampler = draw(jax.random.fold_in(key, number), setup, state.variables, sampler, state.power, not number)
        gradient, part = _look(psi, batch, gradient, direction)
        parts += [part] if number else []
        # The slope is measured on other samples than those that chose its direction.
        direction = gradient if number == BATCHES // 2 else direction
    energy, *rest = jax.tree.map(lambda x: x.tolist(), jax.device_get(_summary(parts, state.power, spread)))
    return Verified(energy, *rest), sampler


@jax.jit
def _zero(psi: Wavefunction) -> jax.Array:
    return jnp.zeros_like(tangent_type(psi).ravel(psi)[0])


@jax.jit
def _look(psi: Wavefunction, batch: Batch, gradient: jax.Array, direction: jax.Array) -> tuple[jax.Array, Any]:
    (weights, deviations), distinct = batch.deviations(), batch.distinct
    tangent, places = tangent_type(psi)(psi, distinct, weights), distinct.places
    lowest = places.ravel()[batch.diagonal[places].argmin()]
    columns = batch.local_energies[places], batch.log_weights, tangent.changes(direction).astype(complex)[places]
    singles = batch.rounding, batch.diagonal[lowest], distinct.spins[lowest], distinct.spins[weights.argmax()]
    return gradient + tangent.pull(times(tangent.roots, deviations)), (columns, singles)


@jax.jit
def _summary(parts: list[Any], power: jax.Array, spread: float) -> tuple[Any, ...]:
    energies, log_weights, changes = map(jnp.hstack, zip(*(columns for columns, _ in parts), strict=True))
    floors, lowest, witnesses, typical = map(jnp.stack, zip(*(singles for _, singles in parts), strict=True))
    # What the chains miss is rarer than one sample under |ψ|^power, and so far rarer still under |ψ|².
    unseen = 2 * spread * float(energies.size) ** (-2 / power.astype(float))
    energy = estimate(
        energies, log_weights, floors.mean() + jnp.where(all_same(energies, jnp.exp(0 * log_weights)), unseen, 0)
    )

    energies, log_weights, changes = (column[:, column.shape[1] // 2 :] for column in (energies, log_weights, changes))
    weights = jax.nn.softmax(log_weights, axis=None)
    changes = jnp.where(weights > 0, changes, 0)
    changes -= jnp.sum(times(weights, changes))
    slope = estimate(2 * changes.conj() * (energies - energy.mean.astype(complex)), log_weights)
    sure = jnp.maximum(slope.mean - 4 * slope.error, 0) / jnp.sqrt(jnp.sum(weights * squared(changes)))
    return energy, jnp.nan_to_num(sure, posinf=0), lowest.min(), witnesses[lowest.argmin()], typical[-1]
