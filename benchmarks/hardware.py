"""Jobs, shots, gates and bias of `HardwareTrotter`, on local simulators. No real device is contacted.

python benchmarks/hardware.py [jobs | gates | bias | runs | gain ...]
"""

import json
import subprocess
import sys
import time

import jax
import numpy as np
from qiskit_aer import AerSimulator, noise
from qiskit_ibm_runtime.fake_provider import FakeFez
from timing import print_header, print_machine, print_row

import qsurrogate as qs
from qsurrogate.qiskit import HardwareTrotter
from qsurrogate.qiskit.pool import Lot


def jobs():
    """100 chains of 200 steps. One run goes through Aer; the others use the rehearsal behind `estimate`."""
    print_header("spins", "shots from", "instances", "jobs", "shots", "device seconds")
    for n in (8, 12):
        proposal = HardwareTrotter(AerSimulator())
        costs = np.array(
            [
                proposal.estimate(qs.Ising.random(jax.random.key(seed), n), n_chains=100, n_steps=200)[3:6]
                for seed in range(5)
            ]
        )
        print_row(
            n,
            "rehearsal",
            5,
            *(f"{low:.0f} to {high:.0f}" for low, high in zip(costs.min(0), costs.max(0), strict=True)),
        )
    proposal = HardwareTrotter(AerSimulator(), twirl=False)
    qs.sample(jax.random.key(1), proposal, qs.Ising.random(jax.random.key(0), 8), n_chains=100, n_steps=200)
    print_row(8, "Aer, no twirl", 1, *proposal.usage)


def gates():
    dense, chain = qs.Ising.random(jax.random.key(0), 12), qs.Ising.random(jax.random.key(0), 32)
    chain = chain.replace(couplings=chain.couplings * (np.abs(np.subtract.outer(range(32), range(32))) == 1))
    print_header("one Ising layer on FakeFez", "CZ gates", "their depth")
    for name, ising, couplings in [
        ("32-spin chain", chain, "all"),
        ("dense, 12 spins", dense, "all"),
        ("dense, 12 spins, native couplings", dense, "native"),
    ]:
        circuit = HardwareTrotter(FakeFez(), time=1.2, couplings=couplings).circuit(ising)
        print_row(name, circuit.count_ops()["cz"], circuit.depth(lambda item: item.name == "cz"))


def bias(n=3, shots=4096):
    """Total variation distance from φ of the chain that the measured proposal matrix defines."""
    space = qs.spins.FullSpace(n)
    print_header("decay for each CNOT", "misreading of 0, of 1", "untwirled", "default", "ratio")
    for decay, misread in [(0.02, (0.01, 0.15)), (0.002, (0.005, 0.03))]:
        model, damping = noise.NoiseModel(["rz", "sx", "x", "cx"]), noise.amplitude_damping_error(decay)
        model.add_all_qubit_quantum_error(damping.tensor(damping), "cx")
        model.add_all_qubit_readout_error(
            noise.ReadoutError([[1 - misread[0], misread[0]], [misread[1], 1 - misread[1]]])
        )
        ising, distances = qs.Ising.random(jax.random.key(1), n).scaled(0.5), []
        for twirl, rows in ((False, 32), (True, 128)):
            proposal = HardwareTrotter(
                AerSimulator(noise_model=model, method="density_matrix"), time=2.4, twirl=twirl, shots=shots
            )
            blocks, spins = proposal._blocks(ising), np.asarray(space.states()).repeat(rows, 0)
            ends = proposal.device.fire(blocks, Lot(0, blocks.starts(spins, np.zeros(len(spins), int)), shots))[..., 1:]
            counts = [
                np.bincount(row, minlength=space.size) for row in np.asarray(space.index(ends)).reshape(space.size, -1)
            ]
            chain = qs.markov.metropolis.tested(np.array(counts) / (rows * shots), ising.energies())
            distances.append(float(np.abs(qs.markov.stationary_distribution(chain) - ising.probabilities()).sum() / 2))
        print_row(decay, "{}, {}".format(*misread), *distances, distances[0] / distances[1])


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "qsurrogate", "run", *words, "--json"], capture_output=True, check=True
    )
    return json.loads(done.stdout)


def runs():
    """Whole runs of the command, each beside the same run with classical sweeps alone."""
    names = "estimate: jobs, seconds", "jobs, seconds", "error-free", "proposals", "accepted", "bias, floor"
    print_header("run", *names, "wall seconds", "steps; classical", "Ha above exact; classical")
    for system, seed in ("lih", 0), ("lih", 1), ("h2o", 0):
        words = system, "--seed", str(seed)
        cost, began = command(*words, "--backend", "fake_fez", "--estimate"), time.perf_counter()
        found = command(*words, "--backend", "fake_fez")
        wall, device, both = (
            time.perf_counter() - began,
            found["device"],
            (found, command(*words, "--proposal", "classical")),
        )
        print_row(
            f"{system}, seed {seed}",
            "{total_jobs}, {total_seconds}".format(**cost),
            "{jobs}, {seconds:.1f}".format(**device),
            *(device[name] for name in ("error_free", "proposals", "accepted")),
            "{bias:.4f}, {bias_floor:.4f}".format(**device),
            wall,
            "; ".join(str(run["steps"]) for run in both),
            "; ".join(f"{run['variational_energy'] - run['exact_energy']:.0e}" for run in both),
        )


def gain():
    """The correlation of log |ψ| between samples of LiH that lie two sweeps apart, and a move of FakeFez or none."""
    key, setup = jax.random.key(0), qs.vmc.Setup.of(qs.chemistry.lih().hamiltonian(), qs.RBM(2))
    variables = qs.vmc.train(key, setup, restarts=0).variables
    print_header("moves", "correlation", "standard error")
    for name, proposal in {
        "sweeps": None,
        "and the device": HardwareTrotter(FakeFez(), run_shots=None, shots=256),
    }.items():
        sampler = qs.Sampler.of(setup.log_psi, setup.hamiltonian.space, proposal, power=0.6, sweeps=2)
        spins = sampler.sample(key, sampler.init(key, variables), variables, 2**15)[0].spins
        sizes = np.reshape(setup.log_psi(variables, spins.reshape(-1, spins.shape[2])).real, spins.shape[:2])
        print_row(name, np.corrcoef(sizes[:, 1:].ravel(), sizes[:, :-1].ravel())[0, 1], sizes.size**-0.5)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print_machine("qiskit", "qiskit-aer", "qiskit-ibm-runtime")
    for part in sys.argv[1:] or ["jobs", "gates", "bias", "runs", "gain"]:
        globals()[part]()
        print()
