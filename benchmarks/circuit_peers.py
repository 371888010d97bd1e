"""The Trotter proposal on other simulators.

Each builder returns functions from a start state to a final state vector (or, for Aer, an outcome), one for
each setting worth trying. Building the circuit is not timed, and neither is Qulacs's or qsim's measurement.
"""

import functools
import itertools

import cirq
import ffsim
import numpy as np
import qiskit
import qiskit_aer
import qsimcirq
import qulacs
from qiskit.circuit.library import DiagonalGate
from scipy import linalg

import qsurrogate as qs


def qulacs_runs(circuit):
    n, angle = circuit.phases.n, float(circuit.mixer_angle)
    diagonal = qulacs.gate.DiagonalMatrix(list(range(n)), np.exp(-1j * np.asarray(circuit.phases.energies())))
    state = qulacs.QuantumState(n)

    def build(fused):
        mixer = qulacs.QuantumCircuit(n)
        for qubit in range(n):
            mixer.add_RotX_gate(qubit, 2 * angle)
        if fused > 1:
            qulacs.circuit.QuantumCircuitOptimizer().optimize(mixer, fused)
        mixer.add_gate(diagonal, 0)

        def run(start):
            state.set_computational_basis(start)
            for _ in range(circuit.layers):
                mixer.update_quantum_state(state)
            return state.get_vector()

        return run

    return [build(1), build(2)]


def qsim_runs(circuit):
    ising, qubits = circuit.phases, cirq.LineQubit.range(circuit.phases.n)
    fields, couplings = np.asarray(ising.fields), np.asarray(ising.couplings)
    layer = [cirq.rz(2 * field)(qubit) for field, qubit in zip(fields, qubits, strict=True)]
    for i, j in itertools.combinations(range(ising.n), 2):
        layer.append(cirq.ZZPowGate(exponent=2 * couplings[i, j] / np.pi)(qubits[i], qubits[j]))
    layer += [cirq.rx(2 * float(circuit.mixer_angle))(qubit) for qubit in qubits]
    program = qsimcirq.QSimCircuit(cirq.Circuit(layer * circuit.layers))

    def build(fused):
        options = qsimcirq.QSimOptions(max_fused_gate_size=fused, cpu_threads=2, denormals_are_zeros=True)
        simulator = qsimcirq.QSimSimulator(options, circuit_memoization_size=1)

        def run(start):
            vector = np.zeros(2**ising.n, np.complex64)
            vector[start] = 1
            return simulator.simulate(program, initial_state=vector).final_state_vector

        return run

    return [build(fused) for fused in (2, 3, 4)]


def aer_runs(circuit):
    n = circuit.phases.n
    body = qiskit.QuantumCircuit(n)
    diagonal = DiagonalGate(np.exp(-1j * np.asarray(circuit.phases.energies())))
    for _ in range(circuit.layers):
        body.append(diagonal, range(n), copy=False)
        body.rx(2 * float(circuit.mixer_angle), range(n))

    @functools.lru_cache(4)
    def program(start):
        whole = qiskit.QuantumCircuit(n)
        for qubit in range(n):
            if start >> qubit & 1:
                whole.x(qubit)
        whole.compose(body, inplace=True, copy=False)
        whole.measure_all()
        return whole

    def build(fusion):
        simulator = qiskit_aer.AerSimulator(method="statevector", precision="single", fusion_enable=fusion)
        return lambda start: simulator.run(program(start), shots=1).result().get_counts()

    return [build(False), build(True)]


def ffsim_runs(circuit):
    """For two equal groups, as the two spins of fermions. ffsim numbers its orbitals from the other end."""
    (m, _), electrons = circuit.sector.sites, circuit.sector.down
    diagonal = np.exp(-1j * np.asarray(circuit.phases.energies(circuit.sector)))
    gates = [
        (-2 * share * float(circuit.mixer_angle), (m - 2 - site, m - 1 - site))
        for site, share in qs.circuits.exchange_gates(m)
    ]
    rotation = np.eye(m, dtype=complex)
    for angle, pair in gates:
        rotation[list(pair)] = linalg.expm(1j * angle * np.eye(2)[::-1]) @ rotation[list(pair)]

    def at_once(state):
        return ffsim.apply_orbital_rotation(state, rotation, m, electrons, copy=False)

    def gate_by_gate(state):
        for angle, pair in gates:
            state = ffsim.apply_tunneling_interaction(state, angle, pair, m, electrons, copy=False)
        return state

    def run(mix, start):
        state = np.zeros(len(diagonal), complex)
        state[start] = 1
        for _ in range(circuit.layers):
            state = mix(state * diagonal)
        return state

    return [functools.partial(run, mix) for mix in (at_once, gate_by_gate)]
