"""Operators, local energies, gradients and error bars, against dense algebra."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import REFERENCE, close, heisenberg, instance, needs_double, pauli, random_rbm, transverse

import qsurrogate as qs
from qsurrogate import vmc
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.estimates import estimate
from qsurrogate.vmc.measuring.local import Table, local_values, tabulated
from qsurrogate.vmc.measuring.tangents import RBMTangent, Tangent
from qsurrogate.vmc.stepping.batches import MeasuredBatch
from qsurrogate.vmc.stepping.optimizers import energy_gradient

TERMS = {"X0 Y1": 0.7, "Z2": -0.4, "Y0 Z1 Y3 X4": 0.3, "X2": 1.1, "Z0 Z4": 0.5, "": 0.2}
OPERATOR = vmc.PauliSum.of(TERMS, 5)
DENSE = sum(value * pauli(5, {int(word[1]): word[0] for word in term.split()}) for term, value in TERMS.items())
STATES = qs.spins.FullSpace(5).states()
EVERYTHING = Distinct(STATES, jnp.int32(32), jnp.arange(32))


class Wrapped(nn.Module):
    """An RBM that the fast paths do not recognise."""

    inner: qs.RBM

    def __call__(self, x):
        return self.inner(x)


def wavefunctions(scale=0.4, **options):
    model, variables = random_rbm(5, scale, beta=0.8, **options)
    general = Wavefunction({"params": {"inner": variables["params"]}}, Wrapped(model), (1, -1))
    return Wavefunction(variables, model, (1, -1)), general


def summed(psi):
    """ρ and the local energies."""
    logs = np.asarray(psi(STATES), complex)
    return np.asarray(jax.nn.softmax(2 * logs.real)), np.sum(
        DENSE * np.exp(logs - logs[:, None]), axis=1, where=DENSE != 0
    )


def test_pauli_sums_are_their_matrices():
    assert not np.iscomplexobj(vmc.sparse_matrix(vmc.xxz(4, 1) - 2 * vmc.xxz(4, 0) ** 2))
    close(vmc.sparse_matrix(OPERATOR).toarray(), DENSE, atol=1e-14)
    close(vmc.exact_energy(vmc.transverse_ising(5, -0.7)), np.linalg.eigvalsh(transverse(5, -0.7))[0])
    for delta, energy in REFERENCE["xxz_ring_8_sites_ground_energy_by_delta"].items():
        close(vmc.exact_energy(vmc.xxz(8, float(delta))), energy, atol=1e-10)


@pytest.mark.parametrize("sites", [2, 3, 5, 6, 7])
def test_the_xxz_preset_picks_the_sector_of_the_ground_state(sites):
    for delta in (-1.3, -0.95, -0.85, -0.7, -0.45, 0.3):
        sector = vmc.xxz(sites, delta).sector
        inside, matrix = np.bitwise_count(np.arange(2**sites)) == sector.down[0], heisenberg(sites, delta)
        close(np.linalg.eigvalsh(matrix[np.ix_(inside, inside)])[0], np.linalg.eigvalsh(matrix)[0], atol=1e-10)


@pytest.mark.parametrize("scale", [0.4, pytest.param(8.0, marks=needs_double), pytest.param(40.0, marks=needs_double)])
def test_every_route_gives_the_same_local_energies(scale):
    fast, general = wavefunctions(scale)
    expected, route = summed(fast)[1], jax.jit(local_values)
    table = Table.of(OPERATOR, 1024)
    routes = [(OPERATOR, fast), (OPERATOR, general), (table, tabulated(fast, OPERATOR.space, table))]
    for operator, psi in routes[: 2 + (scale < 10)]:
        close(route(operator, psi, EVERYTHING)[1], expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", [complex, float])
@pytest.mark.parametrize("alpha", [0.4, 3], ids=["in parameter space", "in sample space"])
def test_the_rbm_natural_gradient_is_the_general_one(alpha, dtype):
    fast, general = wavefunctions(alpha=alpha, param_dtype=dtype)
    weights, energies = summed(fast)
    values = np.sqrt(weights) * (energies - weights @ energies)

    @jax.jit(static_argnums=0)
    def solve(kind, psi):
        tangent = kind(psi, EVERYTHING, weights)
        return jax.tree.leaves(tangent.unravel(tangent.solve(values, 0.1)))

    vector, unravel = jax.flatten_util.ravel_pytree(fast.params)
    rows = jax.jacfwd(lambda x: fast.with_params(unravel(x))(STATES), holomorphic=dtype is complex)(vector)
    rows = np.sqrt(weights)[:, None] * (np.asarray(rows) - weights @ np.asarray(rows))
    expected = np.linalg.solve(rows.conj().T @ rows + 0.1 * np.eye(len(vector)), rows.conj().T @ values)
    for got in (solve(RBMTangent, fast), solve(Tangent, general)):
        close(np.concatenate([leaf.ravel() for leaf in got]), expected if dtype is complex else expected.real, 1e-9)


def test_the_weighted_gradient_is_that_of_the_energy():
    psi = wavefunctions()[0]
    weights, energies = summed(psi)

    def energy(params):
        amplitudes = jnp.exp(psi.with_params(params)(STATES))
        return (jnp.vdot(amplitudes, DENSE @ amplitudes) / jnp.vdot(amplitudes, amplitudes)).real

    got = jax.jit(energy_gradient)(
        psi, MeasuredBatch(EVERYTHING, jnp.log(weights), None, jnp.asarray(energies), None, None, None, None)
    )
    jax.tree.map(lambda a, b: close(a, b.conj(), atol=1e-10), got, jax.jit(jax.grad(energy))(psi.params))


def test_lemma_1():
    (rho, energies), phi = summed(wavefunctions()[0]), instance(5).probabilities()
    mean = estimate(jnp.asarray(energies)[:, None], (jnp.log(phi) + jnp.log(7 * rho / phi))[:, None]).mean
    amplitudes = np.exp(wavefunctions()[0](STATES))
    close(
        [mean, np.sum(phi * (rho / phi) * energies).real],
        [np.vdot(amplitudes, DENSE @ amplitudes).real / np.vdot(amplitudes, amplitudes).real] * 2,
    )


@pytest.mark.parametrize(("alpha", "sign"), [(-1, -1), (0, 0), (0.5, 1), (1, 1), (2, 0), (3, -1)])
def test_theorem_s2_1_and_the_signs_of_lemma_3(alpha, sign):
    psi = wavefunctions()[0]
    rho, energies = summed(psi)
    phi, size = (
        np.asarray(jax.nn.softmax(2 * vmc.Target(alpha=alpha).log_root(2, psi(STATES), energies))),
        np.abs(energies),
    )
    saving = rho @ size**2 - phi @ (size * rho / phi) ** 2
    close(1 + saving, 1 + rho @ size**2 - (rho @ size ** (2 - alpha)) * (rho @ size**alpha))
    assert np.sign(round(float(saving), 3)) == sign


def test_repeated_configurations_are_evaluated_once(key):
    samples = qs.spins.FullSpace(40).random(key, 7)[np.arange(60).reshape(6, 10) % 7]
    distinct = Distinct.of(samples, qs.spins.FullSpace(samples.shape[-1]))
    assert distinct.used == 7
    np.testing.assert_array_equal(distinct.spins[distinct.places], samples)
    np.testing.assert_array_equal(distinct.map(lambda rows: jnp.ones(len(rows)), 4), np.arange(60) < 8)


def test_two_sigma_bars_cover_the_exact_value(key):
    """With a slow proposal and a flattened φ, so that both correlation and weights matter."""
    model, variables = random_rbm(5, 0.4)
    setup = vmc.Setup.of(OPERATOR, model, qs.proposals.Local(), sweeps=0, n_samples=1024, n_chains=64)
    state, exact = vmc.init(key, setup, variables), vmc.full_sum(setup, variables)
    estimates = [vmc.expect(jax.random.key(seed), setup, state, batches=2) for seed in range(200)]
    assert 0.9 <= np.mean([abs(found.mean - exact) < 2 * found.error for found in estimates]) <= 0.99
    assert np.median([found.effective_samples for found in estimates]) < 1024
    observable = vmc.PauliSum.of({"X0 X1": 1, "Z3": 0.5}, 5)
    found = vmc.expect(key, setup, state, observable)
    assert abs(found.mean - vmc.full_sum(setup, variables, observable)) < 3.5 * found.error < 0.1


def test_extrapolation_is_withheld_without_support():
    rng, variances = np.random.default_rng(0), 0.9 ** np.arange(60)
    found = vmc.extrapolate(-2 + variances * (0.3 + 0.003 * rng.normal(size=60)), variances)
    assert abs(found.energy + 2) < 3 * found.error < 1e-3
    for energies, spread in [(rng.normal(size=60), variances), (-variances, variances), (variances, np.ones(60))]:
        assert vmc.extrapolate(energies, spread).energy is None
    assert "steps" in vmc.extrapolate([1.0], [1.0]).reason


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: vmc.exact_energy(vmc.PauliSum.of({"X0": 1j}, 2)), InputError, "Hermitian"),
        (lambda: vmc.PauliSum.of({"X2": 1}, 2), InputError, "below 2"),
        (lambda: vmc.PauliSum.of({"X0": 1}, 2, sector=qs.Sector(2, 1)), InputError, "conserve"),
        (lambda: vmc.Setup.of(DENSE, qs.RBM()), InputError, "Convert"),
        (lambda: vmc.Setup.of(OPERATOR, qs.RBM), InputError, "Flax"),
        (lambda: vmc.Setup.of(OPERATOR, qs.RBM(), n_samples=10**9), TooLargeError, "n_samples"),
        (lambda: vmc.exact_energy(vmc.xxz(40, 1)), TooLargeError, "sampling"),
        (lambda: vmc.NaturalGradient(rate=-1), InputError, "above 0"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
