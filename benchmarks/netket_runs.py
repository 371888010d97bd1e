"""Whole training runs in NetKet's `VMC_SR`, where only the sampler is ours.

python benchmarks/netket_runs.py [published | race ...]
"""

import sys
import time

import netket as nk
import numpy as np
from timing import print_header, print_machine, print_row
from trained_states import Case

import qsurrogate as qs


def published():
    """The energies of RBMs with α = 1 in the VarBench collection."""
    square, ring = nk.graph.Square(6), nk.graph.Chain(20)
    ising = nk.operator.IsingJax(nk.hilbert.Spin(0.5, 36), square, h=3.0, J=-1.0)
    heisenberg = nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 20, total_sz=0), ring).to_jax_operator()
    print_header("system", "our energy", "published", "seconds")
    for name, hamiltonian, graph, energy, stages in [
        ("Heisenberg ring, 20", heisenberg, ring, -35.60392, [(1024, 0.02, 1e-3, 300), (4096, 0.01, 1e-4, 120)]),
        (
            "Ising 6×6, field 3",
            ising,
            square,
            -115.23165,
            [(1024, 0.01, 1e-2, 60), (1024, 0.015, 1e-4, 250), (4096, 0.008, 1e-5, 60)],
        ),
    ]:
        start, sampler = time.perf_counter(), qs.netket.MetropolisSurrogate(hamiltonian.hilbert, graph=graph)
        state = nk.vqs.MCState(sampler, qs.RBM(param_dtype=float), seed=0, sampler_seed=0, chunk_size=4096)
        for state.n_samples, rate, shift, steps in stages:
            driver = nk.driver.VMC_SR(
                hamiltonian, nk.optimizer.Sgd(rate), variational_state=state, diag_shift=shift, on_the_fly=False
            )
            driver.run(steps, show_progress=False)
        state.n_samples = 2**17
        found = state.expect(hamiltonian)
        print_row(name, f"{found.mean:.5f} ± {found.error_of_mean:.5f}", str(energy), time.perf_counter() - start)


def race():
    """Seconds until the mean energy of five steps is below a target, with and without the first step."""
    print_header("state", "energy per site", "sampler", "steps", "seconds", "without compiling")
    for case, target in [
        (Case("Ising", "RBM", 8), -3.233),
        (Case("Ising", "transformer", 6), -3.236),
        (Case("Heisenberg", "CNN", 6), -2.69),
    ]:
        for name, sampler in [("ours", case.our_sampler()), ("NetKet's", case.netket_sampler(n_chains=64))]:
            driver, log, stamps = case.driver(sampler, 512), nk.logging.RuntimeLog(), [time.perf_counter()]

            def going(step, data, driver, log=log, stamps=stamps, goal=target * case.side**2):
                stamps.append(time.perf_counter())
                return step < 6 or np.mean(log.data["Energy"]["Mean"][-5:].real) > goal

            driver.run(200, out=log, callback=going, show_progress=False)
            print_row(case, str(target), name, len(stamps) - 1, stamps[-1] - stamps[0], stamps[-1] - stamps[2])


if __name__ == "__main__":
    print_machine("netket")
    for part in sys.argv[1:] or ["published", "race"]:
        globals()[part]()
        print()
