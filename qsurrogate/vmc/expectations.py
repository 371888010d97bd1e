"""Expectation values in a trained state: by sampling, and by full summation."""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate import sampling
from qsurrogate._checks import check_count, traced
from qsurrogate.errors import InputError
from qsurrogate.markov.chains import check_length
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring.averages import averages, checked_operators
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.estimates import squared
from qsurrogate.vmc.measuring.local import tabulated
from qsurrogate.vmc.operators.base import Operator, check_operator
from qsurrogate.vmc.operators.exact import MAX_ELEMENTS, check_summable, exact_energy
from qsurrogate.vmc.stepping.batches import next_batches
from qsurrogate.vmc.stepping.setup import Setup
from qsurrogate.vmc.stepping.steps import State


def sample(key: jax.Array, setup: Setup, state: State, *, batches: int = 16) -> sampling.Batch:
    """Draws weighted samples of a run's state, for `average`, `correlations` and the like.

    Args:
        key: a random key.
        setup, state: of a run.
        batches: how many times the samples of a training step are drawn.

    Returns:
        One batch, whose spins have shape (chains, batches × steps, n).
        It goes with `setup.log_psi` and `state.variables`.

    Example:
        >>> setup, key = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()), jax.random.key(0)
        >>> qs.vmc.sample(key, setup, qs.vmc.init(key, setup), batches=2).spins.shape
        (256, 8, 4)
    """
    if not isinstance(state, State):
        raise InputError(f"`state` must be a `qs.vmc.State`, such as `result.state`, not a {type(state).__name__}.")
    check_length(setup.n_chains, check_count("batches", batches) * setup.chain_length, setup.hamiltonian.n)
    if traced((setup, state)):
        setup, state = jax.lax.stop_gradient((setup, state))
    parts = []
    for batch, sampler in next_batches(key, setup, state, batches + 1):  # noqa: B007
        parts.append((batch.distinct, batch.log_weights))
    spins, log_weights = _joined(parts[1:])  # The batch in which φ adapts does not count.
    return sampling.Batch(spins, log_weights, setup.sampler.diagnostics(sampler), setup.hamiltonian.space)


@jax.jit
def _joined(parts: list[tuple[Distinct, jax.Array]]) -> tuple[jax.Array, jax.Array]:
    return jnp.hstack([found.spins[found.places] for found, _ in parts]), jnp.hstack([logs for _, logs in parts])


def expect(key: jax.Array, setup: Setup, state: State, observable: Any = None, *, batches: int = 16) -> Any:
    """Estimates expectation values from fresh samples. It can be differentiated as `average` can.

    Args:
        key: a random key.
        setup, state: of a run.
        observable: by default the Hamiltonian. A list or dictionary of operators is measured on the same samples.
        batches: how many times the samples of a training step are drawn.

    Returns:
        An `Estimate` of scalars for each observable. Its mean is complex if the observable is not Hermitian.

    Example:
        >>> setup, key = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()), jax.random.key(0)
        >>> round(float(qs.vmc.expect(key, setup, qs.vmc.init(key, setup), qs.vmc.PauliSum.of({"": 2}, 4)).mean), 3)
        2.0
    """
    space = setup.hamiltonian.space
    operators = checked_operators("observable", setup.hamiltonian if observable is None else observable, space)
    batch = sample(key, setup, state, batches=batches)
    return averages(operators, _tabulated(setup.wavefunction(state.variables), space, setup.table), batch)


_tabulated = jax.jit(tabulated)


def full_sum(setup: Setup, variables: Any, observable: Operator | None = None) -> Any:
    """An expectation value, summed over every configuration. JAX can trace and differentiate it.

    Args:
        setup: gives the model and the space.
        variables: the model's.
        observable: by default the Hamiltonian.

    Returns:
        A float, or a complex number unless the observable is known to be Hermitian. If traced, a scalar array.

    Example:
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM())
        >>> variables = setup.initial_variables(jax.random.key(0))
        >>> round(float(jax.grad(lambda delta: qs.vmc.full_sum(setup, variables, qs.vmc.xxz(4, delta)))(1.0)), 1)
        -1.3
    """
    operator = check_operator("observable", observable or setup.hamiltonian, setup.hamiltonian.space)
    check_summable(operator)
    mean = _summed(operator, setup.wavefunction(variables))
    mean = mean.real if operator.hermitian else mean
    return mean if traced(mean) else mean.item()


@jax.jit
def _summed(operator: Operator, psi: Wavefunction) -> jax.Array:
    space = operator.space
    states = space.states()
    inside = space.contains(states)
    logs = Distinct.all(jnp.where(inside[:, None], states, states[inside.argmax()][None])).evaluate(psi).astype(complex)
    amplitudes = jnp.where(inside, jnp.exp(logs - jax.lax.stop_gradient(logs.real.max()).astype(complex)), 0)

    def applied(spins: jax.Array) -> jax.Array:
        others, elements = operator.connections(spins)
        return jnp.sum(elements.astype(complex) * amplitudes[space.index(others)], 1)

    images, norm = (
        Distinct.all(states).map(applied, 8 * operator.rows_at_a_time),
        squared(amplitudes).sum().astype(complex),
    )
    # A second sum takes out the rounding of the first.
    rough = jax.lax.stop_gradient(jnp.sum(amplitudes.conj() * images) / norm)
    return rough + jnp.sum(amplitudes.conj() * (images - rough * amplitudes)) / norm


def exact_check(setup: Setup, variables: Any) -> tuple[float, float] | tuple[None, None]:
    """The two exact figures by which to judge a small run.

    Args:
        setup: of the run.
        variables: of its model.

    Returns:
        The state's energy by full summation, and the ground energy. None for both if the space is too large.

    Example:
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM())
        >>> variational, exact = qs.vmc.exact_check(setup, setup.initial_variables(jax.random.key(0)))
        >>> bool(variational > exact), round(exact, 4)
        (True, -8.0)
    """
    if setup.hamiltonian.space.size * setup.hamiltonian.width > MAX_ELEMENTS:
        return None, None
    return full_sum(setup, variables), exact_energy(setup.hamiltonian)
