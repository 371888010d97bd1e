"""NetKet's other discrete spaces: many levels, products and density matrices."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
import space_cases
from helpers import p_value
from netket.hilbert import DoubledHilbert, Fock, Qubit, Spin, SpinOrbitalFermions
from netket.hilbert.constraint import DiscreteHilbertConstraint, ExtraConstraint, SumConstraint

import qsurrogate as qs
from qsurrogate.netket import spaces

pytestmark = pytest.mark.lenient


class EvenFirst(DiscreteHilbertConstraint):
    def __call__(self, x):
        return x[..., 0] % 2 == 0

    def __hash__(self):
        return hash(type(self))

    def __eq__(self, other):
        return type(other) is type(self)


LAYER = Spin(0.5, 4, total_sz=0)
OWN = Fock(3, 3, constraint=ExtraConstraint(SumConstraint(4), EvenFirst()))
MIXED = Spin(1, 3, total_sz=0) * Fock(4, 1) * SpinOrbitalFermions(3, n_fermions=1)


@pytest.mark.parametrize(
    "hilbert",
    [
        Spin(1.5, 3, total_sz=-0.5, inverted_ordering=True),
        Fock(None, 2, n_particles=150),
        LAYER * LAYER,
        Spin(0.5, 2) * Qubit(2),
        DoubledHilbert(Spin(1, 2, total_sz=1)),
        DoubledHilbert(Qubit(1) * Fock(2, 1)),
        MIXED,
        OWN * Qubit(1),
    ],
)
def test_a_space_has_netkets_states(hilbert):
    space = spaces.space(hilbert)

    @jax.jit
    def listed():
        states = spaces.to_states(hilbert, spins := space.states())
        return states, space.contains(spins), spaces.to_spins(hilbert, states) == spins

    states, inside, same = jax.device_get(listed())
    assert same.all()
    assert sorted(states[inside].tolist()) == sorted(np.asarray(hilbert.all_states()).tolist())


class Rough(nn.Module):
    """Far from any quadratic."""

    @nn.compact
    def __call__(self, x):
        weights = self.param("weights", nn.initializers.normal(1.0), (x.shape[-1], 4))
        return 0.3 * jnp.sin(x @ weights).sum(-1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: qs.netket.MetropolisQuantum(MIXED, qs.proposals.Trotter(time=1.8), n_chains=2048),
        lambda: qs.netket.MetropolisSurrogate(OWN * Qubit(1), n_chains=2048),
    ],
    ids=["a product, with circuits", "a constraint of the user's"],
)
def test_samples_agree_with_full_summation(build, key):
    sampler, model = build(), Rough()
    hilbert, variables = sampler.hilbert, model.init(key, np.ones(sampler.hilbert.size))
    samples = sampler.sample(model, variables, state=sampler.init_state(model, variables, 0), chain_length=10)[0]
    numbers, logs = hilbert.states_to_numbers(samples[:, -1]), 2 * model.apply(variables, hilbert.all_states())
    np.testing.assert_array_equal(hilbert.numbers_to_states(numbers), samples[:, -1])
    assert p_value(numbers, jax.nn.softmax(logs)) > 1e-3
    assert p_value(numbers, jax.nn.softmax(1.25 * logs)) < 1e-4


def test_a_density_matrix_gets_a_sampler_for_its_diagonal():
    sampler = qs.netket.MetropolisQuantum(DoubledHilbert(LAYER), graph=nk.graph.Chain(4), n_scouts=64)
    diagonal = nk.vqs.MCMixedState(sampler, nk.models.NDM(), n_samples=128, n_samples_diag=128).sampler_diag.core
    assert (sampler.core.space, diagonal.space) == (qs.Sector((4, 4), (2, 2)), qs.Sector(4, 2))
    assert (diagonal.n_scouts, diagonal.power, diagonal.surveyor.moves.proposal.sector) == (64, 1, diagonal.space)


def matrix(source, hilbert):
    """Of the converted operator, in NetKet's order."""
    ours = qs.netket.operator(source)
    order = np.argsort(hilbert.states_to_numbers(spaces.to_states(hilbert, ours.space.states())))
    return qs.vmc.sparse_matrix(ours).toarray()[order][:, order]


def test_an_operator_on_a_product_keeps_its_matrix():
    source = space_cases.kondo(2).operator
    np.testing.assert_allclose(matrix(source, source.hilbert), source.to_dense(), atol=1e-12)


def test_many_bosons_on_a_site_repel_each_other():
    source = nk.operator.BoseHubbardNumba(Fock(None, 2, n_particles=30), nk.graph.Chain(2, pbc=False), U=1.0)
    np.testing.assert_allclose(matrix(source, source.hilbert), source.to_dense(), atol=1e-12)


def test_a_lindbladian_on_a_product_has_its_matrix():
    hilbert, rng, one = Fock(2, 1) * Spin(0.5, 1), np.random.default_rng(0), np.eye(6)
    h, j = rng.normal(size=(2, 6, 6, 2)) @ [1, 1j]
    jump = nk.operator.LocalOperator(hilbert, j, [0, 1], constant=0.3j)
    source = nk.operator.LocalLiouvillian(nk.operator.LocalOperator(hilbert, h := h + h.conj().T, [0, 1]), [jump])
    decaying = h - 0.5j * (j := j + 0.3j * one).conj().T @ j
    expected = -1j * np.kron(decaying, one) + 1j * np.kron(one, decaying.conj()) + np.kron(j, j.conj())
    np.testing.assert_allclose(matrix(source, source.hilbert), expected, atol=1e-12)


def test_a_density_matrix_takes_a_compact_observable():
    state = nk.vqs.MCMixedState(nk.sampler.ExactSampler(DoubledHilbert(Qubit(2))), nk.models.NDM(), seed=0)
    flip = nk.operator.LocalOperator(Qubit(2), np.eye(2)[::-1], [0])
    assert state.expect(qs.netket.compact(flip)).mean == pytest.approx(state.expect(flip).mean)


def test_what_would_be_misread_is_refused():
    def number(hilbert):
        return qs.vmc.operators.base.Identity(
            2, spaces.space(hilbert), levels=spaces.input_values(hilbert), hermitian=True
        )

    with pytest.raises(qs.errors.InputError, match="cannot be combined"):
        number(Fock(3, 2, n_particles=2)) + number(Fock(3, 2, n_particles=4))
    with pytest.raises(qs.errors.InputError, match="tell these levels apart"):
        qs.vmc.Setup.of(number(nk.hilbert.HomogeneousHilbert(nk.utils.StaticRange(-1, 1, 3), 2)), qs.RBM())


def test_compact_gives_netkets_local_energies():
    script = space_cases.bose_hubbard(12, n_max=6)
    state = nk.vqs.MCState(script.theirs(), Rough(), n_samples=64, seed=0)
    ours, theirs = (state.expect(operator) for operator in (qs.netket.compact(script.operator), script.operator))
    np.testing.assert_allclose([ours.mean, ours.variance], [theirs.mean, theirs.variance])


def test_the_trainer_finds_the_ground_state_of_bosons(key):
    script = space_cases.bose_hubbard(3, n_max=3)
    setup = qs.vmc.Setup.of(qs.netket.operator(script.operator), script.model, n_samples=128)
    result = qs.vmc.train(key, setup, restarts=1)
    assert result.converged
    assert result.energy.mean == pytest.approx(np.linalg.eigvalsh(script.operator.to_dense())[0], abs=1e-3)
