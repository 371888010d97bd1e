"""Molecules and the Hubbard model by the command's defaults, beside PySCF's FCI and NetKet.

python benchmarks/molecules.py [--seeds FIRST COUNT] [commands | hubbard | large | fci | netket] [molecule ...]
"""

import argparse
import concurrent.futures
import contextlib
import json
import math
import os
import pathlib
import tempfile
import time
import warnings

import jax
import numpy as np
from molecule_cases import FRESH, LARGE, PUBLISHED
from timing import apart, command, print_header, print_machine, print_row

import qsurrogate as qs

CASES = PUBLISHED | FRESH
HUBBARD = -19.580938  # 4×4, U = 4, 5 + 5 electrons: the exact energy in VarBench
PATIENCE = 300  # seconds, after which a peer is given up


def field(molecule):
    from pyscf import gto, scf

    return scf.RHF(gto.M(atom=molecule.atoms, basis=molecule.basis, spin=molecule.spin, symmetry=True, verbose=0)).run()


def exact(molecule):
    """The seconds that FCI takes with the molecule's symmetry, and its energy."""
    from pyscf import fci

    start = time.perf_counter()
    solver = fci.FCI(field(molecule)).set(conv_tol=1e-6, max_memory=16_000)
    energy = solver.kernel()[0]
    return time.perf_counter() - start, energy


def run(words, seed, molecule=None):
    with tempfile.TemporaryDirectory() as folder:
        if molecule:
            (path := pathlib.Path(folder, "molecule.xyz")).write_text(molecule.atoms.replace(";", "\n"))
            words = [str(path), "--basis", molecule.basis, "--spin", str(molecule.spin), *words]
        done = command(["run", *words, "--proposal", "classical", "--seed", str(seed), "--json"], folder)
    return json.loads(done.output) | done._asdict()


def on_one_core(core, molecule, seeds):
    os.sched_setaffinity(0, [core])  # of this thread, and so of its children
    return [run([], seed, molecule) for seed in seeds]


def figures(runs, reference):
    """The worst of each."""
    above, error, steps, gib = (max(x[key] for x in runs) for key in ("energy", "error", "steps", "gib"))
    return f"{sum(x['converged'] for x in runs)} of {len(runs)}", 1e3 * (above - reference), 1e3 * error, steps, gib


def print_columns(unit, *more):
    print_header("system", "converged", f"above, {unit}", "error bar", "steps", "peak, GiB", "seconds", *more)


def commands(names, seeds):
    """The first seed runs alone. The others run two at a time, on one core each."""
    print_columns("mHa", "most on one core")
    for name in names:
        first, cores = run([], seeds[0], molecule := CASES[name]), sorted(os.sched_getaffinity(0))[:2]
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            shares = [pool.submit(on_one_core, x, molecule, seeds[1 + i :: len(cores)]) for i, x in enumerate(cores)]
            others = [done for share in shares for done in share.result()]
        slowest = max((done["seconds"] for done in others), default="")
        print_row(
            name, *figures([first, *others], molecule.fci or apart(exact, molecule)[1]), first["seconds"], slowest
        )


def hubbard(names, seeds):
    print_columns("1e-3")
    done = run((words := "hubbard --lattice 4x4 --u 4 --electrons 5 5").split(), seeds[0])
    print_row(f"`{words}`", *figures([done], HUBBARD), done["seconds"])


def large(names, seeds):
    from pyscf import cc

    coupled = cc.CCSD(field(LARGE)).run()
    print_columns("mHa")
    done = run(["--max-steps", "6000"], seeds[0], LARGE)
    print_row("H2O, cc-pVDZ", *figures([done], coupled.e_tot + coupled.ccsd_t()), done["seconds"])


def fci(names, seeds):
    print_header("system", "FCI, seconds")
    for name in names:
        print_row(name, apart(exact, CASES[name])[0])


def netket_run(molecule):
    """Seconds until the energy is within 1.6 mHa, and how far above it then is.

    A small space is summed in full, since samples of |ψ|² hardly leave the Hartree-Fock determinant.
    """
    start = time.perf_counter()
    import netket as nk
    from netket.experimental.operator import from_pyscf_molecule

    warnings.simplefilter("ignore")
    mol, orbitals = (mean_field := field(molecule)).mol, mean_field.mo_coeff
    model, energies = qs.models.Backflow(mol.nelec, width=16, depth=2), []
    if math.prod(math.comb(mol.nao, count) for count in mol.nelec) <= 2**16:
        hamiltonian, window = from_pyscf_molecule(mol, orbitals, implementation=nk.operator.FermionOperator2nd), 1
        state = nk.vqs.FullSumState(hamiltonian.hilbert, model, seed=0)
    else:
        hamiltonian, window, chain = from_pyscf_molecule(mol, orbitals), 20, nk.graph.Chain(mol.nao)
        sampler = nk.sampler.MetropolisFermionHop(hamiltonian.hilbert, graph=chain, d_max=mol.nao, n_chains=128)
        state = nk.vqs.MCState(sampler, model, n_samples=1024, seed=0, sampler_seed=0)
    settings = {"diag_shift": 1e-3, "momentum": 0.9, "mode": "real", "on_the_fly": False}
    driver = nk.driver.VMC_SR(hamiltonian, nk.optimizer.Sgd(0.02), variational_state=state, **settings)

    def going_on(step, log, driver):
        energies.append(float(log["Energy"].mean.real) - molecule.fci)
        return np.mean(energies[-window:]) > 1.6e-3 and time.perf_counter() - start < PATIENCE

    with contextlib.redirect_stdout(None):
        driver.run(10**6, callback=going_on, show_progress=False)
    return time.perf_counter() - start, len(energies), 1e3 * float(np.mean(energies[-window:]))


def netket(names, seeds):
    print_header("system", "NetKet, seconds", "steps", "above, mHa")
    for name in names:
        print_row(name, *apart(netket_run, CASES[name]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, hubbard, large, fci, netket)}
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*", choices=[*parts, *CASES])
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 5))
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print_machine("pyscf", "netket")
    for part in [word for word in options.words if word in parts] or parts:
        usual = {"commands": CASES, "netket": ["NH3", "CH4", "N2", "H2O"]}.get(part, PUBLISHED)
        names = [word for word in options.words if word in CASES] or usual
        parts[part](names, range(options.seeds[0], sum(options.seeds)))
        print()
