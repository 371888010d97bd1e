import itertools

import jax
import numpy as np
import pytest
from helpers import instance
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

import qsurrogate as qs
from qsurrogate.circuits import Simulator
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
                    gate(2 * share * (1 - gamma) * dt, where.start + site, where.start + site + 1)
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
        (14, qs.Sector((3, 11), (1, 4)), 50),
    ],
)
def test_probabilities_match_qiskit(n, sector, starts, key, monkeypatch):
    monkeypatch.setattr("qsurrogate.circuits.mixers._TILED_STATES", 3)  # so that a small sector has tiles
    ising, proposal = instance(n), Trotter(time=0.9, gamma=0.4, dt=0.3, sector=sector)
    space = proposal.space(n)
    spins = space.random(key, starts)
    simulate = jax.jit(lambda at: Simulator.of(proposal.circuit(ising), float).probabilities(at))
    got = simulate(space.index(spins))
    columns = qs.spins.FullSpace(n).index(space.states())
    for row in (0, -1):
        expected = qiskit_row(ising, 0.4, 0.3, 3, sector, spins[row])
        np.testing.assert_allclose(got[row], expected[columns], atol=1e-12)
