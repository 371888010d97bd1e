"""Measuring a state with chains that know nothing of its training."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate import sampling
from qsurrogate._compiling import LeanJit
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring.estimates import Estimate, centred, estimate, squared, times
from qsurrogate.vmc.measuring.tangents import tangent_type
from qsurrogate.vmc.stepping.batches import MeasuredBatch, Noise, next_batches
from qsurrogate.vmc.stepping.setup import Setup
from qsurrogate.vmc.stepping.steps import State, batch_shapes

BATCHES = 16
_SHIFT = 1e-4  # of the metric


class Verified(NamedTuple):
    """What new samples show about a state, in Python's own numbers."""

    energy: Estimate
    slope: float  # how steeply the energy surely falls along its natural gradient, for a Fubini-Study length of 1
    lowest: float  # the least ⟨v|H|v⟩ among the samples, which the ground energy cannot exceed
    witness: list[int]  # that v
    typical: list[int]  # the v with the most weight
    missed: bool = False  # whether an extreme outweighs a whole batch, although its energy is higher

    @classmethod
    def of(cls, fields: Any) -> Verified:
        return cls(Estimate(*fields[0]), *fields[1:])


def verify(key: jax.Array, setup: Setup, state: State, spread: float) -> tuple[Verified, sampling.State]:
    """Measures `state`, whose sampler should be a new one. `spread` is that of H's diagonal at infinite temperature."""
    psi, sampler, parts = setup.wavefunction(state.variables), state.sampler, []
    direction = _zero(psi)
    for number, (batch, sampler) in enumerate(next_batches(key, setup, state, BATCHES + 1)):  # noqa: B007
        # The batch in which φ adapts does not count.
        parts += [_look(psi, batch, direction)] if number else []
        # The first half of the batches choose a direction, and the second half measure the slope along it.
        direction = _turned(psi, batch, direction) if number < BATCHES // 2 else direction
    energy, *rest = jax.tree.map(lambda x: x.tolist(), jax.device_get(_summary(parts, state.power, spread)))
    return Verified(energy, *rest), sampler


def lowered(setup: Setup, state: State) -> list[Any]:
    """What `verify` will compile."""
    psi = setup.wavefunction(state.variables)
    batch, direction = batch_shapes(setup, state), _zero.eval_shape(psi)
    parts = [_look.eval_shape(psi, batch, direction)] * BATCHES
    return [
        _turned.lower(psi, batch, direction),
        _look.lower(psi, batch, direction),
        _summary.lower(parts, state.power, 0.0),
    ]


def measure(key: jax.Array, setup: Setup, state: State, spread: float, batches: int) -> Estimate:
    """The energy of a state that `verify` left its sampler to, from more `batches`."""
    parts = [_columns(batch) for batch, _ in next_batches(key, setup, state, batches, adapt=False)]
    energies, log_weights, noises = zip(*parts, strict=True)
    energy = _energy(jnp.hstack(energies), jnp.hstack(log_weights), _joined(noises), state.power, spread)
    return Estimate(*(value.item() for value in jax.device_get(energy)))


_joined = LeanJit(Noise.joined)


@LeanJit
def _columns(batch: MeasuredBatch) -> tuple[jax.Array, jax.Array, Noise]:
    return batch.local_energies[batch.distinct.places], batch.log_weights, batch.noise


@LeanJit
def _energy(energies: jax.Array, log_weights: jax.Array, noise: Noise, power: jax.Array, spread: float) -> Estimate:
    # What the chains miss is rarer than one sample under |ψ|^power, and so far rarer still under |ψ|².
    unseen = 2 * spread * float(energies.size) ** (-2 / power.astype(float))
    weights = jax.nn.softmax(log_weights, axis=None)
    # In a state of nearly one configuration, the scatter says nothing about the others.
    uniform = jnp.sum(weights, where=energies != energies.ravel()[weights.argmax()]) < 1 / energies.size
    return noise.estimate(energies, log_weights, jnp.where(uniform, unseen, 0))


@LeanJit
def _zero(psi: Wavefunction) -> jax.Array:
    return jnp.zeros_like(tangent_type(psi).ravel(psi)[0])


@LeanJit
def _turned(psi: Wavefunction, batch: MeasuredBatch, direction: jax.Array) -> jax.Array:
    weights, deviations = batch.deviations()
    tangent = tangent_type(psi)(psi, batch.distinct, weights)
    residuals = times(tangent.roots, deviations)
    return direction + (tangent.hold().solve(residuals, _SHIFT) if tangent.is_small() else tangent.pull(residuals))


@LeanJit
def _look(psi: Wavefunction, batch: MeasuredBatch, direction: jax.Array) -> Any:
    weights, distinct, places = batch.deviations()[0], batch.distinct, batch.distinct.places
    changes = tangent_type(psi)(psi, distinct, weights).changes(direction).astype(complex)
    lowest = places.ravel()[batch.diagonal[places].argmin()]
    singles = batch.diagonal[lowest], distinct.spins[lowest], distinct.spins[weights.argmax()]
    missed = batch.extremes.outweigh(batch.log_norm(), jnp.sum(weights * batch.local_energies.real))
    return (*_columns(batch)[:2], changes[places]), (*singles, missed), batch.noise


@LeanJit
def _summary(parts: list[Any], power: jax.Array, spread: float) -> tuple[Any, ...]:
    columns, singles, noises = zip(*parts, strict=True)
    energies, log_weights, changes = map(jnp.hstack, zip(*columns, strict=True))
    lowest, witnesses, typical, missed = map(jnp.stack, zip(*singles, strict=True))
    energy = _energy(energies, log_weights, Noise.joined(noises), power, spread)

    energies, log_weights, changes = (column[:, column.shape[1] // 2 :] for column in (energies, log_weights, changes))
    weights = jax.nn.softmax(log_weights, axis=None)
    changes = centred(weights, changes)
    slope = estimate(2 * changes.conj() * (energies - energy.mean.astype(complex)), log_weights)
    sure = jnp.maximum(slope.mean - 4 * slope.error, 0) / jnp.sqrt(jnp.sum(weights * squared(changes)))
    return energy, jnp.nan_to_num(sure, posinf=0), lowest.min(), witnesses[lowest.argmin()], typical[-1], missed.any()
