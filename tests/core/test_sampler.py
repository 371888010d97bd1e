"""`qs.Sampler` against exact distributions, and under JAX's transformations."""

import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, instance, p_value

import qsurrogate as qs
from qsurrogate.errors import InputError, NonFiniteError, TooLargeError

SPACE, CHAINS = qs.spins.FullSpace(12), 4096
STATES = np.asarray(SPACE.states(), float)
NOISE = np.random.default_rng(0).normal(size=SPACE.size)


def look_up(table, spins):
    return table[qs.spins.FullSpace(spins.shape[1]).index(spins)]


SAMPLER = qs.Sampler.of(look_up, SPACE, n_chains=CHAINS)
SMALL = qs.Sampler.of(look_up, SPACE, n_chains=32, n_scouts=32)
TABLES = {
    "nearly quadratic": 0.3 * STATES[:, :8].sum(1) * STATES[:, 9] + 0.1 * NOISE,
    "rough": 0.8 * NOISE,
    "a peak against the field": np.maximum(0.3 * STATES.sum(1), -10 - 1.2 * STATES.sum(1)),
    "mostly zero": np.where((STATES[:, :7] < 0).all(1), 0.3 * STATES[:, 7:].sum(1), -np.inf),
}


def drawn(sampler, table, state=None, steps=16):
    table = jnp.asarray(table, float)
    state = sampler.init(jax.random.key(0), table) if state is None else state
    return sampler.sample(jax.random.key(1), state, table, n_samples=steps * sampler.n_chains)


def assert_follows(spins, logs, space=SPACE):
    assert p_value(space.index(spins), jax.nn.softmax(logs)) > 1e-3
    assert p_value(space.index(spins), jax.nn.softmax(1.25 * logs)) < 1e-4


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.optimised
def test_the_first_batch_follows_the_model_whatever_came_before(name):
    for state in (None, drawn(SAMPLER, 3 * STATES.sum(1))[1]):
        batch, _ = drawn(SAMPLER, TABLES[name], state)
        assert_follows(batch.spins[:, -1], 2 * TABLES[name])
        assert not batch.log_weights.any()
        assert batch.diagnostics.restarted


@pytest.mark.optimised
def test_a_jump_is_noticed_where_only_the_neighbours_of_frozen_chains_show_it():
    """The offset hides the step among the parameters, and the jump before it makes it no surprise."""
    state = drawn(SAMPLER, 100 + 6 * STATES.sum(1), drawn(SAMPLER, 0 * NOISE)[1])[1]
    assert_follows(drawn(SAMPLER, 100 + 0.4 * STATES.sum(1), state)[0].spins[:, -1], 0.8 * STATES.sum(1))


@pytest.mark.optimised
def test_the_diagnostics_tell_trusting_from_learning_and_handing_over():
    def later(table):
        return drawn(SAMPLER, table, drawn(SAMPLER, table)[1])[0].diagnostics

    good, holed, useless = map(later, (TABLES["nearly quadratic"], TABLES["a peak against the field"], 3 * NOISE))
    assert good.passes < 1.5 and not (good.peaks or good.plain or good.restarted)
    assert holed.peaks and holed.bridges
    assert useless.plain and useless.plain_moves == 12


@pytest.mark.optimised
def test_weights_carry_another_power_to_rho_with_a_circuit_in_a_sector():
    sector = qs.Sector((8,), (4,))
    ring = [(i, (i + 1) % 8) for i in range(8)]
    sampler = qs.Sampler.of(look_up, sector, qs.proposals.Trotter(), n_chains=CHAINS, power=1, edges=ring)
    batch, _ = drawn(sampler, table := 0.7 * NOISE[:256])
    assert_follows(batch.spins[:, -1], look_up(table, sector.states()), sector)
    close(batch.log_weights, look_up(table, batch.spins.reshape(-1, 8)).reshape(CHAINS, -1))


def test_the_papers_method_samples_phi_and_weights_by_kappa():
    table, ising = 0.3 * NOISE[:64], instance(6, scale=0.3)
    space = qs.spins.FullSpace(6)
    batch, _ = drawn(qs.Sampler.of(look_up, space, n_chains=CHAINS, surrogate=ising, second_test=False), table)
    assert_follows(batch.spins[:, -1], -ising.energies(space), space)
    weights = jax.nn.softmax(batch.log_weights, axis=None)
    found = np.bincount(space.index(batch.spins).ravel(), weights.ravel())
    assert np.abs(found - jax.nn.softmax(2 * table)).sum() / 2 < 0.04


@dataclasses.dataclass(frozen=True)
class Rigid(qs.spins.Constrained):
    """The first six spins are equal, and so are the next six. Four flips cannot turn either group."""

    def contains(self, spins):
        return (spins[..., :12] == jnp.repeat(spins[..., :12:6], 6, axis=-1)).all(-1)

    def random(self, key, count):
        spins = self.base.random(key, count)
        return spins.at[:, :12].set(jnp.repeat(spins[:, :2], 6, axis=1))


def test_own_moves_mix_what_no_run_reaches_under_an_own_constraint():
    def turn(key, spins):
        chosen = jax.random.bernoulli(key, 0.5, (len(spins), 1))
        return jnp.where(chosen & (np.arange(30)[None] < 6), -spins, spins), None

    space = Rigid(qs.spins.FullSpace(30), 1)
    sampler = qs.Sampler.of(lambda bond, v: bond * (v[:, 0] * v[:, 6]).astype(float), space, moves=turn, n_chains=512)
    bonds = np.asarray(drawn(sampler, 0.25, steps=4)[0].spins[..., :12:6].prod(-1))
    assert bonds.mean() == pytest.approx(np.tanh(0.5), abs=0.06)
    assert abs(np.corrcoef(bonds[:, :-1].ravel(), bonds[:, 1:].ravel())[0, 1]) < 0.1


def test_it_runs_under_jit_vmap_and_scan(key):
    tables = np.stack([TABLES["nearly quadratic"], TABLES["rough"]])

    def run(key, history):
        def one_batch(state, arguments):
            batch, state = SAMPLER.sample(arguments[0], state, arguments[1], n_samples=4 * CHAINS)
            return state, batch.spins[:, -1]

        return jax.lax.scan(one_batch, SAMPLER.init(key, history[0]), (jax.random.split(key), history))[1]

    histories = np.stack([tables, tables[::-1]])
    found = jax.jit(jax.vmap(run))(jax.random.split(key), histories)
    for index in np.ndindex(2, 2):
        assert_follows(found[index], 2 * histories[index])


def test_batches_neither_recompile_nor_visit_the_host(compilations):
    state = drawn(SMALL, NOISE, steps=2)[1]
    compilations.clear()
    for table in TABLES.values():
        state = drawn(SMALL, table, state, steps=2)[1]
    assert not compilations
    assert "callback" not in str(jax.make_jaxpr(lambda state: drawn(SMALL, NOISE, state, steps=2))(state))


def test_nan_raises_or_under_jit_spoils_the_weights():
    table = np.where(STATES[:, 0] > 0, np.nan, 0)
    with pytest.raises(NonFiniteError):
        drawn(SMALL, table, steps=2)
    assert np.isnan(jax.jit(lambda table: drawn(SMALL, table, steps=2)[0].log_weights)(table)).all()


def test_it_needs_neither_flax_nor_netket():
    script = """
import sys
sys.modules.update(flax=None, netket=None)
import jax, qsurrogate as qs
sampler, key = qs.Sampler.of(lambda h, spins: h * spins.sum(1), qs.spins.FullSpace(4)), jax.random.key(0)
print(jax.eval_shape(lambda: sampler.sample(key, sampler.init(key, 1.0), 1.0))[0].spins.shape)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "(128, 8, 4)"


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: qs.Sampler.of(None, SPACE), InputError, "function"),
        (lambda: qs.Sampler.of(look_up, 12), InputError, "FullSpace"),
        (lambda: qs.Sampler.of(look_up, SPACE, power=0), InputError, "power"),
        (lambda: qs.Sampler.of(look_up, SPACE, tempering=True, second_test=False), InputError, "needs the second"),
        (lambda: drawn(qs.Sampler.of(look_up, SPACE, moves=lambda key, spins: spins), NOISE), InputError, "moves"),
        (lambda: qs.Sampler.of(look_up, SPACE, edges=[(0, 12)]), InputError, "An edge"),
        (lambda: drawn(qs.Sampler.of(lambda _, spins: spins.astype(float), SPACE), NOISE), InputError, "shape"),
        (lambda: drawn(SMALL, NOISE, steps=0), InputError, "n_samples"),
        (lambda: drawn(SMALL, NOISE, steps=10**9), TooLargeError, "GiB"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_block_takes_the_sector_and_the_size():
    block = qs.proposals.Block(qs.proposals.Trotter(), 6)
    taken = qs.Sampler.of(lambda _, spins: spins[:, 0], qs.Sector(8, 3), block, block_size=4).surveyor.moves.proposal
    assert (taken.sector, taken.size) == (qs.Sector(8, 3), 4)
