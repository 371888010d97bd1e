"""What a journal's jobs have cost, and whether the next one is sure to fit.

A charge is written before its job is sent, with the most that the service can bill for it. That stays reserved until
the service reports the bill, so a process that is killed cannot spend unseen.
"""

import dataclasses
import math
from typing import Any, NamedTuple

from qsurrogate._checks import check_range
from qsurrogate.errors import BudgetError
from qsurrogate.qiskit.journal import Charge, Journal
from qsurrogate.qiskit.service import backend_of, http_status, patiently, service_of

_JOB_SECONDS, _SHOT_SECONDS, _USUAL_DELAY = 2.0, 0.1e-3, 0.25e-3  # IBM's rule of thumb
_NEEDED = 1.25  # times the expected seconds must be left, or the service might cut the job short
_ALLOWED, _GRACE = 3, 10  # times the expected seconds, and so many more, after which the service is to cancel a job
_IDLE = 60  # seconds that a session waits for a job, if the service does not say


@dataclasses.dataclass(frozen=True)
class Budget:
    """The most that all the jobs of a journal may use together, whichever process sent them.

    Args:
        jobs, shots: those that failed count too.
        seconds: what the service bills. On a simulator they are estimated.

    Example:
        >>> qs.qiskit.Budget(seconds=120)
        Budget(jobs=None, shots=None, seconds=120)
    """

    jobs: float | None = None
    shots: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_range(name, value, least=0, optional=True)


class Usage(NamedTuple):
    jobs: int = 0
    shots: int = 0
    seconds: float = 0.0


def job_seconds(backend: Any, shots: int, gate_seconds: float) -> float:
    """The estimate for a job in which the gates of a shot take `gate_seconds`."""
    delay = getattr(backend, "default_rep_delay", None) or _USUAL_DELAY
    return _JOB_SECONDS + shots * (_SHOT_SECONDS + delay + gate_seconds)


def needed_seconds(expected: float) -> int:
    """That must be left for a job to be sent to the service."""
    return math.ceil(_NEEDED * expected)


def idle_seconds(jobs: int) -> float:
    """What a session's clock may add to its jobs."""
    return jobs * _IDLE


class Account:
    """Reserves and settles a journal's charges against a `Budget`."""

    def __init__(self, mode: Any, journal: Journal, budget: Budget) -> None:
        from qiskit_ibm_runtime import Batch, Session

        self.journal, self.budget, self.backend = journal, budget, backend_of(mode)
        self.service = service_of(self.backend)
        timed = self.service and isinstance(mode, Session) and not isinstance(mode, Batch)
        self.session: Any = mode if timed else None

    def usage(self) -> Usage:
        charges = self.journal.charges().values()
        jobs = [charge for charge in charges if charge.kind != "session"]
        return Usage(len(jobs), sum(job.shots or 0 for job in jobs), math.fsum(x.seconds for x in charges))

    def estimate_unknown(self, width: int, gate_seconds: float) -> None:
        """Format 1 kept no costs. Its jobs count as if they had run a circuit like this, until the service says."""
        for charge in self.journal.charges().values():
            if charge.shots is None:
                shots = self.journal.stored_bits(charge.tag) // width
                if charge.most is not None:
                    seconds = job_seconds(self.backend, shots, gate_seconds)
                    charge = charge._replace(seconds=seconds, most=seconds)
                self.journal.charge(charge._replace(shots=shots))

    def settle(self) -> None:
        """Replaces what is reserved by what the service has billed. Where it does not answer, the reserve stays."""
        for charge in self.journal.charges().values():
            if self.service and charge.most is not None and charge.id:
                try:
                    self.journal.charge(self._billed(charge))
                except Exception as error:
                    if http_status(error) == 404:
                        self.journal.charge(charge._replace(estimate=0, seconds=charge.most, most=None))

    def _billed(self, charge: Charge) -> Charge:
        from qiskit_ibm_runtime import Session

        if charge.kind == "session":
            own = self.session and self.session.session_id == charge.id
            details = (self.session if own else Session.from_id(charge.id, self.service)).details()
            seconds = details["usage_time"] or 0
            return charge._replace(seconds=seconds, most=None if details["state"] == "closed" else charge.most)
        job = self.service.job(charge.id)
        # A bill that is not ready reads as zero.
        ready = job.metrics().get("usage", {}).get("status", "pending") != "pending"
        return charge._replace(seconds=float(job.usage()), most=None) if ready else charge

    def clock(self) -> Charge | None:
        """The charge of the session, before its next job. It may idle before that job and after it."""
        if not self.session:
            return None
        details, name = patiently(self.session.details), self.session.session_id
        seconds, idle = details["usage_time"] or 0, details["interactive_timeout"] or _IDLE
        return Charge(f"session-{name}", "session", name, 0, 0, seconds, seconds + 2 * idle)

    def reserve(self, tag: str, shots: int, gate_seconds: float, clock: Charge | None) -> int | None:
        """Charges a job, and gives the seconds after which the service must cancel it. Call it in a transaction."""
        charges = self.journal.charges() | ({clock.tag: clock} if clock else {})
        spent = math.fsum(max(charge.seconds, charge.most or 0) for charge in charges.values())
        estimate = job_seconds(self.backend, shots, gate_seconds)
        # A bill is rounded up to whole seconds, which says nothing about the speed.
        expected = estimate * max([1, *((x.seconds - 1) / x.estimate for x in charges.values() if x.estimate)])
        needed = needed_seconds(expected) if self.service else estimate
        usage = self.usage()
        after = Usage(usage.jobs + 1, usage.shots + shots, spent + needed)
        for kind, limit in vars(self.budget).items():
            if limit is not None and getattr(after, kind) > limit:
                held = f" Of those, {spent - usage.seconds:.0f} are reserved for bills that are not final."
                raise BudgetError(
                    f"The next job could bring the {kind} to {getattr(after, kind):g}, past the budget of {limit:g}."
                    + held * (kind == "seconds" and spent >= usage.seconds + 1)
                )
        left = math.inf if self.budget.seconds is None else self.budget.seconds - spent
        most = int(min(left, _ALLOWED * expected + _GRACE)) if self.service else None
        if clock:
            self.journal.charge(clock._replace(most=(clock.most or 0) + (most or 0)))
            self.journal.charge(Charge(tag, "in session", None, shots, 0, 0, None))
        else:
            self.journal.charge(Charge(tag, "job", None, shots, estimate, estimate, most))
        return most
