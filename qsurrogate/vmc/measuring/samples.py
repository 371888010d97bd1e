"""A sampler's batch under one wavefunction, and means over it whose derivatives are those of the exact means."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import zero_from_primal

from qsurrogate import sampling
from qsurrogate._checks import check_shape
from qsurrogate.errors import InputError
from qsurrogate.qudits import checked_spins
from qsurrogate.spins import FullSpace, Space
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.estimates import Estimate, estimate, squared, times
from qsurrogate.vmc.measuring.local import Row

_UNBALANCED = 4  # standard errors, past which an imbalance is no chance


@jax.custom_jvp
def _held(values: jax.Array) -> jax.Array:
    """A constant to the first derivative that meets it, and itself to those that are taken of that one."""
    return values


_held.defjvp(lambda primals, _: (primals[0], zero_from_primal(primals[0], symbolic_zeros=True)), symbolic_zeros=True)


class LocalValues(NamedTuple):
    """The local values of some configurations, and what their derivatives and error bars need."""

    values: jax.Array
    held: jax.Array  # the same, with ψ held
    imbalance: jax.Array  # its mean is zero if each pair of partners is sampled from both ends as often as it should be
    size: jax.Array  # Σ|terms|

    @classmethod
    def of(cls, row: Row) -> LocalValues:
        fixed = jax.lax.stop_gradient(row)
        terms = fixed.elements * fixed.ratios
        imbalance = jnp.sum(terms.real * (1 - 2 / (1 + squared(fixed.ratios))), 1)
        held = row._replace(ratios=_held(row.ratios)).values()
        return cls(row.values(), held, imbalance, abs(fixed.diagonal) + abs(terms).sum(1))


def checked_batch(name: str, batch: Any) -> sampling.Batch:
    """With its space, and without its diagnostics."""
    if not isinstance(batch, sampling.Batch) or jnp.ndim(batch.spins) != 3:
        raise InputError(f"`{name}` must be a `qs.sampling.Batch`, whose spins have shape (chains, steps, n).")
    chains, steps, n = jnp.shape(batch.spins)
    check_shape(f"{name}.log_weights", batch.log_weights, (chains, steps))
    if batch.diagnostics is None:  # No sampler made it.
        checked_spins(f"{name}.spins", batch.spins.reshape(-1, n), n, getattr(batch.space, "qudits", None))
    return sampling.Batch(batch.spins, batch.log_weights, None, batch.space or FullSpace(n))


class Samples(NamedTuple):
    """A batch's distinct configurations with log ψ at each, from which differentiable means are taken."""

    distinct: Distinct
    logs: jax.Array  # log ψ of each distinct configuration
    log_weights: jax.Array  # (chains, steps): constants

    @classmethod
    def of(cls, psi: Any, batch: sampling.Batch) -> Samples:
        space: Space = batch.space or FullSpace(batch.spins.shape[-1])
        log_weights, spins = jax.lax.stop_gradient(batch.log_weights).astype(float), batch.spins.astype(space.dtype)
        # Where ψ is zero, a model's derivative may be NaN. Such samples have no weight, and repeat another.
        heaviest = spins.reshape(-1, space.n)[log_weights.argmax()]
        distinct = Distinct.of(jnp.where(jnp.isneginf(log_weights)[..., None], heaviest[None, None], spins), space)
        return cls(distinct, distinct.evaluate(psi), log_weights)

    def weights(self) -> jax.Array:
        """Of each distinct configuration, normalised."""
        return self.distinct.total(jax.nn.softmax(self.following(self.logs), axis=None))

    def following(self, logs: jax.Array) -> jax.Array:
        """The log weights, with the derivatives that they would have if the samples stayed as ψ changes."""
        change = logs.real - jax.lax.stop_gradient(logs.real)
        return self.log_weights + 2 * change[self.distinct.places].astype(float)

    def mean(self, local: LocalValues, hermitian: bool | None, unseen: Any) -> Estimate:
        """The expectation value with these local values. `unseen` is the error if they are all the same."""
        values, held, imbalance, size = (column[self.distinct.places] for column in local)
        weights = jax.nn.softmax(self.log_weights, axis=None)
        floor = rounding(size, weights, self.logs) + jnp.where(all_same(values, weights), unseen, 0)
        if not hermitian:
            return estimate(values, self.following(self.logs), floor, real=False)
        # A likely configuration and a rare partner add equally to the mean, but only one of them may be sampled.
        missed = estimate(imbalance, self.log_weights)
        floor += jnp.sqrt(jnp.maximum(missed.mean**2 - (_UNBALANCED * missed.error) ** 2, 0))
        found = estimate(values, self.following(self.logs), floor)
        # The first derivative takes the form 2 Re ⟨∂log ψ* (O_loc − ⟨O⟩)⟩, which needs none at the partners and
        # has no noise in an eigenstate. That form is right for all parameters, so its own derivatives are too.
        steady = _held(self.logs)
        weights = jax.nn.softmax(self.following(steady), axis=None)
        change = (self.logs - steady)[self.distinct.places].astype(complex)
        held = jnp.where(weights > 0, held, 0)
        mean = jnp.sum(times(weights, held))
        mean = mean.real + 2 * jnp.sum(weights * (change.conj() * (held - mean)).real)
        return found._replace(mean=_with_slope(found.mean, mean))


def _with_slope(value: jax.Array, slope: jax.Array) -> jax.Array:
    return jax.lax.stop_gradient(value) + (slope - jax.lax.stop_gradient(slope))


def all_same(values: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.all((values == values.ravel()[weights.argmax()]) | (weights == 0))


def rounding(size: jax.Array, weights: jax.Array, logs: jax.Array) -> jax.Array:
    """The error of a mean of terms of this `size`, from the precision of log ψ and of the arithmetic."""
    return max(jnp.finfo(logs.dtype).eps.item(), jnp.finfo(size.dtype).eps.item()) * jnp.sum(
        jnp.where(weights > 0, weights * size, 0)
    )
