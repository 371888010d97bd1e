"""From `--backend` to a proposal on it."""

import argparse
import contextlib
import math
import os
import sqlite3
import sys
from collections.abc import Iterator
from typing import Any

from qsurrogate import vmc
from qsurrogate.cli import systems
from qsurrogate.errors import DeviceError, InputError
from qsurrogate.proposals import Proposal

_SETTINGS = ("mode", "couplings", "journal", "budget", "shots", "estimate")
_IN_FOLDER = ".jobs.sqlite"  # a simulator's journal, beside the checkpoints


def _backend(name: str, fractional: bool) -> object:
    from qiskit_ibm_runtime import QiskitRuntimeService, fake_provider

    if _is_real(name):
        try:
            return QiskitRuntimeService().backend(name, use_fractional_gates=fractional)
        except Exception as error:  # Its text may quote the account.
            raise DeviceError(
                f"{name} could not be reached ({type(error).__name__}). Check the name, and that an account is "
                "saved with `QiskitRuntimeService.save_account`."
            ) from None
    from qiskit_aer import AerSimulator

    known = {getattr(kind, "backend_name", None): kind for kind in vars(fake_provider).values()} | {"aer": AerSimulator}
    if name not in known:
        raise InputError(f"--backend takes aer, a fake device such as fake_fez, or ibm_..., unlike {name!r}.")
    return known[name]()


@contextlib.contextmanager
def proposal(options: argparse.Namespace) -> Iterator[Proposal | None]:
    """The proposal that the options ask for, inside its batch or session if it has one."""
    if options.backend is None:
        if stray := [name for name in _SETTINGS if getattr(options, name) is not None]:
            raise InputError(f"--{stray[0]} applies only with --backend.")
        yield systems.simulated(options)
        return
    if options.proposal != "quantum":
        raise InputError("--backend runs the quantum proposal. Leave --proposal out.")
    from qsurrogate.qiskit import Budget, HardwareTrotter
    from qsurrogate.qiskit.hardware import RUN_SHOTS

    backend = _backend(options.backend, fractional=options.couplings == "native")
    budget, hardware = None if options.budget is None else Budget(seconds=options.budget), None
    try:
        with _opened(backend, None if options.estimate else options.mode) as mode:
            settings: Any = {"couplings": options.couplings or "all", "run_shots": options.shots or RUN_SHOTS}
            yield (hardware := HardwareTrotter(mode, budget=budget, journal=_journal(options), **settings))
    finally:
        if hardware:  # A session's bill is final once it is closed.
            print("used {} jobs, {} shots and {:.0f} device seconds".format(*hardware.usage), file=sys.stderr)


def _journal(options: argparse.Namespace) -> str | None:
    """A simulator's goes with the checkpoints, so that a resumed run knows what it has spent."""
    if options.journal or _is_real(options.backend) or options.estimate or not options.checkpoint:
        return options.journal
    os.makedirs(options.checkpoint, exist_ok=True)
    return os.path.join(options.checkpoint, _IN_FOLDER)


@contextlib.contextmanager
def _opened(backend: object, mode: str | None) -> Iterator[object]:
    from qiskit_ibm_runtime import Batch, Session

    from qsurrogate.qiskit.service import described, patiently

    if mode not in ("batch", "session"):
        yield backend
        return
    try:
        group = patiently(lambda: (Batch if mode == "batch" else Session)(backend))
    except Exception as error:
        advice = "The free plan has none: use --mode batch." if mode == "session" else "Try --mode job."
        raise DeviceError(f"The service opened no {mode} ({described(error)}). {advice}") from None
    try:
        yield group
    finally:
        with contextlib.suppress(Exception):  # It may have closed already, and else will when it has idled.
            patiently(group.close)


def estimate(options: argparse.Namespace, setup: vmc.Setup) -> dict[str, float]:
    """Says what the whole run can cost at most, and returns that."""
    from qsurrogate.qiskit import estimate_run
    from qsurrogate.qiskit.budget import idle_seconds

    cost = estimate_run(setup, options.max_steps)
    if options.estimate and options.mode == "session" and _is_real(options.backend):  # None was opened.
        cost = cost._replace(seconds=cost.seconds + idle_seconds(cost.jobs))
    print(
        f"estimate for the whole run: at most {cost.jobs} jobs, {cost.shots} shots and {math.ceil(cost.seconds)} "
        f"device seconds, with {cost.two_qubit_gates} gates between {cost.qubits} qubits and {cost.error_free:.0%} of "
        "shots free of error",
        file=sys.stderr,
    )
    figures = cost._asdict() | {"seconds": math.ceil(cost.seconds)}
    return {"total_" * (name in ("jobs", "shots", "seconds")) + name: value for name, value in figures.items()}


def numbers(hardware: Any, result: vmc.Result) -> dict[str, Any]:
    """What the device did. None stands for a share of nothing."""
    found = hardware.usage._asdict() | hardware.report(result.state)._asdict()
    return {name: value if math.isfinite(value) else None for name, value in found.items()}


def keep_journal(hardware: Any, folder: str) -> None:
    """Gives a stopped run's folder a journal that was in memory."""
    if not (journal := hardware.device.runner.journal).path:
        with contextlib.suppress(sqlite3.Error):  # The shots of a simulator can be made again.
            journal.copy(os.path.join(folder, _IN_FOLDER))


def _is_real(backend: str) -> bool:
    return backend.startswith("ibm_")
