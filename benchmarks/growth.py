"""Compile time, and how time and memory grow when a job is ten times as large. Each job has its own process.

python benchmarks/growth.py [words in the name of a job]
"""

import sys

import jax
import numpy as np
from timing import apart, peak_gib, print_header, print_machine, print_row, race, seconds

import qsurrogate as qs

KEY = jax.random.key(3)


def chains(proposal, n, n_chains, n_steps):
    return lambda: qs.sample(KEY, proposal, qs.Ising.random(KEY, n).scaled(0.4), n_chains=n_chains, n_steps=n_steps)


def fit(scale):
    spins = qs.spins.FullSpace(50).random(KEY, 4000 * scale)
    return lambda: qs.surrogate.fit(spins, -qs.Ising.random(KEY, 50).energy(spins), steps=20)


def netket(name, n, samples):
    import netket as nk

    sampler = getattr(qs.netket, name)(nk.hilbert.Spin(0.5, n, total_sz=0))
    return nk.vqs.MCState(sampler, qs.RBM(param_dtype=float), n_samples=samples, seed=0, sampler_seed=0).sample


def training(scale):
    setup = qs.vmc.Setup.of(qs.vmc.xxz(22, 0.7), qs.RBM(), n_samples=1024 * scale)
    state = qs.vmc.stepping.steps.unsettled(KEY, setup, None)
    return lambda: qs.vmc.step(KEY, setup, state)


def lattice(network, sides=(6, 6), samples=512):
    grid = qs.Lattice(*sides)
    rbm = qs.RBM(4, param_dtype="float32", symmetries=grid.translations())
    model = rbm if network == "RBM" else qs.models.ConvNet(grid, depth=2)
    setup = qs.vmc.Setup.of(qs.vmc.heisenberg(grid), model, n_samples=samples, n_chains=128)
    state = qs.vmc.init(KEY, setup)
    return lambda: qs.vmc.step(KEY, setup, state)


JOBS = {
    "lattice step, symmetric RBM, 36 sites: samples": lambda scale: lattice("RBM", samples=1024 * scale),
    "lattice step, symmetric RBM: 36 sites": lambda scale: lattice("RBM", (6, 6) if scale == 1 else (18, 20)),
    "lattice step, ConvNet, 36 sites: samples": lambda scale: lattice("ConvNet", samples=1024 * scale),
    "lattice step, ConvNet: 36 sites": lambda scale: lattice("ConvNet", (6, 6) if scale == 1 else (18, 20)),
    "`sample`, Trotter, 11 spins: chains": lambda scale: chains(qs.proposals.Trotter(), 11, 50 * scale, 200),
    "`sample`, Sweep, 150 spins: steps": lambda scale: chains(qs.proposals.Sweep.over(150), 150, 64, 100 * scale),
    "`sample`, RandomQuench, 7 spins: steps": lambda scale: chains(qs.proposals.RandomQuench(), 7, 32, 100 * scale),
    "`surrogate.fit`, 50 spins: samples": fit,
    "`MetropolisSurrogate`, 400 spins: samples": lambda scale: netket("MetropolisSurrogate", 400, 1024 * scale),
    "`MetropolisQuantum`, 50 spins: samples": lambda scale: netket("MetropolisQuantum", 50, 1024 * scale),
    "`vmc.step`, 22 spins: samples": training,
    "`quantum_metropolis`, 4 qubits: samples": lambda scale: (
        lambda: qs.walks.quantum_metropolis(KEY, np.diag(np.arange(16.0)), 0.3, 5000 * scale)
    ),
}


def measure(name, scale):
    first = seconds(job := JOBS[name](scale))
    return first, race({name: job}, 3)[name], peak_gib()


if __name__ == "__main__":
    print_machine("netket")
    print_header(
        "job: what grows", "first call, s", "later, s", "ten times as large, s", "peak, GiB", "ten times as large, GiB"
    )
    for name in (name for name in JOBS if " ".join(sys.argv[1:]) in name):
        small, large = (apart(measure, name, scale) for scale in (1, 10))
        print_row(name, small[0], small[1], large[1], small[2], large[2])
