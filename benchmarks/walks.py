"""The cost of a walk's step, and how many steps it needs.

python benchmarks/walks.py [step | speedup | thermal ...]
"""

import itertools
import sys

import jax
import numpy as np
from scipy import linalg
from timing import peak_gib, print_header, print_machine, print_row, race

import qsurrogate as qs

KEY = jax.random.key(0)


def local_chain(n):
    return qs.markov.sparse_transition_matrix(qs.proposals.Local(), qs.Ising.random(KEY, n).scaled(0.3))


def step():
    walk = qs.walks.Szegedy(local_chain(16))
    state = walk.lift(np.full(2**16, 2**-8))
    taken = race({"step": lambda: walk.step(state)})["step"]
    peak = peak_gib()
    print(f"16 spins, {len(walk.rows)} edges: {1e3 * taken:.1f} ms a step, {peak:.2f} GiB peak for the whole process")

    chain = local_chain(11)
    walk, roots = qs.walks.Szegedy(chain), np.sqrt(chain.toarray())
    state, mirrored = walk.lift(np.full(2**11, 2**-5.5)), np.ascontiguousarray(roots.T)
    square, scratch = roots * 2**-5.5, np.empty_like(roots)

    def dense():
        np.subtract(
            np.multiply(roots, 2 * np.einsum("xy,xy->x", roots, square)[:, None], out=scratch), square, out=square
        )
        np.subtract(np.multiply(mirrored, 2 * np.einsum("xy,xy->y", mirrored, square), out=scratch), square, out=square)

    dense()
    assert np.allclose(square[walk.rows, walk.columns], walk.step(state))
    ours, theirs = race({"ours": lambda: walk.step(state), "dense": dense}, 21).values()
    print(f"11 spins: {1e3 * ours:.2f} ms, dense NumPy {1e3 * theirs:.1f} ms, ratio {theirs / ours:.0f}")


def speedup(n=6, distance=0.002):
    """A ferromagnet in a weak field, ever colder. Both start uniform, and must come within `distance` of φ."""
    print_header("spectral gap", "classical steps", "walk steps")
    rows = []
    for coupling in np.linspace(0.3, 0.9, 10):
        ising = qs.Ising(np.full(n, 0.08), coupling * (np.eye(n) - 1))
        phi, chain = (
            np.asarray(ising.probabilities()),
            np.asarray(qs.markov.transition_matrix(qs.proposals.Local(), ising)),
        )
        lengths = np.unique(np.geomspace(1, 1e10, 500).astype(int))
        classical = next(
            t for t in lengths if np.abs(np.linalg.matrix_power(chain, t).mean(0) - phi).sum() < 2 * distance
        )
        # Few bits can succeed by luck, so they are lowered from plenty until the first failure.
        attempts = (qs.walks.prepare(ising, bits=bits) for bits in range(13, 0, -1))
        walk = min(found.walk_steps for found in itertools.takewhile(lambda found: found.error < distance, attempts))
        rows.append((float(qs.markov.spectral_gap(chain)), int(classical), round(float(walk))))
        print_row(*rows[-1])
    gaps, *counts = np.log(rows).T
    print(
        "\nSteps grow as the gap to the power {:.2f} (classical) and {:.2f} (walk).".format(
            *(np.polyfit(gaps, c, 1)[0] for c in counts)
        )
    )


def thermal(chains=8, samples=20_000):
    hamiltonian = qs.vmc.sparse_matrix(qs.vmc.transverse_ising(3, 1.0)).toarray()
    rho = linalg.expm(-hamiltonian)
    print_header("bits", "energy − exact", "share of steps not undone")
    for bits in (3, 4, 5, 6, None):
        keys = jax.random.split(KEY, chains)
        runs = [qs.walks.quantum_metropolis(key, hamiltonian, 1.0, samples, bits=bits) for key in keys]
        means, errors = np.transpose([run.average(hamiltonian) for run in runs])
        bias = means.mean() - (np.trace(rho @ hamiltonian) / np.trace(rho)).real
        failed = sum(run.failures for run in runs) / (chains * samples)
        print_row(bits or "ideal", f"{bias:.3f} ± {errors.mean() / chains**0.5:.3f}", failed)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print_machine()
    for part in sys.argv[1:] or ["step", "speedup", "thermal"]:
        globals()[part]()
        print()
