"""Sites with many levels: their spaces, their surrogate, and moves that keep detailed balance and reach everything."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, p_value
from scipy import sparse, special, stats

import qsurrogate as qs
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.proposals.block import LevelBlock
from qsurrogate.proposals.levels import Shift, ShiftSweep, open_levels, shift
from qsurrogate.sampling.moves import hop
from qsurrogate.sampling.peaks import Peaks
from qsurrogate.surrogate import Jastrow

MIXED = qs.Qudits([3, 5, 2, 4, 2], total=(3, None), sites=(3, 2))


def listed(space):
    rows = np.array(list(itertools.product(*map(range, space.counts))))
    for where, total in space.group_totals():
        rows = rows if total is None else rows[rows[:, where].sum(1) == total]
    return rows


def model(space, scale=0.4):
    rng, n = np.random.default_rng(0), space.n
    fields, couplings, wells = (scale * rng.normal(size=x) for x in (n, (n, n), (n, max(space.counts))))
    return Jastrow(fields, couplings, qudits=space, wells=wells)


@pytest.mark.parametrize(
    "space",
    [MIXED, qs.Qudits([3, 1, 4]), qs.Qudits([200, 3], total=150), qs.Qudits([2, 3, 3, 4], (0, 4), (2, 2))],
    ids=repr,
)
def test_a_space_lists_counts_packs_and_draws_its_configurations(space, key):
    @jax.jit
    def facts():
        states = space.states()
        wrong = space.contains(jnp.vstack([states.at[:, 0].add(1), states.at[:, 0].add(2 * space.counts[0])]))
        draws = space.index(space.random(key, 4000))
        return space.levels(states), space.index(states), space.unpacked(space.packed(states)) == states, wrong, draws

    levels, places, same, wrong, draws = jax.device_get(facts())
    assert levels.tolist() == listed(space).tolist() and places.tolist() == list(range(space.size))
    assert same.all() and not wrong[: space.size].any()
    assert p_value(draws, np.ones(space.size)) > 1e-3


def test_a_large_space_is_counted_and_drawn_uniformly(key):
    space = qs.Qudits([101] * 100, total=100)
    assert space.size == special.comb(199, 100, exact=True)
    levels = np.asarray(jax.jit(lambda: space.levels(space.random(key, 3000)))())
    assert (levels.sum(1) == 100).all()
    for site in 0, 99:
        assert p_value(levels[:, site], special.comb(198 - np.arange(101), 98)) > 1e-3


def test_every_shift_has_an_opposite_that_undoes_it():
    cases = np.array([x for x in np.ndindex(6, 6, 6, 6, 2, 4, 2) if x[0] <= x[1] and x[2] <= x[3]])
    level, top, other, other_top, alone, size, up = cases.T

    @jax.jit
    def there_and_back():
        change = shift(level, *open_levels(level, top, other, other_top, alone > 0), size + 1, up > 0)
        reach = open_levels(level + change, top, other - change, other_top, alone > 0)
        return change, shift(level + change, *reach, size + 1, up == 0)

    change, back = jax.device_get(there_and_back())
    assert (change == -back).all() and ((level + change).clip(0, top) == level + change).all()
    assert ((other - change).clip(0, other_top) == other - change)[alone == 0].all()


def flows(space, move, shares, repeats=400):
    """Counted moves between all states, from starts drawn with these `shares`, for many keys."""

    @jax.jit
    def counted(key):
        def once(key):
            start_key, move_key = jax.random.split(key)
            starts = jax.random.choice(start_key, space.size, (500,), p=jnp.asarray(shares))
            ends = move(move_key, space.states()[starts])
            return starts, space.index(ends), space.contains(ends)

        return jax.lax.map(once, jax.random.split(key, repeats))

    starts, ends, inside = jax.device_get(counted(jax.random.key(0)))
    assert inside.all()
    counts = np.zeros((repeats, space.size, space.size))
    np.add.at(counts, (np.arange(repeats)[:, None], starts, ends), 1)
    return counts


def imbalance(counts):
    """The chance of net flows this large under detailed balance. Chains that share a key may move alike."""
    nets = counts - counts.swapaxes(1, 2)
    pairs = np.triu(np.count_nonzero(nets, 0) > 20)
    return stats.chi2.sf(np.sum(nets.sum(0)[pairs] ** 2 / (nets**2).sum(0)[pairs]), pairs.sum())


def stepping(proposal):
    return lambda jastrow, key, spins: (
        qs.markov.step(key, proposal, jastrow, qs.markov.init(proposal, jastrow, spins))[0].spins
    )


def hopping(jastrow, key, spins):
    pairs, weights = np.array([[0, 1], [1, 2], [2, 3]], np.int32), np.array([1, 3, 2], np.float32)
    proposed, correction = hop(jastrow.qudits, pairs, weights, key, spins)
    gain = jastrow.energy(spins) - jastrow.energy(proposed) + correction.astype(jastrow.dtype)
    return jnp.where(qs.markov.accept(jax.random.fold_in(key, 9), gain)[:, None], proposed, spins)


BOSONS, FREE = qs.Qudits([4] * 4, total=3), qs.Qudits([3, 2, 6])
TALL = qs.Qudits([18, 2])  # Its wells are looked up.
MOVES = {
    "shifts": (MIXED, stepping(Shift(qudits=MIXED))),
    "hops": (BOSONS, hopping),
    "sweeps": (MIXED, stepping(ShiftSweep.on(MIXED, [(0, 1)]).replace(length=2))),
    "free sweeps": (FREE, stepping(ShiftSweep.on(FREE))),
    "tall sweeps": (TALL, stepping(ShiftSweep.on(TALL))),
    "circuits": (MIXED, stepping(LevelBlock(qs.proposals.Trotter(time=1.8), 4, qudits=MIXED))),
}


@pytest.mark.optimised
@pytest.mark.parametrize("name", MOVES)
def test_moves_keep_detailed_balance_and_reach_everything(name):
    (space, move), jastrow = MOVES[name], model(MOVES[name][0], 0.25)
    shares = np.asarray(jastrow.probabilities())
    counts = flows(space, lambda key, spins: move(jastrow, key, spins), shares)
    assert imbalance(counts) > 1e-3
    assert imbalance(counts * shares[:, None] ** 0.3) < 1e-6
    assert sparse.csgraph.connected_components(counts.sum(0), connection="strong")[0] == 1


def test_a_circuit_feels_the_model_on_its_two_levels(key, monkeypatch):
    """Each block's own Ising model gives the same changes of energy as the whole."""
    space, seen = qs.Qudits([5, 3, 4, 6]), []
    jastrow, spins = model(space), space.states()

    def turned_over(key, trotter, fields, couplings, starts):
        seen.append(-2 * jnp.sum(fields * starts.astype(fields.dtype), 1))
        return -starts

    @jax.jit
    def changes():
        ends = LevelBlock(qs.proposals.Trotter(), 2, qudits=space).move(key, jastrow, spins, None)[0]
        return jastrow.energy(ends) - jastrow.energy(spins), seen[0], (ends != spins).sum(1)

    monkeypatch.setattr(qs.proposals.block, "_measured", turned_over)
    whole, own, moved = jax.device_get(changes())
    assert set(moved) == {0, 2}
    close(whole[moved > 0], own[moved > 0], atol=1e-5)


def test_draws_around_peaks_have_the_chances_that_are_stated(key):
    space = qs.Qudits([3, 1, 2, 5])
    peaks = Peaks(space.states()[jnp.array([3, 20, 7])], jnp.array([0.0, -1, -jnp.inf]))
    draws, logs = jax.jit(
        lambda: (space.index(peaks.sample(key, 20_000, space)), peaks.log_chance(space.states(), space))
    )()
    close(np.exp(logs).sum(), 1, atol=1e-5)
    assert p_value(draws, np.exp(logs)) > 1e-3


def test_the_fit_finds_a_model_of_its_own_kind():
    truth, spins = model(MIXED), MIXED.states()
    found = qs.surrogate.fit(spins, -truth.energy(spins), start=Jastrow.uniform(MIXED))
    close(found.probabilities(), truth.probabilities(), atol=1e-4)


def test_bad_input_names_its_cause(key):
    def sampler(*arguments, **options):
        return qs.Sampler.of(lambda _, spins: spins.sum(1), FREE, *arguments, **options)

    batch = qs.sampling.Batch(FREE.states()[None], jnp.zeros((1, FREE.size)), space=FREE)
    for call, error, words in [
        (lambda: qs.Qudits(3), InputError, "list the levels"),
        (lambda: qs.Qudits([3, 2.5]), InputError, "integer"),
        (lambda: qs.Qudits([3, 3], total=5), InputError, "4 at most"),
        (lambda: qs.Qudits([3, 3], total=(1, 1)), InputError, "an entry for each"),
        (lambda: qs.Qudits([10**6]), TooLargeError, "4096 levels"),
        (lambda: sampler(qs.proposals.Local()), InputError, "Trotter"),
        (lambda: sampler(surrogate=qs.Ising.zeros(3)), InputError, "Jastrow"),
        (lambda: qs.sample(key, qs.proposals.Local(), model(FREE), n_chains=1, n_steps=1), InputError, "Sampler"),
        (lambda: qs.surrogate.fit(listed(FREE), np.zeros(FREE.size), start=model(FREE)), InputError, "at_levels"),
        (lambda: qs.vmc.average(qs.vmc.xxz(3, 1), sampler().log_psi, None, batch), InputError, "levels"),
        (lambda: qs.vmc.correlations(sampler().log_psi, None, batch), InputError, "two levels"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_refining_keeps_the_diagonal_of_an_exact_model():
    model = qs.surrogate.Jastrow(np.zeros(2), np.eye(2), qudits=(space := qs.Qudits([3, 3])))
    refined = qs.surrogate.refine(model, space.states(), -model.energies(), steps=2)
    np.testing.assert_allclose(refined.couplings, np.eye(2), atol=1e-4)


def test_a_model_of_many_sites_records_its_own_energies(key):
    """The shortcut for flips of two levels must not be taken."""
    space = qs.Qudits([3] * (n := qs.markov.flips.MANY_SPINS))
    model = qs.surrogate.Jastrow(np.linspace(-1, 1, n), np.eye(n), qudits=space)
    spins = space.random(key, 1).repeat(2, 0).at[:, 0].set(np.array([-2, 2], np.int8))[None]
    np.testing.assert_allclose(qs.markov.flips.energies_along(model, spins), model.energy(spins), rtol=1e-5)
