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
    import qiskit_ibm_runtime as runtime

    from qsurrogate.qiskit import Budget, HardwareTrotter

    backend = _backend(options.backend, fractional=options.couplings == "native")
    group = None if options.estimate else {"batch": runtime.Batch, "session": runtime.Session}.get(options.mode)
    with group(backend) if group else contextlib.nullcontext(backend) as mode:
        budget = None if options.budget is None else Budget(seconds=options.budget)
        hardware = HardwareTrotter(mode, couplings=options.couplings or "all", budget=budget, journal=options.journal)
        try:
            yield hardware
        finally:
            print("used {} jobs, {} shots and about {:.0f} device seconds".format(*hardware.usage), file=sys.stderr)


def estimate(hardware: Proposal, setup: vmc.Setup) -> dict[str, float]:
    """The cost of one step of training, on a dense model at high temperature, where few shots are shared."""
    ising = Ising.random(jax.random.key(0), setup.hamiltonian.n).scaled(0.1)
    hardware = hardware.replace(sector=setup.hamiltonian.sector)
    return hardware.estimate(ising, n_chains=setup.n_chains, n_steps=setup.chain_length + 1)._asdict()  # type: ignore[attr-defined]
