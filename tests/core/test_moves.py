"""Each of the sampler's moves is reversible with respect to the target, however wrong its guide is."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import instance, p_value
from scipy import stats

import qsurrogate as qs
from qsurrogate._random import quick_key
from qsurrogate.sampling.chains import Positions, Rates, Walker, walk
from qsurrogate.sampling.moves import Guide, Moves
from qsurrogate.sampling.peaks import Peaks

SPACES = {"free": qs.spins.FullSpace(4), "in a sector": qs.Sector((6,), (3,))}
KINDS = {"plain": (1, 0, 0), "bridge": (0, 1, 0), "run": (0, 0, 1)}
CHAINS = 50_000


class Uncorrected(Moves):
    def excursion(self, *arguments):
        state, correction, estimates = super().excursion(*arguments)
        return state, 0.8 * correction, estimates


@functools.partial(jax.jit, static_argnums=0)
def moved(space, moves, ising, table, starts, rates):
    def log_density(spins):
        return table[space.index(spins)]

    def one_chain(key, spins):
        """Chains that move together share a route through the sweep, so each gets a key of its own."""
        start = Walker.at(Positions(spins[None], log_density(spins[None])))
        return space.index(walk(quick_key(key), log_density, moves, guide, start, rates).chains.spins)[0]

    peaks = Peaks(space.states()[np.array([1, 7, 9])], table[:3].at[2].set(-jnp.inf))
    guide = Guide(ising, peaks, jnp.float32(2), jnp.float32(3), jnp.float32(2))
    return jax.vmap(one_chain)(jax.random.split(jax.random.key(0), CHAINS), space.states()[starts])


def balance(space, kind, cls=Moves):
    """The p-value that as many chains go from a to b as from b to a, and the share that moved."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=space.size)
    starts = rng.choice(space.size, CHAINS, p=np.exp(table) / np.exp(table).sum())
    moves = qs.Sampler.of(print, space, edges=[(0, 1), (1, 2), (2, 3), (1, 3)]).surveyor.moves
    moves = cls(moves.space, moves.sweep, moves.favoured, None)
    ising = instance(space.n, scale=0.4).astype(jnp.float32)
    ends = moved(space, moves, ising, jnp.asarray(table, float), starts, Rates(*map(jnp.float32, KINDS[kind])))
    flows = np.zeros((space.size,) * 2)
    np.add.at(flows, (starts, np.asarray(ends)), 1)
    pairs = np.triu(flows + flows.T > 20, 1)
    statistic = np.sum((flows - flows.T)[pairs] ** 2 / (flows + flows.T)[pairs])
    return stats.chi2.sf(statistic, pairs.sum()), np.mean(starts != np.asarray(ends))


@pytest.mark.parametrize("name", SPACES)
def test_detailed_balance(name):
    for kind in KINDS:
        chance, share = balance(SPACES[name], kind)
        assert chance > 1e-3 and share > 0.1


def test_a_planted_bias_breaks_the_balance():
    assert all(balance(SPACES["free"], kind, Uncorrected)[0] < 1e-6 for kind in ("bridge", "run"))


def test_draws_around_peaks_have_the_stated_chances(key):
    space = qs.spins.FullSpace(8)
    peaks = Peaks(space.states()[np.array([3, 200, 77])], jnp.array([0, 2, -jnp.inf], float))
    chances = jnp.exp(peaks.log_chance(space.states()))
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    assert p_value(space.index(peaks.sample(key, 50_000)), chances) > 1e-3


def test_quick_keys_give_independent_draws(key):
    def digit(key, count=()):
        return jax.random.bits(key, count, jnp.uint32) % 4

    def digits(key):
        keys = [key, *jax.random.split(key), jax.random.fold_in(key, 0)]
        return digit(key, (2,))[1] + sum(4 ** (place + 1) * digit(one) for place, one in enumerate(keys[:3])), keys[3]

    def pair(number):
        first, following = digits(jax.random.fold_in(quick_key(key), number))
        return first, 4 * digit(following) + digit(jax.random.fold_in(quick_key(key), number + 1))

    within, between = jax.vmap(pair)(jnp.arange(100_000))
    assert p_value(within, np.ones(256)) > 1e-3
    assert p_value(between, np.ones(16)) > 1e-3
