"""Expectation values in a trained state: by sampling, and by full summation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_count
from qsurrogate._host import own_errors
from qsurrogate.errors import InputError
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.batches import Batch, draw
from qsurrogate.vmc.distinct import Distinct
from qsurrogate.vmc.estimates import Estimate, estimate
from qsurrogate.vmc.exact import MAX_ELEMENTS, exact_energy, sparse_matrix
from qsurrogate.vmc.local import local_values
from qsurrogate.vmc.operators import Operator, Projected
from qsurrogate.vmc.setup import Setup
from qsurrogate.vmc.steps import State

_estimate = jax.jit(lambda parts: estimate(*map(jnp.hstack, zip(*parts, strict=True))))


def _checked(setup: Setup, observable: Operator | None) -> Operator:
    hamiltonian = setup.hamiltonian
    if observable is None:
        return hamiltonian
    if not isinstance(observable, Operator) or observable.n != hamiltonian.n:
        raise InputError(f"`observable` must be a `qs.vmc.Operator` on {hamiltonian.n} spins.")
    if observable.sector not in (None, hamiltonian.sector):
        raise InputError(f"`observable` acts in {observable.sector}, but the state lies in {hamiltonian.sector}.")
    return Projected(hamiltonian.n, hamiltonian.space, observable, sector=hamiltonian.sector)


@jax.jit
def _per_sample(batch: Batch, observable: Operator | None, psi: Wavefunction) -> tuple[jax.Array, jax.Array]:
    values = batch.local_energies if observable is None else local_values(observable, psi, batch.distinct)[1]
    return values[batch.distinct.places], batch.log_kappa[batch.distinct.places]


@own_errors()
def expect(
    key: jax.Array, setup: Setup, state: State, observable: Operator | None = None, *, batches: int = 16
) -> Estimate:
    """Estimates an expectation value from fresh samples.

    Args:
        key: a random key.
        setup, state: of a run.
        observable: by default the Hamiltonian.
        batches: how many times the samples of a training step are drawn.

    Returns:
        An `Estimate` of scalars. Its mean is complex if the observable is not Hermitian.

    Example:
        >>> import qsurrogate as qs
        >>> setup, key = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()), jax.random.key(0)
        >>> round(float(expect(key, setup, qs.vmc.init(key, setup), qs.vmc.PauliSum.of({"": 2}, 4)).mean), 3)
        2.0
    """
    operator = None if observable is None else _checked(setup, observable)
    sampler, psi, parts = state.sampler, setup.wavefunction(state.variables), []
    # φ adapts in the first batch, which does not count. It then stays, so that all weights share one scale.
    for number in range(check_count("batches", batches) + 1):
        batch, sampler = draw(jax.random.fold_in(key, number), setup, state.variables, sampler, state.power, not number)
        parts += [_per_sample(batch, operator, psi)] if number else []
    real = _estimate(parts)
    if observable is None or observable.is_hermitian():
        return real
    imaginary = _estimate([(-1j * values, weights) for values, weights in parts])
    error = jnp.hypot(real.error, imaginary.error)
    variance = real.variance - imaginary.mean**2
    effective = jnp.where(error > 0, variance / error**2, real.effective_samples)
    return Estimate(real.mean + 1j * imaginary.mean, error, variance, effective)


@jax.jit
def _logs(psi: Wavefunction, operator: Operator) -> jax.Array:
    states = operator.space.states()
    return jnp.where(operator.space.contains(states), Distinct.all(states).map(psi, 2**14), -jnp.inf)


def full_sum(setup: Setup, variables: Any, observable: Operator | None = None) -> Any:
    """An expectation value, summed over every configuration.

    Args:
        setup: gives the model and the space.
        variables: the model's.
        observable: by default the Hamiltonian.

    Returns:
        A float, or a complex number if the observable is not Hermitian.

    Example:
        >>> import qsurrogate as qs
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM())
        >>> round(full_sum(setup, setup.initial_variables(jax.random.key(0)), qs.vmc.PauliSum.of({"": 2}, 4)), 3)
        2.0
    """
    matrix = sparse_matrix(_checked(setup, observable))
    logs = np.asarray(_logs(setup.wavefunction(variables), setup.hamiltonian), complex)
    psi = np.exp(logs - logs.real.max())
    mean = complex(np.vdot(psi, matrix @ psi) / np.vdot(psi, psi))
    return mean.real if observable is None or observable.is_hermitian() else mean


def exact_check(setup: Setup, variables: Any) -> tuple[float, float] | tuple[None, None]:
    """The state's energy by full summation, and the ground energy. None for both if the space is too large."""
    if setup.hamiltonian.space.size * setup.hamiltonian.width > MAX_ELEMENTS:
        return None, None
    return full_sum(setup, variables), exact_energy(setup.hamiltonian)
