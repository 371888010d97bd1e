"""The gates of a Trotter layer, in CNOTs and rotations."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from qiskit import QuantumCircuit

from qsurrogate._checks import check_count
from qsurrogate.errors import InputError


def z_rotation(angle: Any, order: int, entangler: str = "cx") -> QuantumCircuit:
    """exp(−i · angle · Z⊗…⊗Z / 2), as in section S6.

    Args:
        angle: a number or a Qiskit parameter.
        order: the number of qubits.
        entangler: "cx" or "ecr".

    Returns:
        A circuit with 2(order − 1) such gates.

    Example:
        >>> qs.qiskit.z_rotation(0.3, 4, "ecr").count_ops()["ecr"]
        6
    """
    if entangler not in ("cx", "ecr"):
        raise InputError(f'`entangler` must be "cx" or "ecr", but is {entangler!r}.')
    circuit = QuantumCircuit(check_count("order", order))

    def cnot(control: int, target: int) -> None:
        if entangler == "cx":
            circuit.cx(control, target)
            return
        # The paper's identity, read from left to right in time.
        circuit.rz(-math.pi / 2, control)
        circuit.rz(-math.pi, target)
        circuit.sx(target)
        circuit.rz(-math.pi, target)
        circuit.ecr(control, target)
        circuit.x(control)
        circuit.global_phase -= math.pi / 2

    ladder = list(itertools.pairwise(range(order)))
    for pair in ladder:
        cnot(*pair)
    circuit.rz(angle, order - 1)
    for pair in reversed(ladder):
        cnot(*pair)
    return circuit


def exchange(angle: Any, sign: Any) -> QuantumCircuit:
    """exp(−i · angle · (XX + sign · YY) / 2), from two CNOTs."""
    circuit = QuantumCircuit(2)
    circuit.sx([0, 1])
    circuit.cx(0, 1)
    circuit.rx(angle, 0)
    circuit.rz(angle * sign, 1)
    circuit.cx(0, 1)
    circuit.sxdg([0, 1])
    return circuit


def parity_network(n: int) -> Iterator[tuple[int, int, tuple[int, int] | None]]:
    """n² − 1 CNOTs on a line, during which the parity of every two sites appears on some qubit.

    Each is (control, target, the two sites whose parity the target then holds for the first time). The sites end
    in reverse order. A swap network takes three CNOTs for each pair. Here two pass one label along and leave
    its sum with the next behind, and the sums of one pass are the labels of the next.
    """
    for site in range(n - 1):
        for place in range(n - 1 - site):
            yield place + 1, place, (site, site + 1 + place)
            yield place, place + 1, None
    for place in reversed(range(n - 1)):
        yield place + 1, place, None
