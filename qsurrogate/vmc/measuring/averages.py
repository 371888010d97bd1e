"""Expectation values and overlaps on a sampler's batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate import sampling
from qsurrogate._checks import traced
from qsurrogate.errors import InputError
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring.estimates import Estimate, estimate
from qsurrogate.vmc.measuring.local import over_rows
from qsurrogate.vmc.measuring.samples import LocalValues, Samples, checked_batch
from qsurrogate.vmc.measuring.spreads import spreads
from qsurrogate.vmc.operators.base import Operator, check_operator

LogPsi = Callable[[Any, jax.Array], jax.Array]


def average(operator: Any, log_psi: LogPsi, params: Any, batch: sampling.Batch) -> Any:
    """Estimates ⟨ψ|O|ψ⟩/⟨ψ|ψ⟩ from a batch.

    Derivatives of any order, in `params` and in the operator's coefficients, estimate those of the exact value.

    Args:
        operator: an `Operator`, or a list or dictionary of them.
        log_psi, params: as for `qs.Sampler`.
        batch: drawn at these `params`. The state is taken to be zero outside the sampler's space.

    Returns:
        An `Estimate` of scalars for each operator. Its mean is complex unless the operator is known to be Hermitian.

    Example:
        >>> def log_psi(tilt, spins):
        ...     return tilt * spins.sum(1)
        >>> sampler = qs.Sampler.of(log_psi, qs.spins.FullSpace(6))
        >>> batch, _ = sampler.sample(jax.random.key(1), sampler.init(jax.random.key(0), 0.25), 0.25, 16384)
        >>> def energy(tilt, field):
        ...     return qs.vmc.average(qs.vmc.transverse_ising(6, field), log_psi, tilt, batch).mean
        >>> slopes = jax.grad(energy, (0, 1))(0.25, 1.0)  # exactly, −3.80 and −5.32
        >>> [round(float(slope)) for slope in slopes]
        [-4, -5]
    """
    batch = checked_batch("batch", batch)
    return averages(checked_operators("operator", operator, batch.space), Wavefunction.of(log_psi, params), batch)


def checked_operators(name: str, operators: Any, space: Any) -> Any:
    return jax.tree.map(lambda leaf: check_operator(name, leaf, space), operators, is_leaf=_is_single)


def _is_single(node: Any) -> bool:
    return not isinstance(node, list | tuple | dict)


def averages(operators: Any, psi: Any, batch: sampling.Batch) -> Any:
    samples = _gathered(psi, batch)
    return jax.tree.map(
        lambda operator: _average(operator, psi, samples, traced(operator)), operators, is_leaf=_is_single
    )


_gathered = jax.jit(Samples.of)


@jax.jit(static_argnums=3)
def _average(operator: Operator, psi: Any, samples: Samples, varied: bool) -> Estimate:
    local = over_rows(LocalValues.of, operator, psi, samples.distinct, samples.logs, zeros=varied)
    diagonal, rest = spreads(jax.lax.stop_gradient(operator))
    # A configuration that is rarer than one in the batch has an amplitude below the root of that. For a Hermitian
    # operator the partners show what it adds.
    rarest = 1 / samples.log_weights.size
    unseen = 2 * diagonal * rarest + (0 if operator.hermitian else rest * rarest**0.5)
    return samples.mean(local, operator.hermitian, unseen)


def overlap(
    log_psi: LogPsi, params: Any, batch: sampling.Batch, log_chi: LogPsi, other_params: Any, other_batch: sampling.Batch
) -> Estimate:
    """Estimates the fidelity |⟨ψ|χ⟩|² / (⟨ψ|ψ⟩ ⟨χ|χ⟩), as ⟨χ/ψ⟩ in ψ times ⟨ψ/χ⟩ in χ.

    Args:
        log_psi, params, batch: one state, as for `average`.
        log_chi, other_params, other_batch: the other. Its batch must be drawn with another key.

    Returns:
        An `Estimate` of real scalars, whose `variance` is F(1 − F). Both sets of parameters are differentiable.

    Example:
        >>> def log_psi(tilt, spins):
        ...     return tilt * spins.sum(1)
        >>> sampler = qs.Sampler.of(log_psi, qs.spins.FullSpace(6))
        >>> def state(seed, tilt):
        ...     key = jax.random.key(seed)
        ...     return log_psi, tilt, sampler.sample(key, sampler.init(key, tilt), tilt, 16384)[0]
        >>> round(float(qs.vmc.overlap(*state(0, 0.25), *state(1, 0.0)).mean), 1)  # exactly, 0.705
        0.7
    """
    batches = checked_batch("batch", batch), checked_batch("other_batch", other_batch)
    if (sizes := [jnp.shape(part.spins)[2] for part in batches])[0] != sizes[1]:
        raise InputError(f"States of {sizes[0]} and of {sizes[1]} spins have no overlap.")
    return _overlap((Wavefunction.of(log_psi, params), Wavefunction.of(log_chi, other_params)), batches)


@jax.jit
def _overlap(states: tuple[Wavefunction, ...], batches: tuple[Any, ...]) -> Estimate:
    sides = []
    for own, other in ((0, 1), (1, 0)):
        samples = Samples.of(states[own], batches[own])
        logs = samples.distinct.evaluate(states[other]).astype(complex) - samples.logs.astype(complex)
        logs = jnp.where(batches[other].space.contains(samples.distinct.spins), logs, -jnp.inf)[samples.distinct.places]
        terms = jax.lax.stop_gradient(logs.real) + jax.nn.log_softmax(samples.log_weights, axis=None)
        top = jnp.nan_to_num(terms.max(), neginf=0)  # The two norms may differ vastly.
        sides.append((jnp.exp(logs - top.astype(complex)), samples.following(samples.logs), top))
    means = [estimate(ratios, weights, real=False) for ratios, weights, _ in sides]
    scale = jnp.exp(sides[0][2] + sides[1][2])
    mean = scale * (means[0].mean * means[1].mean).real
    parts = [estimate(side[0] * found.mean, side[1]).error for side, found in zip(sides, means[::-1], strict=True)]
    error = jax.lax.stop_gradient(scale * jnp.linalg.norm(jnp.stack([*parts, means[0].error * means[1].error])))
    variance = mean * (1 - mean)
    return Estimate(mean, error, variance, jnp.minimum(means[0].effective_samples, means[1].effective_samples))
