"""Whether the trainer's verdicts and error bars are true, on random small problems with exact answers.

python benchmarks/verdicts.py [--seeds FIRST COUNT] [--verbose] [family ...]

A run's true energy is the full sum of the state that it returns. What its model reaches is the lowest of that and of
descents by full summation: one from that state, and three from fits to the exact ground state. The margin is the
model's own distance from the ground energy, and at least 3e-4 of the standard deviation of the spectrum. A run has
reached the ground state within one margin of its model, and is far beyond three. Every fourth run starts at a fit to
the first excited state. A backflow has too many parameters for such fits, so it is held to the exact energy.
"""

import argparse
import concurrent.futures
import os
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from timing import apart, print_header, print_machine, print_row
from verdict_cases import FAMILIES

import qsurrogate as qs


class Outcome(NamedTuple):
    converged: bool
    margins: float  # above what the model reaches
    deviation: float  # of the reported energy from the true one, in error bars
    steps: int
    first: int  # steps of the first attempt


@jax.jit(static_argnums=0)
def descended(log_psi, variables, states, matrix, rate):
    """The lowest ⟨matrix⟩ in 300 steps of exact stochastic reconfiguration, and its variables."""
    start, unravel = ravel_pytree(variables)

    def logs(vector, rows=states):
        return log_psi(unravel(vector), rows)

    def step(carry, _):
        vector, last = carry
        psi = jnp.exp((values := logs(vector)) - values.real.max())
        psi /= jnp.linalg.norm(psi)
        energy = jnp.vdot(psi, image := matrix @ psi).real
        derivative = jax.grad(lambda x, row: logs(x, row[None])[0], holomorphic=jnp.iscomplexobj(start))
        rows = psi[:, None] * jax.vmap(derivative, (None, 0))(vector, states)
        rows -= jnp.outer(psi, psi.conj() @ rows)
        force = rows.conj().T @ (image - energy * psi)
        force = force if jnp.iscomplexobj(start) else force.real
        change = 0.7 * last - rate * jnp.linalg.solve(rows.conj().T @ rows + 1e-5 * jnp.eye(len(start)), force)
        length = jnp.hypot(jnp.linalg.norm(rows @ change), 0.1 * jnp.linalg.norm(change))
        change *= jnp.minimum(1, 0.1 / length)
        return (vector + change, change), (energy, vector)

    energies, vectors = jax.lax.scan(step, (start, 0 * start), length=300)[1]
    return jnp.nanmin(energies), unravel(vectors[jnp.nanargmin(energies)])


def fitted(setup, state, seed):
    """Variables whose ψ is close to `state`."""
    projector, fresh = jnp.outer(state, state.conj()), setup.initial_variables(jax.random.key(1000 + seed))
    return descended(setup.log_psi, fresh, setup.hamiltonian.space.states(), -projector, 0.3)[1]


def excited(setup, seed):
    """A bad start: a fit to the first excited state, unless the space is too large."""
    if setup.hamiltonian.space.size > 1024 or setup.reference:
        return None
    levels, vectors = np.linalg.eigh(qs.vmc.sparse_matrix(setup.hamiltonian).toarray())
    return fitted(setup, vectors[:, np.argmax(levels > levels[0] + 1e-3 * levels.std())], seed)


def reach(setup, variables, matrix, levels, ground):
    states, starts = setup.hamiltonian.space.states(), [variables, *(fitted(setup, ground, seed) for seed in range(3))]
    return min(float(descended(setup.log_psi, start, states, matrix, 2 / np.ptp(levels))[0]) for start in starts)


def outcome(name, seed, verbose):
    def built():
        return FAMILIES[name](np.random.default_rng([seed, list(FAMILIES).index(name)]))

    with jax.enable_x64(name != "single_precision"):
        setup = built()
        variables, start = excited(setup, seed) if seed % 4 == 3 else None, time.perf_counter()
        result = qs.vmc.train(jax.random.key(seed), setup, variables)
        taken, variables = time.perf_counter() - start, jax.device_get(result.variables)
    setup = built() if name == "single_precision" else setup
    variables = jax.tree.map(lambda leaf: leaf.astype(np.result_type(leaf, float)), variables)
    true, matrix = qs.vmc.full_sum(setup, variables), qs.vmc.sparse_matrix(setup.hamiltonian)
    if name == "classical_glass":  # Its model can stand at any one configuration.
        levels = np.sort(matrix.diagonal().real)
    else:
        levels, vectors = np.linalg.eigh(matrix := matrix.toarray())
    lowest, floor = levels[0], 3e-4 * levels.std()
    if true - lowest > floor and name != "classical_glass" and not setup.reference:
        lowest = min(true, reach(setup, variables, matrix, levels, vectors[:, 0]))
    margins, deviation = (
        (true - lowest) / max(floor, lowest - levels[0]),
        (result.energy.mean - true) / result.energy.error,
    )
    if verbose:
        attempts = " ".join(
            f"{a.kind[:3]}@{a.first}{a.outcome[:1]}{(a.energy or np.nan) - levels[0]:.0e}" for a in result.attempts
        )
        print(
            f"{name} {seed}: {taken:.0f} s, above {true - levels[0]:.1e}, model {lowest - levels[0]:.0e}, "
            f"{margins:.1f} margins, {deviation:+.1f} bars, variance {result.energy.variance:.0e}, "
            f"{result.history['undone'].sum()} undone, {result.reason}; {attempts}",
            flush=True,
        )
    attempts = result.history["attempt"]
    return Outcome(result.converged, margins, deviation, len(attempts), np.sum(attempts == 0))


def family(name, options):
    return [outcome(name, options.seeds[0] + k, options.verbose) for k in range(options.seeds[1])]


def summarise(name, outcomes):
    converged, margins, deviations, steps, first = map(np.array, zip(*outcomes, strict=True))
    counts = margins <= 1, converged & (margins <= 1), converged & (margins > 3), abs(deviations) <= 2
    # Half of a normal distribution lies within 0.674 standard deviations.
    bars = float(0.674 / max(np.median(abs(deviations)), 1e-3))
    print_row(name, len(outcomes), *map(np.sum, counts), bars, int(np.median(steps)), int(np.median(first)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--seeds", nargs=2, type=int, default=(200, 8))
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    print_machine()
    columns = "runs", "reached", "of those converged", "converged far above", "within 2σ", "error bar over scatter"
    print_header("family", *columns, "median steps", "in the first attempt")
    everything = []
    with concurrent.futures.ThreadPoolExecutor(os.process_cpu_count()) as pool:
        results = pool.map(lambda name: apart(family, name, options), options.families)
        for name, found in zip(options.families, results, strict=True):
            summarise(name.replace("_", " "), found)
            everything += found
    summarise("all", everything)
