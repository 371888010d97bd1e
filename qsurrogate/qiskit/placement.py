"""Placing a circuit on a device, with no swaps."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from qiskit import QuantumCircuit, transpile
from qiskit.transpiler import Target, TranspilerError
from qiskit.transpiler.passes import VF2Layout

from qsurrogate.errors import InputError
from qsurrogate.qiskit.templates import Edges

_DEAD = 0.5  # an error from which a coupler counts as broken. Devices list such with an error of 1


def restricted(target: Any, keep: Callable[[Any, float], bool]) -> Any:
    """The target with the gates whose qubits and error pass `keep`."""
    kept = Target(num_qubits=target.num_qubits, dt=target.dt, qubit_properties=target.qubit_properties)
    for name in target.operation_names:
        operation, places = target.operation_from_name(name), target[name]
        if not isinstance(operation, type):  # Control flow is listed by its class.
            kept.add_instruction(operation, {at: x for at, x in places.items() if keep(at or (), _error(x))}, name)
    return kept


def _error(properties: Any) -> float:
    return (properties and properties.error) or 0.0


def _working(target: Any) -> Any:
    """The target without its dead couplers."""
    return restricted(target, lambda at, error: len(at) != 2 or error < _DEAD)


def least_error(target: Any) -> float:
    """Among the gates on two qubits."""
    gates = (item for name in target.operation_names for item in target[name].items())
    return min((_error(properties) for at, properties in gates if len(at or ()) == 2), default=0.0)


def error_free(circuit: QuantumCircuit, target: Any) -> float:
    """The chance that no gate and no readout of a compiled circuit fails, by the errors that the target lists."""
    return math.prod(1 - _error(target[name].get(places)) for name, places in _placed(circuit))


def _placed(circuit: QuantumCircuit) -> list[tuple[str, tuple[int, ...]]]:
    return [(item.name, tuple(circuit.find_bit(qubit).index for qubit in item.qubits)) for item in circuit.data]


def used_qubits(circuit: QuantumCircuit) -> frozenset[int]:
    return frozenset(qubit for _, places in _placed(circuit) for qubit in places)


def embedding(target: Any, n: int, links: Edges) -> list[int] | None:
    """A qubit for each site such that all `links` join neighbours, where errors are low. None if none is found."""
    if n > target.num_qubits:
        raise InputError(f"{n} spins need as many qubits, but the backend has {target.num_qubits}.")
    if target.build_coupling_map() is None:
        return list(range(n))
    probe = QuantumCircuit(n)
    probe.x(range(n))
    for link in links:
        probe.cx(*link)
    search = VF2Layout(target=_working(target), seed=-1, call_limit=10**6, max_trials=1000)
    search(probe)
    layout = search.property_set["layout"]
    return None if layout is None else [layout[qubit] for qubit in probe.qubits]


def neighbours(target: Any, qubits: tuple[int, ...]) -> Edges:
    """The pairs of sites whose qubits the device couples."""
    couplings, pairs = _working(target).build_coupling_map(), itertools.combinations(range(len(qubits)), 2)
    native = None if couplings is None else {frozenset(edge) for edge in couplings.get_edges()}
    return tuple((i, j) for i, j in pairs if native is None or {qubits[i], qubits[j]} in native)


def offers_rzz(target: Any) -> bool:
    return "rzz" in target.operation_names and "rx" in target.operation_names


def compiled(circuit: QuantumCircuit, target: Any, qubits: list[int]) -> QuantumCircuit:
    """`circuit` in the target's own gates. Local mode would accept what a device refuses, so it is checked here."""
    try:
        result = transpile(
            circuit,
            target=target,
            initial_layout=qubits,
            routing_method="none",
            optimization_level=1,
            seed_transpiler=0,
        )
    except TranspilerError as error:
        raise InputError(f"The circuit cannot be compiled for this backend: {error.message}") from error
    for name, places in set(_placed(result)):
        if not target.instruction_supported(name, places):
            raise InputError(f"The backend has no gate {name} on the qubits {places}.")
    return result


def duration(circuit: QuantumCircuit, target: Any) -> float:
    """The seconds that one shot's gates take, or 0 if the target does not say."""
    try:
        return float(circuit.estimate_duration(target))
    except Exception:  # Qiskit raises its base error, or panics, where a duration is missing.
        return 0.0
