"""Sending jobs through Qiskit Runtime, each at most once: retries and recovery."""

import contextlib
import functools
import hashlib
import math
import sqlite3
import uuid
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit

from qsurrogate._host import pause
from qsurrogate.errors import DeviceError
from qsurrogate.qiskit.budget import Account, Budget
from qsurrogate.qiskit.journal import Entry, Journal
from qsurrogate.qiskit.local import stand_in
from qsurrogate.qiskit.placement import used_qubits
from qsurrogate.qiskit.service import described, http_status, patiently

_ATTEMPTS = 3
_BILLING = (0, 2, 5, 10)  # seconds between looks at the bill of a job that failed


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


class _Lost(DeviceError):
    """A job has ended without shots."""

    repeatable = False


class Runner:
    """Runs requests, each at most once."""

    def __init__(self, mode: Any, journal: Journal, budget: Budget, twirl: bool) -> None:
        self.mode, self.journal, self.twirl = mode, journal, twirl
        self.account = Account(mode, journal, budget)
        self.backend, self.service = self.account.backend, self.account.service
        self._jobs: dict[str, Any] = {}  # by tag, those that have not been read yet
        self._stand_in = functools.cache(functools.partial(stand_in, self.backend))

    def name(self, request: Request, setting: str) -> str:
        """Of the request in the journal. `setting` tells circuits apart."""
        return request.digest(f"{self.backend.name} {self.twirl} {setting}")

    def run(self, request: Request, name: str) -> np.ndarray:
        """The bits of every shot, of shape (rows, shots, bits)."""
        shape = len(request.table), request.shots, request.circuit.num_clbits
        try:
            self.account.estimate_unknown(shape[2], request.gate_seconds)
            bits = self._bits(name, request)
        except DeviceError as error:
            kind = DeviceError if isinstance(error, _Lost) else type(error)
            raise kind(f"{error} {self._remedy(kind is not DeviceError)}") from None
        except Exception as error:
            # A job may have arrived all the same. The journal has its tag, so it is looked up and not sent again.
            reason = described(error, local=not self.service or isinstance(error, sqlite3.Error))
            raise DeviceError(f"A job could not be sent or read ({reason}). {self._remedy(False)}") from None
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(shape)).reshape(shape)

    def _bits(self, name: str, request: Request) -> bytes:
        failures = 0
        while not (entry := self.journal.get(name)) or entry.bits is None:
            try:
                if entry:
                    self._fetch(name, entry)
                else:
                    self._send(name, request)
            except _Lost as lost:
                if not lost.repeatable or (failures := failures + 1) == _ATTEMPTS:
                    raise
        return entry.bits

    def _fetch(self, name: str, entry: Entry) -> None:
        """Waits for the entry's job, and stores its shots."""
        from qiskit_ibm_runtime.exceptions import RuntimeJobFailureError, RuntimeJobTimeoutError

        job = None
        try:
            if not (job := self._jobs.get(entry.tag) or self._found(name, entry)):
                return
            while not patiently(job.in_final_state):
                pause(0)
                with contextlib.suppress(RuntimeJobTimeoutError):
                    patiently(lambda: job.wait_for_final_state(timeout=1))
            bits = patiently(job.result)[0].data.c.to_bool_array(order="little")
        except Exception as error:
            if http_status(error) == 404:
                lost = _Lost(f"Job {entry.job} is no longer at the service.")
                lost.repeatable = True
            elif job and job.status() in ("ERROR", "CANCELLED"):
                lost = _Lost(f"Job {entry.job} ended as {job.status()} ({described(error, local=not self.service)}).")
                passing = isinstance(error, RuntimeJobFailureError) and "validat" not in str(error).lower()
                lost.repeatable = passing and self._was_free(entry.tag)
            else:
                raise
            self.journal.drop(entry.tag)
            self._jobs.pop(entry.tag, None)
            raise lost from None
        self.journal.put(name, entry._replace(job=job.job_id(), bits=np.packbits(bits).tobytes()))
        self._jobs.pop(entry.tag, None)
        self.account.settle()

    def _found(self, name: str, entry: Entry) -> Any:
        """The job that another process sent. One that never arrived is forgotten."""
        if self.service and entry.job:
            return patiently(lambda: self.service.job(entry.job))
        with self.journal.alone():  # So nobody is still sending it.
            found = patiently(lambda: self.service.jobs(job_tags=[entry.tag])) if self.service else []
            if found:
                self._note(name, entry.tag, found[0])
            else:
                self.journal.refund(entry.tag)
        return next(iter(found), None)

    def _note(self, name: str, tag: str, job: Any) -> None:
        self._jobs[tag] = job
        with self.journal.transaction():
            self.journal.put(name, Entry(tag, job.job_id(), None))
            self.journal.charge(self.journal.charges()[tag]._replace(id=job.job_id()))

    def _was_free(self, tag: str) -> bool:
        """IBM bills nothing for a fault of its own, and only such a job is worth sending again."""
        for seconds in _BILLING:
            pause(seconds)
            self.account.settle()
            if (charge := self.journal.charges()[tag]).most is None:
                return charge.kind == "job" and not charge.seconds
        return False

    def _send(self, name: str, request: Request) -> None:
        # Jobs that an earlier process left are paid for, and until they end their cost is open.
        for other, entry in self.journal.unread().items() if self.service else ():
            with contextlib.suppress(_Lost):
                self._fetch(other, entry)
        self.account.settle()

        def offer() -> None:
            pause(0)
            with self.journal.alone():
                if not self.journal.get(name):  # Another process may have been quicker.
                    self._offer(name, request)

        patiently(offer)

    def _offer(self, name: str, request: Request) -> None:
        tag, clock = f"qsurrogate-{uuid.uuid4().hex}", self.account.clock()
        with self.journal.transaction():
            most = self.account.reserve(tag, len(request.table) * request.shots, request.gate_seconds, clock)
            self.journal.put(name, Entry(tag, None, None))
        try:
            job = self._submit(request, tag, most)
        except Exception as error:
            # The service has refused it, or was never asked. After a broken connection nobody knows.
            closed = not getattr(self.mode, "_active", True)
            if closed or not self.service or 400 <= http_status(error) < 500:
                self.journal.refund(tag)
                if closed or (self.service and self.mode is not self.backend and self._has_closed()):
                    raise DeviceError(
                        f"The {type(self.mode).__name__.lower()} is closed, and takes no more jobs. Open a new one."
                    ) from None
            raise
        self._note(name, tag, job)

    def _has_closed(self) -> bool:
        return patiently(self.mode.details)["accepting_jobs"] is False

    def _submit(self, request: Request, tag: str, most: int | None) -> Any:
        from qiskit_ibm_runtime.executor_sampler import Sampler

        local = (
            not self.service and getattr(self.mode, "_active", True) and self._stand_in(used_qubits(request.circuit))
        )
        sampler = Sampler(mode=local or self.mode)
        sampler.options.environment.job_tags, sampler.options.max_execution_time = [tag], most
        if not self.service:
            sampler.options.simulator.seed_simulator = request.seed
        if self.twirl and request.circuit.num_nonlocal_gates():
            twirling = sampler.options.twirling
            twirling.enable_gates, twirling.num_randomizations = True, 1
            twirling.shots_per_randomization = request.shots
            twirling.group = "local_pauli" if "rzz" in request.circuit.count_ops() else "pauli"
        return sampler.run([(request.circuit, {tuple(request.circuit.parameters): request.table})], shots=request.shots)

    def _remedy(self, budget: bool) -> str:
        place = f"in {self.journal.path}" if self.journal.path else "in this proposal"
        verb = "Raise the budget and repeat" if budget else "Repeat"
        return f"{verb} the run with the same key: the shots so far are kept {place}, and will be reused."
