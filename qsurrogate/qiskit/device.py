"""A backend as a source of twirled shots."""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qsurrogate.circuits import Circuit
from qsurrogate.errors import InputError
from qsurrogate.qiskit import placement
from qsurrogate.qiskit.blocks import Blocks
from qsurrogate.qiskit.export import check_gates
from qsurrogate.qiskit.jobs import Request, Runner
from qsurrogate.qiskit.pool import Lot
from qsurrogate.qiskit.templates import Shape, Template, coupled

CALIBRATION_SHOTS = 4096
_FRESH = 24 * 3600  # seconds for which measured readout errors hold


class Program(NamedTuple):
    template: Template
    circuit: QuantumCircuit  # in the backend's gates
    qubits: list[int]
    gate_seconds: float
    error_free: float


class Order(NamedTuple):
    """A lot as a job."""

    request: Request
    name: str  # in the journal
    signs: np.ndarray  # of each row's twirl


class Device:
    """Compiles each shape of circuit once, and fires it with new angles."""

    def __init__(self, runner: Runner, native: bool, shots: int) -> None:
        self.runner, self.native, self.shots = runner, native, shots
        self.target = runner.backend.target
        self.lock = threading.RLock()
        self.supplies: dict[Any, Any] = {}  # the latest that were used
        self.latest: Any = None  # the name of the run that last asked for a move, and its φ
        self._embedding = functools.cache(functools.partial(placement.embedding, self.target))
        self._neighbours = functools.cache(functools.partial(placement.neighbours, self.target))
        self._program = functools.cache(self._compile)
        self._probes = functools.cache(self._probe)

    def __repr__(self) -> str:
        """It names pools in the journal, so a change loses paid shots."""
        return (
            f"Device({self.runner.backend.name}, native={self.native}, shots={self.shots}, twirl={self.runner.twirl})"
        )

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
        figures = placement.duration(circuit, self.target), placement.error_free(circuit, self.target)
        return Program(template, circuit, list(qubits), *figures)

    def _probe(self, qubits: tuple[int, ...]) -> Request:
        """A job that prepares all qubits in 0, and then all in 1."""
        n, probe = len(qubits), QuantumCircuit(len(qubits), len(qubits))
        angle = ParameterVector("start", 1)[0]
        probe.rx(angle, range(n))
        probe.measure(range(n), range(n))
        probe = placement.compiled(probe, self.target, list(qubits))
        return Request(probe, {angle: np.array([0, np.pi])}, CALIBRATION_SHOTS // 2, 0, 0.0)

    def _readout_errors(self, qubits: tuple[int, ...], new: bool) -> Iterator[tuple[np.ndarray, bool]]:
        """Each qubit's chance of being misread, and whether that holds now: from each stored measurement, then new."""
        runner, journal = self.runner, self.runner.journal
        for number in itertools.count():
            request = self._probes(qubits)._replace(seed=number)
            if not (entry := journal.get(name := runner.name(request, f"readout {len(qubits)}"))):
                if not new:
                    return
                journal.calibrated(name, repr(qubits), time.time())
            errors = np.mean(runner.run(request, name) != np.arange(2)[:, None, None], axis=(0, 1))
            place, made = journal.calibration(name) or ("", 0)
            if not (entry and entry.bits):  # It may have stood in the queue for long.
                journal.calibrated(name, place, made := time.time())
            yield errors, place == repr(qubits) and time.time() - made < _FRESH

    def order(self, blocks: Blocks, lot: Lot, new: bool = True) -> Order | None:
        """The job for `lot`. Unless it may be `new`, None if the journal lacks it."""
        program, twirl, spins = self.program(blocks.circuit), self.runner.twirl, lot.starts[:, 1:]
        circuit = blocks.circuit.replace(phases=jax.tree.map(lambda x: x[lot.starts[:, 0]], blocks.circuit.phases))
        # Random signs make misreading symmetric. It follows the circuit, so as much is put before it too.
        uniforms = _stratified(np.random.default_rng(lot.seed), lot.starts) if twirl else np.ones((2, *spins.shape))
        signs = np.where(uniforms[0] < 0.5, -1, 1)
        for errors, fresh in self._readout_errors(tuple(program.qubits), new) if twirl else [(np.zeros(1), True)]:
            values = program.template.values(circuit, np.where(uniforms[1] < errors, -spins, spins), signs)
            request = Request(program.circuit, values, lot.shots, lot.seed, program.gate_seconds)
            name = self.runner.name(request, repr(program.template.shape))
            # Shots that were bought under an earlier measurement stay good.
            if self.runner.journal.get(name) or (fresh and new):
                return Order(request, name, signs)
        return None

    def fire(self, blocks: Blocks, lot: Lot, sending: Callable[[str], Any] = str) -> np.ndarray:
        """Each row's outcomes, in the form of starts. One outside the start's sector is replaced by the start.

        `sending` is told the job's name before the job is sent.
        """
        order = self.order(blocks, lot)
        assert order
        sending(order.name)
        bits, starts = self.runner.run(order.request, order.name), lot.starts[:, None].repeat(lot.shots, 1)
        ends = starts.copy()
        ends[..., 1:] = order.signs[:, None] * (1 - 2 * bits.astype(np.int8))
        kept = (blocks.fillings(ends[..., 1:]) == blocks.fillings(starts[..., 1:])).all(-1, keepdims=True)
        return np.where(kept, ends, starts)


def _stratified(rng: np.random.Generator, starts: np.ndarray) -> Any:
    """Two uniform numbers for each spin, spread evenly over the rows that share a start."""
    uniforms, (_, groups) = rng.random((2, *starts[:, 1:].shape)), np.unique(starts, axis=0, return_inverse=True)
    for rows in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]):
        uniforms[:, rows] = (rng.random(uniforms[:, rows].shape).argsort(1) + uniforms[:, rows]) / len(rows)
    return uniforms
