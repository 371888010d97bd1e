"""Exact gaps of the proposals.

python benchmarks/proposals.py [part ...]

The parts are exponents, estimates, convergence, profiles, default, tuned, tailored and surrogates.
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
PARTS = "exponents estimates convergence profiles default tuned tailored surrogates"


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
    """One schedule and a mixture of four, which serve every instance. Either calls one circuit in a step."""
    ramp = Schedule.ramp(13, normalize=False)
    flipping = ramp.replace(angles=ramp.angles.at[-1].add(np.pi / 2))  # Its middle layer also turns every spin over.
    starts = [one.replace(angles=one.angles.at[:-1:2].multiply(x)) for one in (ramp, flipping) for x in (0.7, 1.1)]
    proposals = {"H": PAPER_H, "constant": Trotter(time=6.5, gamma=0.42, dt=0.5, normalize=False)}
    for name, start, n in [("tuned", ramp, 6), ("tuned mixture", qs.markov.Mixture(starts), 7)]:
        proposals[name] = qs.markov.tune(
            start, [qs.Ising.random(key, n) for key in jax.random.split(KEY, 48)], steps=60
        )[0]
    study = gap_study(jax.random.key(1), [6, 8, 10], 50, {name: lambda key, n, p=p: p for name, p in proposals.items()})
    print_header("proposal", *(f"n = {n}" for n in study.sizes), "over H's at 10", "in the geometric mean")
    for name, gaps in study.gaps.items():
        h = study.gaps["H"][-1]
        print_row(name, *gaps.mean(1), gaps[-1].mean() / h.mean(), stats.gmean(gaps[-1] / h))


def tailored(count=6):
    """A schedule tuned to each instance of 10 spins. That needs its whole matrix, so it only shows what is possible."""
    models, ramp = [qs.Ising.random(key, 10) for key in jax.random.split(KEY, count)], Schedule.ramp(13, False)
    best = np.array([qs.markov.tune(ramp, [model], steps=30)[1].max() for model in models])
    h = np.array([qs.markov.gap(PAPER_H, model) for model in models])
    print_header("instances", "H", "tailored", "ratio of means", "of geometric means")
    print_row(count, h.mean(), best.mean(), best.mean() / h.mean(), stats.gmean(best / h))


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
    for part in sys.argv[1:] or PARTS.split():
        globals()[part]()
        print()
