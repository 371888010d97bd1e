"""Trains an RBM on the square-lattice Heisenberg model in NetKet's driver, with thousands of chains on every device.

    python examples/netket_lattice.py --side 10                                     # GPUs
    python examples/netket_lattice.py --side 4 --chains 128 --samples 1024          # a CPU
    srun python examples/netket_lattice.py --side 10 --distributed                  # several hosts

The state is saved in --out after every ten steps, and a run that finds one there goes on from it.
"""

import argparse
import pathlib

import jax

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--side", type=int, default=10)
parser.add_argument("--chains", type=int, default=4096, help="on each device")
parser.add_argument("--samples", type=int, default=16384, help="in each step")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--quantum", action="store_true", help="put a simulated circuit into each run on the surrogate")
parser.add_argument("--distributed", action="store_true", help="join the other processes of a cluster job")
parser.add_argument("--out", type=pathlib.Path, default="lattice-run")
options = parser.parse_args()
if options.distributed:
    jax.distributed.initialize()

# NetKet lays out the devices when it is imported, so the processes must have met by then.
import netket as nk  # noqa: E402
import optax  # noqa: E402
from flax import serialization  # noqa: E402

import qsurrogate as qs  # noqa: E402

graph = nk.graph.Square(options.side)
hilbert = nk.hilbert.Spin(0.5, graph.n_nodes, total_sz=0)
build = qs.netket.MetropolisQuantum if options.quantum else qs.netket.MetropolisSurrogate
sampler = build(hilbert, graph=graph, n_chains_per_rank=options.chains, n_scouts=max(256, options.chains // 4))
# The chains stay in equilibrium from step to step, so one discarded sample is enough.
state = nk.vqs.MCState(
    sampler,
    qs.RBM(param_dtype=float),
    n_samples=options.samples,
    n_discard_per_chain=1,
    chunk_size=options.chains,
    seed=0,
)

saved = options.out / f"state-{options.side}.msgpack"
if saved.exists():
    state = serialization.from_bytes(state, saved.read_bytes())
optimizer = optax.chain(optax.sgd(0.01), optax.clip_by_global_norm(0.3))
hamiltonian = qs.netket.compact(nk.operator.Heisenberg(hilbert, graph))
driver = nk.driver.VMC_SR(hamiltonian, optimizer, variational_state=state, diag_shift=1e-3, on_the_fly=False)

for done in range(0, options.steps, 10):
    driver.run(min(10, options.steps - done), show_progress=False)
    energy = state.expect(hamiltonian)
    contents, figures = serialization.to_bytes(state), qs.netket.diagnostics(state)
    if jax.process_index() == 0:
        print(
            f"step {driver.step_count}: {energy}, second test accepts {figures['second_acceptance']:.0%}",
            flush=True,
        )
        options.out.mkdir(parents=True, exist_ok=True)
        saved.with_suffix(".new").write_bytes(contents)
        saved.with_suffix(".new").replace(saved)
