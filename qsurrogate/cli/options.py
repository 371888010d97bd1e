"""The grammar of the command line. It imports nothing heavy, so that `--help` is instant."""

import argparse
import math
from collections.abc import Callable
from typing import Any, NoReturn


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _number(kind: Callable[[str], Any], least: float = -1e9, most: float = 1e9) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            noun = "an integer" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"expected {noun} from {least:.10g} to {most:.10g}, but got {text!r}")
        return value

    return convert


def _add_seed(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=_number(int, 0, 2**32 - 1), default=0, help="default: 0")


def _add_output(command: argparse.ArgumentParser, plot: str) -> None:
    _add_seed(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--plot", metavar="FILE", help=f"draw {plot} (.png, .pdf or .svg)")
    command.add_argument("--overwrite", action="store_true", help="let --plot replace a file")


def _add_training(command: argparse.ArgumentParser, *models: str) -> None:
    group = command.add_argument_group("training")
    group.add_argument(
        "--model", choices=["rbm", *models], help="the first is the paper's; default: the best for the system"
    )
    group.add_argument(
        "--proposal",
        choices=["quantum", "classical"],
        default="quantum",
        help="a simulated Trotter circuit between classical sweeps (default), or the sweeps alone",
    )
    group.add_argument(
        "--samples",
        type=_number(int, 8),
        help="in each step; by default 512 to 4096 at first, and more if the noise demands",
    )
    group.add_argument(
        "--alpha",
        type=_number(float, 0, 64),
        help="an RBM's hidden units for each spin; default: 2, or 1 past 4096 states, or 4 to 24 if it is symmetric",
    )
    group.add_argument(
        "--accuracy",
        type=_number(float, 0),
        help="an error of the energy at which to stop; a backflow's default is 0.001 hartree, or 0.0008 a site",
    )
    group.add_argument("--max-steps", type=_number(int, 1), default=10_000, help="of all attempts; default: 10000")
    group.add_argument(
        "--restarts",
        type=_number(int, 0),
        default=8,
        help="the most attempts from other starts, which challenge the result; default: 8",
    )


def _add_electrons(group: Any) -> None:
    group.add_argument("--charge", type=_number(int), help="default: what an XYZ file's title says, or 0")
    group.add_argument(
        "--spin", type=_number(int), help="electrons with spin up minus down; default: what a file says, or the least"
    )


def _add_run(commands: Any) -> None:
    run = commands.add_parser(
        "run",
        help="train a network toward a ground state",
        description="Trains a network toward a ground state. Exits with 1 if it did not converge, and 2 on bad input.",
    )
    run.add_argument(
        "system",
        help="xxz, tfim, heisenberg, hubbard, lih, h2o, or a file: *.xyz, OpenFermion's *.hdf5, FCIDUMP or Pauli terms",
    )
    _add_output(run, "the convergence")
    run.add_argument("--checkpoint", metavar="FOLDER", help="save there, and resume from there")
    group = run.add_argument_group("lattices")
    group.add_argument("--sites", type=_number(int, 2), help="default: 8, or those that a file of Pauli terms names")
    group.add_argument("--lattice", help="such as 32, 6x6, 6x6,triangular or 8x4,open; default: a ring of --sites")
    group.add_argument("--j2", type=_number(float), help="next-nearest coupling of heisenberg; default: 0")
    group.add_argument("--delta", type=_number(float), help="Δ of xxz; default: 1")
    group.add_argument("--field", type=_number(float), help="transverse field of tfim; default: 1")
    group.add_argument("--u", type=_number(float), help="repulsion of hubbard, in hoppings; default: 4")
    group.add_argument(
        "--electrons", type=_number(int, 0), nargs=2, metavar=("UP", "DOWN"), help="of hubbard; default: half filling"
    )
    group = run.add_argument_group("molecules")
    group.add_argument("--bond", type=_number(float), help="in ångström; default: 1.6 for lih, 0.958 for h2o")
    group.add_argument("--angle", type=_number(float), help="of h2o, in degrees; default: 104.5")
    _add_electrons(group)
    group.add_argument("--constant", type=_number(float), help="the constant energy of an FCIDUMP file that has none")
    group.add_argument(
        "--symmetry", type=int, choices=[4, 8], help="of an FCIDUMP file's integrals; default: 8, unless it shows 4"
    )
    group.add_argument("--units", choices=["angstrom", "bohr", "nm", "pm"], help="of an XYZ file; default: angstrom")
    group.add_argument("--ecp", help="for an XYZ file: a core potential; default: the one that the basis assumes")
    group.add_argument("--basis", help="for an XYZ file; default: sto-3g")
    group.add_argument("--frozen", type=_number(int, 0), help="for an XYZ file: doubly occupied orbitals; default: 0")
    group.add_argument("--active", type=_number(int, 1), help="for an XYZ file: orbitals after those; default: all")
    group.add_argument(
        "--properties", action="store_true", help="also give ⟨S²⟩, the natural occupations and the dipole moment"
    )
    _add_training(run, "symmetric", "convnet", "backflow")
    group = run.add_argument_group("a quantum device")
    group.add_argument("--backend", help="aer, a fake device such as fake_fez, or a real one such as ibm_fez")
    group.add_argument("--mode", choices=["job", "batch", "session"], help="default: job")
    group.add_argument("--couplings", choices=["all", "native"], help="those that the circuit has; default: all")
    group.add_argument(
        "--shots", type=_number(int, 1, 10**7), help="for the whole run, beside 4096 on readout; default: 200000"
    )
    group.add_argument("--budget", type=_number(float, 0), metavar="SECONDS", help="default on a real device: 600")
    group.add_argument(
        "--journal", metavar="FILE", help="keeps the shots; default on a real device: qsurrogate-jobs.sqlite"
    )
    group.add_argument(
        "--estimate", action="store_true", default=None, help="print the cost of the run, and send nothing"
    )


def _add_gaps(commands: Any) -> None:
    gaps = commands.add_parser("gaps", help="compare the spectral gaps of proposals on random instances")
    gaps.add_argument("--sizes", type=_number(int, 2), nargs="+", default=[3, 4, 5, 6, 7], help="default: 3 4 5 6 7")
    gaps.add_argument("--instances", type=_number(int, 1), default=50, help="of each size; default: 50")
    gaps.add_argument("--beta", type=_number(float, 0, 100), default=1.0, help="inverse temperature; default: 1")
    gaps.add_argument(
        "--proposals",
        default="ABDHQS",
        metavar="LETTERS",
        help='A to N as in the paper, Q, S, or "all"; default: ABDHQS',
    )
    _add_output(gaps, "the mean gaps")


def _add_figures(commands: Any) -> None:
    figures = commands.add_parser("figures", help="redraw the paper's figures and its Table S1")
    figures.add_argument("folder")
    figures.add_argument("--quick", action="store_true", help="use small sizes and few instances")
    figures.add_argument("--overwrite", action="store_true", help="replace figures that are there")
    _add_seed(figures)


def _add_scan(commands: Any) -> None:
    scan = commands.add_parser("scan", help="an energy curve over the bond of lih or the angle of h2o")
    scan.add_argument("system", choices=["lih", "h2o"])
    scan.add_argument("--start", type=_number(float), help="default: 1.0 Å or 80°")
    scan.add_argument("--stop", type=_number(float), help="default: 3.2 Å or 180°")
    scan.add_argument("--points", type=_number(int, 1, 1000), default=11, help="default: 11")
    _add_electrons(scan)
    _add_output(scan, "the curve")
    _add_training(scan, "backflow")
    scan.set_defaults(checkpoint=None)


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="qsurrogate", description="Quantum-enabled variational Monte Carlo with Ising surrogates.")
    commands = top.add_subparsers(dest="command", required=True)
    _add_run(commands)
    _add_scan(commands)
    _add_gaps(commands)
    _add_figures(commands)
    return top
