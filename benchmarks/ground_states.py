"""How reliably, and how soon, the defaults of `qsurrogate run` find ground states.

python benchmarks/ground_states.py [xxz | molecules | first_steps | commands | lattices | quantum_lattices ...]
"""

import json
import sys
import tempfile

import jax
import numpy as np
from timing import command, print_header, print_machine, print_row

import qsurrogate as qs
from qsurrogate import plots
from qsurrogate.cli import models, options, systems
from qsurrogate.studies import paper


def distances(words, seeds):
    """The exact energy, and for each seed how far above it the final state is, and the steps it took."""
    parsed = options.parser().parse_args(["run", *words.split()])
    system = systems.system(parsed)
    setup = models.setup(parsed, system, systems.simulated(parsed))
    exact, results = (
        qs.vmc.exact_energy(system.hamiltonian),
        [qs.vmc.train(jax.random.key(seed), setup) for seed in range(seeds)],
    )
    above = np.array([qs.vmc.full_sum(setup, result.variables) - exact for result in results])
    return (
        exact,
        above,
        max(len(result.history["energy"]) for result in results),
        sum(result.converged for result in results),
    )


def xxz():
    print_header("sites", "Δ", "worst relative error", "most steps", "converged")
    reference = [(8, delta, 5) for delta in (-2, -1, -0.5, 0, 1, 2)]
    for sites, delta, seeds in [
        *reference,
        (8, -0.99, 2),
        (8, 5, 2),
        (6, 0.3, 2),
        (7, 1, 2),
        (9, -0.7, 2),
        (10, -0.9, 2),
        (11, 1, 2),
        (12, 1, 2),
    ]:
        exact, above, steps, converged = distances(f"xxz --sites {sites} --delta {delta}", seeds)
        print_row(sites, delta, max(0.0, above.max() / abs(exact)), steps, f"{converged} of {seeds}")


def molecules():
    print_header("molecule", "median, mHa", "worst, mHa", "most steps", "converged")
    for words in [
        *(f"lih --bond {bond}" for bond in (1.0, 1.6, 2.6, 3.2)),
        *(f"h2o --angle {angle}" for angle in (80, 120, 160, 180)),
    ]:
        _, above, steps, converged = distances(words, 10)
        print_row(words, 1e3 * float(np.median(above)), 1e3 * above.max(), steps, f"{converged} of 10")


def first_steps():
    """The curves of our version of the paper's figure S6."""
    print_header("molecule", "first step with a sampled energy within 1.6 mHa")
    for curve in paper.errors(jax.random.key(0), paper.FULL.geometries).axes[0].lines[:-1]:
        steps, errors = curve.get_data()
        print_row(curve.get_label(), min(steps[errors < plots.CHEMICAL_ACCURACY], default="none"))


def commands():
    print_header("command", "first run, s", "repeated, s")
    for words in ["--help", "run xxz", "run xxz --sites 12", "run lih", "run h2o", "gaps"]:
        with tempfile.TemporaryDirectory() as cache:
            print_row(f"`{words}`", *(command([*words.split(), "--json"], cache).seconds for _ in range(2)))


def lattices(proposal="classical"):
    print_header("system", "proposal", "model", "energy", "steps", "converged", "seconds")
    for words in [
        "tfim --lattice 32",
        "tfim --lattice 6x6 --field 3",
        "heisenberg --lattice 10x10",
        "heisenberg --lattice 6x6 --j2 0.5",
    ]:
        with tempfile.TemporaryDirectory() as cache:
            taken, _, output = command(["run", *words.split(), "--proposal", proposal, "--json"], cache)
        found = json.loads(output)
        energy = f"{found['energy']:.5f} ± {found['error']:.5f}"
        print_row(f"`{words}`", proposal, found["model"], energy, found["steps"], found["converged"], taken)


def quantum_lattices():
    lattices("quantum")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print_machine("pyscf")
    for part in sys.argv[1:] or ["xxz", "molecules", "first_steps", "commands", "lattices", "quantum_lattices"]:
        globals()[part]()
        print()
