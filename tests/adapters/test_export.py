"""Qiskit circuits give the simulator's probabilities, before and after they are placed on a device."""

import functools

import jax
import numpy as np
import pytest
from helpers import close, instance, p_value, pauli, transverse
from qiskit import QuantumCircuit, qasm3, transpile
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import Operator, Pauli, Statevector
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeFractionalBackend, FakeSherbrooke

import qsurrogate as qs
from qsurrogate.errors import InputError
from qsurrogate.proposals import Schedule, Trotter
from qsurrogate.walks import thermal

START = np.array([1, -1, -1, 1], np.int8)
CUBIC = instance(4, scale=2).replace(terms=[(0, 1, 3), (0, 1, 2, 3)], weights=[0.6, -0.5])
SECTOR = qs.Sector(4, 2)
PROPOSALS = {
    "trotter": Trotter(1.8, normalize=False),
    "exchange": Trotter(2.4, sector=SECTOR),
    "schedule": Schedule(np.array([0.3, 0.9, 0.5, 0.2]), normalize=False),
    "exchange schedule": Schedule(np.array([0.7, 0.4, 0.2]), sector=SECTOR),
}
backend = functools.cache(lambda kind: kind())


def outcomes(circuit):
    """The distribution of a measured circuit's bits, with bit 0 most significant. Idle qubits are left out."""
    used = list(dict.fromkeys(qubit for item in circuit.data for qubit in item.qubits))
    small, places = QuantumCircuit(len(used)), {}
    for item in circuit.data:
        if item.name == "measure":
            places[circuit.find_bit(item.clbits[0]).index] = used.index(item.qubits[0])
        else:
            small.append(item.operation, [used.index(qubit) for qubit in item.qubits])
    return Statevector(small).probabilities([places[bit] for bit in sorted(places, reverse=True)])


def expected(proposal, ising):
    space, full = proposal.space(4), np.zeros(16)
    full[qs.spins.FullSpace(4).index(space.states())] = qs.markov.proposal_matrix(proposal, ising)[space.index(START)]
    return full


@pytest.mark.parametrize("options", [{}, {"line": True}, {"entangler": "ecr"}], ids=str)
@pytest.mark.parametrize("name", PROPOSALS)
def test_exported_circuits_match_the_simulator(name, options):
    proposal = PROPOSALS[name]
    close(outcomes(qs.qiskit.circuit(proposal, CUBIC, START, **options)), expected(proposal, CUBIC), atol=1e-10, rtol=0)


def test_qasm_reads_back():
    proposal = PROPOSALS["exchange"]
    close(outcomes(qasm3.loads(qs.qiskit.qasm(proposal, CUBIC, START))), expected(proposal, CUBIC), atol=1e-10, rtol=0)
    assert qs.qiskit.qasm(PROPOSALS["trotter"], CUBIC).count("input float") == 4 + 4 + 6 + 2 + 1


def test_a_template_serves_other_models():
    circuit, values = qs.qiskit.template(PROPOSALS["schedule"], instance(4))
    row = {parameter: column[1] for parameter, column in values(instance(4, 1), np.array([-START, START])).items()}
    close(outcomes(circuit.assign_parameters(row)), expected(PROPOSALS["schedule"], instance(4, 1)), atol=1e-10)
    with pytest.raises(InputError, match="lacks"):
        values(CUBIC, START[None])


@pytest.mark.parametrize("entangler", ["cx", "ecr"])
@pytest.mark.parametrize("order", [1, 2, 4])
def test_z_rotations(order, entangler):
    assert Operator(qs.qiskit.z_rotation(0.7, order, entangler)) == Operator(
        PauliEvolutionGate(Pauli("Z" * order), 0.35)
    )


def chain(n):
    ising = instance(n, scale=3)
    return ising.replace(couplings=ising.couplings * (np.eye(n, k=1) + np.eye(n, k=-1)))


@pytest.mark.parametrize("kind", [FakeFez, FakeSherbrooke, FakeFractionalBackend])
@pytest.mark.parametrize("ising", [instance(4, scale=3), chain(4)], ids=["dense", "chain"])
def test_placed_and_twirled_circuits_match_the_simulator(kind, ising):
    for proposal in (PROPOSALS["schedule"], PROPOSALS["exchange"]):
        circuit, signs = proposal.circuit(ising), np.array([-1, -1, 1, -1])
        program = qs.qiskit.Hardware.of(backend(kind), proposal).device.program(circuit)
        values = program.template.values(circuit, START, signs[None])
        bound = program.circuit.assign_parameters({parameter: column[0] for parameter, column in values.items()})
        close(outcomes(bound)[np.arange(16) ^ 0b1101], expected(proposal, ising), atol=1e-10, rtol=0)
        angles = [float(item.params[0]) for item in bound.data if item.name == "rzz"]
        assert bool(angles) == (kind is FakeFractionalBackend and ising.couplings[0, 3] == 0)
        assert all(0 <= angle <= np.pi / 2 for angle in angles)


def test_gate_counts_on_fez():
    one_layer = qs.qiskit.HardwareTrotter(backend(FakeFez), time=1.2)
    assert one_layer.circuit(chain(32)).count_ops()["cz"] == 2 * 31
    assert one_layer.circuit(instance(12)).count_ops()["cz"] == 143
    shallow = qs.qiskit.HardwareTrotter(backend(FakeFez), time=1.2, couplings="native").circuit(instance(12))
    assert 22 <= shallow.count_ops()["cz"] <= 24


def test_the_coin_walk_circuit_has_the_spectrum_of_its_chain():
    ising = instance(3).replace(terms=[(0, 1, 2)], weights=[0.3])
    unary = [index for index in range(2**7) if (index >> 3 & 7).bit_count() == 1]
    operator = Operator(qs.qiskit.coin_walk(ising)).data[np.ix_(unary, unary)]
    close(operator @ operator.conj().T, np.eye(48), atol=1e-10)
    values, chain = np.linalg.eigvals(operator), qs.markov.transition_matrix(qs.proposals.Local(), ising)
    close(np.sort(values[values.imag > 1e-4].real), np.sort(np.linalg.eigvals(chain).real)[:-1], atol=1e-9)


def test_the_metropolis_circuit_agrees_with_the_simulation(key):
    hamiltonian, move = transverse(2, 0.8) + 0.6 * pauli(2, {0: "Z"}), pauli(2, {0: "Y"})
    circuit = qs.qiskit.metropolis_step(hamiltonian, 1.5, move, bits=3, max_rounds=1)
    simulator = AerSimulator(seed_simulator=0)
    memory = (
        simulator.run(transpile(circuit, simulator, optimization_level=0), shots=1000, memory=True)
        .result()
        .get_memory()
    )
    drawn = [
        4 * int(energy, 2) + 2 * int(accepted) + int(restored)
        for _, restored, accepted, energy in map(str.split, memory)
    ]

    levels, basis = np.linalg.eigh(hamiltonian)
    machine = thermal.Machine.of(levels, (basis.conj().T @ move @ basis)[None], 1.5, 3)
    steps = jax.jit(jax.vmap(functools.partial(thermal.step, machine, 1, basis[0].conj() + 0j)))(
        jax.random.split(key, 30_000)
    )[1]
    steps = jax.device_get(steps)
    codes = (
        4 * np.searchsorted(np.asarray(machine.readings[0]), steps.energies - 1e-9)
        + 2 * steps.accepted
        + (~steps.accepted & ~steps.failed)
    )
    assert 0.02 < steps.failed.mean() < steps.accepted.mean() < 0.9
    assert p_value(drawn, np.bincount(codes, minlength=32) + 0.1) > 1e-3
