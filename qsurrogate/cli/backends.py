"""From `--backend` to a proposal on it."""

import argparse
import contextlib
import sys
from collections.abc import Iterator

import jax

from qsurrogate import vmc
from qsurrogate.cli import systems
from qsurrogate.errors import DeviceError, InputError
from qsurrogate.ising import Ising
from qsurrogate.proposals import Proposal

_SETTINGS = ("mode", "couplings", "journal", "budget", "estimate")


def _backend(name: str, fractional: bool) -> object:
    from qiskit_ibm_runtime import QiskitRuntimeService, fake_provider

    if name.startswith("ibm_"):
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

    backend = _backend(options.backend, fractional=options.couplings == "native")
    budget, hardware = None if options.budget is None else Budget(seconds=options.budget), None
    try:
        with _opened(backend, None if options.estimate else options.mode) as mode:
            couplings = options.couplings or "all"
            yield (hardware := HardwareTrotter(mode, couplings=couplings, budget=budget, journal=options.journal))
    finally:
        if hardware:  # A session's bill is final once it is closed.
            print("used {} jobs, {} shots and {:.0f} device seconds".format(*hardware.usage), file=sys.stderr)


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


def estimate(hardware: Proposal, setup: vmc.Setup) -> dict[str, float]:
    """The cost of one step of training, on a dense model at high temperature, where few shots are shared."""
    ising = Ising.random(jax.random.key(0), setup.hamiltonian.n).scaled(0.1)
    hardware = hardware.replace(sector=setup.hamiltonian.sector)
    return hardware.estimate(ising, n_chains=setup.n_chains, n_steps=setup.chain_length + 1)._asdict()  # type: ignore[attr-defined]
