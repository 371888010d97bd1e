"""Seconds to a given energy, compiling included: `qs.vmc` against NetKet's `VMC_SR` with the same model.

python benchmarks/race.py [number of a pair ...]

Every run has a process of its own and 512 samples. The goal is the energy that ours has after 100 steps, plus the
error bar of one step. A run has reached it when the mean of its last ten sampled energies is as low.
"""

import math
import statistics
import sys
import time
import warnings
from typing import NamedTuple

import jax
import numpy as np
from timing import apart, print_header, print_machine, print_row

import qsurrogate as qs

SAMPLES, STEPS, WINDOW, LIMIT = 512, 100, 10, 240


class Pair(NamedTuple):
    system: str
    side: int
    network: str
    rate: float  # NetKet's

    def __str__(self):
        return f"{self.system} {self.side}×{self.side}, {self.network}"

    @property
    def lattice(self):
        return qs.Lattice(self.side, self.side)

    def model(self):
        if self.network == "ConvNet":
            return qs.models.ConvNet(self.lattice, positive=self.system != "J1-J2")
        return qs.RBM(4, param_dtype="float32", symmetries=self.lattice.translations())


PAIRS = [
    Pair("Ising", 6, "RBM", 0.02),
    Pair("Ising", 12, "RBM", 0.02),
    Pair("Heisenberg", 10, "RBM", 0.01),
    Pair("Ising", 6, "ConvNet", 0.02),
    Pair("Heisenberg", 6, "ConvNet", 0.012),
    Pair("J1-J2", 6, "ConvNet", 0.012),
]
# The shift, the momentum and the longest change of the parameters.
SETTINGS = [(1e-3, 0.8, 0.3), (1e-2, 0.9, 0.1)]


def ours(pair):
    """The time and the energy after each step, and the last error bar."""
    start, key, record = time.perf_counter(), jax.random.key(0), []
    if pair.system == "Ising":
        hamiltonian = qs.vmc.transverse_ising(pair.lattice, 3)
    else:
        hamiltonian = qs.vmc.heisenberg(pair.lattice, 0.5 * (pair.system == "J1-J2"))
    setup = qs.vmc.Setup.of(hamiltonian, pair.model(), n_samples=SAMPLES)
    state = qs.vmc.init(key, setup)
    for number in range(STEPS):
        state, info = qs.vmc.step(jax.random.fold_in(key, number), setup, state)
        record.append((float(info.energy), time.perf_counter() - start))
    return record, float(info.error)


def theirs(pair, setting, goal, limit):
    import netket as nk
    from training import netket_driver

    warnings.simplefilter("ignore")
    nk.config.netket_experimental_packed_kernel = pair.system != "Ising"
    start, record, (shift, momentum, longest) = time.perf_counter(), [], setting
    graph, model = nk.graph.Square(pair.side), pair.model()
    hilbert = nk.hilbert.Spin(0.5, pair.side**2, total_sz=None if pair.system == "Ising" else 0)
    if pair.system == "Ising":
        hamiltonian, sampler = nk.operator.IsingJax(hilbert, graph, h=3.0, J=-1.0), nk.sampler.MetropolisLocal
        options = {}
    else:
        frustrated, sampler, options = pair.system == "J1-J2", nk.sampler.MetropolisExchange, {"graph": graph}
        both = nk.graph.Square(pair.side, max_neighbor_order=1 + frustrated)
        couplings = {"J": [1, 0.5], "sign_rule": [True, False]} if frustrated else {}
        hamiltonian = nk.operator.Heisenberg(hilbert, both, **couplings).to_jax_operator()
    if pair.network == "RBM":  # NetKet differentiates its own form of this model sooner.
        small = jax.nn.initializers.normal(0.01)
        model = nk.models.RBMSymm(graph.translation_group(), alpha=4, param_dtype="float32", kernel_init=small)
    state = nk.vqs.MCState(
        sampler(hilbert, n_chains=128, **options),
        model,
        n_samples=SAMPLES,
        n_discard_per_chain=0,
        chunk_size=SAMPLES,
        seed=0,
        sampler_seed=0,
    )
    mode = "complex" if pair.system == "J1-J2" else "real"
    advance = netket_driver(
        hamiltonian, state, pair.rate, shift, longest, momentum=momentum, on_the_fly=False, mode=mode
    )
    while not reached(record, goal) and time.perf_counter() - start < limit:
        advance()
        record.append((float(advance.driver._loss_stats.mean.real), time.perf_counter() - start))
    return record


def reached(record, goal):
    """The steps and seconds until then, or None."""
    for count in range(WINDOW, len(record) + 1):
        if np.mean([energy for energy, _ in record[count - WINDOW : count]]) <= goal:
            return count, record[count - 1][1]
    return None


def compare(pair):
    record, error = apart(ours, pair)
    goal = np.mean([energy for energy, _ in record[-WINDOW:]]) + error
    (steps, seconds), best, last = reached(record, goal), None, math.inf
    for setting in SETTINGS:
        found = apart(theirs, pair, setting, goal, best[1] if best else LIMIT)
        best, last = reached(found, goal) or best, min(last, np.mean([energy for energy, _ in found[-WINDOW:]]))
    peer = best or (f"stopped at {last:.3f}", float(LIMIT))
    print_row(
        pair, f"{goal:.3f}", steps, seconds, record[0][1], *peer, f"{'' if best else 'over '}{peer[1] / seconds:.1f}"
    )
    return peer[1] / seconds


if __name__ == "__main__":
    print_machine("netket")
    print_header("pair", "goal", "our steps", "seconds", "to the first step", "NetKet's steps", "seconds", "ratio")
    ratios = [compare(PAIRS[int(number)]) for number in sys.argv[1:] or range(len(PAIRS))]
    print(f"\ngeometric mean {statistics.geometric_mean(ratios):.1f}")
