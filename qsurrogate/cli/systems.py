"""From the words of a command to a Hamiltonian and a way to train on it."""

import argparse
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

from qsurrogate import chemistry, vmc
from qsurrogate.chemistry.text import lines_of
from qsurrogate.cli import output
from qsurrogate.errors import InputError
from qsurrogate.lattices import Lattice
from qsurrogate.proposals import Proposal, Trotter
from qsurrogate.vmc.operators.presets import has_sign_rule
from qsurrogate.vmc.stepping.setup import check_samples


class System(NamedTuple):
    title: str
    hamiltonian: vmc.Operator
    molecular: bool
    lattice: Lattice | None = None
    symmetric: bool = False  # whether the ground state, without its sign rule, is known to have the lattice's symmetry
    positive: bool = False  # and to be positive
    fermionic: bool = False
    integrals: chemistry.Integrals | None = None


def _from_xyz(path: str, units: str | None, **settings: Any) -> chemistry.Integrals:
    return chemistry.molecule(chemistry.read_xyz(path, units=units), **settings)


def _from_paulis(path: str, sites: int | None) -> vmc.Operator:
    return chemistry.read_paulis(path, n=sites)


_ELECTRONS = dict.fromkeys(["charge", "spin"])
_KINDS: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "xxz": (vmc.xxz, {"sites": 8, "lattice": None, "delta": 1}),
    "tfim": (vmc.transverse_ising, {"sites": 8, "lattice": None, "field": 1}),
    "heisenberg": (vmc.heisenberg, {"sites": 8, "lattice": None, "j2": 0}),
    "hubbard": (vmc.hubbard, {"sites": 8, "lattice": None, "u": 4, "electrons": None}),
    "lih": (chemistry.lih, {"bond": 1.6} | _ELECTRONS),
    "h2o": (chemistry.h2o, {"angle": 104.5, "bond": 0.958} | _ELECTRONS),
    "an XYZ file": (
        _from_xyz,
        {"basis": "sto-3g", "frozen": 0} | _ELECTRONS | dict.fromkeys(["active", "ecp", "units"]),
    ),
    "an FCIDUMP file": (chemistry.read_fcidump, dict.fromkeys(["spin", "constant", "symmetry"])),
    "an HDF5 file": (chemistry.read_hdf5, {"spin": None}),
    "a file of Pauli terms": (_from_paulis, {"sites": None}),
}


def _kind_of_file(path: str) -> str:
    if path.lower().endswith(".xyz"):
        return "an XYZ file"
    if path.lower().endswith((".hdf5", ".h5")):
        return "an HDF5 file"
    first = next((line.text for line in lines_of(path, comments="!#") if line.text), "")
    return "a file of Pauli terms" if "[" in first or first.lower().endswith("operator:") else "an FCIDUMP file"


def check_training(options: argparse.Namespace) -> None:
    """Refuses what it can before any Hamiltonian is built."""
    output.check_plot(options)
    if options.samples:
        check_samples(options.samples)


def system(options: argparse.Namespace) -> System:
    kind, paths = options.system.lower(), []
    if kind not in _KINDS:
        if not pathlib.Path(options.system).exists():
            raise InputError(
                f"{options.system!r} is neither a file nor one of xxz, tfim, heisenberg, hubbard, lih and h2o."
            )
        kind, paths = _kind_of_file(options.system), [options.system]
    build, defaults = _KINDS[kind]
    names = {name for _, settings in _KINDS.values() for name in settings}
    given = {name: value for name, value in vars(options).items() if name in names and value is not None}
    if stray := given.keys() - defaults.keys():
        raise InputError(f"--{min(stray)} does not apply to {kind}, which takes --{', --'.join(defaults)}.")
    settings = defaults | given
    if "lattice" in settings:
        return _on_lattice(options, kind, settings)
    built = build(*paths, **settings)
    if kind == "an XYZ file":  # Its title may have set the charge and the spin.
        settings = {**defaults, **chemistry.read_xyz(options.system, units=options.units).stated, **given}
    if isinstance(built, chemistry.Integrals):
        return System(_title(options, settings), built.hamiltonian(), True, fermionic=True, integrals=built)
    return System(_title(options, settings), built, False)


def _on_lattice(options: argparse.Namespace, kind: str, settings: dict[str, Any]) -> System:
    if options.lattice is not None and options.sites is not None:
        raise InputError("--sites N is short for --lattice N. Give one of them.")
    lattice = Lattice(settings["sites"]) if options.lattice is None else Lattice.named(options.lattice)
    title = _title(options, settings if options.lattice is None else settings | {"sites": None, "lattice": lattice})
    couplings = {name: value for name, value in settings.items() if name not in ("sites", "lattice")}
    hamiltonian = _KINDS[kind][0](lattice, **couplings)
    if kind == "hubbard":
        return System(title, hamiltonian, False, fermionic=True)
    j2 = settings.get("j2", 0)
    symmetric = kind == "tfim" or has_sign_rule(lattice, j2)
    return System(title, hamiltonian, False, lattice, symmetric, symmetric and j2 <= 0)


def _title(options: argparse.Namespace, settings: dict[str, Any]) -> str:
    return ", ".join([options.system, *(f"{name} {value}" for name, value in settings.items() if value is not None)])


def simulated(options: argparse.Namespace) -> Proposal | None:
    return Trotter() if options.proposal == "quantum" else None
