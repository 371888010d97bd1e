"""Writes what users of release 0.1.0 have stored. It must run on that release, commit 968b6b6:

python write.py FOLDER
"""

import contextlib
import json
import pathlib
import sys

import flax
import jax
import netket as nk
import optax
from parity import even_ring
from qiskit_aer import AerSimulator

import qsurrogate as qs

folder, key, expected = pathlib.Path(sys.argv[1]), jax.random.key(0), {}


def interrupt(done, info):
    if done == 12:
        raise KeyboardInterrupt


def listed(variables):
    return {name: [leaf.real.tolist(), leaf.imag.tolist()] for name, leaf in variables["params"].items()}


device = qs.qiskit.HardwareTrotter(AerSimulator(), time=1.2, twirl=False, journal=folder / "training.sqlite")
for name, setup in {
    "classical": qs.vmc.Setup.of(
        qs.vmc.transverse_ising(4, 1), qs.RBM(param_dtype=float), n_samples=64, optimizer=optax.adam(0.05)
    ),
    "quantum": qs.vmc.Setup.of(qs.vmc.xxz(6, 1), qs.RBM(), qs.proposals.Trotter(), n_samples=64),
    "hardware": qs.vmc.Setup.of(qs.vmc.xxz(2, 1), qs.RBM(), device, n_samples=16),
    "constrained": qs.vmc.Setup.of(even_ring(), qs.RBM(), n_samples=64),
}.items():
    with contextlib.suppress(KeyboardInterrupt):
        qs.vmc.train(key, setup, checkpoint=folder / name, callback=interrupt)
    # With no step left to take, the result holds the last variables that a batch had checked.
    result = qs.vmc.train(key, setup, checkpoint=folder / name, max_steps=12)
    expected[name] = {"energies": result.history["energy"].tolist(), "params": listed(result.variables)}
expected["hardware"]["usage"] = list(device.usage)

hilbert, graph = nk.hilbert.Spin(0.5, 6, total_sz=0), nk.graph.Chain(6)
for name, build in {"surrogate": qs.netket.MetropolisSurrogate, "circuit": qs.netket.MetropolisQuantum}.items():
    state = nk.vqs.MCState(build(hilbert, graph=graph), qs.RBM(), n_samples=512, seed=0, sampler_seed=0)
    driver = nk.driver.VMC_SR(
        nk.operator.Heisenberg(hilbert, graph), nk.optimizer.Sgd(0.02), variational_state=state, diag_shift=1e-2
    )
    driver.run(12, show_progress=False)
    (folder / f"{name}.mpack").write_bytes(flax.serialization.to_bytes(state))
    expected[name] = {"params": listed(state.variables)}
(folder / "expected.json").write_text(json.dumps(expected) + "\n")
