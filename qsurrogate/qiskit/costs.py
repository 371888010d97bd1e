"""What a device will be asked for, before anything is sent."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from qsurrogate.circuits import Circuit
from qsurrogate.ising import Ising
from qsurrogate.proposals.trotter import GivenCircuit
from qsurrogate.qiskit import allowance
from qsurrogate.qiskit.blocks import Blocks
from qsurrogate.qiskit.budget import idle_seconds, job_seconds, needed_seconds
from qsurrogate.qiskit.chains import run_ahead
from qsurrogate.qiskit.device import CALIBRATION_SHOTS, Device
from qsurrogate.qiskit.pool import Lot, Pool
from qsurrogate.spins import FullSpace, space_of

_REHEARSED_STATES = 2**14
_REHEARSED_SITES = 8  # of a block


class Estimate(NamedTuple):
    """A circuit's size, and the cost of all jobs.

    Attributes:
        qubits, depth, two_qubit_gates: of the circuit, as the device runs it.
        jobs, shots: in all.
        seconds: on the device.
        error_free: the share of shots in which no gate or readout fails, by the device's calibration.

    Example:
        >>> from qiskit_aer import AerSimulator
        >>> qs.qiskit.HardwareTrotter(AerSimulator()).estimate(qs.Ising.zeros(30), n_chains=4, n_steps=9).qubits
        30
    """

    qubits: int
    depth: int
    two_qubit_gates: int
    jobs: int
    shots: int
    seconds: float
    error_free: float


def of_chains(device: Device, blocks: Blocks, ising: Ising, n_chains: int, n_steps: int) -> Estimate:
    """Rehearses `qs.sample` on a simulator without noise, and counts its jobs."""
    space, key, size = space_of(blocks.sector, blocks.n), jax.random.key(0), blocks.sites.shape[1]
    if space.size > _REHEARSED_STATES if size == blocks.n else size > _REHEARSED_SITES:
        return _total(device, blocks, [n_chains * device.shots] * n_steps)
    sizes, outcomes = [], _whole(device, blocks) if size == blocks.n else _in_blocks(blocks)

    def rehearse(lot: Lot) -> tuple[Lot, np.ndarray]:
        starts = lot.starts.repeat(lot.shots, 0)
        sizes.append(len(starts))
        starts[:, 1:] = outcomes(lot.seed, starts)
        return lot, starts.reshape(len(lot.starts), lot.shots, -1)

    pool = Pool(rehearse, device.shots, blocks.listed() if size < blocks.n else None)
    run_ahead(key, blocks, pool, ising, space.random(key, n_chains), n_steps)
    return _total(device, blocks, sizes)


def of_run(device: Device, blocks: Blocks, shots: int, demand: int, steps: int) -> Estimate:
    """The jobs that an allowance of `shots` sends in `steps` steps."""
    plan = allowance.periods(shots, demand, len(blocks.sites), blocks.most_starts())
    return _total(device, blocks, [period.rows * period.shots for period in plan if period.first < steps])


def _total(device: Device, blocks: Blocks, sizes: list[int]) -> Estimate:
    program, runner = device.program(blocks.circuit), device.runner
    jobs = [(CALIBRATION_SHOTS, 0.0)] * (runner.twirl and bool(sizes)) + [(x, program.gate_seconds) for x in sizes]
    seconds = math.fsum(bills := [job_seconds(runner.backend, *job) for job in jobs])
    if runner.service:  # It bills whole seconds, and a budget of this many must let every job be sent.
        spent = itertools.accumulate(map(math.ceil, bills), initial=0)
        seconds = max((before + needed_seconds(bill) for bill, before in zip(bills, spent, strict=False)), default=0)
    seconds += idle_seconds(len(jobs)) if runner.account.session else 0
    size = len(program.qubits), program.circuit.depth(), program.circuit.num_nonlocal_gates()
    return Estimate(*size, len(jobs), sum(shots for shots, _ in jobs), seconds, program.error_free)


def _in_blocks(blocks: Blocks) -> Any:
    """A function from a seed and starts to ideal outcomes."""
    totals, states = np.cumsum(blocks.ideal(), 2), np.asarray(FullSpace(size := blocks.sites.shape[1]).states())

    def outcomes(seed: int, starts: np.ndarray) -> np.ndarray:
        rows = totals[starts[:, 0], (starts[:, 1:] < 0) @ 2 ** np.arange(size)[::-1]]
        return states[(rows < rows[:, -1:] * np.random.default_rng(seed).random((len(rows), 1))).sum(1)]

    return outcomes


def _whole(device: Device, blocks: Blocks) -> Any:
    """The same for one block of all spins, with only the couplings that the device's circuit keeps."""
    first, second = np.array(device.program(blocks.circuit).template.shape.pairs, int).reshape(-1, 2).T
    kept, phases = np.zeros((blocks.n,) * 2), blocks.circuit.phases
    kept[first, second] = kept[second, first] = 1
    circuit = blocks.circuit.replace(phases=Ising(phases.fields[0], phases.couplings[0] * kept))

    def outcomes(seed: int, starts: np.ndarray) -> np.ndarray:
        padded = np.resize(starts[:, 1:].astype(np.int8), (-(-len(starts) // 4096), 4096, blocks.n))
        keys = jax.random.split(jax.random.key(seed), len(padded))
        return np.concatenate([_several(*part, circuit) for part in zip(keys, padded, strict=True)])[: len(starts)]

    return outcomes


@jax.jit
def _several(key: jax.Array, spins: jax.Array, circuit: Circuit) -> jax.Array:
    """Outcomes for starts that repeat, with the circuit run once for each distinct one where its rows fit."""
    proposal, ising = GivenCircuit(circuit, sector=circuit.sector), circuit.phases

    def some(memory: Any, part: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        return proposal.move(part[0], ising, part[1], memory)[::-1]

    parts = jax.random.split(key, len(spins) // 64), spins.reshape(-1, 64, ising.n)
    return jax.lax.scan(some, proposal.prepare(ising, 64, len(parts[0])), parts)[1].reshape(spins.shape)
