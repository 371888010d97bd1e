"""Which model the command trains, and with how many samples."""

import argparse
from typing import Any

import jax.numpy as jnp
import numpy as np

from qsurrogate import vmc
from qsurrogate.cli.systems import System
from qsurrogate.errors import InputError
from qsurrogate.models import RBM, Backflow, ConvNet
from qsurrogate.proposals import Proposal
from qsurrogate.vmc.saving.checkpoints import latest_record
from qsurrogate.vmc.stepping.setup import GROWTH

_SMALL = 4096  # configurations, up to which the paper's RBM is as good as exact
_PAPERS = 225  # and for a molecule, which is the size of the paper's water
_ACCURACY = 1e-3  # hartree. Chemical accuracy is 1.6e-3
_SITE_ACCURACY = 8e-4  # hoppings for each site of a Hubbard model, whose energy is about one


def name(options: argparse.Namespace, system: System) -> str:
    """The one that was asked for, or else the best."""
    lattice = system.lattice
    if options.model in ("symmetric", "convnet") and not lattice:
        raise InputError(f"--model {options.model} needs a lattice of spins: xxz, tfim or heisenberg.")
    if options.model == "backflow" and not system.fermionic:
        raise InputError("--model backflow needs electrons, so it applies to molecules and to hubbard only.")
    if options.model in ("convnet", "backflow") and options.alpha is not None:
        raise InputError(f"--alpha counts the hidden units of an RBM, and does not apply to --model {options.model}.")
    if options.model:
        return str(options.model)
    if system.fermionic:
        solved = system.molecular and system.hamiltonian.space.size <= _PAPERS
        return "rbm" if solved or options.alpha is not None or _holds_rbm(options.checkpoint) else "backflow"
    if not lattice or system.hamiltonian.space.size <= _SMALL or _predates_models(latest_record(options.checkpoint)):
        return "rbm"
    if options.alpha is not None:
        return "symmetric" if system.symmetric else "rbm"
    return "symmetric" if system.positive and lattice.periodic else "convnet"


def _predates_models(saved: dict[str, Any] | None) -> bool:
    """Whether it is the record of a run that began when the command had the paper's RBM alone."""
    return saved is not None and saved.get("first format", saved["format"]) < 5


def _holds_rbm(folder: str | None) -> bool:
    saved = latest_record(folder)
    return saved is not None and (_predates_models(saved) or saved["run"].get("model", {}).get("module") == "RBM")


def accuracy(options: argparse.Namespace, system: System) -> float:
    """The one that was asked for. A `Backflow` would go on gaining digits for a long time."""
    if options.accuracy is not None:
        return float(options.accuracy)
    if name(options, system) != "backflow":
        return 0
    return _ACCURACY if system.molecular else _SITE_ACCURACY * system.hamiltonian.n / 2


def setup(options: argparse.Namespace, system: System, proposal: Proposal | None) -> vmc.Setup:
    chosen, hamiltonian, lattice = name(options, system), system.hamiltonian, system.lattice
    large = hamiltonian.space.size > _SMALL
    model: Any
    if chosen == "backflow":
        return vmc.Setup.of(hamiltonian, Backflow(), proposal, n_samples=options.samples)
    if chosen == "convnet" and lattice:
        model, first = ConvNet(lattice, positive=system.positive, invariant=system.symmetric), 512
    elif chosen == "symmetric" and lattice:
        # Two filters with every symmetry serve a Heisenberg model best, and more with fewer an Ising model.
        whole = not lattice.periodic or (system.symmetric and hamiltonian.sector is not None)
        group = lattice.symmetries() if whole else lattice.translations()
        alpha = (
            max(6 if lattice.kind == "chain" else 4, 2 * len(group) / lattice.n)
            if options.alpha is None
            else options.alpha
        )
        model, first = RBM(alpha, param_dtype=jnp.float32 if system.positive else jnp.complex64, symmetries=group), 1024
    else:
        real = system.positive and not np.asarray(hamiltonian.guess).any()  # JAX would look at the real part alone.
        model = RBM(
            (1 if large else 2) if options.alpha is None else options.alpha, param_dtype=float if real else complex
        )
        first = 4096 if large and system.molecular else 1024
    most = options.samples or GROWTH * first
    return vmc.Setup.of(hamiltonian, model, proposal, n_samples=options.samples or first, max_samples=most)
