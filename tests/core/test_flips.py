"""Chains of many spins, where a small move does not evaluate the whole energy."""

import jax
import numpy as np
import pytest
from helpers import close, instance, p_value

import qsurrogate as qs
from qsurrogate.markov.flips import MANY_SPINS, energies_along
from qsurrogate.proposals import Exchange, Local, Swap

N = 2 * MANY_SPINS + 4


@pytest.mark.parametrize("kind", [Local, Exchange, Swap])
def test_a_chain_is_the_one_that_whole_energies_give(kind, key):
    """The swap flips none, two or four spins, so both routes are taken."""
    whole = type("Whole", (kind,), {"flips_few": False})
    ising = instance(N, scale=0.05).replace(terms=[(0, 5, 9), (1, 2, 3, N - 1)], weights=[0.7, -0.4])
    options = {"copies": 2} if kind is Swap else {}
    quick, slow = (qs.sample(key, one(**options), ising, n_chains=3, n_steps=2 * N) for one in (kind, whole))
    np.testing.assert_array_equal(quick.spins, slow.spins)
    close(quick.energies, jax.jit(qs.Ising.energy)(ising, quick.spins), atol=1e-10)
    assert 0.1 < quick.moved.mean() < 0.9


def test_an_exchange_picks_every_site_as_often(key):
    start = np.where(np.arange(N) % 13 == 0, -1, 1).astype(np.int8)
    changed = np.asarray(qs.propose(key, Exchange(), qs.Ising.zeros(N), np.tile(start, (8000, 1)))) != start
    for sites in (start < 0, start > 0):
        assert (changed[:, sites].sum(1) == 1).all()
        assert p_value(changed[:, sites].argmax(1), np.ones(sites.sum())) > 1e-3


def test_a_subclass_keeps_its_own_test(key):
    class Untested(Local):
        def tested_energy(self, ising, spins):
            return 0 * ising.energy(spins)

    cold = qs.Ising(np.full(N, -50.0), np.zeros((N, N)))
    assert qs.sample(key, Untested(), cold, start=np.ones((3, N)), n_steps=2).accepted.all()


def test_recorded_energies_have_the_gradient_of_the_energy(key):
    ising = instance(N, scale=0.05)
    spins = qs.sample(key, Local(), ising, n_chains=3, n_steps=2 * N).spins[:, :9]
    got, want = (
        jax.jit(jax.grad(lambda ising, energy=energy: energy(ising, spins).sum()))(ising)
        for energy in (energies_along, qs.Ising.energy)
    )
    close(got.couplings, want.couplings, atol=1e-10)
