"""Trains a symmetric network on the square-lattice J1-J2 model, with its samples split over every device.

    python examples/train_lattice.py --side 10 --j2 0.5                             # GPUs
    python examples/train_lattice.py --side 4 --chains 128 --samples 1024           # a CPU
    srun python examples/train_lattice.py --side 10 --distributed                   # several hosts

The run is saved under --out, and the same command goes on from there.
"""

import argparse
import pathlib

import jax

import qsurrogate as qs

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--side", type=int, default=10, help="an even number")
parser.add_argument("--j2", type=float, default=0, help="up to 0.6")
parser.add_argument("--chains", type=int, default=1024, help="in all")
parser.add_argument("--samples", type=int, default=4096, help="in a step, at first; up to 16 times as many later")
parser.add_argument("--steps", type=int, default=3000, help="at most")
parser.add_argument("--quantum", action="store_true", help="put a simulated circuit into each run on the surrogate")
parser.add_argument("--distributed", action="store_true", help="join the other processes of a cluster job")
parser.add_argument("--out", type=pathlib.Path, default="lattice-run")
options = parser.parse_args()

if options.distributed:
    jax.distributed.initialize()
jax.config.update("jax_enable_x64", True)  # for sums and weights; the networks compute in 32 bits
devices = qs.use_devices()

lattice = qs.Lattice(options.side, options.side)
# Without frustration Marshall's sign is exact, and a positive state suffices. Both models get it from the Hamiltonian.
positive = qs.RBM(alpha=16, symmetries=lattice.symmetries(), param_dtype="float32")
setup = qs.vmc.Setup.of(
    qs.vmc.heisenberg(lattice, options.j2),
    qs.models.ConvNet(lattice) if options.j2 > 0 else positive,
    qs.proposals.Trotter() if options.quantum else None,
    n_chains=options.chains,
    n_samples=options.samples,
    max_samples=16 * options.samples,
)


def report(text):
    if jax.process_index() == 0:
        print(text, flush=True)


result = qs.vmc.train(
    jax.random.key(0),
    setup,
    max_steps=options.steps,
    checkpoint=options.out / f"{lattice}-j2-{options.j2:g}",
    callback=lambda done, info: done % 10 or report(f"step {done}: {info.energy:.4f} ± {info.error:.4f}"),
)
report(f"{result.energy.mean:.4f} ± {result.energy.error:.4f} on {devices} devices: {result.reason or 'converged'}")
