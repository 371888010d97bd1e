"""Sending jobs through Qiskit Runtime: budget, retries and recovery."""

import contextlib
import dataclasses
import hashlib
import math
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit

from qsurrogate._checks import check_range
from qsurrogate.errors import BudgetError, DeviceError, InputError
from qsurrogate.qiskit.journal import Entry, Journal

MAX_SHOTS = 10**7
_JOB_SECONDS, _SHOT_SECONDS = 2.0, 0.35e-3  # IBM's rule of thumb
_ATTEMPTS = 3


@dataclasses.dataclass(frozen=True)
class Budget:
    """The most that a proposal may use. Seconds of device time are estimated before each job is sent."""

    jobs: float | None = None
    shots: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_range(name, value, least=0)


class Usage(NamedTuple):
    jobs: int = 0
    shots: int = 0
    seconds: float = 0.0

    def plus(self, shots: int, gate_seconds: float) -> Usage:
        """With one more job, in which the gates of a shot take `gate_seconds`."""
        return Usage(
            self.jobs + 1, self.shots + shots, self.seconds + _JOB_SECONDS + shots * (_SHOT_SECONDS + gate_seconds)
        )


class Request(NamedTuple):
    circuit: QuantumCircuit
    values: dict[Any, np.ndarray]  # a column for each parameter
    shots: int  # for each row
    seed: int
    gate_seconds: float

    @property
    def table(self) -> np.ndarray:
        return np.stack([self.values[parameter] for parameter in self.circuit.parameters], axis=1)

    def digest(self, setting: str) -> str:
        """The same in every process. It leaves out the choice of qubits, which changes with each calibration."""
        names = [parameter.name for parameter in self.circuit.parameters]
        text = repr((setting, names, self.shots, self.seed)).encode()
        return hashlib.sha256(text + (self.table.astype("<f8").round(9) + 0.0).tobytes()).hexdigest()


def backend_of(mode: Any) -> Any:
    """The backend of a backend, a `Batch` or a `Session`."""
    backend = getattr(mode, "_backend", mode)
    if not hasattr(backend, "target"):
        raise InputError(f"`backend` must be a Qiskit backend, `Batch` or `Session`, not a {type(mode).__name__}.")
    return backend


def service_of(backend: Any) -> Any:
    """The service behind a real device. None for a simulator."""
    return getattr(backend, "service", None)


class Runner:
    """Runs requests, each at most once. `usage` counts those read back from the journal too."""

    def __init__(self, mode: Any, journal: Journal, budget: Budget, twirl: bool) -> None:
        self.mode, self.journal, self.budget, self.twirl = mode, journal, budget, twirl
        self.backend = backend_of(mode)
        self.usage = Usage()
        self._counted: set[str] = set()
        self._jobs: dict[str, Any] = {}  # those that have not been read yet

    def run(self, request: Request, setting: str) -> np.ndarray:
        """The bits of every shot, of shape (rows, shots, bits). `setting` tells circuits apart."""
        shape = len(request.table), request.shots, request.circuit.num_clbits
        name = request.digest(f"{self.backend.name} {self.twirl} {setting}")
        entry = self.journal.get(name)
        if entry and name not in self._counted:
            self.usage = self.usage.plus(shape[0] * shape[1], request.gate_seconds)
        self._counted.add(name)
        if entry is None or entry.bits is None:
            try:
                entry = self._finish(name, request, entry)
            except DeviceError:
                raise
            except Exception as error:
                # A job may have arrived all the same. The journal has its tag, so it is looked up and not sent again.
                raise self._stopped("A job could not be sent or read", error) from None
        return np.unpackbits(np.frombuffer(entry.bits or b"", np.uint8), count=math.prod(shape)).reshape(shape)

    def _finish(self, name: str, request: Request, entry: Entry | None) -> Entry:
        from qiskit_ibm_runtime.exceptions import RuntimeJobFailureError, RuntimeJobTimeoutError

        job, failures = entry and self._recover(name, entry), 0
        while True:
            if not (entry and job):
                entry, job = self._send(name, request)
            while not job.in_final_state():
                with contextlib.suppress(RuntimeJobTimeoutError):
                    job.wait_for_final_state(timeout=600)
            try:
                bits = job.result()[0].data.c.to_bool_array(order="little")
            except Exception as error:
                if job.status() == "DONE":
                    raise
                self.journal.drop(name)
                self._jobs.pop(name, None)
                passing = isinstance(error, RuntimeJobFailureError) and "validat" not in str(error).lower()
                if not passing or (failures := failures + 1) == _ATTEMPTS:
                    raise self._stopped(f"Job {job.job_id()} ended as {job.status()}", error) from None
                job = None
            else:
                self.journal.put(name, entry := entry._replace(bits=np.packbits(bits).tobytes()))
                self._jobs.pop(name, None)
                return entry

    def _recover(self, name: str, entry: Entry) -> Any:
        """The job that was sent for a request earlier, if it arrived."""
        service = service_of(self.backend)
        if name in self._jobs or service is None:
            return self._jobs.get(name)
        return service.job(entry.job) if entry.job else next(iter(service.jobs(job_tags=[entry.tag])), None)

    def _send(self, name: str, request: Request) -> tuple[Entry, Any]:
        usage = self.usage.plus(len(request.table) * request.shots, request.gate_seconds)
        for kind, limit in vars(self.budget).items():
            if limit is not None and getattr(usage, kind) > limit:
                raise BudgetError(
                    f"The next job would bring the {kind} to {getattr(usage, kind):g}, past the budget of {limit:g}. "
                    f"{self._remedy('Raise the budget and repeat')}"
                )
        self.journal.put(name, entry := Entry(f"qsurrogate-{uuid.uuid4().hex}", None, None))
        self._jobs[name] = job = self.submit(request, [entry.tag])
        self.usage = usage
        self.journal.put(name, entry := entry._replace(job=job.job_id()))
        return entry, job

    def submit(self, request: Request, tags: Sequence[str]) -> Any:
        from qiskit_ibm_runtime.executor_sampler import Sampler

        sampler = Sampler(mode=self.mode)
        sampler.options.environment.job_tags = list(tags)
        if service_of(self.backend) is None:
            sampler.options.simulator.seed_simulator = request.seed
        if self.twirl and request.circuit.num_nonlocal_gates():
            twirling = sampler.options.twirling
            twirling.enable_gates, twirling.num_randomizations, twirling.shots_per_randomization = (
                True,
                1,
                request.shots,
            )
            twirling.group = "local_pauli" if "rzz" in request.circuit.count_ops() else "pauli"
        return sampler.run([(request.circuit, {tuple(request.circuit.parameters): request.table})], shots=request.shots)

    def _remedy(self, verb: str = "Repeat") -> str:
        place = f"in {self.journal.path}" if self.journal.path else "in this proposal"
        return f"{verb} the run with the same key: the shots so far are kept {place}, and will be reused."

    def _stopped(self, what: str, error: Exception) -> DeviceError:
        # The text of a failed HTTP request can quote its headers, so only a job's own reason is passed on.
        safe = service_of(self.backend) is None or type(error).__name__.startswith(("RuntimeJob", "IBMInputValue"))
        reason = f": {error}" if safe else ""
        return DeviceError(f"{what} ({type(error).__name__}{reason}). {self._remedy()}")
