"""Molecules and the Hubbard model by the command's defaults, beside PySCF's FCI and NetKet.

python benchmarks/molecules.py [--seeds FIRST COUNT] [commands | hubbard | large | fci | netket] [molecule ...]
"""

import argparse
import json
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
HUBBARD = -19.58094  # 4×4, U = 4, 5 + 5 electrons: Fano, Ortolani and Parola, Phys. Rev. B 42, 6877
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


def print_runs(name, runs, reference):
    """The worst of each column."""
    above, *worst = (max(x[key] for x in runs) for key in ("energy", "error", "steps", "seconds", "gib"))
    converged = f"{sum(x['converged'] for x in runs)} of {len(runs)}"
    print_row(name, converged, 1e3 * (above - reference), 1e3 * worst[0], *worst[1:])


def print_columns(unit="mHa"):
    print_header("system", "converged", f"above, {unit}", "error bar", "steps", "seconds", "peak, GiB")


def commands(names, seeds):
    print_columns()
    for name in names:
        molecule = CASES[name]
        print_runs(name, [run([], seed, molecule) for seed in seeds], molecule.fci or apart(exact, molecule)[1])


def hubbard(names, seeds):
    print_columns("t/1000")
    words = "hubbard --lattice 4x4 --u 4 --electrons 5 5"
    print_runs(f"`{words}`", [run(words.split(), seeds[0])], HUBBARD)


def large(names, seeds):
    from pyscf import cc

    coupled = cc.CCSD(field(LARGE)).run()
    print_columns("mHa above CCSD(T)")
    print_runs("H2O, cc-pVDZ", [run(["--max-steps", "3000"], seeds[0], LARGE)], coupled.e_tot + coupled.ccsd_t())


def fci(names, seeds):
    print_header("system", "FCI, seconds")
    for name in names:
        print_row(name, apart(exact, CASES[name])[0])


def netket_run(molecule):
    """Seconds until the mean of 20 sampled energies is within 1.6 mHa, and how far above it then is."""
    start = time.perf_counter()
    import netket as nk
    import netket.experimental as nkx

    warnings.simplefilter("ignore")
    mean_field = field(molecule)
    hamiltonian = nkx.operator.from_pyscf_molecule(mean_field.mol, mean_field.mo_coeff)
    hilbert, energies = hamiltonian.hilbert, []
    sampler = nk.sampler.MetropolisFermionHop(hilbert, graph=nk.graph.Chain(hilbert.n_orbitals), d_max=32, n_chains=128)
    state = nk.vqs.MCState(
        sampler, qs.models.Backflow(hilbert.n_fermions_per_spin), n_samples=1024, seed=0, chunk_size=2**14
    )
    driver = nk.driver.VMC_SR(
        hamiltonian, nk.optimizer.Sgd(0.02), variational_state=state, diag_shift=1e-3, momentum=0.9, mode="real"
    )
    for _ in driver.iter(10**6):
        energies.append(float(driver.energy.mean.real) - molecule.fci)
        if (len(energies) >= 20 and np.mean(energies[-20:]) < 1.6e-3) or time.perf_counter() - start > PATIENCE:
            return time.perf_counter() - start, len(energies), 1e3 * float(np.mean(energies[-20:]))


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
        names = [word for word in options.words if word in CASES] or (CASES if part == "commands" else PUBLISHED)
        parts[part](names, range(options.seeds[0], sum(options.seeds)))
        print()
