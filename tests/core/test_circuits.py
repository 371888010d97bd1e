import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, instance, needs_double, p_value

import qsurrogate as qs
from qsurrogate._random import categorical
from qsurrogate.circuits import Simulator, mixers, rows
from qsurrogate.proposals import Schedule, Trotter


@needs_double
def test_single_precision_stays_close_at_large_energies():
    circuit = Trotter(11, 0.425, 0.2, normalize=False).circuit(instance(8, scale=1e4))
    single, double = (Simulator.of(circuit, dtype).probabilities(jnp.arange(4)) for dtype in (jnp.float32, float))
    assert np.abs(single.astype(float) - double).sum(1).max() < 1e-4


def test_draws_reach_entries_that_a_cumulative_sum_would_swallow(key):
    size = 2**18
    row = jnp.full(size, 5e-8, jnp.float32).at[0].set(1)
    draws = jax.lax.map(lambda key: categorical(key, row[None]), jax.random.split(key, 3000))
    tail = 5e-8 * (size - 1)
    assert p_value(np.asarray(draws) > 0, [1, tail]) > 1e-3


def test_draws_follow_a_ragged_row(key):
    row = jax.random.exponential(key, (150,), jnp.float32).at[::7].set(0)
    assert p_value(categorical(jax.random.key(1), jnp.tile(row, (40_000, 1))), row) > 1e-3


@pytest.mark.parametrize("entries", [2**25, 2**14], ids=["roomy", "overflowing"])
def test_the_row_table_returns_what_the_simulator_would(entries, monkeypatch, key):
    monkeypatch.setattr(rows, "MAX_ENTRIES", entries)
    ising = instance(10)
    simulator = Simulator.of(Trotter(time=2).circuit(ising))
    table = rows.RowTable.empty(simulator, -ising.energies(), n_chains=8, n_steps=100)
    every, measure = simulator.probabilities(jnp.arange(1024)), jax.jit(rows.RowTable.measure)
    for step in range(30):
        starts = jax.random.randint(jax.random.key(step), (8,), 0, 1024)
        outcomes, table = measure(table, key, starts)
        close(table.rows[table.slots[starts]], every[starts], atol=1e-6)
        np.testing.assert_array_equal(outcomes, categorical(key, every[starts]))
    assert measure(table, key, starts)[1].used == table.used


@pytest.mark.parametrize(("n", "chains", "limit"), [(24, 64, 2**30), (16, 4096, 2**26)])
def test_memory_does_not_grow_with_the_chains(n, chains, limit, key):
    compiled = jax.jit(qs.propose).lower(key, Trotter(), instance(n), jnp.ones((chains, n), jnp.int8)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < limit


def test_tiles_give_the_values_and_derivatives_of_a_dense_mixer(monkeypatch):
    sector, ising = qs.Sector((2, 13), (1, 10)), instance(15)

    def rows_and_slopes():
        def simulate(angles):
            return Simulator.of(Schedule(angles, sector=sector).circuit(ising), float).probabilities(jnp.array([7]))

        return jax.jit(lambda angles: jax.jvp(simulate, (angles,), (angles**2,)))(jnp.array([0.3, 0.7, 0.5]))

    dense = rows_and_slopes()
    monkeypatch.setattr(mixers, "_TILED_STATES", 2)
    close(rows_and_slopes(), dense, atol=1e-12)


def test_a_lopsided_sector_is_listed_in_pieces():
    listing = qs.Ising.energies.lower(qs.Ising.zeros(202), qs.Sector((200, 2), (2, 1)))
    assert listing.compile().memory_analysis().temp_size_in_bytes < 2**26
