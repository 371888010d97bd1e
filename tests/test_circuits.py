import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import instance, p_value
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

import qsurrogate as qs
from qsurrogate.circuits import Simulator, rows
from qsurrogate.circuits.measurement import draw
from qsurrogate.proposals import Trotter


def qiskit_row(ising, gamma, dt, layers, sector, spins):
    """The outcome probabilities, gate by gate from the conventions."""
    fields, couplings = np.asarray(ising.fields), np.asarray(ising.couplings)
    alpha = np.sqrt(ising.n / (np.sum(fields**2) + np.sum(np.triu(couplings) ** 2)))
    circuit = QuantumCircuit(ising.n)
    for site in np.flatnonzero(np.asarray(spins) < 0):
        circuit.x(site)
    for _ in range(layers):
        for i in range(ising.n):
            circuit.rz(2 * gamma * alpha * dt * fields[i], i)
        for i, j in itertools.combinations(range(ising.n), 2):
            circuit.rzz(2 * gamma * alpha * dt * couplings[i, j], i, j)
        if sector is None:
            circuit.rx(2 * (1 - gamma) * dt, range(ising.n))
        for where, group in sector.groups() if sector else ():
            for site, share in qs.circuits.exchange_gates(group.n):
                for gate in (circuit.rxx, circuit.ryy):
                    gate(share * (1 - gamma) * dt, where.start + site, where.start + site + 1)
    return Statevector(circuit.reverse_bits()).probabilities()


@pytest.mark.parametrize(
    ("n", "sector", "starts"),
    [
        (1, None, 2),
        (5, None, 3),
        (7, None, 100),
        (12, None, 131),
        (16, None, 2),
        (5, qs.Sector(5, 2), 10),
        (9, qs.Sector((4, 2, 3), (2, 0, 1)), 60),
        (13, qs.Sector(13, 6), 3),
    ],
)
def test_probabilities_match_qiskit(n, sector, starts, key):
    ising, proposal = instance(n), Trotter(time=0.9, gamma=0.4, dt=0.3, sector=sector)
    space = proposal.space(n)
    spins = space.random(key, starts)
    simulate = jax.jit(lambda at: Simulator.of(proposal.circuit(ising), float).probabilities(at))
    got = simulate(space.index(spins))
    columns = qs.spins.FullSpace(n).index(space.states())
    for row in (0, -1):
        expected = qiskit_row(ising, 0.4, 0.3, 3, sector, spins[row])
        np.testing.assert_allclose(got[row], expected[columns], atol=1e-12)


def test_single_precision_stays_close_at_large_energies():
    circuit = Trotter(11, 0.425, 0.2, normalize=False).circuit(instance(8, scale=1e4))
    single, double = (Simulator.of(circuit, dtype).probabilities(jnp.arange(4)) for dtype in (jnp.float32, float))
    assert np.abs(single - double).sum(1).max() < 1e-4


def test_draws_reach_entries_that_a_cumulative_sum_would_swallow(key):
    size = 2**18
    row = jnp.full(size, 5e-8, jnp.float32).at[0].set(1)
    draws = jax.lax.map(lambda key: draw(key, row[None]), jax.random.split(key, 3000))
    tail = 5e-8 * (size - 1)
    assert p_value(np.asarray(draws) > 0, [1, tail]) > 1e-3


def test_draws_follow_a_ragged_row(key):
    row = jax.random.exponential(key, (150,), jnp.float32).at[::7].set(0)
    assert p_value(draw(jax.random.key(1), jnp.tile(row, (40_000, 1))), row) > 1e-3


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
        np.testing.assert_allclose(table.rows[table.slots[starts]], every[starts], atol=1e-6)
        np.testing.assert_array_equal(outcomes, draw(key, every[starts]))
    assert measure(table, key, starts)[1].used == table.used


@pytest.mark.parametrize(("n", "chains", "limit"), [(24, 64, 2**30), (16, 4096, 2**26)])
def test_memory_does_not_grow_with_the_chains(n, chains, limit, key):
    compiled = jax.jit(qs.propose).lower(key, Trotter(), instance(n), jnp.ones((chains, n), jnp.int8)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < limit
