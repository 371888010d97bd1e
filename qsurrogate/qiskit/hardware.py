"""Proposals that run on a quantum device."""

import functools
import math
import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate import markov
from qsurrogate._checks import check_count
from qsurrogate._host import callback
from qsurrogate._pytree import static
from qsurrogate.circuits import Circuit
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov.chains import check_length
from qsurrogate.proposals import Proposal, Trotter
from qsurrogate.proposals.trotter import Layered
from qsurrogate.qiskit.budget import Budget, Usage, job_seconds
from qsurrogate.qiskit.chains import run_abreast, run_ahead, seed_of
from qsurrogate.qiskit.device import CALIBRATION_SHOTS, Device
from qsurrogate.qiskit.jobs import Runner
from qsurrogate.qiskit.journal import Journal
from qsurrogate.qiskit.service import backend_of, service_of
from qsurrogate.qiskit.templates import Edges
from qsurrogate.spins import Sector

DEFAULT_JOURNAL = "qsurrogate-jobs.sqlite"
DEFAULT_SECONDS = 600
_REHEARSED_STATES = 2**14


class Estimate(NamedTuple):
    qubits: int
    depth: int
    two_qubit_gates: int
    jobs: int
    shots: int
    seconds: float  # on the device


class Hardware(Proposal):
    """`proposal`, run on a backend. Build it with `Hardware.of` or `HardwareTrotter`."""

    proposal: Layered
    device: Device = static()

    @classmethod
    def of(
        cls,
        backend: Any,
        proposal: Layered,
        *,
        couplings: str = "all",
        twirl: bool = True,
        shots: int = 16,
        budget: Budget | None = None,
        journal: str | os.PathLike[str] | None = None,
    ) -> Hardware:
        """Nothing is sent until the first move.

        Args:
            backend: a Qiskit backend for job mode, or a Runtime `Batch` or `Session`.
            proposal: a `Trotter` or a `Schedule`.
            couplings: with "native", the circuit keeps only the couplings between neighbouring qubits, unless
                all fit. The circuit never has terms of higher order. The Metropolis test uses the whole model.
            twirl: whether preparation, gates and readout are randomised, which keeps noise nearly symmetric.
            shots: for each row of a job. A row is one start state with one twirl.
            budget: for all jobs in the journal. By default 600 seconds on a real device, and none on a simulator.
            journal: the file that keeps every job's shots. By default "qsurrogate-jobs.sqlite" for a real device;
                a simulator's stay in memory.

        Returns:
            A proposal for `qs.sample`, `qs.vmc.Setup.of` or `qs.netket.MetropolisQuantum`.

        Example:
            >>> from qiskit_aer import AerSimulator
            >>> Hardware.of(AerSimulator(), Trotter(), budget=Budget(jobs=5)).usage
            Usage(jobs=0, shots=0, seconds=0.0)
        """
        if not isinstance(proposal, Layered):
            raise InputError(f"`proposal` must be a `qs.proposals.Trotter` or `Schedule`, but is {proposal!r}.")
        if couplings not in ("all", "native"):
            raise InputError(f'`couplings` must be "all" or "native", but is {couplings!r}.')
        if budget is not None and not isinstance(budget, Budget):
            raise InputError(f"`budget` must be a `qs.qiskit.Budget`, but is {budget!r}.")
        if check_count("shots", shots) > 10**5:
            raise InputError(f"`shots` may be 100000 at most, but is {shots}.")
        real = service_of(backend_of(backend)) is not None
        budget = budget or Budget(seconds=DEFAULT_SECONDS if real else None)
        runner = Runner(backend, Journal(journal or (DEFAULT_JOURNAL if real else None)), budget, twirl)
        return cls(proposal, Device(runner, couplings == "native", shots), sector=proposal.sector)

    @property
    def usage(self) -> Usage:
        """The jobs, shots and device seconds of the whole journal. Seconds not yet billed are estimated."""
        (account := self.device.runner.account).settle()
        return account.usage()

    def set_budget(self, budget: Budget) -> None:
        self.device.runner.account.budget = budget

    takes_sector = True

    def check(self, n: int) -> None:
        super().check(n)
        if n > self.device.target.num_qubits:
            raise InputError(f"{n} spins need as many qubits, but the backend has {self.device.target.num_qubits}.")

    def _circuit(self, ising: Ising) -> Circuit:
        return self.proposal.replace(sector=self.sector).circuit(ising.quadratic())

    def circuit(self, ising: Ising) -> Any:
        """The parameterised circuit that would be sent for `ising`."""
        self.check(ising.n)
        return self.device.program(self._circuit(ising)).circuit

    def estimate(self, ising: Ising, *, n_chains: int, n_steps: int) -> Estimate:
        """What `qs.sample` would cost. Nothing is sent.

        Up to 2¹⁴ states the run is rehearsed without noise. Beyond, the figures are for a job at every step.
        """
        markov.metropolis.check_arguments(self, ising)
        check_length(n_chains, n_steps, ising.n)
        program, shots, space = self.device.program(self._circuit(ising)), self.device.shots, self.space(ising.n)
        sizes = [n_chains * shots] * n_steps
        if space.size <= _REHEARSED_STATES:
            sizes, key, stand_in = [], jax.random.key(0), self.proposal.replace(sector=self.sector)
            model = _seen(ising, program.template.shape.pairs)

            def rehearse(seed: int, starts: np.ndarray) -> np.ndarray:
                sizes.append(count := len(starts) * shots)
                padded = np.resize(starts.repeat(shots, 0), (-(-count // 4096), 4096, ising.n))
                keys = jax.random.split(jax.random.key(seed), len(padded))
                ends = [_several(key, stand_in, model, part) for key, part in zip(keys, padded, strict=True)]
                return np.concatenate(ends)[:count].reshape(len(starts), shots, -1)

            run_ahead(key, rehearse, self.device.new_pool(), ising, space.random(key, n_chains), n_steps)
        jobs = [(CALIBRATION_SHOTS, 0.0)] * self.device.runner.twirl + [(size, program.gate_seconds) for size in sizes]
        seconds = math.fsum(job_seconds(self.device.runner.backend, *job) for job in jobs)
        usage = Usage(len(jobs), sum(size for size, _ in jobs), seconds)
        return Estimate(ising.n, program.circuit.depth(), program.circuit.num_nonlocal_gates(), *usage)

    def chains(self, key: jax.Array, ising: Ising, start: jax.Array, n_steps: int) -> Any:
        fire = functools.partial(self.device.fire, jax.device_get(self._circuit(ising)))
        return run_ahead(key, fire, self.device.new_pool(), ising, start, n_steps)

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> tuple[jax.Array, jax.Array]:
        """The name of the run's pool of shots, which its first move sets, and the steps that are left."""
        return jnp.zeros(2, jnp.uint32), jnp.int32(n_steps)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        device = self.device

        def on_host(spins: np.ndarray, seed: Any, run: Any, steps: Any, circuit: Circuit) -> np.ndarray:
            with device.lock:
                if (seed == run).all():
                    device.pools.pop(run.tobytes(), None)
                if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(circuit)):
                    return spins
                fire = functools.partial(device.fire, circuit)
                return run_abreast(seed, fire, device.pool(run.tobytes()), spins, int(steps))

        (run, steps), seed, rows = memory, seed_of(key), spins.astype(jnp.int8)
        run, circuit = jnp.where(run.any(), run, seed), jax.lax.stop_gradient(self._circuit(ising))
        ends = callback(on_host, rows, seed, run, steps, circuit)
        return ends.astype(spins.dtype), (run, jnp.maximum(steps - 1, 1))

    def matrix(self, ising: Ising) -> jax.Array:
        """The matrix of the circuit with all couplings, on a device with no noise."""
        if self.device.native:
            raise InputError('With `couplings="native"` there is no matrix. Drop the couplings from the model instead.')
        return self.proposal.replace(sector=self.sector).matrix(ising.quadratic())


def _seen(ising: Ising, pairs: Edges) -> Ising:
    """The model without what a circuit on `pairs` leaves out."""
    first, second = np.array(pairs, int).reshape(-1, 2).T
    kept = np.zeros((ising.n, ising.n))
    kept[first, second] = kept[second, first] = 1
    return Ising(ising.fields, ising.couplings * kept)


@jax.jit
def _several(key: jax.Array, proposal: Layered, ising: Ising, spins: jax.Array) -> jax.Array:
    """Outcomes for starts that repeat, with the circuit run once for each distinct one where its rows fit."""

    def some(memory: Any, part: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        return proposal.move(part[0], ising, part[1], memory)[::-1]

    parts = jax.random.split(key, len(spins) // 64), spins.reshape(-1, 64, ising.n)
    return jax.lax.scan(some, proposal.prepare(ising, 64, len(parts[0])), parts)[1].reshape(spins.shape)


def HardwareTrotter(
    backend: Any,
    time: float = Trotter.time,
    gamma: float = Trotter.gamma,
    dt: float = Trotter.dt,
    normalize: bool = Trotter.normalize,
    *,
    sector: Sector | None = None,
    **options: Any,
) -> Hardware:
    """`qs.proposals.Trotter` on a backend. `options` are those of `Hardware.of`."""
    return Hardware.of(backend, Trotter(time, gamma, dt, normalize, sector=sector), **options)
