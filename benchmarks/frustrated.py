"""How often training in NetKet's `VMC_SR` is lost, with our sampler and with NetKet's, on the 4×4 J1-J2 model.

python benchmarks/frustrated.py [J2 ...]

A positive symmetric RBM learns to put amplitude wherever the sampler does not look. A run is lost if it ends in
NaN, or if its energy by full summation is more than 2 above the best seed of either sampler.
"""

import contextlib
import io
import sys

import jax
import netket as nk
import numpy as np
from timing import print_header, print_machine, print_row

import qsurrogate as qs

SEEDS, STEPS = range(24), 220
GRAPH, HILBERT = nk.graph.Square(4, max_neighbor_order=2), nk.hilbert.Spin(0.5, 16, total_sz=0)
MODEL = nk.models.RBMSymm(
    nk.graph.Square(4).translation_group(),
    alpha=4,
    use_visible_bias=False,
    kernel_init=jax.nn.initializers.normal(0.05),
)
SAMPLERS = {
    "ours": qs.netket.MetropolisSurrogate(HILBERT, graph=GRAPH),
    "NetKet's": nk.sampler.MetropolisExchange(HILBERT, graph=GRAPH, n_chains=128),
}


def final_energies(sampler, j2, seeds=SEEDS):
    hamiltonian = nk.operator.Heisenberg(HILBERT, GRAPH, J=[1, j2], sign_rule=[True, False])
    matrix, operator, energies = hamiltonian.to_sparse(), hamiltonian.to_jax_operator(), []
    optimiser = nk.optimizer.Sgd(0.01)
    for seed in seeds:
        state = nk.vqs.MCState(sampler, MODEL, n_samples=512, n_discard_per_chain=1, seed=seed, sampler_seed=seed)
        with contextlib.suppress(qs.errors.NonFiniteError), contextlib.redirect_stdout(io.StringIO()):
            driver = nk.driver.VMC_SR(operator, optimiser, variational_state=state, diag_shift=1e-2)
            driver.run(STEPS, show_progress=False)
        psi = state.to_array()
        energies.append(psi @ matrix @ psi)
    return np.array(energies)


if __name__ == "__main__":
    print_machine("netket")
    print_header("J2", "best energy", *(f"{name}: {figure}" for name in SAMPLERS for figure in ("lost", "median")))
    for j2 in map(float, sys.argv[1:] or [0.4, 0.5, 0.6]):
        found = np.array([final_energies(sampler, j2) for sampler in SAMPLERS.values()])
        best = np.nanmin(found)
        figures = [(np.sum(~(energies <= best + 2)), f"{np.nanmedian(energies):.2f}") for energies in found]
        print_row(j2, f"{best:.2f}", *figures[0], *figures[1])
