import itertools

import jax
import numpy as np
import pytest
from helpers import REFERENCE, close, instance, p_value

import qsurrogate as qs
from qsurrogate.errors import InputError, NonFiniteError, TooLargeError
from qsurrogate.spins import FullSpace

SPACES = [FullSpace(1), FullSpace(5), qs.Sector(6, 2), qs.Sector(3, 0), qs.Sector((3, 2, 4), (1, 2, 2))]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_states_are_listed_in_binary_order(space):
    everything = np.array(list(itertools.product([1, -1], repeat=space.n)))
    inside = everything[np.asarray(space.contains(everything))]
    assert len(inside) == space.size
    np.testing.assert_array_equal(space.states(), inside)
    np.testing.assert_array_equal(space.index(inside), np.arange(space.size))


@pytest.mark.parametrize("space", SPACES[1:3] + SPACES[4:], ids=str)
def test_random_states_are_uniform(space, key):
    draws = space.random(key, 5000)
    assert space.contains(draws).all()
    assert p_value(space.index(draws), np.ones(space.size)) > 1e-3


def test_a_thin_sector_of_many_sites_can_be_numbered(key):
    sector = qs.Sector(70, 68)
    spins = sector.random(key, 50)
    np.testing.assert_array_equal(sector.spins(sector.index(spins)), spins)


def test_energies_match_the_reference():
    reference = REFERENCE["ising"]
    ising = qs.Ising(reference["fields"], reference["couplings"])
    close(ising.energies(), reference["energies"], atol=1e-12)
    close(ising.energy(FullSpace(4).states()), reference["energies"], atol=1e-12)


def test_higher_terms_add_their_products():
    base, v = instance(5), np.asarray(FullSpace(5).states())
    ising = base.replace(terms=[(0, 2, 3), (4, 1, 2, 0)], weights=[0.5, -2.0])
    extra = 0.5 * v[:, [0, 2, 3]].prod(1) - 2 * v[:, [0, 1, 2, 4]].prod(1)
    close(ising.energies(), base.energies() + extra, atol=1e-12)


def test_a_gradient_is_a_valid_model():
    gradient = jax.grad(lambda ising: jax.nn.logsumexp(-ising.energies()))(instance(5))
    close(gradient.couplings, gradient.couplings.T, atol=1e-14)
    close(np.diag(gradient.couplings), 0, atol=1e-14)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: qs.Ising([0, 0], [[0, 1], [0, 0]]), InputError, "symmetric"),
        (lambda: qs.Ising([0, 0], np.ones((2, 2))), InputError, "zero diagonal"),
        (lambda: qs.Ising([0, 0], np.zeros((3, 3))), InputError, r"shape \(2, 2\)"),
        (lambda: qs.Ising([], []), InputError, "fields"),
        (lambda: qs.Ising([1j], [[0]]), InputError, "real"),
        (lambda: qs.Ising([np.nan], [[0]]), NonFiniteError, "fields"),
        (lambda: instance(3).replace(terms=[(0, 1, 1)], weights=[1]), InputError, "distinct"),
        (lambda: instance(3).replace(terms=[(0, 1, 2)]), InputError, "weights"),
        (lambda: instance(40).energies(), TooLargeError, "limit"),
        (lambda: qs.Sector(3, 4), InputError, "cannot hold"),
        (lambda: qs.Sector((3, 3), 1), InputError, "each group"),
    ],
)
def test_bad_input_names_its_cause(build, error, words):
    with pytest.raises(error, match=words):
        build()
