"""The geometric tensor and the natural gradient on a sampler's batch."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from qsurrogate import sampling
from qsurrogate._checks import check_range
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring.averages import LogPsi
from qsurrogate.vmc.measuring.samples import Samples, checked_batch
from qsurrogate.vmc.measuring.tangents import MAX_SYSTEM, Tangent, tangent_type


def geometric_tensor(log_psi: LogPsi, params: Any, batch: sampling.Batch) -> jax.Array:
    """Estimates Qₖₗ = ⟨Oₖ* Oₗ⟩ − ⟨Oₖ*⟩⟨Oₗ⟩, where Oₖ is the derivative of log ψ along a real coordinate.

    Its real part is the Fubini-Study metric S, and its imaginary part is −1/2 of the Berry curvature.

    Args:
        log_psi, params, batch: as for `average`.

    Returns:
        A Hermitian matrix. Its coordinates are the real parts of the parameters in the order of `ravel_pytree`, then
        the imaginary parts of the complex ones. For a holomorphic model, the usual tensor is its top left quarter.

    Example:
        >>> batch = qs.sampling.Batch(qs.spins.FullSpace(2).states()[:, None], jnp.zeros((4, 1)))  # a full summation
        >>> abs(qs.vmc.geometric_tensor(lambda tilts, spins: spins @ tilts, jnp.zeros(2), batch)).round(3).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    return _tensor(Wavefunction.of(log_psi, params), checked_batch("batch", batch))


@jax.jit
def _tensor(psi: Wavefunction, batch: sampling.Batch) -> jax.Array:
    samples = Samples.of(psi, batch)
    tangent = Tangent(psi, samples.distinct, samples.weights())
    if (count := len(tangent.vector)) > MAX_SYSTEM:
        raise TooLargeError(f"The tensor would have {count} rows, and the limit is {MAX_SYSTEM}. Use fewer parameters.")
    places = jax.tree.leaves(tangent.unravel(jnp.arange(count, dtype=tangent.vector.dtype)))
    parts = [x.real for x in places] + [x.imag for x in places if jnp.iscomplexobj(x)]
    order = ravel_pytree([part.astype(jnp.int32) for part in parts])[0]
    return tangent.metric(whole=True)[order][:, order]


def natural_gradient(gradient: Any, log_psi: LogPsi, params: Any, batch: sampling.Batch, shift: Any = 1e-3) -> Any:
    """Solves (S + shift) δ = gradient, in the space of parameters or of samples, whichever is smaller.

    Args:
        gradient: what `jax.grad` gives for any real loss. For complex parameters that is the conjugate of the
            steepest direction, and is conjugated here.
        log_psi, params, batch: as for `average`. They give the metric S of `geometric_tensor`.
        shift: added to its diagonal.

    Returns:
        δ, in the form of `params`. A step down the loss is `params − rate · δ`, so δ can go to an Optax optimiser.

    Example:
        >>> batch = qs.sampling.Batch(qs.spins.FullSpace(2).states()[:, None], jnp.zeros((4, 1)))  # a full summation
        >>> log_psi, tilts = lambda tilts, spins: spins @ tilts, jnp.zeros(2)
        >>> qs.vmc.natural_gradient(jnp.array([2.0, 4.0]), log_psi, tilts, batch, shift=1).round().tolist()
        [1.0, 2.0]
    """
    check_range("shift", shift, above=0)
    if jax.tree.map(jnp.shape, gradient) != jax.tree.map(jnp.shape, params):
        raise InputError("`gradient` must have the structure and the shapes of `params`, as that of `jax.grad` has.")
    return _natural(gradient, Wavefunction.of(log_psi, params), checked_batch("batch", batch), shift)


@jax.jit
def _natural(gradient: Any, psi: Wavefunction, batch: sampling.Batch, shift: Any) -> Any:
    samples = Samples.of(psi, batch)
    tangent = tangent_type(psi)(psi, samples.distinct, samples.weights())
    steepest = jax.tree.map(
        lambda slope, leaf: jnp.conj(slope).astype(jnp.result_type(leaf)),
        psi.replace(variables=gradient).params,
        psi.params,
    )
    change = tangent.unravel(tangent.precondition(tangent.ravel(psi.with_params(steepest))[0], shift))
    return jax.tree.map(jnp.zeros_like, psi).with_params(change).variables  # Variables that are not trained stay.
