"""Samples through NetKet follow |ψ|², in every kind of space and however bad the surrogate is."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import netket.experimental as nkx
import numpy as np
import pytest
from helpers import Table, instance, p_value, random_rbm
from netket.hilbert.constraint import SumOnPartitionConstraint

import qsurrogate as qs
from qsurrogate.netket import MetropolisQuantum, MetropolisSurrogate

CHAINS = 4096
SPINS, HALF = nk.hilbert.Spin(0.5, 6), nk.hilbert.Spin(0.5, 6, total_sz=0)
CONTINUOUS = nkx.hilbert.Particle(N=2, geometry=nkx.geometry.Cell(d=1, L=1.0, pbc=True))
USELESS = instance(6, scale=9)  # so that plain moves do the work


class NoDoubleOccupancy(nk.hilbert.constraint.DiscreteHilbertConstraint):
    def __call__(self, x):
        return (x[..., :4] * x[..., 4:]).sum(-1) == 0

    def __hash__(self):
        return hash(type(self))

    def __eq__(self, other):
        return type(other) is type(self)


def last_samples(sampler, model, variables, length=30):
    """One sample from each chain, so that they are independent."""
    state = sampler.reset(model, variables, sampler.init_state(model, variables, seed=0))
    (samples, logs), state = sampler.sample(
        model, variables, state=state, chain_length=length, return_log_probabilities=True
    )
    np.testing.assert_allclose(
        logs[:, -1], sampler.machine_pow * model.apply(variables, samples[:, -1]).real, atol=1e-9
    )
    assert samples.dtype == sampler.dtype
    if sampler.hilbert.constrained:
        assert sampler.hilbert.constraint(samples).all()
    return samples[:, -1], state


def assert_follows(sampler, model, variables, length=30):
    hilbert = sampler.hilbert
    samples, state = last_samples(sampler, model, variables, length)
    logs = sampler.machine_pow * model.apply(variables, hilbert.all_states()).real
    assert p_value(hilbert.states_to_numbers(samples), jax.nn.softmax(logs)) > 1e-3
    assert p_value(hilbert.states_to_numbers(samples), jax.nn.softmax(1.25 * logs)) < 1e-4
    return state


SAMPLERS = {
    "the circuit alone on a bad surrogate": lambda: MetropolisQuantum(
        SPINS, surrogate=instance(6, scale=0.2), sweeps=0, sweep_size=60, n_chains=CHAINS
    ),
    "sweeps on a bad surrogate": lambda: MetropolisSurrogate(
        SPINS, surrogate=instance(6, scale=0.2), sweeps=2, sweep_size=60, n_chains=CHAINS
    ),
    "a terrible surrogate": lambda: MetropolisSurrogate(SPINS, surrogate=USELESS, n_chains=CHAINS),
    "inverted spins in a sector, quantum": lambda: MetropolisQuantum(
        nk.hilbert.Spin(0.5, 7, inverted_ordering=True, constraint=SumOnPartitionConstraint((2, -1), (4, 3))),
        graph=nk.graph.Chain(7),
        n_chains=CHAINS,
    ),
    "qubits in blocks, another power": lambda: MetropolisQuantum(
        nk.hilbert.Qubit(6), block_size=3, machine_pow=1.5, chunk_size=1024, n_chains=CHAINS
    ),
    "fermions, with higher terms": lambda: MetropolisSurrogate(
        nk.hilbert.SpinOrbitalFermions(4, s=0.5, n_fermions_per_spin=(1, 2)),
        graph=nk.graph.Chain(4),
        structure=qs.surrogate.Structure.of(8, terms=[(0, 1, 4), (2, 3, 6, 7)]),
        n_chains=CHAINS,
    ),
    "no double occupancy, where no single hop is allowed": lambda: MetropolisSurrogate(
        nk.hilbert.SpinOrbitalFermions(4, s=0.5, n_fermions_per_spin=(2, 2), constraint=NoDoubleOccupancy()),
        n_chains=CHAINS,
    ),
    "for MetropolisExchange, with unequal clusters": lambda: MetropolisSurrogate(
        HALF, graph=nk.graph.Chain(6, pbc=False), d_max=2, probabilities=[1, 5], surrogate=USELESS, n_chains=CHAINS
    ),
    "for MetropolisHamiltonian": lambda: MetropolisSurrogate(
        HALF, nk.operator.Heisenberg(HALF, nk.graph.Chain(6, pbc=False)), surrogate=USELESS, n_chains=CHAINS
    ),
    "for MetropolisFermionHop": lambda: MetropolisSurrogate(
        nk.hilbert.SpinOrbitalFermions(3, s=0.5, n_fermions_per_spin=(1, 2)),
        clusters=[(0, 1), (1, 2)],
        spin_symmetric=True,
        surrogate=USELESS,
        n_chains=CHAINS,
    ),
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.lenient
def test_samples_follow_the_model(name):
    sampler = SAMPLERS[name]()
    state = assert_follows(sampler, *random_rbm(sampler.hilbert.size, 0.3))
    assert state.acceptance > 0.02


@pytest.fixture(scope="module")
def sampler():
    """With `Table` as the model, all tests that use it share one compilation."""
    return MetropolisSurrogate(nk.hilbert.Spin(0.5, 12), n_chains=CHAINS)


STATES = np.asarray(qs.spins.FullSpace(12).states(), float)


@pytest.mark.lenient
@pytest.mark.optimised
def test_distant_modes_get_their_weights(sampler):
    """Two sharp peaks that no symmetry relates, six flips apart."""
    overlaps = np.stack([STATES.sum(1), STATES[:, :6].sum(1) - STATES[:, 6:].sum(1) + 0.15])
    assert_follows(sampler, Table(), Table.of(3 * overlaps.max(0) + 0.3 * STATES[:, 0]), length=100)


@pytest.mark.lenient
def test_tempering_crosses_between_modes_in_every_sample():
    sampler = MetropolisSurrogate(SPINS, n_replicas=8, n_chains=CHAINS)
    state = assert_follows(sampler, *random_rbm(6, 0.3))
    assert sampler.core.diagnostics(state.rule_state.core).bridges == 1


@pytest.mark.lenient
def test_netkets_own_sampler_refuses_the_rule():
    with pytest.raises(qs.errors.InputError, match=r"with `qs\.netket\.SurrogateSampler"):
        nk.vqs.MCState(nk.sampler.MetropolisSampler(SPINS, qs.netket.SurrogateRule(SPINS), sweep_size=1), qs.RBM())


def test_sweep_size_counts_moves_as_in_netket():
    assert [MetropolisSurrogate(SPINS, sweep_size=size).core.effort for size in (None, 1, 6, 12)] == [1, 1, 1, 2]


@pytest.mark.lenient
@pytest.mark.optimised
def test_plain_moves_take_over_from_a_useless_surrogate(sampler):
    variables = Table.of(3 * np.random.default_rng(0).normal(size=4096))
    state = nk.vqs.MCState(sampler, Table(), variables=variables, n_samples=CHAINS, sampler_seed=0)
    state.sample()
    figures = qs.netket.diagnostics(state)
    assert figures["plain"] == 1
    assert figures["plain_moves"] == 12
    assert figures["log_kappa_spread"] > 1


def test_a_state_that_was_never_reset_can_be_sampled(sampler):
    variables = Table.of(0.4 * STATES.sum(1))
    samples, _ = sampler.sample(Table(), variables, state=sampler.init_state(Table(), variables, 0))
    assert samples.mean() == pytest.approx(np.tanh(0.8), abs=0.02)


@pytest.mark.lenient
@pytest.mark.optimised
def test_chains_on_zero_amplitudes_find_the_support(sampler):
    support = (STATES[:, :9] < 0).all(1)
    state = assert_follows(sampler, Table(), Table.of(np.where(support, 0.4 * STATES[:, 9:].sum(1), -np.inf)))
    assert np.isfinite(state.acceptance)


@pytest.mark.lenient
@pytest.mark.optimised
def test_stuck_chains_say_so(sampler):
    variables = Table.of(np.where(np.arange(4096) == 77, 0, -np.inf))
    state = nk.vqs.MCState(sampler, Table(), variables=variables, n_samples=CHAINS, sampler_seed=0)
    assert (np.asarray(state.samples) == STATES[77]).all()
    assert state.sampler_state.acceptance == 0
    assert qs.netket.diagnostics(state)["moved"] == 0


def test_no_support_is_an_error(sampler):
    with pytest.raises(qs.errors.NoSupportError, match="Constrain"):
        sampler.sample(Overflowing(), {"params": {"edge": jnp.array(-99, float)}})


class Overflowing(nn.Module):
    """Zero below -50, and else NaN where the magnetisation exceeds `edge`."""

    @nn.compact
    def __call__(self, x):
        edge = self.param("edge", nn.initializers.zeros, ())
        return jnp.where(edge < -50, -jnp.inf, jnp.log(edge - x.sum(-1, dtype=float)))


@pytest.mark.parametrize(("edge", "words"), [(9.0, "model returned NaN"), (np.nan, r"parameters\['params'\]")])
def test_nan_is_an_error(sampler, edge, words):
    with pytest.raises(qs.errors.NonFiniteError, match=words):
        sampler.sample(Overflowing(), {"params": {"edge": jnp.array(edge, float)}}, chain_length=20)


@pytest.mark.lenient
def test_short_batches_with_refits_between_them_are_unbiased():
    """With few scouts the fit is noisy and overfits, which is when a fit to the chains themselves would bias them."""
    sampler = MetropolisSurrogate(nk.hilbert.Spin(0.5, 12), n_chains=16, n_scouts=16)
    logs = np.random.default_rng(1).normal(size=4096) * 0.4 + 0.1 * STATES.sum(1)
    state = nk.vqs.MCState(sampler, Table(), variables=Table.of(logs), n_samples=16, sampler_seed=0)
    state.sample(chain_length=100)
    batches = np.stack([state.sample(n_discard_per_chain=0)[:, 0] for _ in range(4000)], axis=1)
    values = logs[qs.spins.FullSpace(12).index(batches)]
    error = values.std() / np.sqrt(qs.markov.effective_sample_size(values))
    assert error < 0.01
    assert abs(values.mean() - jax.nn.softmax(2 * logs) @ logs) < 3 * error


@pytest.mark.lenient
def test_memory_grows_with_the_square_of_the_sites():
    def footprint(n):
        sampler, model = MetropolisSurrogate(nk.hilbert.Spin(0.5, n, total_sz=0)), nk.models.RBM()
        variables = jax.eval_shape(model.init, jax.random.key(0), np.ones((1, n)))
        state = jax.eval_shape(lambda variables: sampler.init_state(model, variables, 0), variables)

        def batch(sampler, variables, state):
            return sampler.sample(model, variables, state=sampler.reset(model, variables, state), chain_length=8)

        memory = jax.jit(batch).lower(sampler, variables, state).compile().memory_analysis()
        return memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes

    assert footprint(400) < 100 * (400**2 + 1024 * 400)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: MetropolisQuantum(CONTINUOUS), qs.errors.UnsupportedHilbertError, "continuous"),
        (lambda: MetropolisSurrogate(nk.hilbert.Fock(N=4)), qs.errors.UnsupportedHilbertError, "n_max"),
        (lambda: MetropolisQuantum(nk.hilbert.Qubit(40), block_size=40), qs.errors.TooLargeError, "Block"),
        (lambda: MetropolisQuantum(nk.hilbert.Qubit(40), block_size=30), qs.errors.TooLargeError, "Block"),
        (lambda: MetropolisSurrogate(SPINS, graph=nk.graph.Chain(5)), qs.errors.InputError, "5 nodes"),
        (lambda: MetropolisSurrogate(SPINS, surrogate=instance(5)), qs.errors.InputError, "6 spins"),
        (lambda: MetropolisSurrogate(SPINS, graph=[(0, 1)]), qs.errors.InputError, "clusters"),
        (lambda: MetropolisSurrogate(SPINS, second_test=False), qs.errors.InputError, "no option"),
        (lambda: MetropolisSurrogate(SPINS, n_chains=0), qs.errors.InputError, "n_chains"),
        (lambda: MetropolisSurrogate(SPINS, sweeps=0), qs.errors.InputError, "sweeps"),
        (
            lambda: MetropolisQuantum(nk.hilbert.Spin(0.5, 4, total_sz=0), qs.proposals.Local()),
            qs.errors.InputError,
            "needs `sector",
        ),
    ],
)
def test_bad_input_names_its_cause(build, error, words):
    with pytest.raises(error, match=words):
        build()


@pytest.mark.lenient
@pytest.mark.parametrize("kind", [nk.operator.IsingJax, nk.operator.IsingNumba])
def test_an_ising_model_with_no_field(kind):
    hamiltonian = qs.netket.operator(kind(nk.hilbert.Spin(0.5, 5), nk.graph.Chain(5), h=0))
    assert qs.vmc.exact_energy(hamiltonian) == pytest.approx(-3)
