"""Expectation values in a trained state: by sampling, and by full summation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_count
from qsurrogate._host import own_errors
from qsurrogate.errors import InputError
from qsurrogate.vmc.batches import Batch, draw
from qsurrogate.vmc.distinct import Distinct
from qsurrogate.vmc.estimates import Estimate, estimate
from qsurrogate.vmc.exact import MAX_ELEMENTS, exact_energy, sparse_matrix
from qsurrogate.vmc.local import local_values
from qsurrogate.vmc.operators import Operator, Projected
from qsurrogate.vmc.setup import Setup
from qsurrogate.vmc.steps import State
from qsurrogate.vmc.wavefunction import Wavefunction

_estimate = jax.jit(lambda parts: estimate(*map(jnp.hstack, zip(*parts, strict=True))))


def _checked(setup: Setup, observable: Operator | None) -> Operator:
    hamiltonian = setup.hamiltonian
    if observable is None:
        return hamiltonian
    if not isinstance(observable, Operator) or observable.n != hamiltonian.n:
        raise InputError(f"`observable` must be a `qs.vmc.Operator` on {hamiltonian.n} spins.")
    if observable.sector not in (None, hamiltonian.sector):
        raise InputError(f"`observable` acts in {observable.sector}, but the state lies in {hamiltonian.sector}.")
    return Projected(hamiltonian.n, observable, hamiltonian, sector=hamiltonian.sector)


@jax.jit
def _per_sample(batch: Batch, observable: Operator | None, psi: Wavefunction) -> tuple[jax.Array, jax.Array]:
    values = batch.local_energies if observable is None else local_values(observable, psi, batch.distinct)[1]
    return values[batch.distinct.places], batch.log_kappa[batch.distinct.places]


@own_errors()
def expect(
    key: jax.Array, setup: Setup, state: State, observable: Operator | None = None, *, batches: int = 16
) -> Estimate:
    """⟨observable⟩, by default the energy, from `batches` times the samples of a training step."""
    operator = None if observable is None else _checked(setup, observable)
    sampler, psi, parts = state.sampler, setup.wavefunction(state.variables), []
    # φ adapts in the first two batches, and the chains settle in the next two. None of those counts.
    for number in range(-4, check_count("batches", batches)):
        batch, sampler = draw(jax.random.fold_in(key, number + 4), setup, state.variables, sampler, number < -2)
        parts += [_per_sample(batch, operator, psi)] if number >= 0 else []
    return _estimate(parts)


@jax.jit
def _logs(psi: Wavefunction, operator: Operator) -> jax.Array:
    states = operator.space.states()
    everything = Distinct(states, jnp.int32(len(states)), jnp.arange(len(states)))
    return jnp.where(operator.allowed(states), everything.map(psi, 2**14), -jnp.inf)


def full_sum(setup: Setup, variables: Any, observable: Operator | None = None) -> float:
    """⟨observable⟩, by default the energy, summed over every configuration."""
    matrix = sparse_matrix(_checked(setup, observable))
    logs = np.asarray(_logs(setup.wavefunction(variables), setup.hamiltonian), complex)
    psi = np.exp(logs - logs.real.max())
    return float(np.vdot(psi, matrix @ psi).real / np.vdot(psi, psi).real)


def exact_check(setup: Setup, variables: Any) -> tuple[float, float] | tuple[None, None]:
    """The state's energy by full summation, and the ground energy. None for both if the space is too large."""
    if setup.hamiltonian.space.size * setup.hamiltonian.width > MAX_ELEMENTS:
        return None, None
    return full_sum(setup, variables), exact_energy(setup.hamiltonian)
