"""The suite that every proposal passes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import REFERENCE, close, instance, needs_double, p_value
from scipy import stats

import qsurrogate as qs
from qsurrogate.errors import InputError, NonFiniteError, TooLargeError
from qsurrogate.markov import Mixture, MultipleTry, Palindrome, Repeat, Restricted
from qsurrogate.proposals import (
    HMC,
    MALA,
    Block,
    Exchange,
    Haar,
    Jump,
    Local,
    PairFlip,
    Quench,
    RandomQuench,
    RandomWalk,
    Schedule,
    Swap,
    Sweep,
    Trotter,
    Uniform,
    Wolff,
)

SECTOR = qs.Sector((3, 3), (1, 2))
RING = [(i, (i + 1) % 6) for i in range(6)]
MASKS = np.array([[-1] * 6, [1, -1, -1, 1, 1, 1], [-1, -1, 1, 1, -1, -1]])
ISING = instance(6, scale=0.3)
CUBIC = ISING.replace(terms=[(0, 1, 4), (2, 3, 4, 5)], weights=[0.6, -0.5])


def not_both_down(spins):
    return (spins[:, 0] > 0) | (spins[:, 1] > 0)


class FlipNeighbours(qs.proposals.Proposal):
    """A user's own proposal, with no matrix."""

    def move(self, key, ising, spins, memory):
        first = jax.random.randint(key, (len(spins), 1), 0, ising.n)
        return jnp.where((jnp.arange(ising.n)[None] - first) % ising.n < 2, -spins, spins), memory


ANGLES = np.array([0.3, 0.9, 0.5, 0.2])
SYMMETRIC = {
    "pair flip": PairFlip(),
    "haar": Haar.of(jax.random.key(0), 6, sector=SECTOR),
    "quench": Quench(3.0, 0.5),
    "random quench": RandomQuench(n_gammas=3),
    "random quench in a sector": RandomQuench(n_gammas=3, sector=SECTOR),
    "schedule": Schedule.ramp(4),
    "schedule in a sector": Schedule(ANGLES[:3], sector=SECTOR),
    "local": Local(),
    "uniform": Uniform(),
    "uniform in a sector": Uniform(sector=SECTOR),
    "exchange": Exchange(),
    "exchange in a sector": Exchange(sector=SECTOR),
    "swap": Swap(2, sector=SECTOR),
    "jump": Jump(MASKS, sector=SECTOR),
    "trotter": Trotter(),
    "trotter in a sector": Trotter(sector=SECTOR),
    "restricted": Restricted(Local(), not_both_down),
}
REVERSIBLE = {
    "sweep": Sweep.over(6),
    "sweep in a sector": Sweep.over(6, 2, sector=qs.Sector(6, 3), edges=RING),
    "sweep in odd groups": Sweep.over(6, 2, sector=SECTOR),
    "palindrome": Palindrome([Local(), Exchange(), Sweep.over(6)]),
    "mixture": Mixture([Local(), Uniform()]),
    "repeat": Repeat(Local(), 3),
    "wolff": Wolff(),
    "annealed walk": qs.walks.Annealed(bits=2, stages=2),
    "random walk": RandomWalk(draws=1024),
    "mala": MALA(draws=1024),
    "hmc": HMC(leaps=3, draws=1024),
    "multiple try": MultipleTry(Exchange(sector=SECTOR), tries=3, draws=1024),
}
EVERY = SYMMETRIC | REVERSIBLE


@pytest.mark.parametrize("name", SYMMETRIC)
def test_the_proposal_is_symmetric(name):
    matrix = qs.markov.proposal_matrix(SYMMETRIC[name], CUBIC)
    close(matrix, matrix.T, atol=1e-12)
    close(matrix.sum(1), 1, atol=1e-12)


@pytest.mark.parametrize("name", EVERY)
def test_detailed_balance(name):
    proposal = EVERY[name]
    for seed in range(3):
        ising = instance(6, seed, scale=1).replace(terms=CUBIC.terms, weights=CUBIC.weights)
        transitions = np.asarray(qs.markov.transition_matrix(proposal, ising))
        flow = np.asarray(ising.probabilities(proposal.space(6)))[:, None] * transitions
        close(flow, flow.T, atol=1e-13)
        close(transitions.sum(1), 1, atol=1e-12)
        assert transitions.min() >= 0
        assert np.trace(transitions) < len(transitions) - 1


@pytest.mark.parametrize("name", EVERY)
def test_steps_follow_the_matrix(name, key):
    """Under `jit` and `vmap`, with a key for each chain, since some proposals share a choice among chains."""
    proposal = EVERY[name]
    space = proposal.space(6)
    start, counted = space.states()[space.size // 3][None], hasattr(proposal, "draws")
    run = jax.vmap(lambda key: qs.sample(key, proposal, CUBIC, n_steps=1, start=start).spins[0, 0])
    ends = jax.jit(run)(jax.random.split(key, 300 if counted else 4000))
    assert space.contains(ends).all()
    # A counted matrix has zeros for rare moves.
    row = qs.markov.transition_matrix(proposal, CUBIC)[space.size // 3] + 2e-4 * counted
    assert p_value(space.index(ends), row) > 1e-3


@pytest.mark.parametrize(
    "proposal",
    [Trotter(), Sweep.over(6), Block(Trotter(), 3), Block(Trotter(sector=qs.Sector(6, 2)), 4)],
    ids=["trotter", "sweep", "block", "block in a sector"],
)
def test_chains_reach_phi_and_a_planted_bias_is_seen(proposal, key):
    space = proposal.space(6)
    chains = qs.sample(key, proposal, CUBIC, n_chains=3000, n_steps=250)
    ends = space.index(chains.spins[:, -1])
    assert p_value(ends, CUBIC.probabilities(space)) > 1e-3
    assert p_value(ends, CUBIC.scaled(1.15).probabilities(space)) < 1e-6
    close(chains.energies, CUBIC.energy(chains.spins), atol=1e-12)
    np.testing.assert_array_equal(chains.moved[:, 1:], (np.diff(chains.spins, axis=1) != 0).any(2))


@pytest.mark.parametrize(
    "proposal",
    [HMC(leaps=3), MALA(covariance=np.eye(3) + 0.4), RandomWalk(), MultipleTry(Wolff(), 3), MultipleTry(Local(), 2)],
    ids=["hmc", "mala", "random walk", "several clusters", "several flips"],
)
def test_proposals_with_estimated_matrices_sample_phi(proposal, key):
    """Their matrices are balanced by construction, so only their chains can show a bias."""
    ising = instance(3, scale=0.7)
    ends = qs.spins.FullSpace(3).index(qs.sample(key, proposal, ising, n_chains=6000, n_steps=60).spins[:, -1])
    assert p_value(ends, ising.probabilities()) > 1e-3
    assert p_value(ends, ising.scaled(1.15).probabilities()) < 1e-6


def test_a_users_proposal_is_analysed_by_counting():
    masks = np.array([np.roll([-1, -1, 1, 1, 1, 1], shift) for shift in range(6)])
    got, want = (qs.markov.proposal_matrix(proposal, ISING) for proposal in (FlipNeighbours(), Jump(masks)))
    assert (np.abs(got - want) <= 4 * np.sqrt(want / 4096)).all()


@pytest.mark.parametrize("sector", [None, qs.Sector((4, 3), (1, 2))], ids=str)
def test_a_block_is_symmetric(sector, key):
    ising, proposal = (
        instance(sector.n if sector else 4, scale=1),
        Block(Trotter(sector=sector), 4 if sector else 2),
    )
    space = proposal.space(ising.n)
    starts = np.repeat(np.arange(space.size), 4000)
    counts = np.zeros((space.size, space.size))
    np.add.at(counts, (starts, space.index(qs.propose(key, proposal, ising, space.spins(starts)))), 1)
    assert np.trace(counts) < 0.9 * counts.sum()
    assert (np.abs(counts - counts.T) <= 4 * np.sqrt(counts + counts.T)).all()


def test_a_block_of_all_spins_is_the_whole_circuit(key):
    start = jnp.ones((8000, 4)).at[:, 1].set(-1)
    ends = qs.spins.FullSpace(4).index(qs.propose(key, Block(Trotter(), 4), instance(4), start))
    assert p_value(ends, qs.markov.proposal_matrix(Trotter(), instance(4))[4]) > 1e-3


def test_the_noise_of_a_sweep_is_logistic_and_independent(key):
    seeds = jax.random.bits(key, (2, 2), jnp.uint32)
    noise = np.array(
        [qs.proposals.sweep._logistic(row, jnp.int32(step), (16, 8192)) for row in seeds for step in (0, 1)]
    )
    assert stats.kstest(noise.ravel(), "logistic").pvalue > 1e-3
    cells = (8 * stats.logistic.cdf(noise)).astype(int).clip(0, 7)
    for axis, lag in [(0, 1), (0, 2), (1, 1), (1, 8), (2, 1), (2, 128)]:
        parts = cells.swapaxes(0, axis).reshape(-1, 2, lag, cells.size // cells.shape[axis])
        assert p_value(8 * parts[:, 0] + parts[:, 1], np.ones(64)) > 1e-3


@pytest.mark.optimised
def test_a_sweep_of_several_blocks_keeps_phi(key):
    """A ferromagnetic ring has a known bond energy."""
    ring = np.roll(np.eye(41), 1, 0)
    chains = qs.sample(key, Sweep.over(41), qs.Ising(np.zeros(41), -0.5 * (ring + ring.T)), n_chains=4000, n_steps=20)
    energies = chains.energies[:, -1]
    assert abs(energies.mean() + 41 * 0.5 * np.tanh(0.5)) < 4 * energies.std() / 4000**0.5


@pytest.mark.parametrize(
    ("name", "proposal"),
    [
        ("Local()", Local()),
        ("Uniform()", Uniform()),
        ("Trotter(time=11, gamma=0.425, dt=0.2, normalize=False)", Trotter(11, 0.425, 0.2, normalize=False)),
        ("Trotter(time=11, gamma=0.575, dt=0.2, normalize=True)", Trotter(11, 0.575, 0.2)),
    ],
)
@pytest.mark.optimised
def test_matrices_match_the_reference(name, proposal):
    reference = REFERENCE["ising"]
    ising, expected = qs.Ising(reference["fields"], reference["couplings"]), reference["proposals"][name]
    close(qs.markov.proposal_matrix(proposal, ising)[5], expected["proposal_row_5"], atol=1e-11)
    gap = qs.markov.spectral_gap(qs.markov.transition_matrix(proposal, ising))
    close([gap, qs.markov.gap(proposal, ising)], [expected["spectral_gap"]] * 2, atol=1e-11, rtol=0)


@needs_double
def test_the_gap_is_differentiable():
    def gap(gamma):
        return qs.markov.spectral_gap(qs.markov.transition_matrix(Trotter(gamma=gamma), instance(3)))

    assert jax.grad(gap)(0.5) == pytest.approx(float(gap(0.5 + 1e-6) - gap(0.5 - 1e-6)) / 2e-6, rel=1e-5)


def test_sampled_energies_have_a_gradient(key):
    """It holds the samples fixed, as the estimators of a score function need."""

    def mean_energy(ising):
        chains = qs.sample(key, Trotter(), ising, n_chains=2, n_steps=3)
        return chains.energies.mean(), chains.spins

    gradient, spins = jax.grad(mean_energy, has_aux=True)(instance(4))
    close(gradient.fields, spins.mean((0, 1)), atol=1e-6)


def test_periodic_and_split_chains_have_no_gap():
    assert qs.markov.spectral_gap(np.roll(np.eye(3), 1, 0)) == 0
    assert qs.markov.spectral_gap(qs.markov.transition_matrix(Exchange(), CUBIC)) == 0


def test_a_flat_model_can_be_normalised():
    assert np.isfinite(qs.markov.proposal_matrix(Trotter(), qs.Ising.zeros(3))).all()


def test_nan_rejects(key):
    assert qs.markov.accept(key, jnp.array([jnp.nan, -jnp.inf, 0, jnp.inf])).tolist() == [
        False,
        False,
        True,
        True,
    ]


def test_new_values_do_not_recompile(key, compilations):
    first, second = instance(4, 1), instance(4, 2)
    qs.sample(key, Trotter(gamma=0.3), first, n_chains=2, n_steps=3)
    assert compilations
    compilations.clear()
    qs.sample(key, Trotter(gamma=0.6), second, n_chains=2, n_steps=3)
    assert not compilations


def test_effective_sample_size_of_a_known_process():
    noise = np.random.default_rng(0).normal(size=(64, 4000))
    for step in range(1, 4000):
        noise[:, step] += 0.8 * noise[:, step - 1]
    assert qs.markov.effective_sample_size(noise) == pytest.approx(noise.size / 9, rel=0.1)
    stuck = np.repeat(noise[:, :1], 100, axis=1)
    assert qs.markov.effective_sample_size(stuck) == pytest.approx(64)


NAN = jax.tree.map(lambda leaf: leaf * np.nan, ISING)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda k: qs.propose(k, Trotter(), instance(40), np.ones((1, 40))), TooLargeError, "Block"),
        (lambda k: qs.markov.proposal_matrix(Local(), instance(20)), TooLargeError, "qs.sample"),
        (lambda k: qs.sample(k, Local(), ISING, n_chains=10**6, n_steps=10**6), TooLargeError, "in pieces"),
        (lambda k: qs.propose(k, Local(), ISING, np.ones(6)), InputError, r"shape \(batch, 6\)"),
        (lambda k: qs.propose(k, Local(), ISING, np.ones((2, 5))), InputError, r"shape \(batch, 6\)"),
        (lambda k: qs.propose(k, Local(), ISING, np.eye(6)), InputError, "Convert bits"),
        (lambda k: qs.propose(k, Trotter(sector=SECTOR), ISING, np.ones((1, 6))), InputError, "outside"),
        (lambda k: qs.propose(k, Trotter(), NAN, np.ones((1, 6))), NonFiniteError, "ising.fields"),
        (lambda k: qs.propose(k, Local, ISING, np.ones((1, 6))), InputError, "must be a proposal"),
        (lambda k: qs.sample(k, Local(), ISING, n_chains=0, n_steps=1), InputError, "n_chains"),
        (
            lambda k: qs.sample(k, Uniform(sector=SECTOR), instance(5), n_chains=1, n_steps=1),
            InputError,
            "5 spins",
        ),
        (lambda k: Trotter(gamma=np.nan), NonFiniteError, "gamma"),
        (lambda k: Trotter(gamma=1.5), InputError, "between 0 and 1"),
        (lambda k: Trotter(time=0.1, dt=1), InputError, "no layer"),
        (lambda k: Local(sector=SECTOR), InputError, "Exchange"),
        (lambda k: Mixture([Local(), Exchange(sector=SECTOR)]), InputError, "one sector"),
        (lambda k: qs.markov.spectral_gap([[0.9, 0.3], [0.1, 0.7]]), InputError, "transpose"),
    ],
)
def test_bad_input_names_its_cause(call, error, words, key):
    with pytest.raises(error, match=words):
        call(key)


@pytest.mark.parametrize("sector", [None, qs.Sector(36, 15)])
def test_a_sweep_decides_alike_in_its_forms_for_cpus_and_gpus(sector, key, monkeypatch):
    sweep, ising = Sweep.over(36, 2, sector=sector), instance(36, scale=0.3)
    spins, ends = sweep.space(36).random(key, 200), []
    for backend in ("cpu", "gpu"):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        ends.append(sweep.move(key, ising, spins, sweep.prepare(ising, 200, 1))[0])
    # Rounding may tip a close decision.
    assert (ends[0] == ends[1]).all(1).mean() > 0.98
    assert (ends[0] != spins).mean() > 0.2
