"""The circuits of `qs.walks`."""

from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit.library import QFTGate, StatePreparation, UCRYGate, UnitaryGate

from qsurrogate._checks import check_count, check_range
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.markov.metropolis import acceptance
from qsurrogate.spins import FullSpace
from qsurrogate.walks.registers import Meter, hermitian


def _coin_turns(rises: Any) -> UCRYGate:
    """Turns a coin from 0 to 1 with the chance of accepting the rise that its controls select."""
    return UCRYGate((2 * np.arcsin(np.array(acceptance(np.ravel(rises) / 2).tolist()))).tolist())


def coin_walk(ising: Ising) -> QuantumCircuit:
    """One step of `qs.walks.CoinWalk` as a circuit.

    Args:
        ising: the model. A spin with d neighbours, 11 at most, costs 2^(d+3) CNOTs.

    Returns:
        A circuit on 2n + 1 qubits, which are the spins, a unary move register, and the coin. The move register starts
        with only its first qubit set.

    Example:
        >>> qs.qiskit.coin_walk(qs.Ising.zeros(2)).num_qubits
        5
    """
    n, couplings = ising.n, np.asarray(ising.couplings)
    spins, moves, coin = QuantumRegister(n, "spins"), QuantumRegister(n, "move"), QuantumRegister(1, "coin")
    spread = QuantumCircuit(spins, moves, coin)
    for site in range(n - 1):
        spread.cx(moves[site + 1], moves[site])
        spread.cry(2 * np.arccos((n - site) ** -0.5), moves[site], moves[site + 1])
        spread.cx(moves[site + 1], moves[site])
    for site in range(n):
        near = sorted(
            {site, *np.flatnonzero(couplings[site]), *(k for term in ising.terms if site in term for k in term)}
        )
        if len(near) > 12:
            raise TooLargeError(f"Spin {site} has {len(near) - 1} neighbours, and the coin's circuit allows 11.")
        states = np.ones((2 ** len(near), n))
        states[:, near[::-1]] = FullSpace(len(near)).states()
        rises = ising.energy(states * (1 - 2 * np.eye(n)[site])) - ising.energy(states)
        gate = _coin_turns(np.concatenate([np.full(len(states), np.inf), rises]))
        spread.append(gate, [coin[0], *(spins[k] for k in near), moves[site]])
    circuit = spread.copy()
    for site in range(n):
        circuit.ccx(coin[0], moves[site], spins[site])
    circuit.compose(spread.inverse(), inplace=True)
    circuit.cz(coin[0], moves[0], ctrl_state=0)
    circuit.global_phase += np.pi
    return circuit


def metropolis_step(hamiltonian: Any, beta: float, move: Any, *, bits: int = 3, max_rounds: int = 2) -> QuantumCircuit:
    """One step of `qs.walks.quantum_metropolis`, as a dynamic circuit.

    It starts by resetting all but the system, so steps can be composed.

    Args:
        hamiltonian: a Hermitian matrix on 1 to 3 qubits.
        beta: the inverse temperature.
        move: a unitary of the same shape.
        bits: of the phase estimation, 5 at most.
        max_rounds: of alternating measurements, 64 at most.

    Returns:
        A circuit whose classical registers are "energy" (the index of the first reading), "accepted", and "restored",
        which is 1 if a rejection was undone.

    Example:
        >>> qs.qiskit.metropolis_step(np.diag([-1.0, 1.0]), 1.0, np.array([[0, 1], [1, 0]])).num_qubits
        9
    """
    matrix = hermitian("hamiltonian", hamiltonian)
    if len(matrix) not in (2, 4, 8) or check_count("bits", bits) > 5 or check_count("max_rounds", max_rounds, 0) > 64:
        raise TooLargeError("The circuit takes a Hamiltonian on 1 to 3 qubits, at most 5 bits and at most 64 rounds.")
    check_range("beta", beta, least=0)
    if np.shape(move) != matrix.shape or not np.allclose(move @ np.conj(move).T, np.eye(len(matrix))):
        raise InputError(f"`move` must be a unitary matrix of shape {matrix.shape}.")
    levels, basis = np.linalg.eigh(matrix)
    meter, sizes = (
        Meter.of(levels, bits),
        {"system": len(matrix).bit_length() - 1, "old": bits, "new": bits, "bit": 1, "flag": 1},
    )
    system, old, new, bit, flag = registers = [QuantumRegister(size, name) for name, size in sizes.items()]
    energy, accepted, restored, scratch = records = [
        ClassicalRegister(size, name)
        for name, size in {"energy": bits, "accepted": 1, "restored": 1, "scratch": 1}.items()
    ]
    rises = meter.readings[:, None] - meter.readings

    def estimate(register: QuantumRegister) -> QuantumCircuit:
        part = QuantumCircuit(*registers)
        for power, qubit in enumerate(register):
            evolution = basis * np.exp(2**power * 1j * meter.phases) @ basis.conj().T
            part.append(
                UnitaryGate(np.kron(np.diag([1, 0]), np.eye(len(basis))) + np.kron(np.diag([0, 1]), evolution)),
                [*system[::-1], qubit],
            )
        part.append(QFTGate(bits).inverse(), register)
        return part

    forward = QuantumCircuit(*registers)
    forward.append(UnitaryGate(np.asarray(move, complex)), system[::-1])
    forward.compose(estimate(new), inplace=True)
    forward.z(bit)
    forward.append(_coin_turns(beta * rises), [*bit, *old, *new])
    compare = UCRYGate((np.pi * (np.abs(rises) <= meter.tolerance)).ravel().tolist())

    circuit = QuantumCircuit(*registers, *records)
    circuit.reset([*old, *new, *bit, *flag])
    circuit.measure(flag, restored)
    for register in (old, new):
        circuit.append(StatePreparation(meter.window), register)
    circuit.compose(estimate(old), inplace=True)
    circuit.measure(old, energy)
    circuit.compose(forward, inplace=True)
    circuit.measure(bit, accepted)
    with circuit.if_test((accepted, 0)):
        for number in range(max_rounds + 1):
            with circuit.if_test((restored, 0)):
                if number:
                    circuit.compose(estimate(new).inverse().compose(forward), circuit.qubits, inplace=True)
                    circuit.measure(bit, scratch)
                circuit.compose(forward.inverse().compose(estimate(new)), circuit.qubits, inplace=True)
                circuit.append(compare, [*flag, *old, *new])
                circuit.measure(flag, restored)
    return circuit
