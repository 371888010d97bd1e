"""Spaces other than spin 1/2: whole NetKet scripts with either sampler, and effective samples per second.

python benchmarks/spaces.py [scripts | speed | hostile ...]

`speed` has the method of sampler.py. NetKet's sampler is the better of `MetropolisHamiltonian` and of a hop between
neighbours that is written for this comparison, since NetKet has no such rule.
"""

import sys
import time

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import sampler
import space_cases
from timing import print_header, print_machine, print_row

SCRIPTS = {
    "spin-1 Heisenberg chain, 6": lambda: space_cases.spin_one(6),
    "Bose-Hubbard, 6": lambda: space_cases.bose_hubbard(6, n_max=3),
    "Kondo lattice, 3": lambda: space_cases.kondo(3),
    "dissipative Ising chain, 4": lambda: space_cases.dissipative_ising(4),
}
TRAINED = {
    "spin 1, RBM, 32": lambda: space_cases.spin_one(32),
    "spin 1, CNN, 48": lambda: space_cases.spin_one(48, "CNN"),
    "Bose-Hubbard, RBM, 32": lambda: space_cases.bose_hubbard(32, u=2.0),
    "Mott insulator, 9 levels, CNN, 32": lambda: space_cases.bose_hubbard(32, "CNN", u=12.0, n_max=8),
    "Bose-Hubbard, CNN, 48": lambda: space_cases.bose_hubbard(48, "CNN", u=6.0),
}


def summed(script, state):
    """What the driver minimises, by full summation."""
    matrix, vector = script.operator.to_sparse(), np.asarray(state.to_array())
    image = matrix @ vector
    return np.vdot(image if isinstance(state, nk.vqs.MCMixedState) else vector, image).real


def scripts(names=SCRIPTS):
    print_header(
        "script, sites", "sampler", "by full summation, for three seeds", "the estimates' errors, in σ", "seconds"
    )
    for name in names:
        script = SCRIPTS[name]()
        for label, make in {"ours": script.ours, "NetKet's": script.theirs}.items():
            sums, scores, times = [], [], []
            for seed in range(3):
                began, driver = time.perf_counter(), script.driver(make(), seed)
                driver.run(300, show_progress=False)
                times.append(time.perf_counter() - began)
                state, operator = driver.state, script.operator
                state.n_samples = 16_384
                found = state.expect(operator.H @ operator if isinstance(state, nk.vqs.MCMixedState) else operator)
                sums.append(summed(script, state))
                scores.append((found.mean.real - sums[-1]) / found.error_of_mean)
            columns = (sums, ".4f"), (scores, ".1f"), (times[:2], ".0f")
            print_row(name, label, *(", ".join(format(x, form) for x in values) for values, form in columns))


class Hop(nk.sampler.rules.MetropolisRule):
    """On a ring, one unit from a site to a neighbour, among the hops that are possible."""

    def transition(self, sampler, machine, parameters, state, key, states):
        hilbert, n = sampler.hilbert, states.shape[1]

        def possible(levels):
            room = levels < hilbert.local_size - 1
            return jnp.hstack([(levels > 0) & jnp.roll(room, -side, 1) for side in (1, -1)])

        levels = hilbert.states_to_local_indices(states).astype(jnp.int8)
        totals = jnp.cumsum(possible(levels), 1, jnp.float32)
        lots = totals[:, -1:] * jax.random.uniform(key, (len(states), 1), jnp.float32)
        back, site = jnp.divmod(jnp.sum(totals <= lots, 1), n)
        moved = (
            levels
            - jax.nn.one_hot(site, n, dtype=jnp.int8)
            + jax.nn.one_hot((site + 1 - 2 * back) % n, n, dtype=jnp.int8)
        )
        return hilbert.local_indices_to_states(moved, states.dtype), jnp.log(totals[:, -1] / possible(moved).sum(1))


def compare(label, script, model, snapshots):
    def hopping(**options):
        return nk.sampler.MetropolisSampler(script.operator.hilbert, Hop(), **options)

    sampler.compare(label, script.ours, [script.theirs, hopping], model, snapshots, script.operator, script.graph)


def speed(names=TRAINED):
    sampler.print_columns()
    for name in names:
        script, snapshots = TRAINED[name](), []
        driver = script.driver(script.ours(), n_samples=256)
        for _ in range(300):
            driver.run(1, show_progress=False)
            snapshots.append(jax.device_get(driver.state.variables))
        label = f"{name}: {driver.state.expect(script.operator).mean.real / script.graph.n_nodes:.3f} a site"
        compare(label, script, script.model, snapshots[-8:])


def hostile():
    sampler.print_columns()
    script, key, model = space_cases.spin_one(36), jax.random.key(0), sampler.DeepNet()
    compare(
        "spin 1, random deep net, 36",
        script,
        model,
        [model.init(key, script.operator.hilbert.random_state(key, 1))] * 4,
    )


if __name__ == "__main__":
    print_machine("netket")
    for part in sys.argv[1:] or ["scripts", "speed", "hostile"]:
        globals()[part]()
        print()
