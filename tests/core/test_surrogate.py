import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, instance, needs_double, random_rbm

import qsurrogate as qs
from qsurrogate.errors import InputError, NonFiniteError
from qsurrogate.surrogate import Structure, fit

STATES = qs.spins.FullSpace(6).states()


def rbm_density(n, scale, seed=0):
    model, variables = random_rbm(n, scale, seed)
    return lambda spins: model.apply(variables, spins, method="log_density"), variables["params"]


def dense_fit(spins, values, weights):
    v = np.asarray(spins, float)
    pairs = [v[:, i] * v[:, j] for i, j in itertools.combinations(range(v.shape[1]), 2)]
    design, root = np.column_stack([np.ones(len(v)), v, *pairs]), np.sqrt(weights)
    return -np.linalg.lstsq(design * root[:, None], values * root)[0][1:]


def coefficients(ising):
    return np.concatenate([ising.fields, ising.couplings[np.triu_indices(ising.n, 1)]])


@pytest.mark.parametrize("seed", range(3))
def test_the_fit_is_the_weighted_least_squares_solution(seed):
    values = rbm_density(6, 0.3, seed)[0](STATES)
    weights = jax.nn.softmax(values)
    ising = jax.jit(fit)(STATES, values, weights=weights)
    close(coefficients(ising), dense_fit(STATES, values, weights), atol=1e-5)


def test_a_sector_leaves_the_fit_bounded_and_exact():
    spins, truth = qs.Sector(6, 3).states(), instance(6)
    for dtype in (float, jnp.float32):
        ising = fit(spins, -truth.energy(spins).astype(dtype))
        assert np.ptp(ising.energy(spins).astype(float) - truth.energy(spins)) < 1e-4
        assert float(ising.squared_norm()) < 2 * truth.squared_norm()


def test_a_warm_start_accumulates_batches_too_small_to_fit(key):
    truth, ising = instance(12), qs.Ising.zeros(12)
    for batch in jax.random.split(key, 40):
        spins = qs.spins.FullSpace(12).random(batch, 30)
        ising = fit(spins, -truth.energy(spins), start=ising, steps=8, ridge=0.05)
    close(coefficients(ising), coefficients(truth), atol=0.02)


def test_zeros_of_rho_are_left_out():
    truth = instance(6)
    ising = fit(STATES, (-truth.energies()).at[::5].set(-np.inf))
    close(coefficients(ising), coefficients(truth), atol=1e-6)


@needs_double
def test_the_fit_is_differentiable():
    values = rbm_density(6, 0.3)[0](STATES)

    def loss(power):
        return fit(STATES, values**3 * power, weights=jax.nn.softmax(power * values)).squared_norm()

    assert jax.grad(loss)(0.7) == pytest.approx(float(loss(0.7 + 1e-5) - loss(0.7 - 1e-5)) / 2e-5, rel=1e-6)


def test_tied_sparse_and_higher_terms_need_few_samples(key):
    structure = Structure.of(8, edges=[(0, 1)], terms=[(0, 1, 2, 3)], symmetries=[np.roll(np.arange(8), 1)])
    ring = np.roll(np.eye(8), 1, 0)
    truth = qs.Ising(np.full(8, 0.2), -0.7 * (ring + ring.T), structure.terms, np.full(8, 0.3))
    spins = qs.spins.FullSpace(8).random(key, 12)
    ising = fit(spins, -truth.energy(spins), structure=structure)
    jax.tree.map(lambda got, want: close(got, want, atol=1e-6), ising, truth)


@pytest.mark.parametrize("sector", [None, qs.Sector(8, 4)], ids=str)
def test_the_search_finds_the_most_probable_configurations(sector):
    log_density, params = rbm_density(8, 0.3)
    search = jax.jit(lambda seeds: qs.surrogate.top_configurations(log_density, seeds, 32, sector=sector))
    spins, values = search(qs.surrogate.rbm_seeds(params, sector=sector))
    space = qs.spins.space_of(sector, 8)
    assert len(np.unique(spins, axis=0)) == 32
    assert space.contains(spins).all()
    close(values, log_density(spins), atol=1e-12)
    close(values[:16], np.sort(log_density(space.states()))[::-1][:16], atol=1e-12)


def test_the_recipe_refines_the_least_squares_fit(key):
    log_density, params = rbm_density(8, 0.2)
    seeds = qs.surrogate.rbm_seeds(params)
    spins, values = qs.surrogate.training_set(key, log_density, seeds)
    assert len(spins) == 128
    np.testing.assert_array_equal(spins[:32], qs.surrogate.top_configurations(log_density, seeds, 32)[0])

    def distance(ising):
        return np.linalg.lstsq(np.exp(-ising.energy(spins))[:, None], np.exp(values))[1][0]

    whole = jax.jit(lambda key: qs.surrogate.fit_recipe(key, log_density, seeds))(key)
    assert distance(whole) < 0.7 * distance(fit(spins, values, weights=jax.nn.softmax(values)))
    rho = jax.nn.softmax(log_density(qs.spins.FullSpace(8).states()))
    assert np.abs(whole.probabilities() - rho).sum() / 2 < 0.2


def test_the_report_matches_full_summation():
    values, ising = rbm_density(6, 0.3)[0](STATES), instance(6, scale=0.2)
    rho, phi = np.asarray(jax.nn.softmax(values)), np.asarray(ising.probabilities())
    kappa = rho / phi
    report = qs.surrogate.report(ising, STATES, values, weights=rho)
    close(report.spread**2, np.cov(np.log(kappa), aweights=rho, ddof=0))
    close(report.explained, 1 - report.spread**2 / np.cov(values, aweights=rho, ddof=0))
    close(report.efficiency, 1 / np.sum(phi * kappa**2))
    close(report.acceptance, rho @ np.minimum(1, kappa / kappa[:, None]) @ phi)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: fit(STATES, np.zeros(3)), InputError, r"shape \(64,\)"),
        (lambda: fit(STATES, np.full(64, np.nan)), NonFiniteError, "NaN"),
        (lambda: fit(STATES, np.full(64, -np.inf)), InputError, "No configuration"),
        (lambda: fit(STATES, np.zeros(64, complex)), InputError, "real"),
        (lambda: fit(STATES, np.zeros(64), weights=-np.ones(64)), InputError, "negative"),
        (lambda: fit(STATES, np.zeros(64), structure=Structure.of(5)), InputError, "6 spins"),
        (lambda: Structure.of(3, symmetries=[[0, 0, 1]]), InputError, "permutation"),
        (lambda: Structure.of(3, edges=[(0, 3)]), InputError, "edge"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
