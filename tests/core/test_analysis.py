"""Gaps, their derivatives and their tuning, and what the paper proves about its proposals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, instance, needs_double, random_rbm
from scipy import linalg, sparse, stats

import qsurrogate as qs
from qsurrogate import markov
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.proposals import Haar, Local, PairFlip, Quench, RandomQuench, Schedule, Trotter

ISING = instance(3, scale=1)


def exact_quench(ising, time, gamma):
    mixer = np.asarray(ising.n * markov.proposal_matrix(Local(), ising), float)
    energies = np.asarray(ising.energies() * np.sqrt(ising.n / ising.squared_norm()), float)
    time, gamma = np.reshape(time, (-1, 1, 1)), np.reshape(gamma, (-1, 1, 1))
    return np.mean(np.abs(linalg.expm(-1j * time * ((1 - gamma) * mixer + gamma * np.diag(energies)))) ** 2, axis=0)


def test_quenches_match_the_matrix_exponential():
    close(markov.proposal_matrix(Quench(2.5, 0.3), ISING), exact_quench(ISING, 2.5, 0.3), atol=1e-12)
    points = stats.qmc.scale(stats.qmc.Sobol(2, seed=0).random(4096), [2, 0.4], [20, 0.75])
    close(markov.proposal_matrix(RandomQuench(), ISING), exact_quench(ISING, *points.T), atol=1e-3)


def test_a_large_quench_is_built_in_bands():
    ising = instance(9)
    close(markov.proposal_matrix(Quench(2.5, 0.3), ising), exact_quench(ising, 2.5, 0.3), atol=1e-12)


@pytest.mark.parametrize("sector", [None, qs.Sector(5, 2)], ids=str)
def test_trotter_error_is_of_second_order_in_the_probabilities(sector):
    ising = instance(5)
    exact = markov.proposal_matrix(Quench(2.0, 0.5, sector=sector), ising)
    errors = [abs(markov.proposal_matrix(Trotter(2, 0.5, dt, sector=sector), ising) - exact).max() for dt in (0.2, 0.1)]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("time", [0.6, 1.8, 2.4])
def test_a_constant_schedule_is_the_trotter_circuit(time):
    trotter = Trotter(time=time)
    close(markov.proposal_matrix(Schedule.like(trotter), ISING), markov.proposal_matrix(trotter, ISING), atol=1e-12)


def test_lemmas_6_and_7(key):
    entries = jax.vmap(lambda key: Haar.of(key, 3).probabilities[2, 5])(jax.random.split(key, 4000))
    assert entries.mean() == pytest.approx(1 / 8, rel=0.05)
    assert entries.var() == pytest.approx(7 / (64 * 9), rel=0.1)
    assert stats.kstest(entries, stats.beta(1, 7).cdf).pvalue > 1e-3
    assert Haar.of(key, 7).probabilities.max() < 0.15 < np.quantile(entries, 0.8)


@needs_double
@pytest.mark.parametrize(
    ("proposal", "figure"),
    [
        (Schedule(np.array([0.4, 0.7, 0.2])), markov.gap),
        (Quench(3.0, 0.4), markov.gap),
        (Trotter(2.4), markov.move_rate),
    ],
    ids=["gap of a schedule", "gap of a quench", "acceptance"],
)
def test_derivatives_match_finite_differences(proposal, figure):
    point, function = (proposal, ISING), jax.jit(figure)
    direction = (
        jax.tree.map(lambda leaf: np.cos(np.arange(np.size(leaf))).reshape(np.shape(leaf)), proposal),
        instance(3, 1),
    )
    slope = jax.jit(jax.grad(figure, (0, 1)))(*point)
    ahead, behind = (function(*jax.tree.map(lambda x, d, h=h: x + h * d, point, direction)) for h in (1e-6, -1e-6))
    along = sum(np.sum(g * d) for g, d in zip(jax.tree.leaves(slope), jax.tree.leaves(direction), strict=True))
    assert along == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-5)


def test_a_quench_has_a_derivative_where_levels_coincide():
    def stay(time):
        return markov.proposal_matrix(Quench(time, 0.5), qs.Ising.zeros(3))[0, 0]

    close(jax.grad(stay)(1.0), jax.grad(lambda time: jnp.cos(time / 2) ** 6)(1.0))


@needs_double
def test_the_surrogate_is_differentiable_in_the_network():
    (model, variables), states = random_rbm(4, 0.4, param_dtype=float), qs.spins.FullSpace(4).states()

    @jax.jit
    def coupling(scale):
        values = model.apply(jax.tree.map(lambda leaf: scale * leaf, variables), states, method="log_density")
        return qs.surrogate.fit(states, values, weights=jax.nn.softmax(values)).couplings[0, 2]

    assert jax.grad(coupling)(1.0) == pytest.approx(float(coupling(1 + 1e-5) - coupling(1 - 1e-5)) / 2e-5, rel=1e-5)


def test_tuning_raises_the_gap():
    start, models = Schedule.like(Trotter(time=2.4)), [instance(3, seed, scale=1) for seed in range(3)]
    tuned, scores = markov.tune(start, models, steps=40)
    before, after = (stats.gmean([markov.gap(proposal, model) for model in models]) for proposal in (start, tuned))
    assert (before, after) == pytest.approx((scores[0], scores.max()), rel=1e-3)
    assert after > 1.2 * before


def test_mixing_time_lies_within_its_bounds():
    transitions, phi = np.asarray(markov.transition_matrix(Local(), ISING)), np.asarray(ISING.probabilities())
    steps = next(t for t in range(10**4) if np.abs(np.linalg.matrix_power(transitions, t) - phi).sum(1).max() < 0.02)
    low, high = markov.mixing_time_bounds(Local(), ISING)
    assert 1 < low <= steps <= high


def test_large_chains_need_no_dense_matrix():
    """Independent spins in a field h relax at the rate (1 + exp(−2h))/n."""
    fields = np.linspace(0.3, 1.0, 14)
    close(markov.gap(Local(), qs.Ising(fields, np.zeros((14, 14)))), (1 + np.exp(-2)) / 14, atol=1e-9)
    close(
        markov.sparse_transition_matrix(PairFlip(), ISING).toarray(), markov.transition_matrix(PairFlip(), ISING), 1e-14
    )


@needs_double
def test_iteration_sees_a_mode_that_is_nearly_stationary():
    """A cold ferromagnet relaxes quickly within each of its two wells, and hardly ever between them."""
    cold = qs.Ising(np.zeros(12), 0.6 * (np.eye(12) - 1))
    assert markov.gap(Local(), cold) < 1e-10
    assert markov.spectral_gap(markov.sparse_transition_matrix(Local(), cold)) < 1e-10
    assert qs.walks.Szegedy(markov.sparse_transition_matrix(Local(), cold)).phase_gap() < 1e-4


@pytest.mark.parametrize("proposal", [Local(), qs.proposals.Uniform(), qs.proposals.Wolff()], ids=repr)
def test_iteration_agrees_with_diagonalising(proposal):
    """Wolff's slow modes are so crowded that iteration gives up."""
    ising = instance(9, scale=1)
    transitions = np.asarray(markov.transition_matrix(proposal, ising), float)
    close(1 - markov.gap(proposal, ising), np.sort(np.abs(np.linalg.eigvals(transitions)))[-2], atol=1e-10, rtol=0)


@needs_double
@pytest.mark.parametrize("seed", range(6))
def test_iteration_weighs_both_ends_of_the_spectrum(seed):
    """A long path has a crowd of eigenvalues near 1, and a pair of states that mostly swap has a lone one near −1."""
    rng = np.random.default_rng(seed)
    bonds = np.append(rng.uniform(0.5, 1, 398), 10 ** rng.uniform(2, 6))
    flows = np.diag(bonds, 1) + np.diag(bonds, -1) + np.diag([2.0] * 398 + [0, 0])
    roots = np.sqrt(flows.sum(1))
    exact = 1 - np.sort(abs(np.linalg.eigvalsh(flows / np.outer(roots, roots))))[-2]
    close(markov.spectral_gap(flows / flows.sum(1, keepdims=True)), exact, atol=1e-9, rtol=0)


def test_iteration_accepts_a_discriminant_of_zero():
    close(qs.walks.Szegedy(np.roll(np.eye(512), 1, 0)).phase_gap(), np.pi)


def test_the_gap_of_a_chain_without_detailed_balance():
    class Noisy(qs.proposals.Uniform):
        def matrix(self, ising):
            return np.random.default_rng(0).dirichlet(np.ones(512), 512)

    transitions = np.asarray(markov.transition_matrix(Noisy(), ising := instance(9)), float)
    close(1 - markov.gap(Noisy(), ising), np.sort(np.abs(np.linalg.eigvals(transitions)))[-2], atol=1e-10, rtol=0)


def test_scaling_recovers_an_exponent_with_an_honest_error():
    rng, sizes = np.random.default_rng(0), np.arange(3, 11)
    fits = [markov.scaling(sizes, 2 ** (-0.3 * sizes[:, None]) * rng.exponential(size=(8, 100))) for _ in range(200)]
    assert 0.9 <= np.mean([abs(fit.exponent - 0.3) < 2 * fit.error for fit in fits]) < 1


def test_profiles_and_distances(key):
    found = markov.profile(Local(), ISING)
    assert found.hamming[1, 4] == pytest.approx(1 / 3)
    assert not found.hamming[2:].any()
    assert (np.diff(found.energies) >= 0).all()
    assert np.triu(found.transitions, 1).sum() < np.tril(found.transitions, -1).sum()
    spins = qs.sample(key, Trotter(), ISING, n_chains=32, n_steps=3200).spins
    early, late = markov.distance_to_target(spins, ISING, [200, 3200]).mean(0)
    assert early / late == pytest.approx(4, rel=0.4)


CYCLE = np.roll(np.eye(3), 1, 1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("matrix", "facts", "stationary"),
    [
        ([[0.9, 0.1], [0.3, 0.7]], (True, 1, True, True), [0.75, 0.25]),
        (CYCLE, (True, 3, False, False), [1 / 3] * 3),
        (0.7 * CYCLE + 0.3 * CYCLE.T, (True, 1, True, False), [1 / 3] * 3),
        ([[0, 1, 0], [0, 0.5, 0.5], [1, 0, 0]], (True, 1, True, False), [0.25, 0.5, 0.25]),
        ([[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]], (True, 2, False, True), [0.25, 0.5, 0.25]),
        ([[0.5, 0.5], [0, 1]], (False, 1, False, False), [0, 1]),
        (np.eye(2), (False, 1, False, True), None),
        ([[1]], (True, 1, True, True), [1]),
    ],
)
def test_chains_are_classified(form, matrix, facts, stationary):
    found = markov.classify(form(matrix))
    assert found[:4] == facts
    assert (markov.spectral_gap(form(matrix)) == 0) == bool(found.reason) == (facts[1] > 1 or stationary is None)
    assert found.stationary is None if stationary is None else np.allclose(found.stationary, stationary)


def test_a_cold_chain_is_seen_to_be_reversible():
    ising = instance(5, scale=3)
    found = markov.classify(markov.transition_matrix(Trotter(), ising))
    assert found.reversible
    close(found.stationary, ising.probabilities(), rtol=1e-8)
    assert "2 closed classes" in markov.classify(markov.transition_matrix(PairFlip(), instance(5))).reason


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: markov.stationary_distribution(np.eye(2)), InputError, "several"),
        (lambda: markov.classify(np.ones((2, 3))), InputError, "square"),
        (lambda: markov.gap(Trotter(), instance(16)), TooLargeError, "autocorrelation_time"),
        (lambda: markov.gap(Quench(), instance(13)), TooLargeError, "Trotter"),
        (lambda: markov.tune(Local(), [ISING]), InputError, "no real parameter"),
        (lambda: markov.Mixture([Trotter()], sector=qs.Sector(4, 2)), InputError, "to each proposal"),
        (lambda: markov.Repeat(Trotter(), 2, sector=qs.Sector(4, 2)), InputError, "to each proposal"),
        (lambda: markov.effective_sample_size([[1.0, np.nan]]), qs.errors.NonFiniteError, "values"),
        (lambda: qs.proposals.Swap(0), InputError, "copies"),
        (lambda: Quench(time=None), InputError, "but is None"),
        (lambda: qs.proposals.Sweep.over(4, sector=qs.Sector(4, 2), edges=[(0.9, 1.9)]), InputError, "whole numbers"),
        (lambda: ISING.replace(terms=[(0, 1.5, 2)], weights=[1.0]), InputError, "whole numbers"),
        (lambda: markov.scaling([3, 4], np.zeros((2, 5))), InputError, "positive mean"),
        (lambda: Schedule([]), InputError, "layers"),
        (lambda: RandomQuench(gammas=(0.2, 3)), InputError, "at most 1"),
        (lambda: markov.gap(qs.proposals.HMC(covariance=-np.eye(3)), ISING), InputError, "positive definite"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_tuning_frees_a_whole_number_and_keeps_to_the_bounds():
    def objective(proposal, ising):
        return proposal.parts[0].time + proposal.parts[0].gamma

    start = markov.Mixture([Quench(11, 0.9), markov.Repeat(Local(), 2)])
    tuned, scores = markov.tune(start, [ISING], steps=20, objective=objective)
    close(objective(tuned, ISING), scores.max(), atol=1e-4)
    assert tuned.parts[0].time > 11.25
    assert tuned.parts[0].gamma <= 1
    assert tuned.parts[1].count == 2


def test_a_combination_takes_the_sector_of_new_parts():
    assert markov.Repeat(Trotter(sector=qs.Sector(4, 2)), 2).replace(proposal=Local()).sector is None
