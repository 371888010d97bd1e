"""Proposals that run on a quantum device."""

import functools
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate import markov, vmc
from qsurrogate._checks import check_count, traced
from qsurrogate._host import callback
from qsurrogate._pytree import static
from qsurrogate._random import seed_of
from qsurrogate._sharding import device_count
from qsurrogate.circuits import Circuit
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov.chains import check_length
from qsurrogate.proposals import Trotter
from qsurrogate.proposals.base import Pooled, Progress
from qsurrogate.proposals.trotter import GivenCircuit, Layered
from qsurrogate.qiskit import costs, serving
from qsurrogate.qiskit.blocks import Blocks
from qsurrogate.qiskit.budget import Budget, Usage
from qsurrogate.qiskit.costs import Estimate
from qsurrogate.qiskit.design import Choice, designed
from qsurrogate.qiskit.device import Device
from qsurrogate.qiskit.jobs import Runner
from qsurrogate.qiskit.journal import Journal
from qsurrogate.qiskit.pool import MAX_SHOTS
from qsurrogate.qiskit.report import Report, report
from qsurrogate.qiskit.service import backend_of, service_of
from qsurrogate.spins import FullSpace, Sector

DEFAULT_JOURNAL = "qsurrogate-jobs.sqlite"
DEFAULT_SECONDS = 600
RUN_SHOTS = 200_000  # about 90 seconds


class Hardware(Pooled):
    """`proposal`, run on a backend. Build it with `Hardware.of` or `HardwareTrotter`."""

    proposal: Layered
    device: Device = static()
    choice: Choice = static()
    run_shots: int | None = static()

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
        block_size: int | None = None,
        run_shots: int | None = RUN_SHOTS,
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
            block_size: how many spins a circuit acts on. By default 4 under `run_shots`, and else all.
            run_shots: the allowance of a run in NetKet, `qs.vmc` or `qs.Sampler`, whose other moves are classical.
                With None, or with `sweeps=0`, the device takes every move, and shots are bought as needed.

        Returns:
            A proposal for `qs.sample`, `qs.vmc.Setup.of` or `qs.netket.MetropolisQuantum`.

        Example:
            >>> from qiskit_aer import AerSimulator
            >>> qs.qiskit.Hardware.of(AerSimulator(), qs.proposals.Trotter(), budget=qs.qiskit.Budget(jobs=5)).usage
            Usage(jobs=0, shots=0, seconds=0.0)
        """
        if not isinstance(proposal, Layered):
            raise InputError(f"`proposal` must be a `qs.proposals.Trotter` or `Schedule`, but is {proposal!r}.")
        if couplings not in ("all", "native"):
            raise InputError(f'`couplings` must be "all" or "native", but is {couplings!r}.')
        if check_count("shots", shots) > 10**5:
            raise InputError(f"`shots` may be 100000 at most, but is {shots}.")
        if run_shots is not None and check_count("run_shots", run_shots) > MAX_SHOTS:
            raise InputError(f"`run_shots` may be {MAX_SHOTS} at most, but is {run_shots}.")
        choice = Choice(_checked_size(block_size), shorten=False, sparing=False)
        real = service_of(backend_of(backend)) is not None
        budget = Budget(seconds=DEFAULT_SECONDS if real else None) if budget is None else _checked_budget(budget)
        runner = Runner(backend, Journal(journal or (DEFAULT_JOURNAL if real else None)), budget, twirl)
        return cls(
            proposal,
            Device(runner, couplings == "native", shots),
            choice,
            run_shots and int(run_shots),
            sector=proposal.sector,
        )

    @property
    def usage(self) -> Usage:
        """The jobs, shots and device seconds of the whole journal. Seconds not yet billed are estimated."""
        (account := self.device.runner.account).settle()
        return account.usage()

    def set_budget(self, budget: Budget) -> None:
        """Replaces the `Budget` of this proposal and of its copies."""
        self.device.runner.account.budget = _checked_budget(budget)

    takes_sector = True

    def check(self, n: int) -> None:
        super().check(n)
        size, qubits = self.choice.options(n, 2)[-1][0], self.device.target.num_qubits
        if size > qubits:
            raise InputError(f"{size} spins need as many qubits, but the backend has {qubits}.")

    def for_sampler(self, block_size: int | None, alone: bool) -> Hardware:
        size, sparing = _checked_size(block_size) or self.choice.block_size, bool(self.run_shots) and not alone
        return self.replace(choice=self.choice._replace(block_size=size, sparing=sparing))

    def _circuit(self, ising: Ising) -> Circuit:
        return self.proposal.replace(sector=self.sector).circuit(ising.quadratic())

    def _blocks(self, ising: Ising) -> Blocks:
        self.check(ising.n)
        return designed(self.device, jax.device_get(self._circuit(ising)), self.choice, np.zeros(ising.n, np.float32))

    def circuit(self, ising: Ising) -> Any:
        """The parameterised circuit that would be sent for `ising`."""
        return self.device.program(self._blocks(ising).circuit).circuit

    def estimate(self, ising: Ising, *, n_chains: int, n_steps: int) -> Estimate:
        """What `qs.sample` would cost. Nothing is sent.

        Up to 2¹⁴ states, or blocks of 8 spins, the run is rehearsed without noise. Beyond, every step counts a job.

        Args:
            ising, n_chains, n_steps: as for `qs.sample`.

        Returns:
            An `Estimate` of Python numbers.

        Example:
            >>> from qiskit_aer import AerSimulator
            >>> qs.qiskit.HardwareTrotter(AerSimulator()).estimate(qs.Ising.zeros(30), n_chains=4, n_steps=9).jobs
            10
        """
        markov.metropolis.check_arguments(self, ising)
        return costs.of_chains(self.device, self._blocks(ising), ising, *check_length(n_chains, n_steps, ising.n))

    def report(self, state: vmc.State | None = None) -> Report:
        """What the device's proposals achieved, and the bias that its noise leaves. Nothing is sent.

        Args:
            state: of a run in `qs.vmc`. By default the run or chains that last used this proposal, on their last φ.

        Returns:
            A `Report` of Python numbers.

        Example:
            >>> from qiskit_aer import AerSimulator
            >>> qs.qiskit.HardwareTrotter(AerSimulator()).report().proposals
            0
        """
        latest = self.device.latest
        if state is not None:
            if not (progress := getattr(getattr(state, "sampler", None), "progress", None)):
                raise InputError("`state` must be the `qs.vmc.State` of a run whose proposal is on a device.")
            latest = serving.run_name(self.device, progress.name), state.sampler.ising
        return report(self.device, *latest) if latest else Report()

    def chains(self, key: jax.Array, ising: Ising, start: jax.Array, n_steps: int) -> Any:
        return serving.chains(
            self.device, self.choice, jax.device_get(self._circuit(ising)), key, ising, start, n_steps
        )

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> serving.Memory:
        return serving.Memory(jnp.zeros(2, jnp.uint32), jnp.int32(-1), jnp.int32(n_steps), jnp.int32(n_steps))

    def in_run(self, memory: serving.Memory, progress: Progress, means: jax.Array) -> serving.Memory:
        return memory._replace(progress=progress, means=means)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        seed = seed_of(key)
        memory = memory._replace(first=jnp.where(memory.first.any(), memory.first, seed))
        models = jax.lax.stop_gradient((self._circuit(ising), ising))
        on_host = functools.partial(serving.move, self.device, self.choice, self.run_shots)
        ends, row = callback(on_host, (spins.astype(jnp.int8), jnp.int32(-1)), seed, memory, *models)
        return ends.astype(spins.dtype), memory._replace(row=row, left=jnp.maximum(memory.left - 1, 1))

    def observe(self, memory: Any, before: jax.Array, after: jax.Array) -> None:
        def on_host(count: np.ndarray, row: np.ndarray) -> np.ndarray:
            with self.device.lock:
                self.device.runner.journal.accept(int(row), int(count))
            return count

        callback(on_host, (before != after).any(1).sum(dtype=jnp.int32), memory.row)

    def matrix(self, ising: Ising) -> jax.Array:
        """The matrix of the circuit with all couplings, on a device with no noise."""
        if self.device.native:
            raise InputError('With `couplings="native"` there is no matrix. Drop the couplings from the model instead.')
        with jax.ensure_compile_time_eval():
            design = self.replace(proposal=_untraced(self.proposal))._blocks(
                _dense(ising.n) if traced(ising) else ising
            )
        circuit, sites = self._circuit(ising).replace(layers=design.circuit.layers), design.sites
        if sites.shape[1] == ising.n:
            return GivenCircuit(circuit, sector=self.sector).matrix(ising)
        states = self.space(ising.n).states()
        total = jnp.zeros((), ising.dtype)
        for block, part in zip(sites, Blocks.of(circuit, sites).ideal(), strict=True):
            inner, outer = FullSpace(len(block)).index(states[:, block]), states.at[:, block].set(0).astype(jnp.float32)
            total += jnp.where(outer @ outer.T == ising.n - len(block), part[inner[:, None], inner[None]], 0)
        return total / len(sites)


def _checked_budget(budget: Budget) -> Budget:
    if not isinstance(budget, Budget):
        raise InputError(f"`budget` must be a `qs.qiskit.Budget`, but is {budget!r}.")
    return budget


def _checked_size(block_size: int | None) -> int | None:
    return None if block_size is None else check_count("block_size", block_size, minimum=2)


def _untraced(proposal: Layered) -> Layered:
    """With ones for its angles, where only the circuit's shape is needed."""
    return jax.tree.map(lambda leaf: np.ones(np.shape(leaf)), proposal)


def _dense(n: int) -> Ising:
    return Ising(jnp.ones(n), 1 - jnp.eye(n))


def estimate_run(setup: vmc.Setup, max_steps: int = 10_000) -> Estimate:
    """The most that `qs.vmc.train` will ask of a device, with all its restarts. Nothing is sent.

    Args:
        setup: from `qs.vmc.Setup.of`, with a proposal that has an allowance of shots.
        max_steps: as for `qs.vmc.train`.

    Returns:
        An `Estimate` of Python numbers. docs/hardware.md says what its totals leave out.

    Example:
        >>> from qiskit_aer import AerSimulator
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(6, delta=1), qs.RBM(), qs.qiskit.HardwareTrotter(AerSimulator()))
        >>> qs.qiskit.estimate_run(setup).jobs
        9
    """
    hardware = setup.sampler.surveyor.moves.proposal if hasattr(setup, "sampler") else None
    if not isinstance(hardware, Hardware) or not hardware.choice.sparing or not hardware.run_shots:
        raise InputError(
            "`setup` must have a proposal on a device, with `run_shots` and without `sweeps=0`. Only a `Budget` bounds "
            "a run in which the device takes every move."
        )
    demand, blocks = setup.n_samples // device_count(), hardware._blocks(_dense(setup.hamiltonian.n))
    return costs.of_run(hardware.device, blocks, hardware.run_shots, demand, check_count("max_steps", max_steps))


def HardwareTrotter(
    backend: Any,
    time: float | None = None,
    gamma: float = Trotter.gamma,
    dt: float = Trotter.dt,
    normalize: bool = Trotter.normalize,
    *,
    sector: Sector | None = None,
    **options: Any,
) -> Hardware:
    """`qs.proposals.Trotter` on a backend.

    Args:
        backend, options: as for `Hardware.of`.
        time: by default `Trotter`'s, cut to fewer layers and smaller blocks until half of the shots are free of error.
        gamma, dt, normalize, sector: as for `Trotter`.

    Returns:
        A proposal for `qs.sample`, `qs.vmc.Setup.of` or `qs.netket.MetropolisQuantum`.

    Example:
        >>> from qiskit_aer import AerSimulator
        >>> proposal = qs.qiskit.HardwareTrotter(AerSimulator(), time=1.2)
        >>> proposal.circuit(qs.Ising.random(jax.random.key(0), 3)).num_nonlocal_gates()
        3
    """
    trotter = Trotter(Trotter.time if time is None else time, gamma, dt, normalize, sector=sector)
    hardware = Hardware.of(backend, trotter, **options)
    return hardware.replace(choice=hardware.choice._replace(shorten=time is None))
