"""A backend as a source of twirled shots."""

import functools
import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qsurrogate.circuits import Circuit
from qsurrogate.errors import InputError
from qsurrogate.qiskit import placement
from qsurrogate.qiskit.export import check_gates
from qsurrogate.qiskit.jobs import MAX_SHOTS, Request, Runner
from qsurrogate.qiskit.pool import Pool
from qsurrogate.qiskit.templates import Shape, Template, coupled

CALIBRATION_SHOTS = 4096
_FRESH = 24 * 3600  # seconds for which measured readout errors hold


class Program(NamedTuple):
    template: Template
    circuit: QuantumCircuit  # in the backend's gates
    qubits: list[int]
    gate_seconds: float


class Device:
    """Compiles each shape of circuit once, and fires it with new angles."""

    def __init__(self, runner: Runner, native: bool, shots: int) -> None:
        self.runner, self.native, self.shots = runner, native, shots
        self.target = runner.backend.target
        self.lock = threading.RLock()
        self.pools: dict[bytes, Pool] = {}
        self._embedding = functools.cache(functools.partial(placement.embedding, self.target))
        self._neighbours = functools.cache(functools.partial(placement.neighbours, self.target))
        self._program = functools.cache(self._compile)
        self._probes = functools.cache(self._probe)

    def __repr__(self) -> str:
        return (
            f"Device({self.runner.backend.name}, native={self.native}, shots={self.shots}, twirl={self.runner.twirl})"
        )

    def new_pool(self) -> Pool:
        return Pool(self.shots, MAX_SHOTS)

    def pool(self, run: bytes) -> Pool:
        """The spare shots of a run. Only the latest runs keep theirs."""
        self.pools = dict([*self.pools.items()][-15:]) | {run: self.pools.get(run) or self.new_pool()}
        return self.pools[run]

    def program(self, circuit: Circuit) -> Program:
        """Sparse couplings go straight onto the device if they fit. Others go through a line of qubits."""
        n, fractional = circuit.phases.n, placement.offers_rzz(self.target)
        shape = Shape.of(circuit, coupled(circuit.phases.couplings), fractional=fractional)
        if qubits := self._embedding(n, shape.links):
            return self._program(shape, tuple(qubits))
        shape = Shape.of(circuit, None)
        if not (qubits := self._embedding(n, shape.links)):
            raise InputError(f"No line of {n} coupled qubits was found on {self.runner.backend.name}. Use fewer spins.")
        if self.native:
            shape = Shape.of(circuit, self._neighbours(tuple(qubits)), fractional=fractional)
        return self._program(shape, tuple(qubits))

    def _compile(self, shape: Shape, qubits: tuple[int, ...]) -> Program:
        check_gates(shape)
        template = Template(shape)
        circuit = placement.compiled(template.circuit, self.target, list(qubits))
        return Program(template, circuit, list(qubits), placement.duration(circuit, self.target))

    def _probe(self, qubits: tuple[int, ...]) -> Request:
        """A job that prepares all qubits in 0, and then all in 1."""
        n, probe = len(qubits), QuantumCircuit(len(qubits), len(qubits))
        angle = ParameterVector("start", 1)[0]
        probe.rx(angle, range(n))
        probe.measure(range(n), range(n))
        probe = placement.compiled(probe, self.target, list(qubits))
        return Request(probe, {angle: np.array([0, np.pi])}, CALIBRATION_SHOTS // 2, 0, 0.0)

    def _readout_errors(self, qubits: tuple[int, ...]) -> Iterator[tuple[np.ndarray, bool]]:
        """Each qubit's chance of being misread, and whether that holds now: from each stored measurement, then new."""
        runner, journal = self.runner, self.runner.journal
        for number in itertools.count():
            request = self._probes(qubits)._replace(seed=number)
            if not (entry := journal.get(name := runner.name(request, f"readout {len(qubits)}"))):
                journal.calibrated(name, repr(qubits), time.time())
            errors = np.mean(runner.run(request, name) != np.arange(2)[:, None, None], axis=(0, 1))
            place, made = journal.calibration(name) or ("", 0)
            if not (entry and entry.bits):  # It may have stood in the queue for long.
                journal.calibrated(name, place, made := time.time())
            yield errors, place == repr(qubits) and time.time() - made < _FRESH

    def fire(self, circuit: Circuit, seed: int, starts: np.ndarray) -> np.ndarray:
        """`shots` outcomes from each start. One outside the sector is replaced by its start."""
        program, twirl = self.program(circuit), self.runner.twirl
        # Random signs make misreading symmetric. It follows the circuit, so as much is put before it too.
        lots = _stratified(np.random.default_rng(seed), starts) if twirl else np.ones((2, *starts.shape))
        signs = np.where(lots[0] < 0.5, -1, 1)
        for errors, fresh in self._readout_errors(tuple(program.qubits)) if twirl else [(np.zeros(1), True)]:
            values = program.template.values(circuit, np.where(lots[1] < errors, -starts, starts), signs)
            request = Request(program.circuit, values, self.shots, seed, program.gate_seconds)
            # Shots that were bought under an earlier measurement stay good.
            if self.runner.journal.get(name := self.runner.name(request, repr(program.template.shape))) or fresh:
                break
        bits = self.runner.run(request, name)
        outcomes = (signs[:, None] * (1 - 2 * bits.astype(np.int8))).astype(np.int8)
        for where, group in circuit.sector.groups() if circuit.sector else ():
            outside = (outcomes[..., where] < 0).sum(-1, keepdims=True) != group.down[0]
            outcomes = np.where(outside, starts[:, None], outcomes)
        return outcomes


def _stratified(rng: np.random.Generator, starts: np.ndarray) -> Any:
    """Two uniform numbers for each spin, spread evenly over the rows that share a start."""
    lots, (_, groups) = rng.random((2, *starts.shape)), np.unique(starts, axis=0, return_inverse=True)
    for rows in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]):
        lots[:, rows] = (rng.random(lots[:, rows].shape).argsort(1) + lots[:, rows]) / len(rows)
    return lots
