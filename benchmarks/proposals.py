"""Exact gaps of the proposals.

python benchmarks/proposals.py [part ...]

The parts are exponents, estimates, convergence, profiles, default, tuned and surrogates.
"""

import sys
import time

import jax
import numpy as np
from scipy import stats
from timing import print_header, print_machine, print_row

import qsurrogate as qs
from qsurrogate.proposals import HMC, MALA, RandomQuench, RandomWalk, Schedule, Sweep, Trotter
from qsurrogate.proposals.sweep import CIRCUIT_SWEEPS
from qsurrogate.studies import PAPER_H, PROPOSALS, gap_study, paper

KEY = jax.random.key(0)


def chosen(letters):
    return {name: build for name, build in PROPOSALS.items() if name[0] in letters}


def exponents():
    start = time.perf_counter()
    study = gap_study(KEY, range(3, 11), 250)
    print_header("proposal", "k", *(f"n = {n}" for n in study.sizes))
    for name, gaps in study.gaps.items():
        fit = study.scaling(name)
        print_row(name, f"{fit.exponent:.3f} ± {fit.error:.3f}" if fit else "not ergodic", *gaps.mean(1))
    print(f"\nThe study took {(time.perf_counter() - start) / 60:.1f} minutes.")


def estimates():
    """How far the study's quick estimates of some matrices move the mean gap."""
    finer = {"D": RandomQuench(n_times=8), "L": MALA(), "M": RandomWalk(), "N": HMC()}
    quick = gap_study(KEY, [8], 12, chosen(finer))
    fine = gap_study(KEY, [8], 12, {name: lambda key, n, name=name: finer[name[0]] for name in quick.gaps})
    print_header("proposal, n = 8", "the study's mean gap", "with 16 times the draws or more")
    for name in quick.gaps:
        print_row(name, quick.gaps[name].mean(), fine.gaps[name].mean())


def convergence():
    """Figure S8: the median over 50 instances of the ℓ₂ distance to φ."""
    sizes, counts = paper.FULL.sampled_sizes, np.array([4000, 10_000])
    print_header("proposal", "samples", *(f"n = {n}" for n in sizes))
    for name, build in chosen("BH").items():
        medians = np.median(paper.distance_curves(KEY, build(KEY, 0), sizes, 50, counts), axis=1)
        for count, row in zip(counts, medians.T, strict=True):
            print_row(name, count, *row)


def profiles():
    """Figures S9 to S12: medians over 20 instances of 8 spins."""
    print_header("proposal", "largest T between two states", "largest T with all 8 flipped", "median T there")
    for name, build in chosen("ABCH").items():
        models = [qs.Ising.random(key, 8) for key in jax.random.split(KEY, 20)]
        found = np.array([qs.markov.profile(build(KEY, 8), model).hamming for model in models])
        print_row(name, *np.median([found[:, 1:, 4].max(1), found[:, 8, 4], found[:, 8, 2]], axis=1))


def default():
    print_header("β", "proposal", "mean gap", "median gap", "mean over H's")
    for beta in (1, 3):
        gaps = gap_study(
            jax.random.key(2027), [10], 100, chosen("HQS") | {"its circuit alone": lambda key, n: Trotter()}, beta=beta
        ).gaps
        for name, values in gaps.items():
            print_row(beta, name, values.mean(), float(np.median(values)), values.mean() / gaps["H Trotter"].mean())


def tuned():
    start, models = Schedule.ramp(13, normalize=False), [qs.Ising.random(key, 6) for key in jax.random.split(KEY, 48)]
    schedule = qs.markov.tune(start, models, steps=80)[0]
    print("13 angles, tuned at n = 6:", " ".join(f"{angle:.3f}" for angle in schedule.angles), "\n")
    constant = Trotter(time=6.5, gamma=0.42, dt=0.5, normalize=False)
    proposals = {"H": PAPER_H, "constant": constant, "tuned": schedule}
    study = gap_study(jax.random.key(1), [6, 8, 10], 50, {name: lambda key, n, p=p: p for name, p in proposals.items()})
    print_header("n", "H, 55 layers", "constant, 13 layers", "tuned, 13 layers", "ratio of means", "of geometric means")
    for row, n in enumerate(study.sizes):
        h, before, after = (study.gaps[name][row] for name in proposals)
        print_row(n, h.mean(), before.mean(), after.mean(), after.mean() / h.mean(), stats.gmean(after / h))


def surrogates():
    """Of the φ that training ends with, in the sector of the state."""
    print_header("state", "exchange", "uniform", "H", "D", "default circuit", "six sweeps", "Q")
    for name, hamiltonian in [
        ("XXZ, 8 sites", qs.vmc.xxz(8, 1)),
        ("XXZ, 12 sites", qs.vmc.xxz(12, 1)),
        ("H₂O", qs.chemistry.h2o().hamiltonian()),
    ]:
        result = qs.vmc.train(KEY, qs.vmc.Setup.of(hamiltonian, qs.RBM(alpha=2)), max_steps=200, restarts=0)
        sector, ising = hamiltonian.sector, result.state.sampler.ising.astype(float)
        sweep, circuit = Sweep.over(ising.n, CIRCUIT_SWEEPS, sector=sector), Trotter(sector=sector)
        alone = [qs.proposals.Exchange(), qs.proposals.Uniform(), PAPER_H, RandomQuench(n_gammas=8), circuit]
        every = [
            *(one.replace(sector=sector) for one in alone),
            qs.markov.Repeat(sweep, 2),
            qs.markov.Palindrome([sweep, circuit]),
        ]
        print_row(name, *(float(qs.markov.gap(proposal, ising)) for proposal in every))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print_machine()
    for part in sys.argv[1:] or ["exponents", "estimates", "convergence", "profiles", "default", "tuned", "surrogates"]:
        globals()[part]()
        print()
