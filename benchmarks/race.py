"""Seconds to a given energy, compiling included: `qs.vmc` against NetKet's `VMC_SR` with the same model.

python benchmarks/race.py [number of a pair ...]

Every run has a process of its own, and takes 300 steps of 512 samples. Its level is the mean of its last 25 energies.
The goal is the higher of the two final levels plus the error bar of one step, so both runs reach it.
"""

import statistics
import sys
import time
import warnings
from typing import NamedTuple

import jax
import numpy as np
from timing import apart, print_header, print_machine, print_row

import qsurrogate as qs

SAMPLES, STEPS, WINDOW = 512, 300, 25


class Pair(NamedTuple):
    system: str
    side: int
    network: str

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
    Pair("Ising", 6, "RBM"),
    Pair("Ising", 12, "RBM"),
    Pair("Heisenberg", 10, "RBM"),
    Pair("Ising", 6, "ConvNet"),
    Pair("Heisenberg", 6, "ConvNet"),
    Pair("J1-J2", 6, "ConvNet"),
]
# NetKet's rate, shift, momentum and longest change of the parameters: the best of those tried on the 6×6 lattice.
SETTINGS = {"RBM": (0.02, 1e-2, 0.9, 0.1), "ConvNet": (0.012, 1e-2, 0.9, 0.5)}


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


def theirs(pair):
    import netket as nk
    from training import netket_driver

    warnings.simplefilter("ignore")
    nk.config.netket_experimental_packed_kernel = pair.system != "Ising"
    start, record, (rate, shift, momentum, longest) = time.perf_counter(), [], SETTINGS[pair.network]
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
    advance = netket_driver(hamiltonian, state, rate, shift, longest, momentum=momentum, on_the_fly=False, mode=mode)
    for _ in range(STEPS):
        advance()
        record.append((float(advance.driver._loss_stats.mean.real), time.perf_counter() - start))
    return record


def levels(record):
    """After each step from the 25th on."""
    return np.convolve([energy for energy, _ in record], np.ones(WINDOW) / WINDOW, "valid")


def compare(pair):
    (own, error), peer = apart(ours, pair), apart(theirs, pair)
    goal = max(levels(own)[-1], levels(peer)[-1]) + error
    cells, totals, rests = [], [], []
    for record in (own, peer):
        steps = WINDOW + int(np.argmax(levels(record) <= goal))
        total, first = record[steps - 1][1], record[0][1]
        cells += [f"{levels(record)[-1]:.3f}", steps, f"{total:.1f} ({first:.1f})"]
        totals.append(total)
        rests.append(total - first)
    print_row(pair, *cells, *(ratios := (totals[1] / totals[0], rests[1] / rests[0])))
    return ratios


if __name__ == "__main__":
    print_machine("netket")
    columns = "steps to the goal", "seconds (to the first step)"
    print_header("pair", "our final level", *columns, "NetKet's", *columns, "ratio", "after the first step")
    ratios = [compare(PAIRS[int(number)]) for number in sys.argv[1:] or range(len(PAIRS))]
    print_row("geometric mean", *[""] * 6, *map(statistics.geometric_mean, zip(*ratios, strict=True)))
